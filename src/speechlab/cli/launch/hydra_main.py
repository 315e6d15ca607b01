"""The Hydra entry points of `train.py` and `evaluate.py`."""

import argparse
import os
import sys

import hydra
from omegaconf import DictConfig

from speechlab.cli.error_handling import disable_gc_at_exit, exit_on_error, print_warnings
from speechlab.cli.launch.command_job import run_job
from speechlab.cli.launch.composition import HYDRA_VERSION_BASE, configure_hydra
from speechlab.cli.launch.hydra_errors import convert_hydra_errors
from speechlab.cli.launch.hydra_hooks import RunDirectoryGuard
from speechlab.cli.launch.multirun import report_sweep
from speechlab.cli.launch.overrides import MULTIRUN_FLAGS
from speechlab.cli.launch.plan import LaunchPlan, plan_launch
from speechlab.cli.launch.process_state import replace_attribute
from speechlab.cli.streams import ignore_stream_errors
from speechlab.errors import require
from speechlab.files import get_bundled_path
from speechlab.training import distributed


def launch_training(arguments: list[str] | None = None) -> None:
    """Run a training job or a sweep. `arguments` defaults to `sys.argv[1:]`. Errors exit."""
    _launch_command("train", arguments)


def launch_evaluation(arguments: list[str] | None = None) -> None:
    """Run an evaluation, on rank 0 only. `arguments` defaults to `sys.argv[1:]`. Errors exit."""
    if not distributed.is_nonzero_rank():
        _launch_command("evaluate", arguments)


def _launch_command(command: str, arguments: list[str] | None) -> None:
    with ignore_stream_errors(), print_warnings(), exit_on_error():
        plan = plan_launch(command, sys.argv[1:] if arguments is None else arguments)
        disable_gc_at_exit()
        os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its exceptions instead of printing
        RunDirectoryGuard.sweep_directory = None
        try:
            with configure_hydra(plan), convert_hydra_errors(plan):
                _run_hydra(plan)
        finally:
            # Hydra does not call `on_multirun_end` if a job's process dies, or after Ctrl-C.
            sweep_directory = RunDirectoryGuard.sweep_directory
            with RunDirectoryGuard.locks:
                failed_jobs: list[str] = report_sweep(sweep_directory) if sweep_directory else []
        require(not failed_jobs, f"These jobs failed: {', '.join(failed_jobs)}.")


def _run_hydra(plan: LaunchPlan) -> None:
    """Pass the plan's arguments to Hydra's command-line parser, which runs the jobs."""
    original_argv = sys.argv

    @hydra.main(str(get_bundled_path("conf")), plan.command, version_base=HYDRA_VERSION_BASE)
    def run_composed_job(config: DictConfig) -> float:
        sys.argv = original_argv  # Lightning starts the other ranks with it
        return run_job(config)

    # The flag goes first, because argparse rejects positional arguments on both sides of it.
    arguments = sorted(plan.arguments, key=lambda argument: argument not in MULTIRUN_FLAGS)
    with (
        replace_attribute(sys, "argv", [sys.argv[0], *arguments]),
        replace_attribute(argparse.ArgumentParser, "_check_help", _convert_help_to_string),
    ):
        run_composed_job()


def _convert_help_to_string(_: argparse.ArgumentParser, action: argparse.Action) -> None:
    """Replace argparse's help check, which rejects the lazy help object of a Hydra 1.3 option."""
    action.help = action.help and str(action.help)
