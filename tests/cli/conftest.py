import pytest

from speechlab.training import loop
from speechlab.training.result import RunResult


@pytest.fixture
def launched_configs(tmp_path, monkeypatch):
    """The configuration of each launched job, in `tmp_path`. Nothing is trained or evaluated."""
    configs = []

    def record_config(config, run_directory, _resume=False):
        configs.append(config)
        return RunResult({}, run_directory, run_directory / "best.ckpt", 0.0)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "run_training", record_config)
    monkeypatch.setattr(loop, "run_evaluation", record_config)
    return configs
