"""No key is ignored: an unknown, overwritten or unused one is an error that names it."""

import re
import subprocess
import sys

import pytest

import speechlab
from speechlab import SpeechlabError
from speechlab.cli.launch import hydra_main
from speechlab.training.config import build_from_config

ASR = "task=asr_wavenet"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (f"{ASR} +shceduler.name=cosine", "shceduler.name .* Did you mean 'scheduler'"),
        (f"{ASR} +task={{validation:2}}", "Did you mean 'task.validations'"),
        (f"{ASR} +task.an5_steps=2", "Did you mean 'task.an4_steps'"),
        (f"{ASR} +task.an4_steps=2", "task.an4_steps applies only to data=an4"),
        (f"{ASR} task.steps=2", "task.steps=2 .* task.demo_steps=800"),
        (f"{ASR} task.demo_steps=2 trainer.max_epochs=1", "task.demo_steps=2 .* trainer.max_epo"),
        (f"{ASR} task.validations=2 +trainer.val_check_interval=5", "task.validations would be"),
        (f"{ASR} model.name=mine", "model.name cannot be set"),
        (f"{ASR} +data.seed=2", "data.seed cannot be set"),
        (f"{ASR} model._target_=a.B", "requires model=custom"),
        (f"{ASR} ~task.steps", "~task.steps removes"),
        (f"{ASR} trust=[1]", "trust must be a module name"),
        ("task=prosody_sfc data.sample_rate=8000", "data.sample_rate cannot be set"),
        ("task=speaker_extraction data.lists=[2T-PT]", "only to data=extraction_lists"),
    ],
)
def test_train_rejects_ignored_key(overrides, expected, launched_configs, tmp_path):
    with pytest.raises(SpeechlabError, match=expected):
        speechlab.train(*overrides.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "override",
    ["+model.channels=8", "+optimizer.lr=1", "task.steps=2", "trainer.precision=32"],
)
def test_evaluate_rejects_training_key(override):
    with pytest.raises(SpeechlabError, match=re.escape(override.lstrip("+").split("=")[0])):
        speechlab.evaluate("ckpt=absent.ckpt", override)


def test_evaluate_rejects_training_data_key(format_1_directory):
    with pytest.raises(SpeechlabError, match=r"data\.augment\.tempo affects only training"):
        speechlab.evaluate(f"ckpt={format_1_directory / 'asr.ckpt'}", "data.augment.tempo=0")


def test_interpolated_and_effective_keys_are_accepted(launched_configs):
    speechlab.train("task=prosody_sfc", "task.steps=7", "+width=8", "model.hidden=${width}")
    (config,) = launched_configs
    assert (config["task"]["demo_steps"], config["model"]["hidden"]) == (7, 8)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-m +shceduler.name=a,b", "'scheduler'"),
        ("-m hydra.run.dir=run", "hydra.sweep.dir"),
        ("hydra.sweep.dir=run", "Add -m"),
    ],
)
def test_command_rejects_ignored_key_before_any_job(
    arguments, expected, launched_configs, tmp_path, capsys
):
    with pytest.raises(SystemExit):
        hydra_main.launch_training([ASR, *arguments.split()])
    assert expected in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_sweep_over_experiments_needs_no_task(launched_configs, monkeypatch):
    monkeypatch.setattr(hydra_main, "report_sweep", lambda _: [])
    hydra_main.launch_training(["-m", "experiment=speaker_baseline,speaker_features75"])
    assert [config["task"]["name"] for config in launched_configs] == ["speaker_gmm"] * 2


def test_choices_omit_keys_that_cannot_be_set():
    with pytest.raises(SpeechlabError, match=r"Choose from: .*data\.pitch") as error:
        speechlab.train("task=prosody_sfc", "logger=[wandb,csv]", "data.pich=robust")
    assert not re.search(r"data\.(name|sample_rate)", str(error.value))


def test_build_from_config_hides_and_protects_supplied_arguments():
    def build_model(corpus, symbols: list[str], width: int):
        return corpus, symbols, width

    def build(settings):
        return build_from_config(build_model, "model", settings, "c", supplied={"symbols": ["a"]})

    assert build({"width": "2"}) == ("c", ["a"], 2)
    with pytest.raises(SpeechlabError, match=r"model\.symbols cannot be set"):
        build({"width": 2, "symbols": ["b"]})
    with pytest.raises(SpeechlabError, match=r"Choose from: width\.$"):
        build({"depth": 2})


@pytest.mark.integration
def test_unknown_key_is_rejected_without_importing_torch():
    script = """
import sys, speechlab
try:
    speechlab.train("task=asr_wavenet", "+shceduler.name=cosine")
except speechlab.SpeechlabError:
    print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
