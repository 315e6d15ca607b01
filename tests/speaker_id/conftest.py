import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from speechlab.cli.launch import hydra_main


@pytest.fixture(scope="session")
def speaker_recordings(demo_utterances):
    """The audio paths of each demo speaker."""
    paths = defaultdict(list)
    for utterance in demo_utterances:
        paths[utterance.speaker].append(utterance.audio)
    return list(paths.values())


@pytest.fixture(scope="session")
def lists_directory(speaker_recordings, tmp_path_factory):
    """Speakers 1 to 6 with 10 training and 4 test recordings each, and impostor 7 with 4."""
    directory = tmp_path_factory.mktemp("lists")
    for name, speaker_count, selection in (
        ("Training_List", 6, slice(10)),
        ("Test_List1", 7, slice(10, 14)),
    ):
        lines = (
            f"{path} {label}\n"
            for label, paths in enumerate(speaker_recordings[:speaker_count], start=1)
            for path in paths[selection]
        )
        (directory / f"{name}.txt").write_text("".join(lines), encoding="utf-8")
    return directory


@pytest.fixture(scope="session")
def train_identifier(lists_directory, tmp_path_factory):
    """A function that trains on speaker lists, and returns the run directory and its metrics."""

    def run_training(*overrides, root=lists_directory):
        directory = tmp_path_factory.mktemp("gmm") / "run"
        data = ["data=speaker_lists", f"data.root={root}", "logger.mode=disabled"]
        hydra_main.launch_training(
            ["task=speaker_gmm", *data, *overrides, f"hydra.run.dir={directory}"]
        )
        return directory, json.loads((directory / "metrics.json").read_text())

    return run_training


@pytest.fixture(scope="session")
def embedding_run(train_identifier, embedding_model_path, tmp_path_factory):
    """The run directory and metrics of small GMMs with an embedding, whose file is then deleted."""
    path = Path(shutil.copy(embedding_model_path, tmp_path_factory.mktemp("source")))
    overrides = ["model.n_components=4", "model.augment.copies=2", "data.snrs_db=[]"]
    run = train_identifier("embedding=campplus", f"embedding.model_path={path}", *overrides)
    path.unlink()
    return run


@pytest.fixture(scope="session")
def default_run(train_identifier):
    """The run directory and metrics of the default model."""
    return train_identifier()
