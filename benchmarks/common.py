"""Command-line options, subprocess runs and timing for the benchmark scripts."""

import json
import platform
import statistics
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import torch


def add_output_option(parser):
    default = Path("outputs", "benchmarks", f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
    parser.add_argument("--output", type=Path, default=default)


def describe_machine():
    return f"{platform.machine()}, {torch.get_num_threads()} threads, {torch.__version__}"


def run_job(command, run_directory, *overrides, device="cpu"):
    """Return the metrics of a `train` or `evaluate` subprocess. A finished run is reused."""
    if not (run_directory / "metrics.json").exists():
        arguments = [
            command,
            *overrides,
            f"trainer.accelerator={device}",
            f"hydra.run.dir={run_directory}",
        ]
        subprocess.run(
            [sys.executable, "-m", "speechlab", *arguments], stdout=sys.stderr, check=True
        )
    return json.loads((run_directory / "metrics.json").read_text())


def measure_time(function, repeats=1):
    """Return the last result of `function`, and its median duration in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)
