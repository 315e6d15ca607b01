import json

import pytest
from typer.testing import CliRunner

from speechlab.cli.app import app
from speechlab.cli.launch import hydra_main
from speechlab.corpora.readers.festvox import format_prompt_lines
from speechlab.corpora.readers.registry import read_corpus


@pytest.fixture(scope="session")
def swahili():
    return read_corpus("demo", language="swahili").utterances


@pytest.fixture(scope="session")
def train_voice(tmp_path_factory):
    def run_training(*overrides):
        directory = tmp_path_factory.mktemp("voice") / "run"
        hydra_main.launch_training(
            [
                "data.judged_sentences=0",
                "model.filter_steps=40",
                *overrides,
                "logger.mode=disabled",
                f"hydra.run.dir={directory}",
            ]
        )
        return directory, json.loads((directory / "metrics.json").read_text())

    return run_training


@pytest.fixture(scope="session")
def forest_run(train_voice):
    credit = ["data.licence=CC BY 4.0", "data.consent=Given in writing, for <teaching>"]
    return train_voice("task=tts_forest", "data.limit=60", "model.trees=12", *credit)


@pytest.fixture(scope="session")
def neural_run(train_voice):
    sizes = ["model.channels=48", "model.dropout=0.1", "task.validations=1", "data.batch_s=10"]
    return train_voice("task=tts_neural", "data.limit=60", "trainer.max_steps=150", *sizes)


@pytest.fixture
def create_corpus(tmp_path, swahili):
    """Return a factory of Festvox corpora: the first demo recordings, with the given texts."""

    def write_corpus(texts):
        root = tmp_path / "corpus"
        (root / "wav").mkdir(parents=True)
        for utterance in swahili[: len(texts)]:
            (root / "wav" / utterance.audio.name).symlink_to(utterance.audio)
        rows = zip((utterance.id for utterance in swahili), texts, strict=False)
        (root / "txt.done.data").write_text("".join(format_prompt_lines(rows)), encoding="utf-8")
        return root

    return write_corpus


@pytest.fixture
def run_command():
    return lambda *arguments, **options: CliRunner().invoke(
        app, list(map(str, arguments)), **options
    )
