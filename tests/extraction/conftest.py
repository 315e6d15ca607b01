import json
from collections import defaultdict

import numpy as np
import pytest

import speechlab
from speechlab.audio.io import read_audio
from speechlab.cli.launch import hydra_main

BASE_OVERRIDES = ["task=speaker_extraction", "data.sample_rate=8000", "logger.mode=disabled"]
BASE_OVERRIDES += ["task.validations=1", "model.stacks=1"]


@pytest.fixture(scope="session")
def train_extractor(tmp_path_factory):
    """A function that trains with overrides, and returns the run directory and its metrics."""

    def run_training(*overrides):
        directory = tmp_path_factory.mktemp("extraction") / "run"
        hydra_main.launch_training([*BASE_OVERRIDES, *overrides, f"hydra.run.dir={directory}"])
        return directory, json.loads((directory / "metrics.json").read_text())

    return run_training


@pytest.fixture(scope="session")
def checkpoint_path(format_1_directory):
    """A format 1 checkpoint of the training run in `trained_extractor_run`."""
    return format_1_directory / "extraction.ckpt"


@pytest.fixture(scope="session")
def extractor(checkpoint_path):
    return speechlab.load(checkpoint_path)


@pytest.fixture(scope="session")
def speaker_pair(demo_utterances):
    """About 30 s each, at 8 kHz, of a low-pitched and a high-pitched speaker."""
    paths = defaultdict(list)
    for utterance in demo_utterances:
        paths[utterance.speaker].append(utterance.audio)
    waveforms = [
        np.concatenate([read_audio(path, 8000) for path in paths[speaker][:20]])
        for speaker in ("ma01", "ma08")
    ]
    return [0.05 * samples / samples.std() for samples in waveforms]


@pytest.fixture
def corpus_directory(demo_utterances, tmp_path):
    """Nine speakers with four recordings each, named and laid out as in WSJ0."""
    root = tmp_path / "wsj0"
    for speaker_index, speaker in enumerate(sorted({u.speaker for u in demo_utterances})[:9]):
        name = f"01{speaker_index}"
        (root / name).mkdir(parents=True)
        for index, utterance in enumerate([u for u in demo_utterances if u.speaker == speaker][:4]):
            (root / name / f"{name}a010{index}.opus").write_bytes(utterance.audio.read_bytes())
    return root
