"""The handling of the config keys that a `Task` declares."""

import pytest

from speechlab.cli.launch import checkpoint_config
from speechlab.cli.launch.overrides import find_candidate_tasks, quote_overrides
from speechlab.core.tasks import Task, get_task_names
from speechlab.errors import SpeechlabError


@pytest.mark.parametrize(
    ("task_override", "argument", "expected"),
    [
        ("asr_wavenet", "data.lm_text=a,b", "data.lm_text='a,b'"),
        ("prosody_sfc", "data.preset=a,b", "data.preset='a,b'"),
        ("tts_forest", "data.respellings=a,b", "data.respellings='a,b'"),
        ("tts_forest,tts_neural", "data.speaker=Doe, J.", "data.speaker='Doe, J.'"),
        (None, "data.licence=CC BY 4.0", "data.licence='CC BY 4.0'"),
        ("speaker_gmm", "data.noise_dir=a,b", "data.noise_dir='a,b'"),
        ("speaker_gmm", "data.preset=a,b", "data.preset=a,b"),
    ],
)
def test_quote_overrides_uses_keys_of_selected_task(task_override, argument, expected):
    assert quote_overrides([argument], find_candidate_tasks(task_override)) == [expected]


def test_quote_overrides_supports_keys_of_external_task():
    task = Task("a:Predictor", "a:Module", "a:Data", path_keys=("data.labels",))
    arguments = ["data.labels=a,b", "data.label_dir=a,b", "model.hidden=8,16"]
    expected = ["data.labels='a,b'", "data.label_dir='a,b'", "model.hidden=8,16"]
    assert quote_overrides(arguments, [task]) == expected


def test_find_candidate_tasks_defaults_to_all_installed_tasks():
    assert len(find_candidate_tasks(None)) == len(get_task_names())


@pytest.mark.parametrize("key", ["data.lm_text", "data.lm_order"])
def test_evaluation_and_resume_reject_frozen_data_keys(key, format_1_directory):
    run_directory = str(format_1_directory / "unfinished_asr_run")
    with pytest.raises(SpeechlabError, match=f"{key} is fixed"):
        checkpoint_config.load_evaluation_config({"ckpt": run_directory, key: "2"})
    with pytest.raises(SpeechlabError, match=f"{key} is fixed"):
        checkpoint_config.load_resume_config({"resume": run_directory, key: "2"})


def test_fine_tuning_omits_dependent_key_when_dependency_is_overridden(format_1_directory):
    overrides = {"init_from": str(format_1_directory / "asr.ckpt")}
    data = checkpoint_config.load_fine_tuning_config(overrides)["data"]
    assert data.keys() == {"sample_rate", "units", "writes", "extra_letters", "case_sensitive"}
    data = checkpoint_config.load_fine_tuning_config(overrides | {"data.units": "pinyin"})["data"]
    assert data.keys() == {"sample_rate", "units", "extra_letters", "case_sensitive"}


def test_evaluation_on_other_corpus_resets_corpus_data_keys(format_1_directory, monkeypatch):
    checkpoint = checkpoint_config._read_checkpoint(format_1_directory / "forest.ckpt")
    checkpoint.config["data"]["speaker"] = "sw01"
    monkeypatch.setattr(checkpoint_config, "_read_checkpoint", lambda _: checkpoint)
    config = checkpoint_config.load_evaluation_config({"ckpt": "forest.ckpt"})
    assert config["data"]["speaker"] == "sw01"
    config = checkpoint_config.load_evaluation_config({"ckpt": "forest.ckpt", "data.root": "."})
    assert config["data"]["speaker"] is None
