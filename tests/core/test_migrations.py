import json
import shutil

import pytest
import torch
import yaml

from speechlab.cli.launch import hydra_main
from speechlab.core.checkpoint import Checkpoint
from speechlab.core.migrations import FORMAT_VERSION
from speechlab.errors import SpeechlabError
from speechlab.text.orthography import Orthography
from speechlab.training.run_directory import read_config

# The same run, uninterrupted, in the release that saved the fixture.
EXPECTED_TEST_LOSS = 3.927


@pytest.fixture
def run_directory(format_1_directory, tmp_path):
    """A copy of a format 1 recogniser run that stopped at step 15 of 60."""
    return shutil.copytree(format_1_directory / "unfinished_asr_run", tmp_path / "run")


def remove_optional_config_keys(config):
    for key in ("writes", "lm_text", "lm_order"):
        del config["data"][key]
    del config["data"]["augment"]["lead_s"], config["model"]["blocks_ahead"]


def resume_run(run_directory):
    hydra_main.launch_training([f"resume={run_directory}", "trainer.accelerator=cpu"])
    return json.loads((run_directory / "metrics.json").read_text())


def test_format_1_run_resumes_to_uninterrupted_score(run_directory):
    metrics = resume_run(run_directory)
    assert metrics["train/steps"] == 60
    assert metrics["test/loss"] == pytest.approx(EXPECTED_TEST_LOSS, rel=0.01)
    last = torch.load(run_directory / "last.ckpt")
    assert last["format_version"] == FORMAT_VERSION
    assert [step for step, _ in last["callbacks"]["History"]["curves"]["val/cer"]] == [
        15,
        30,
        45,
        60,
    ]


def test_format_1_run_without_optional_keys_resumes_with_them_disabled(run_directory):
    last = torch.load(run_directory / "last.ckpt")
    remove_optional_config_keys(last["config"])
    del (
        last["completed"],
        last["callbacks"]["Budget"]["waiting_s"],
        last["settings"]["blocks_ahead"],
    )
    torch.save(last, run_directory / "last.ckpt")
    assert resume_run(run_directory)["train/steps"] == 60
    data = Checkpoint.read(run_directory).config["data"]
    assert (data["lm_order"], data["augment"]["lead_s"]) == (0, 0)


def test_read_config_migrates_format_1(run_directory):
    path = run_directory / "config.yaml"
    config, expected = (yaml.safe_load(path.read_text()) for _ in range(2))
    remove_optional_config_keys(config)
    path.write_text(yaml.safe_dump(config))
    expected["data"]["augment"] |= {"lead_s": 0, "nonspeech_share": 0}
    expected["frontend"] = {"name": "log_mel"}
    expected["data"] |= {"extra_letters": None, "case_sensitive": False}
    expected["data"]["orthography"] = Orthography().to_dict()
    assert read_config(run_directory) == expected


@pytest.mark.parametrize("name", ["asr", "forest", "neural"])
def test_format_1_checkpoint_gets_default_orthography(name, format_1_directory):
    checkpoint = Checkpoint.read(format_1_directory / f"{name}.ckpt")
    assert checkpoint.settings["orthography"] == Orthography().to_dict()
    assert checkpoint.config["data"]["orthography"] == Orthography().to_dict()
    assert checkpoint.build_predictor().orthography == Orthography()


def test_format_1_data_hashes_become_entry_hashes(format_1_directory):
    stored = torch.load(format_1_directory / "asr.ckpt")["seen"]
    seen = Checkpoint.read(format_1_directory / "asr.ckpt").seen
    assert torch.equal(seen["train_entries"], stored["recordings"])
    assert torch.equal(seen["test_entries"], stored["test"])
    assert {seen[f"{split}_audio"].shape for split in ("train", "validation", "test")} == {(0, 7)}


def test_read_config_rejects_newer_format(run_directory):
    with (run_directory / "config.yaml").open("a") as file:
        file.write(f"format_version: {FORMAT_VERSION + 1}\n")
    with pytest.raises(SpeechlabError, match="newer speechlab"):
        read_config(run_directory)


@pytest.mark.integration
def test_format_1_prosody_run_resumes_with_its_stored_preset(format_1_directory, tmp_path):
    run_directory = shutil.copytree(format_1_directory / "unfinished_prosody_run", tmp_path / "run")
    expected_pattern = torch.load(run_directory / "last.ckpt")["settings"]["preset"]["vowel"]
    metrics = resume_run(run_directory)
    assert metrics["train/steps"] == 120
    # The same run, uninterrupted, in the release that saved the fixture.
    assert metrics["test/f0_rmse_st"] == pytest.approx(0.5126, rel=0.01)
    preset = Checkpoint.read(run_directory).settings["preset"]
    assert (preset["vowel"], preset["ipa_vowels"]) == (expected_pattern, False)


@pytest.mark.integration
def test_format_1_identifier_run_resumes_with_equal_priors(format_1_directory, tmp_path):
    source = format_1_directory / "unfinished_speaker_id_run"
    run_directory = shutil.copytree(source, tmp_path / "run")
    metrics = resume_run(run_directory)
    # The same run, uninterrupted, in the release that saved the fixture.
    assert (metrics["train/steps"], metrics["test/accuracy"]) == (30, pytest.approx(13 / 15))
    assert Checkpoint.read(run_directory).settings["impostor_odds"] == 1
