import pytest
from typer.testing import CliRunner

import speechlab
from speechlab.cli.app import app


@pytest.fixture(scope="module")
def recogniser(trained_asr_run):
    return speechlab.load(trained_asr_run)


@pytest.fixture(scope="module")
def utterances_by_speaker(demo_utterances):
    """The demo utterances of one female and one male training speaker."""
    return {
        speaker: [utterance for utterance in demo_utterances if utterance.speaker == speaker]
        for speaker in ("ma01", "ma08")
    }


@pytest.fixture
def run_command():
    """A function that runs a `speechlab` command, asserts that it succeeds and returns stdout."""

    def invoke_app(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke_app
