import numpy as np
import pytest

from speechlab.corpora.readers.extraction_lists import infer_speaker
from speechlab.corpora.readers.kaldi_commands import parse_decoding_command
from speechlab.corpora.readers.registry import read_corpus
from speechlab.errors import SpeechlabError
from speechlab.speaker_id.data.splits import split_for_identification


def create_files(root, names):
    """Create each file, with its name as its contents, and return the paths."""
    paths = [root / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)
    return paths


@pytest.mark.parametrize(
    "expected",
    [
        {"data/train/1.wav": "train", "data/test/1.wav": "test"},
        {"Val/train/1.wav": "train", "Val/test/1.wav": "test"},
        {"train-clean/1.wav": "train", "dev-clean/1.wav": "val"},
        {"Val/1.wav": None, "Ana/1.wav": None},
        {"test/ana/1.wav": None, "test/bo/1.wav": None},
    ],
)
def test_manifest_splits_follow_audio_directories(expected, tmp_path):
    paths = create_files(tmp_path, expected)
    (tmp_path / "metadata.csv").write_text("\n".join(["file_name", *map(str, paths)]))
    corpus = read_corpus("manifest", tmp_path)
    assert [u.split for u in corpus.utterances] == list(expected.values())


@pytest.mark.parametrize(
    ("name", "list_name", "line"),
    [("manifest", "{}.csv", "id,audio\n1,{}"), ("kaldi", "{}/wav.scp", "1 {}")],
)
def test_several_test_sets_become_test_lists(name, list_name, line, tmp_path):
    for set_name, expected in [("test_a", [None]), ("test_b", ["test_a", "test_b"])]:
        audio_path, list_path = create_files(
            tmp_path, [f"{set_name}.wav", list_name.format(set_name)]
        )
        list_path.write_text(line.format(audio_path))
        corpus = read_corpus(name, tmp_path)
        assert ([u.test_list for u in corpus.utterances], corpus.problems) == (expected, [])


@pytest.mark.parametrize(
    "expected",
    [
        {
            "TIMIT/TRAIN/DR1/FCJF0/SA1.WAV": ("FCJF0", "train"),
            "TIMIT/TEST/DR2/MABW0/SA1.WAV": ("MABW0", "test"),
        },
        {"DR1/FCJF0/SA1.WAV": ("FCJF0", None), "DR2/MABW0/SA1.WAV": ("MABW0", None)},
        {
            "dev/wav/id10001/x/1.wav": ("id10001", "train"),
            "test/wav/id10270/y/1.wav": ("id10270", "test"),
        },
        {
            "vox1_dev_wav/wav/id10001/x/1.wav": ("id10001", "train"),
            "vox1_test_wav/wav/id10270/y/1.wav": ("id10270", "test"),
        },
        {
            "train-clean-100/19/198/1.wav": ("19", "train"),
            "test-other/26/495/1.wav": ("26", "test"),
        },
        {
            "s1/19-198-0001_26-495-0002.wav": ("19", None),
            "s2/19-198-0001_26-495-0002.wav": ("26", None),
        },
        {"Val/monday/1.wav": ("Val", None), "Dev/monday/1.wav": ("Dev", None)},
        {"test_speaker/monday/1.wav": ("test_speaker", None), "ana/wav/1.wav": ("ana", None)},
    ],
)
def test_directory_reader_finds_speaker_level(expected, tmp_path):
    create_files(tmp_path, expected)
    utterances = read_corpus("folders", tmp_path).utterances
    actual = {u.audio.relative_to(tmp_path).as_posix(): (u.speaker, u.split) for u in utterances}
    assert actual == expected


def test_directory_reader_counts_skipped_files(tmp_path):
    create_files(tmp_path, ["ana/1.wav", "ana/2.aup3", "bo/3.aup3"])
    (note,) = read_corpus("folders", tmp_path).notes
    assert "2 .aup3" in note


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("s1/19-198-0001_26-495-0002.wav", "19"),
        ("s2/19-198-0001_26-495-0002.wav", "26"),
        ("s1/010a0100_1.2_01bo030c_-1.2.wav", "010"),
        ("19/198/19_198_000000_000001.wav", "19"),
        ("wav/id10001/1zcIwhmdeo4/00001.wav", "id10001"),
    ],
)
def test_infer_speaker_parses_published_paths(path, expected):
    assert infer_speaker(path) == expected


@pytest.mark.parametrize("subsets", [["train-clean-100"], []])
def test_libritts_test_lists_are_not_identification_trial_lists(subsets, tmp_path):
    subsets = [*subsets, "test-clean", "test-other"]
    for speaker, subset in enumerate(subsets):
        stems = [f"{subset}/{speaker}/5/{speaker}_5_00000{index}_000000" for index in range(5)]
        create_files(
            tmp_path, [s + suffix for s in stems for suffix in (".wav", ".normalized.txt")]
        )
    utterances = read_corpus("librispeech", tmp_path).utterances
    assert all(u.text == f"{u.id}.normalized.txt" for u in utterances)
    assert {(u.speaker, u.test_list) for u in utterances} == {
        (str(speaker), subset if "test" in subset else None)
        for speaker, subset in enumerate(subsets)
    }
    splits, _ = split_for_identification(utterances, lambda _: 10.0)
    assert {u.speaker for u in splits["train"]} <= {u.speaker for u in splits["test"]}
    assert splits["train"]
    assert not any(u.test_list for u in splits["test"])


@pytest.mark.parametrize("old_root", ["/home/old/corpus/", "C:\\old\\corpus\\"])
@pytest.mark.parametrize("uses_path_root", [False, True])
@pytest.mark.parametrize(
    ("name", "list_name", "header", "line"),
    [
        ("kaldi", "wav.scp", "", "{0} {1}\n"),
        ("manifest", "m.csv", "id,audio\n", "{0},{1}\n"),
        ("speaker_lists", "train_list.txt", "", "{1} {0}\n"),
    ],
)
def test_moved_lists_are_rebased(name, list_name, header, line, uses_path_root, old_root, tmp_path):
    audio_root = tmp_path / ("elsewhere" if uses_path_root else "corpus")
    names = ["audio/ana/1.wav", "audio/bo/1.wav", "audio/missing/1.wav"]
    expected = create_files(audio_root, names[:2])
    create_files(audio_root, ["1.wav"])
    (list_path,) = create_files(tmp_path / "corpus/lists", [list_name])
    list_path.write_text(
        header + "".join(line.format(i, old_root + n) for i, n in enumerate(names))
    )
    corpus = read_corpus(name, list_path.parent, path_root=audio_root if uses_path_root else None)
    assert [u.audio for u in corpus.utterances] == expected
    assert [problem.kind for problem in corpus.problems] == ["Missing audio"]


def test_path_root_takes_precedence_over_listed_location(tmp_path):
    old_path, new_path = create_files(tmp_path, ["old/wav/1.wav", "new/wav/1.wav"])
    (tmp_path / "old/metadata.csv").write_text(f"audio|text\n{old_path}|one")
    for name in ("manifest", "ljspeech"):
        corpus = read_corpus(name, tmp_path / "old", path_root=tmp_path / "new")
        assert [u.audio for u in corpus.utterances] == [new_path]
    for list_path in create_files(tmp_path, [f"2T-PT/tt/{n}.txt" for n in ("mix", "aux", "ref")]):
        list_path.write_text(f"key {old_path}")
    (trial,) = read_corpus("extraction_lists", tmp_path, path_root=tmp_path / "new").trials
    assert {trial.mixture, trial.enrolment, trial.reference} == {str(new_path)}
    with pytest.raises(SpeechlabError, match=r"data\.path_root .* does not exist"):
        read_corpus("manifest", tmp_path / "old", path_root=tmp_path / "typo")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flac -c -d -s a.flac |", ("a.flac", None)),
        ("/usr/bin/flac -cds 'my take.flac'|", ("my take.flac", None)),
        ("tools/sph2pipe -f wav -p -c 2 a.sph |", ("a.sph", 1)),
        ("sox a.mp3 -t wav -r 16000 -b 16 - |", ("a.mp3", None)),
        ("ffmpeg -v 8 -i a.m4a -f wav -acodec pcm_s16le - |", ("a.m4a", None)),
        ("sox a.wav -t wav - speed 0.9 |", None),
        ("flac -c -d --skip=100 a.flac |", None),
        ("ffmpeg -ss 3 -i a.m4a -f wav - |", None),
        ("flac -cds a.flac | sox -t wav - -t wav - trim 1 |", None),
        ("|", None),
    ],
)
def test_parse_decoding_command_accepts_only_plain_decoding(command, expected):
    assert parse_decoding_command(command) == expected


def test_kaldi_reader_selects_segment_channels(tmp_path, write_audio):
    write_audio(tmp_path / "call.flac", np.tile([0.25, 0.5], (1600, 1)))
    (tmp_path / "wav.scp").write_text("call flac -c -d -s call.flac |")
    (tmp_path / "segments").write_text("a call 0 -1.00 0\nb call 0 -1.00 1\nc call 0 1 2")
    corpus = read_corpus("kaldi", tmp_path, cache_dir=tmp_path / "cache")
    assert [u.read(16000).mean() for u in corpus.utterances] == pytest.approx([0.25, 0.5])
    assert "has 2 channels" in corpus.problems[0].detail


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{id}|{speaker}|{text}"),
        ("", "{id}|{text}|{speaker}"),
        ("", "{id}|{text}|{text}|{speaker}"),
        ("", "{id}|{speaker}|{text}|checked"),
        ("", "{id}.wav|{speaker}|{text}|1 0 2"),
        ("id|speaker|text|mood\n", "{id}|{speaker}|{text}|calm"),
    ],
)
@pytest.mark.parametrize("speakers", [["ana", "bo"] * 2, ["Ana María"] * 4, list("0123")])
def test_ljspeech_reader_finds_speaker_column(header, line, speakers, tmp_path):
    expected = list(zip("abcd", ["One line.", "Two.", "A third.", "你好。"], speakers, strict=True))
    create_files(tmp_path, [f"wav/{name}.wav" for name in "abcd"])
    lines = [line.format(id=name, text=text, speaker=speaker) for name, text, speaker in expected]
    (tmp_path / "metadata.csv").write_text(header + "\n".join(lines), encoding="utf-8")
    corpus = read_corpus("ljspeech", tmp_path)
    assert [(u.id, u.text, u.speaker) for u in corpus.utterances] == expected


def test_ljspeech_reader_does_not_read_remark_as_normalised_text(tmp_path):
    (tmp_path / "metadata.csv").write_text("a|One.\nb|Two.\nc|Three.\nd|4.|Four.\ne|Five.|redo")
    corpus = read_corpus("ljspeech", tmp_path)
    assert [p.text for p in corpus.prompts] == ["One.", "Two.", "Three.", "Four."]
    assert "line 5: 'redo'" in corpus.problems[0].detail


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a\t"one\ntwo words"\nb\tthree', ["one two words", "three"]),
        ('a he said, "go\nb on"', ['he said, "go', 'on"']),
    ],
)
def test_id_table_joins_only_quoted_line_breaks(text, expected, tmp_path):
    create_files(tmp_path, ["a.wav", "b.wav"])
    (tmp_path / "wav.scp").write_text("a a.wav\nb b.wav")
    (tmp_path / "text").write_text(text)
    assert [u.text for u in read_corpus("kaldi", tmp_path).utterances] == expected


def test_ljspeech_reader_rejects_ambiguous_speaker_column(tmp_path):
    lines = [f"{n}|{['yes', 'no'][n % 2]}|{['ana', 'bo', 'cy'][n % 3]}" for n in range(12)]
    (tmp_path / "metadata.csv").write_text("\n".join(lines))
    with pytest.raises(SpeechlabError, match="Add a header line"):
        read_corpus("ljspeech", tmp_path)


@pytest.mark.parametrize(
    ("text", "speakers", "unread_columns"),
    [
        ("a.wav,ana,f\nb.wav,bo,m", ["ana", "bo"], ["column 3"]),
        ("a\tAna María\t3\nb\tbo\t4", ["Ana María", "bo"], ["column 3"]),
        ("a.wav ana 3.2\nb.wav ana 4.1", ["ana", "ana"], ["column 3"]),
        ("path age speaker\na.wav 31 ana\nb.wav 40 bo", ["ana", "bo"], ["age"]),
        ("a.wav Speaker 1\nb.wav Speaker 2", ["Speaker 1", "Speaker 2"], []),
        ('a.wav,"Li, Wei"\nb.wav,bo', ["Li, Wei", "bo"], []),
    ],
)
def test_speaker_list_reader_separates_extra_columns(text, speakers, unread_columns, tmp_path):
    create_files(tmp_path, ["a.wav", "b.wav"])
    (tmp_path / "train_list.txt").write_text(text, encoding="utf-8")
    corpus = read_corpus("speaker_lists", tmp_path)
    assert [u.speaker for u in corpus.utterances] == speakers
    assert corpus.unread_columns == unread_columns


def test_speaker_list_reader_rejects_ambiguous_labels(tmp_path):
    (tmp_path / "train_list.txt").write_text("a.wav ana day1\nb.wav ana day2\nc.wav bo day1")
    with pytest.raises(SpeechlabError, match="'ana day1' may be one label"):
        read_corpus("speaker_lists", tmp_path)
