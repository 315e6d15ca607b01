import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from speechlab import SpeechlabError
from speechlab.cli.app import app
from speechlab.corpora.record import Utterance
from speechlab.training.run_directory import write_config
from speechlab.training.statistics.comparison import compare_runs
from speechlab.training.statistics.item_scores import (
    ITEM_SCORES_FILE,
    ItemScores,
    write_item_scores,
)

ITEM_COUNT = 60


@pytest.fixture
def write_run(tmp_path):
    """A function that writes a run with its own copy of a corpus, and returns its directory."""

    def write_directory(name, correct_count=30, task="a", audio="x", reference="f", skip_count=0):
        directory = tmp_path / name
        directory.mkdir()
        utterances = []
        for index in range(ITEM_COUNT - skip_count):
            path = directory / f"{index}.wav"
            path.write_text(f"{index}{audio if index == 7 else ''}")
            utterances.append(Utterance(f"u{index}", path, speaker=f"s{index % 10}"))
        outcomes = [index < correct_count for index in range(len(utterances))]
        references = [reference if index == 7 else "m" for index in range(len(utterances))]
        scores = ItemScores.from_utterances(utterances, outcomes, references)
        write_config(directory, {"seed": 1, "task": {"name": task}, "logger": {}})
        write_item_scores(directory, {"test/accuracy": scores})
        return directory

    return write_directory


def test_compare_prints_b_minus_a_for_copies_of_one_corpus(write_run):
    arguments = ["compare", str(write_run("a")), str(write_run("b", correct_count=54))]
    result = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert result["metric"] == "test/accuracy"
    assert 0 < result["ci_low"] < result["difference"] == pytest.approx(0.4)
    assert result["difference"] < result["ci_high"]
    assert result["p_value"] < 0.01
    output = CliRunner().invoke(app, arguments)
    assert output.stdout.splitlines()[1].split()[1:4] == ["50.00%", "90.00%", "+40.00%"]
    assert "10 test speakers" in output.stderr


def test_run_does_not_differ_from_itself(write_run):
    run = write_run("a")
    (result,) = compare_runs(run, run).metrics
    assert (result.difference, result.ci_low, result.ci_high, result.p_value) == (0, 0, 0, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"audio": "y"}, "'u7' has different audio or a different reference"),
        ({"reference": "m"}, "'u7' has different audio or a different reference"),
        ({"skip_count": 1}, "A has 60, B has 59, and 59 are in both: 'u59' is only in A"),
        ({"task": "b"}, "task=a and .* task=b"),
    ],
)
def test_compare_rejects_other_items_or_task(write_run, change, message):
    with pytest.raises(SpeechlabError, match=message):
        compare_runs(write_run("a"), write_run("b", **change))


def test_compare_skips_metric_of_other_token_unit(write_run, demo_utterances):
    scores = ItemScores.from_utterances(demo_utterances[:3], [1, 2, 3])
    runs = [write_run("pinyin"), write_run("phones")]
    for run in runs:
        token_scores = replace(scores, token_unit=run.name)
        write_item_scores(run, {"test/cer": scores, "test/token_error": token_scores})
    with pytest.warns(UserWarning, match="test/token_error"):
        assert [result.metric for result in compare_runs(*runs).metrics] == ["test/cer"]


def test_compare_asks_to_evaluate_format_1_run(write_run, format_1_directory, tmp_path):
    run = shutil.copytree(format_1_directory / "unfinished_asr_run", tmp_path / "old")
    with pytest.raises(SpeechlabError, match=r"speechlab evaluate .*old"):
        compare_runs(run, write_run("a"))


def test_compare_rejects_truncated_file_and_other_directory(write_run, tmp_path):
    run = write_run("a")
    with pytest.raises(SpeechlabError, match=r"has no config\.yaml"):
        compare_runs(run, tmp_path)
    path = run / ITEM_SCORES_FILE
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(SpeechlabError, match="is damaged"):
        compare_runs(run, run)


def test_write_item_scores_keeps_users_file(tmp_path):
    (tmp_path / ITEM_SCORES_FILE).write_text("{}")
    with pytest.warns(UserWarning, match=ITEM_SCORES_FILE):
        write_item_scores(tmp_path, {})
    assert (tmp_path / ITEM_SCORES_FILE).read_text() == "{}"


@pytest.mark.integration
def test_compare_does_not_import_torch(write_run):
    run = write_run("a")
    command = [sys.executable, "-X", "importtime", "-m", "speechlab", "compare", run, run]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "numpy" in modules
    assert not modules & {"torch", "lightning", "hydra"}
