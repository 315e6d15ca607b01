import json
import shutil
import zipfile
from collections import Counter

import pytest

from speechlab.corpora.readers.registry import read_corpus
from speechlab.errors import SpeechlabError
from speechlab.files import get_bundled_path

TRN = "天天 好\ntian1 tian1 hao3\nt ian1 t ian1 h ao3\n"


def index_by_id(corpus):
    return {utterance.id: utterance for utterance in corpus.utterances}


def count_problem_kinds(corpus):
    return Counter(problem.kind.split(",")[0] for problem in corpus.problems)


@pytest.mark.parametrize(
    ("name", "root", "expected"),
    [
        ("an4", "an4", {"train": 870, "test": 130}),
        ("aishell", "aishell1", {"train": 603, "val": 33, "test": 64}),
        ("aishell", "aishell1/data_aishell", {"train": 603, "val": 33, "test": 64}),
        ("thchs30", "thchs30", {"train": 3, "test": 13}),
        ("thchs30", "thchs30/data_thchs30", {"train": 3, "test": 13}),
        ("librispeech", "librispeech", {"train": 627, "test": 474}),
        ("librispeech", "librispeech/LibriSpeech/test-clean", {"test": 474}),
    ],
)
def test_read_corpus_returns_expected_split_sizes(name, root, expected, shared_data_directory):
    corpus = read_corpus(name, shared_data_directory / root)
    assert Counter(utterance.split for utterance in corpus.utterances) == expected
    assert all(u.text and u.speaker for u in corpus.utterances if u.split == "test")


def test_thchs30_layouts_return_equal_transcripts(shared_data_directory):
    trn_layout, doc_layout = (
        index_by_id(read_corpus("thchs30", shared_data_directory / "thchs30" / name))
        for name in ("", "doc")
    )
    assert trn_layout.keys() == doc_layout.keys()
    for name, utterance in trn_layout.items():
        tiers = (doc_layout[name].text, doc_layout[name].pinyin, doc_layout[name].phones)
        assert tiers == (utterance.text, utterance.pinyin, utterance.phones)
    assert trn_layout["D4_750"].pinyin.startswith("dong1 bei3 jun1")


def test_thchs30_reader_follows_pointer_files_and_symlinks(tmp_path, write_audio):
    for index in range(5):
        write_audio(tmp_path / "train" / f"A2_{index}.wav")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/A2_1.wav.trn").write_text(TRN.replace("好", "一 l ="), encoding="utf-16")
    (tmp_path / "data/A2_2.wav.trn").write_text(TRN.replace("好", "二"), encoding="utf-8")
    (tmp_path / "train/A2_1.wav.trn").write_text("../data/A2_1.wav.trn\r\n")
    (tmp_path / "train/A2_2.wav.trn").symlink_to("../data/A2_2.wav.trn")
    (tmp_path / "train/A2_3.wav.trn").write_text(TRN, encoding="utf-8-sig")
    (tmp_path / "train/A2_4.wav.trn").write_text("../data/gone.wav.trn")
    utterances = read_corpus("thchs30", tmp_path).utterances
    assert [u.text for u in utterances] == [None, "天天 一", "天天 二", "天天 好", None]
    assert utterances[3].phones == "t ian1 t ian1 h ao3"


def test_kaldi_reader_parses_segments_and_skips_piped_commands(tmp_path, write_audio):
    write_audio(tmp_path / "wav" / "my take.wav")
    directory = tmp_path / "data" / "train"
    directory.mkdir(parents=True)
    marker_path = tmp_path / "executed"
    (directory / "wav.scp").write_text(
        f"r1 wav/my take.wav\nr2 touch {marker_path} |\nr3 gone.wav\n"
    )
    (directory / "segments").write_text(
        "a r1 0 0.25\nb r1 0.5 -1\nc r2 0 1\nd r1 0,5 1\ne r1 1 0.5\n"
    )
    (directory / "text").write_text("b\ttwo words\na one\nz lost\n")
    (directory / "utt2spk").write_text("a 007\nb 007\n")
    corpus = read_corpus("kaldi", tmp_path)
    actual = [(u.id, u.text, u.speaker, u.split, len(u.read(16000))) for u in corpus.utterances]
    assert actual == [("a", "one", "007", "train", 4000), ("b", "two words", "007", "train", 8000)]
    assert count_problem_kinds(corpus) == {
        "Piped command": 1,
        "Missing audio": 1,
        "Unreadable line": 1,
        "Transcript without audio": 1,
        "Segment ends before it starts": 1,
    }
    assert not marker_path.exists()


MANIFESTS = {
    "plain.csv": 'audio,text,speaker\na.wav,"NA, no",007\n',
    "excel.csv": "\ufeffAudio;Text;Speaker ID;\r\n;;;\r\n.\\a.wav;NA, no;007;\r\n",
    "spaced.csv": 'file, transcript, speaker\na, "NA, no", 007\n',
    "quoted.tsv": 'path\tsentence\tclient_id\n"a.mp3"\t"NA, no"\t007\n',
    "nemo.json": '{"audio_filepath": "a.wav", "duration": 0.9, "text": "NA, no", "speaker": "007"}',
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifest_reader_accepts_csv_tsv_and_json_dialects(name, tmp_path, write_audio):
    audio = write_audio(tmp_path / "a.wav")
    (tmp_path / name).write_bytes(MANIFESTS[name].encode())
    for root in (tmp_path, tmp_path / name):
        (utterance,) = read_corpus("manifest", root).utterances
        assert (utterance.audio, utterance.text, utterance.speaker) == (audio, "NA, no", "007")
        assert utterance.end_s is None


def test_manifest_reader_accepts_common_voice_unbalanced_quotes(tmp_path, write_audio):
    header = "client_id\tpath\tsentence\tup_votes\n"
    for name in "abc":
        write_audio(tmp_path / "clips" / f"{name}.mp3")
    (tmp_path / "train.tsv").write_text(header + 'x\ta.mp3\t"Go on\t2\nx\tb.mp3\t"Hi," I said\t2\n')
    (tmp_path / "test.tsv").write_text(header + "y\tc.mp3\tYes\t2\n")
    (tmp_path / "invalidated.tsv").write_text(header + "y\ta.mp3\tWrong\t0\n")
    actual = {u.text: u.split for u in read_corpus("manifest", tmp_path).utterances}
    assert actual == {'"Go on': "train", '"Hi," I said': "train", "Yes": "test"}


def test_manifest_reader_reports_invalid_rows_with_line_numbers(tmp_path, write_audio):
    for name in "abcde":
        write_audio(tmp_path / f"{name}.wav")
    (tmp_path / "m.csv").write_text(
        "audio,text,split\na.wav,one,train\ngone.wav,two,train\nb.wav,three, four,train\n"
        "c.wav,five,tset\na.wav,one,test\nd.wav,six,train\nd.wav,seven,train\n"
    )
    corpus = read_corpus("manifest", tmp_path)
    assert [(u.text, u.split) for u in corpus.utterances] == [("one", "test")]
    details = "\n".join(problem.detail for problem in corpus.problems)
    for fragment in ("line 3: 'gone.wav'", "line 4: more cells", "line 5: Unknown split", "d.wav"):
        assert fragment in details


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("My corpus\nclip,text\n", "line 1: expected a header"),
        ('audio,text\na.wav,"one\na.wav,two\n', "line 2: a quote"),
        ("audio,text,Text\n", "two columns"),
        ("audio,gloss\na.wav,one\n", None),
    ],
)
def test_manifest_reader_reports_malformed_headers_and_quoting(
    content, message, tmp_path, write_audio
):
    write_audio(tmp_path / "a.wav")
    (tmp_path / "m.csv").write_text(content)
    if message is None:
        assert "'gloss'" in read_corpus("manifest", tmp_path).problems[0].detail
    else:
        with pytest.raises(SpeechlabError, match=message):
            read_corpus("manifest", tmp_path)


def test_reader_error_lists_expected_pattern_and_directory_contents(tmp_path):
    shutil.copy(get_bundled_path("data/demo") / "swahili" / "manifest.tsv", tmp_path)
    with pytest.raises(SpeechlabError, match=r"has no etc/an4_.*contains: manifest\.tsv"):
        read_corpus("an4", tmp_path)


@pytest.mark.parametrize(("language", "speaker_count"), [("mandarin", 20), ("swahili", 1)])
def test_demo_corpus_has_bounded_size_labels_and_alignments(language, speaker_count):
    directory = get_bundled_path("data/demo")
    assert sum(path.stat().st_size for path in directory.rglob("*.*")) < 6e6
    corpus = read_corpus("demo", language=language)
    assert not corpus.problems
    assert "synthetic" in corpus.notes[0]
    assert len({u.speaker for u in corpus.utterances}) == speaker_count
    lines = (directory / language / "alignments.jsonl").read_text(encoding="utf-8").splitlines()
    for utterance, line in zip(corpus.utterances, lines, strict=True):
        words = json.loads(line)["words"]
        assert [word for word, _, _ in words] == utterance.text[:-1].split()
        times = [time for _, start, end in words for time in (start, end)]
        assert times == sorted(times)
    samples = utterance.read(16000)
    speech_samples = samples[int(times[0] * 16000) : int(times[-1] * 16000)]
    assert (speech_samples**2).sum() > 0.99 * (samples**2).sum()


def test_manifest_reader_reads_split_directories_and_rejects_ambiguous_tables(
    tmp_path, write_audio
):
    for split in ("train", "dev", "test"):
        write_audio(tmp_path / split / "a.wav")
        (tmp_path / split / "metadata.csv").write_text(f"file_name,text\na.wav,{split}\n")
    actual = {u.text: u.split for u in read_corpus("manifest", tmp_path).utterances}
    assert actual == {"train": "train", "dev": "val", "test": "test"}
    for name in ("corpus.csv", "test.csv"):
        (tmp_path / name).write_text("audio,text\n")
    with pytest.raises(SpeechlabError, match=r"several tables.*corpus\.csv"):
        read_corpus("manifest", tmp_path)


def test_manifest_reader_finds_audio_in_unambiguous_sibling_directory(tmp_path, write_audio):
    (tmp_path / "m.csv").write_text("Recording;Sentence\n1.wav;one\n2.wav;two\n")
    paths = [write_audio(tmp_path / "Phone" / f"{n}.wav") for n in (1, 2)]
    assert [u.audio for u in read_corpus("manifest", tmp_path / "m.csv").utterances] == paths
    for n in (1, 2):
        write_audio(tmp_path / "Older" / f"{n}.wav")
    assert len(read_corpus("manifest", tmp_path / "m.csv").problems) == 2


def test_manifest_reader_rejects_invalid_xlsx_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    with pytest.raises(SpeechlabError, match=r"not a readable \.xlsx.*Save it as CSV"):
        read_corpus("manifest", tmp_path / "m.xlsx", "latin1")
