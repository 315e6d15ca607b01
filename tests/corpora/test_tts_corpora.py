import pytest

from speechlab import SpeechlabError
from speechlab.corpora.readers.festvox import format_prompt_lines
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.respellings import read_respellings


@pytest.mark.parametrize("prompt_file", ["etc/txt.done.data", "txt.done.data"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_festvox_reader_parses_each_line_independently(
    tmp_path, write_audio, prompt_file, encoding
):
    for name in ("007.wav", "b.flac", "c.wav", "d.wav", "stray.wav"):
        write_audio(tmp_path / "wav" / name)
    lines = ['( 007 "one " lone quote" )', "", '(b "a \\"b\\" and "c" (too)")', "( d no quotes )"]
    lines += ['( c "niño" ) ', '( gone "x" )']
    (tmp_path / prompt_file).parent.mkdir(exist_ok=True)
    (tmp_path / prompt_file).write_text("\r\n".join(lines), encoding=encoding, newline="")
    corpus = read_corpus("festvox", tmp_path)
    assert [(u.id, u.text, u.position) for u in corpus.utterances] == [
        ("007", 'one " lone quote', 1),
        ("b", 'a "b" and "c" (too)', 2),
        ("c", "niño", 4),
    ]
    problems = [(problem.kind, problem.detail) for problem in corpus.problems]
    assert [kind for kind, _ in problems] == [
        "Unreadable line",
        "Missing audio",
        "Audio with no prompt",
        "Audio with no prompt",
    ]
    assert "line 4" in problems[0][1]
    assert "line 6" in problems[1][1]


def test_festvox_reader_searches_audio_directories_except_unverified(tmp_path, write_audio):
    (tmp_path / "txt.done.data").write_text('( a "x" )\n( b "y" )\n( c "x" )( d "y" )')
    write_audio(tmp_path / "unsure" / "a.wav")
    corpus = read_corpus("festvox", tmp_path)
    assert (len(corpus.utterances), len(corpus.prompts)) == (0, 2)
    paths = [write_audio(tmp_path / name) for name in ("wav/a.wav", "recording/b.wav")]
    write_audio(tmp_path / "recording" / "a.wav")
    assert [u.audio for u in read_corpus("festvox", tmp_path).utterances] == paths


def test_festvox_prompt_round_trips_escaped_text(tmp_path):
    text = 'a "b" \\ c\\"'
    (tmp_path / "txt.done.data").write_text(
        "".join(format_prompt_lines([("a/b c", text, 1.5, 5.25)]))
    )
    assert [(p.id, p.text) for p in read_corpus("festvox", tmp_path).prompts] == [("a_b_c", text)]


def test_festvox_reader_parses_every_line_of_published_prompts(shared_data_directory):
    for path in (shared_data_directory / "prompts").glob("*.data"):
        encoding = "latin1" if "latin1" in path.name else "utf-8"
        prompts = read_corpus("festvox", path, encoding).prompts
        assert len(prompts) == len(path.read_bytes().strip().splitlines())
    with pytest.raises(SpeechlabError, match=r"line 1: not utf-8.*latin1"):
        read_corpus(
            "festvox", shared_data_directory / "prompts" / "deu_festvox_latin1.txt.done.data"
        )


def test_ljspeech_reader_prefers_normalised_text(tmp_path, write_audio):
    for name in "abc":
        write_audio(tmp_path / "LJ" / "wavs" / f"{name}.wav")
    (tmp_path / "LJ" / "metadata.csv").write_text('a|"In 2|"In two\nwavs/b.wav|NA\nc|x|\n')
    corpus = read_corpus("ljspeech", tmp_path)
    assert [u.text for u in corpus.utterances] == ['"In two', "NA", "x"]
    assert corpus.language is None


def test_read_respellings_keeps_strings_and_rejects_conflicts(tmp_path):
    path = tmp_path / "respellings.csv"
    path.write_text("Written;Spoken\n007;bond\nNA;en ay\n")
    assert read_respellings(None, corpus_directories=[tmp_path]) == {"007": "bond", "NA": "en ay"}
    path.write_text("written,spoken\na,b\na,c\n")
    with pytest.raises(SpeechlabError, match="line 3"):
        read_respellings(path)


@pytest.mark.parametrize(
    "table",
    [
        "id|text|Remarks\n007|no|redo\n",
        '"007"|"no"\n',
        "ID;Text;Normalized\r\n007;No.;no\r\n;;\r\n",
    ],
)
def test_ljspeech_reader_accepts_spreadsheet_exports(table, tmp_path):
    (tmp_path / "metadata.csv").write_text(table)
    assert [(p.id, p.text) for p in read_corpus("ljspeech", tmp_path).prompts] == [("007", "no")]
