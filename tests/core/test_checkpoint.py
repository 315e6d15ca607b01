import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import speechlab
from speechlab.core.checkpoint import save_atomically


def test_load_transcribes_without_importing_training_stack(
    trained_asr_run, demo_utterances, tmp_path
):
    shutil.copy(trained_asr_run / "best.ckpt", tmp_path)
    code = (
        "import sys, speechlab\n"
        "print(ascii(speechlab.load('best.ckpt').transcribe(sys.argv[1]).text))\n"
        "print({'lightning', 'hydra', 'wandb', 'librosa'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, demo_utterances[0].audio]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert lines == [ascii("医生天天想等人吗"), "set()"]


def test_last_checkpoint_loads_as_complete_model(trained_asr_run, demo_utterances):
    assert (
        speechlab.load(trained_asr_run / "last.ckpt").transcribe(demo_utterances[0].audio).text
        == "医生天天想等人吗"
    )


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_load_rejects_invalid_checkpoints_without_executing_code(trained_asr_run, tmp_path):
    valid = torch.load(trained_asr_run / "best.ckpt", weights_only=True)
    cases = [
        ({"state_dict": {}}, "not a speechlab checkpoint"),
        (valid | {"config": TouchOnUnpickle(tmp_path / "ran")}, "not a speechlab checkpoint"),
        (valid | {"format_version": 99}, "newer speechlab"),
        (valid | {"task": "os:system"}, "Unknown task"),
        (valid | {"format_version": "1"}, "not a speechlab checkpoint"),
        (valid | {"settings": [1]}, "not a speechlab checkpoint"),
        (valid | {"task": "speaker_gmm"}, "complete model of task=speaker_gmm"),
        (valid | {"weights": {}}, "complete model"),
    ]
    for contents, message in cases:
        torch.save(contents, tmp_path / "bad.ckpt")
        with pytest.raises(speechlab.SpeechlabError, match=message):
            speechlab.load(tmp_path / "bad.ckpt")
    assert not (tmp_path / "ran").exists()
    valid_bytes = (trained_asr_run / "best.ckpt").read_bytes()
    for damaged in (
        valid_bytes[:99999],
        valid_bytes[:999_999] + bytes(64) + valid_bytes[999_999 + 64 :],
        b"",
    ):
        (tmp_path / "bad.ckpt").write_bytes(damaged)
        with pytest.raises(speechlab.SpeechlabError, match="truncated or damaged"):
            speechlab.load(tmp_path / "bad.ckpt")


def test_save_atomically_keeps_previous_file_on_failure(tmp_path):
    save_atomically({"a": 1}, tmp_path / "m.ckpt")
    with pytest.raises(TypeError):
        save_atomically({"a": (n for n in ())}, tmp_path / "m.ckpt")
    assert [torch.load(path) for path in tmp_path.iterdir()] == [{"a": 1}]


def test_format_1_checkpoint_reproduces_transcript(format_1_directory, demo_utterances):
    model = speechlab.load(format_1_directory / "asr.ckpt")
    assert (
        model.transcribe(demo_utterances[0].audio).text
        == "yi1 sheng1 tian1 tian1 xiang3 deng3 ren2 ma5"
    )


def test_predictor_save_round_trips_weights_and_origin(format_1_directory, tmp_path):
    model = speechlab.load(format_1_directory / "asr.ckpt")
    next(model.parameters()).data.add_(1)
    model.save(tmp_path / "saved.ckpt")
    reloaded = speechlab.load(tmp_path / "saved.ckpt")
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert reloaded.origin.task == "asr_wavenet"
    assert reloaded.origin.config == model.origin.config
