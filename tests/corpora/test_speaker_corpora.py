import shutil

import pytest

from speechlab.corpora.readers.registry import read_corpus


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_speaker_list_reader_accepts_mixed_delimiters_and_encodings(
    tmp_path, write_audio, encoding
):
    lines = {
        r"..\audio\a one.wav 0": ("a one.wav", "0"),
        "../audio/b.wav\tAna María ": ("b.wav", "Ana María"),
        '"../audio/c,d.wav",007': ("c,d.wav", "007"),
        f"{tmp_path}/audio/e.WAV;李;;": ("e.WAV", "李"),
    }
    for name in [*(name for name, _ in lines.values()), "t.wav", "u.wav"]:
        write_audio(tmp_path / "audio" / name)
    root = tmp_path / "lists"
    root.mkdir()
    text = "\r\n".join(["path label", *lines, "", "../audio/gone.wav 1", "../audio/t.wav"])
    (root / "Train_List.txt").write_bytes(text.encode(encoding))
    (root / "Test_List10.txt").write_text("../audio/t.wav 0\n")
    (root / "Test_List2.txt").write_text("../audio/t.wav 0\n../audio/u.wav 9")
    corpus = read_corpus("speaker_lists", root)
    train = [(u.audio.name, u.speaker) for u in corpus.utterances if u.split == "train"]
    assert train == list(lines.values())
    test_lists = [u.test_list for u in corpus.utterances if u.split == "test"]
    assert test_lists == ["Test_List2", "Test_List2", "Test_List10"]
    assert [problem.kind for problem in corpus.problems] == ["Missing audio", "Unreadable line"]


def test_speaker_list_reader_parses_every_row_of_published_lists(shared_data_directory, tmp_path):
    root = shutil.copytree(shared_data_directory / "speaker-lists", tmp_path / "lists")
    rows = [line.split() for path in root.glob("list*") for line in path.read_text().splitlines()]
    for listed_path, _ in filter(None, rows):
        path = tmp_path / listed_path.replace("\\", "/").removeprefix("../")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"RIFF")
    corpus = read_corpus("speaker_lists", root)
    assert (len(corpus.utterances), corpus.problems) == (sum(map(bool, rows)), [])
    assert {u.speaker for u in corpus.utterances} == {str(n) for n in range(1, 17)}


def test_directory_reader_infers_speakers_sessions_and_splits(tmp_path, write_audio):
    for name in ("ana/monday/1.wav", "ana/monday/1.flac", "bo/2.wav", "bo/test/3.wav", "4.wav"):
        write_audio(tmp_path / name)
    corpus = read_corpus("folders", tmp_path)
    assert [(u.audio.name, u.speaker, u.sitting, u.split) for u in corpus.utterances] == [
        ("1.wav", "ana", "monday", None),
        ("2.wav", "bo", None, None),
        ("3.wav", "bo", None, "test"),
    ]
    assert [problem.kind for problem in corpus.problems] == [
        "Audio outside any speaker's directory"
    ]
