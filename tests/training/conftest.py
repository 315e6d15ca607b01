import shutil

import pytest

from speechlab.cli.launch import hydra_main


@pytest.fixture(scope="session")
def base_overrides(small_overrides):
    """The overrides of a tiny recogniser, for fixtures with a wider scope than a function."""
    overrides = ["data.limit=16", "logger.mode=disabled", "task.validations=2"]
    return [*small_overrides("asr_wavenet"), *overrides, "trainer.max_steps=4"]


@pytest.fixture(scope="session")
def tiny_run(base_overrides, tmp_path_factory):
    """The directory of a finished run of 4 steps. Tests must not modify it."""
    run_directory = tmp_path_factory.mktemp("tiny") / "run"
    hydra_main.launch_training([*base_overrides, f"hydra.run.dir={run_directory}"])
    return run_directory


@pytest.fixture
def tiny_run_copy(tiny_run, tmp_path):
    """A copy of `tiny_run` that a test may resume."""
    return shutil.copytree(tiny_run, tmp_path / "copy")
