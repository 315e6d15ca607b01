import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import speechlab
from speechlab import SpeechlabError
from speechlab.audio.io import read_audio
from speechlab.cli.app import app
from speechlab.files import OUTPUT_LOG_FILE, require_empty_directory
from speechlab.output_log import assign_unique_stems, guard_output
from speechlab.prosody import export
from speechlab.prosody.result import Decomposition
from speechlab.speaker_id.predictor import Identifier
from speechlab.speaker_id.result import Turn
from speechlab.tts.result import Speech

SPEECH = Speech(np.sin(np.arange(8000, dtype="f4")) / 2, 16000, "a")
AUDIO_SUFFIXES = [".wav", ".flac", ".ogg", ".mp3"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def list_files(directory):
    return sorted(path.name for path in Path(directory).glob("[!.]*"))


@pytest.mark.parametrize("suffix", AUDIO_SUFFIXES)
def test_speech_save_overwrites_only_unmodified_output(suffix):
    path = Path(f"a{suffix}")
    SPEECH.save(path)
    SPEECH.save(path)
    assert list(Path().iterdir()) == [path]
    assert len(read_audio(path, 16000)) == pytest.approx(8000, abs=1200)
    with soundfile.SoundFile(path) as file:
        comment = file.comment
        assert len(file.read()) >= 8000
    with soundfile.SoundFile(path, "w", 16000, 1) as file:  # an editor keeps the tags
        file.comment = comment
        file.write(SPEECH.samples[:4000])
    with pytest.raises(SpeechlabError, match="edited since"):
        SPEECH.save(path)


def test_speech_save_rejects_every_other_file(write_audio):
    webm = write_audio(Path("webm.wav"), rate=48000, codec="libopus", container="webm")
    with av.open(str(webm)) as container:
        assert "webm" in container.format.name
    data = write_audio(Path("crashed.wav")).read_bytes()
    Path("crashed.wav").write_bytes(data[:4] + bytes(4) + data[8:40] + bytes(4) + data[44:])
    Path("notes.wav").write_text("notes")
    for path in list(Path().iterdir()):
        expected = path.read_bytes()
        with pytest.raises(SpeechlabError, match="is a recording"):
            SPEECH.save(path)
        assert path.read_bytes() == expected
    Path("link.wav").symlink_to("unmounted/take.wav")
    with pytest.raises(SpeechlabError, match="not a regular file"):
        SPEECH.save("link.wav")


def test_speech_save_replaces_empty_file_and_output_of_earlier_release():
    Path("empty.wav").touch()
    with soundfile.SoundFile("old.wav", "w", 16000, 1) as file:
        file.comment = "Made by speechlab"
        file.write(np.zeros(100))
    for name in ("empty.wav", "old.wav"):
        SPEECH.save(name)
        assert soundfile.info(name).frames == 8000


def test_model_save_replaces_only_saved_models(format_1_directory, write_audio):
    model = speechlab.load(shutil.copy(format_1_directory / "asr.ckpt", "model.ckpt"))
    model.save("model.ckpt")
    model.save("model.ckpt")
    torch.save({"state_dict": {}}, "other.ckpt")
    torch.save(torch.load("model.ckpt") | {"optimizer_states": []}, "last.ckpt")
    for path in (write_audio(Path("take.wav")), "other.ckpt", "last.ckpt"):
        with pytest.raises(SpeechlabError, match="not a saved speechlab model"):
            model.save(path)


def test_lm_replaces_only_its_unmodified_output():
    Path("a.txt").write_text("one two three\n")
    Path("downloaded.arpa").write_text("\\data\\\n")
    with pytest.raises(SpeechlabError, match="no record of writing"):
        run_command("lm", "a.txt", "-o", "downloaded.arpa")
    assert Path("downloaded.arpa").read_text() == "\\data\\\n"
    for order in (3, 2):
        assert run_command("lm", "a.txt", "-o", "a.arpa", "--order", order).exit_code == 0
    Path("a.arpa").write_text(Path("a.arpa").read_text().replace("two", "too"))
    with pytest.raises(SpeechlabError, match="modified after"):
        run_command("lm", "a.txt", "-o", "a.arpa")


def test_output_log_tolerates_partial_line_and_does_not_fill_directory():
    path = Path("out/a.txt")
    path.parent.mkdir()
    (path.parent / OUTPUT_LOG_FILE).write_text('\n{"name": "b.t')
    require_empty_directory(path.parent)
    for text in ("first", "second"):
        with guard_output(path):
            path.write_text(text)


def test_decompose_keeps_edited_files_and_separates_equal_stems(format_1_directory, monkeypatch):
    def save_placeholder(_figure, directory, name, formats):
        directory.mkdir(exist_ok=True)
        (directory / f"{name}.{formats[0]}").write_text("figure")

    monkeypatch.setattr(export, "save_figure", save_placeholder)
    monkeypatch.setattr(Decomposition, "figure", lambda _: None)
    model = speechlab.load(format_1_directory / "prosody.ckpt")
    text = (Path(__file__).parents[1] / "prosody" / "sentence.TextGrid").read_bytes()
    for directory, contents in (("a", text), ("b", text + b"\n")):
        Path(directory).mkdir()
        Path(directory, "x.TextGrid").write_bytes(contents)
    results = [export.export_decomposition(model, f"{d}/x.TextGrid", "out") for d in "abab"]
    assert [prefix.name for _, prefix in results] == ["x.model", "b_x.model"] * 2
    Path("out/x.model.PitchTier").write_text("corrected")
    Path("out/x.model.png").unlink()
    with pytest.raises(SpeechlabError, match="modified after"):
        export.export_decomposition(model, "a/x.TextGrid", "out")
    assert not Path("out/x.model.png").exists()
    with pytest.raises(SpeechlabError, match="no record of writing"):
        results[0][0].save_duration_tier("a/x.TextGrid")


@pytest.mark.parametrize(
    "expected",
    [
        {"c/a/x.wav": "a_x", "c/b/x.wav": "b_x", "c/b/y.wav": "y"},
        {"a/1/x.wav": "a_1_x", "b/1/x.wav": "b_1_x"},
        {"x.wav": "x_wav", "x.mp3": "x_mp3"},
        {"a/x.wav": "a_x_2", "b/X.wav": "b_X", "a_x.wav": "a_x"},
        {"x.wav": "x", "./x.wav": "x"},
        {"a b.wav": "a b_wav", "a_b.wav": "a_b_wav_2"},
    ],
)
def test_assign_unique_stems_qualifies_only_collisions(expected):
    assert assign_unique_stems(expected) == expected


def test_identify_gives_equal_stems_distinct_rttm_ids(format_1_directory, write_audio, monkeypatch):
    monkeypatch.setattr(Identifier, "segments", lambda *_, **__: [Turn(0, 1, "ana", 1)])
    for name in ("day 1/x.wav", "day 2/x.wav", "day 2/y.wav"):
        write_audio(Path("calls", name))
    checkpoint = format_1_directory / "speaker_id.ckpt"
    lines = run_command("identify", checkpoint, "calls", "--format", "rttm").stdout.splitlines()
    assert [line.split()[1] for line in lines] == ["day_1_x", "day_2_x", "y"]


@pytest.fixture
def transcribe(format_1_directory, demo_utterances):
    """A function that transcribes to `out`, with three recordings in `in`."""
    for name, utterance in zip(("a/x", "b/x", "b/y"), demo_utterances, strict=False):
        path = Path("in", name + utterance.audio.suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(utterance.audio, path)
    return lambda *arguments: run_command(
        "transcribe", format_1_directory / "asr.ckpt", *arguments, "-o", "out"
    )


def test_transcribe_continues_and_keeps_edited_files(transcribe):
    assert len(transcribe("in").stdout.split()) == 3
    assert list_files("out") == ["a_x.txt", "b_x.txt", "y.txt"]
    Path("out/a_x.txt").write_text("corrected")
    Path("out/y.txt").unlink()
    Path("in").rename("moved")
    result = transcribe("moved")
    assert (result.exit_code, result.stdout.split()) == (0, [str(Path("out/y.txt"))])
    assert "Skipped 1 of 3 recordings: already transcribed." in result.stderr
    assert "Skipped 1 of 3 recordings: the output file was edited" in result.stderr
    result = transcribe("moved", "--greedy")
    assert "Transcribing 2 of 3 recordings again" in result.stderr
    assert Path("out/a_x.txt").read_text() == "corrected"
    result = transcribe("moved", "--greedy")
    assert (result.exit_code, result.stdout) == (0, "")


def test_transcribe_never_takes_another_recordings_output_as_done(transcribe):
    transcribe("in/a")
    transcribe("in/b")
    assert "Skipped 3 of 3" in transcribe("in").stderr
    assert list_files("out") == ["b_x.txt", "x.txt", "y.txt"]
    shutil.copy(next(Path("in/b").glob("y.*")), next(Path("in/a").iterdir()))
    assert transcribe("in").stdout.split() == [str(Path("out/x.txt"))]
    assert Path("out/x.txt").read_text() == Path("out/y.txt").read_text()


def test_transcribe_keeps_file_that_it_did_not_write(transcribe):
    Path("out").mkdir()
    Path("out/x.txt").write_text("reference")
    assert "no record of writing" in transcribe("in/a").stderr
    assert Path("out/x.txt").read_text() == "reference"
