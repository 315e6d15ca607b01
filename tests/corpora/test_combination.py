"""Several corpora in one `data.root`."""

import shutil
from pathlib import Path

import pytest

import speechlab
from speechlab import SpeechlabError
from speechlab.cli.launch.overrides import quote_overrides
from speechlab.corpora.combination import name_corpora
from speechlab.corpora.readers.registry import read_corpora, read_corpus
from speechlab.corpora.respellings import read_respellings


@pytest.fixture
def write_speakers(demo_utterances, tmp_path):
    """A function that copies demo speakers, given by their new labels, to a `folders` corpus."""

    def write_corpus(name, **speakers):
        for label, speaker in speakers.items():
            (tmp_path / name / label).mkdir(parents=True)
            for index, u in enumerate([u for u in demo_utterances if u.speaker == speaker][:6]):
                shutil.copy(u.audio, tmp_path / name / label / f"{index}.opus")
        return tmp_path / name

    return write_corpus


def test_only_shared_labels_are_prefixed(write_speakers):
    roots = [write_speakers("a", s1="ma01", s2="ma02"), write_speakers("b", s1="ma03", s3="ma04")]
    corpus = read_corpora("folders", roots)
    assert {u.speaker for u in corpus.utterances} == {"a/s1", "b/s1", "s2", "s3"}
    assert len({u.id for u in corpus.utterances}) == 24
    assert not corpus.problems


def test_list_of_one_root_equals_that_root(write_speakers):
    root = write_speakers("a", s1="ma01", s2="ma02")
    assert read_corpora("folders", [root]) == read_corpus("folders", root)


def test_equal_directory_names_get_longer_suffixes():
    roots = list(map(Path, ["/data/2025/clips", "/data/2026/clips", "/data/other"]))
    assert name_corpora(roots) == ["2025/clips", "2026/clips", "other"]


def test_formats_select_each_reader_and_splits_are_kept(write_speakers, tmp_path):
    first, second = write_speakers("a", s1="ma01", s2="ma02"), write_speakers("b", s3="ma03")
    (second / "list.csv").write_text("audio,speaker,split\ns3/0.opus,s3,train\ns3/1.opus,s3,test\n")
    corpus = read_corpora("folders", [first, second / "list.csv"], ["folders", "manifest"])
    assert [u.split for u in corpus.utterances] == [None] * 12 + ["train", "test"]
    assert "A test set is defined only by list.csv." in corpus.notes


@pytest.mark.parametrize(
    ("name", "names", "formats", "message"),
    [
        ("folders", "aa", None, "lists a corpus twice"),
        ("folders", "ab", ["folders"], "one entry for each of the 2"),
        ("demo", "ab", ["folders", "folders"], "data= must be one of data.formats"),
        ("librispeech", "ab", None, "read as librispeech: .* data.formats"),
    ],
)
def test_invalid_lists_are_rejected(write_speakers, name, names, formats, message):
    roots = {"a": write_speakers("a", s1="ma01"), "b": write_speakers("b", s2="ma02")}
    with pytest.raises(SpeechlabError, match=message):
        read_corpora(name, [roots[key] for key in names], formats)


def test_respellings_of_all_corpora_are_read(tmp_path):
    for name, row in {"a": "007\tbond", "b": "NA\ten ay"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "respellings.tsv").write_text(f"written\tspoken\n{row}\n")
    table = read_respellings(None, corpus_directories=[tmp_path / "a", tmp_path / "b"])
    assert table == {"007": "bond", "NA": "en ay"}


def test_list_items_are_quoted_unless_the_bracketed_path_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[raw]").mkdir()
    arguments = ["data.root=[语料 1, 'a,b',~/c]", "data.root=[raw]"]
    assert quote_overrides(arguments, []) == [
        "data.root=['语料 1','a,b','~/c']",
        "data.root='[raw]'",
    ]


@pytest.mark.integration
def test_identifier_trains_on_two_corpora_and_evaluates_elsewhere(
    write_speakers, tmp_path, monkeypatch
):
    write_speakers("村", s1="ma01", s2="ma02")
    write_speakers("town", s1="ma08", s3="ma09")
    monkeypatch.chdir(tmp_path)
    run = speechlab.train(
        "task=speaker_gmm", "model=gmm_plain", "data=folders", "data.root=[村,town]"
    )
    assert set(speechlab.load(run.checkpoint_path).speakers) == {"村/s1", "town/s1", "s2", "s3"}
    monkeypatch.chdir(tmp_path / "town")
    metrics = speechlab.evaluate(f"ckpt={run.checkpoint_path}").metrics
    assert metrics["test/accuracy"] == run.metrics["test/accuracy"]
