import datetime
import json
import unicodedata

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from speechlab.corpora.readers.registry import read_corpus
from speechlab.errors import SpeechlabError


@pytest.fixture
def read_manifest_text(tmp_path, write_audio):
    """Return a function that reads a manifest beside the 6 s recordings `a.wav` and `b.wav`."""
    for name in "ab":
        write_audio(tmp_path / f"{name}.wav", np.zeros(6 * 8000), 8000)

    def read_text(text, name="m.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_corpus("manifest", tmp_path / name)

    return read_text


def get_segments(corpus):
    assert not corpus.problems
    return [(u.start_s, u.end_s) for u in corpus.utterances]


@pytest.mark.parametrize(
    "table",
    [
        "audio,start,stop\na.wav,1.5,62.5",
        "audio,start_time,end_time\na.wav,1.5,62.5",
        "audio,Start (s),End (s)\na.wav,1.5,62.5",
        "audio,startTime,endTime\na.wav,1.5s,62.5 s",
        "audio,onset,offset\na.wav,1.5,62.5",
        "audio,from,to\na.wav,0:01.5,1:02.5",
        "audio,begin,duration[ms]\na.wav,1.5,61000",
        "audio,start_ms,end_ms\na.wav,1500,62500",
        "audio,start,end\na.wav,00:00:01.5,00:01:02.5",
        'audio,start,end\na.wav,"00:00:01,500","00:01:02,500"',
        "audio;start;end\na.wav;1,500;62,500",
        "audio\tstart\tend\na.wav\t1,500\t62,5",
        "File\tBegin Time - hh:mm:ss.ms\tEnd Time - ss.msec\na.wav\t00:00:01.500\t62.5",
        "ID,duration,wav,start,stop\nx,61.0,$data_root/a.wav,12000,500000",
        '{"x": {"wav": {"file": "{data_root}/a.wav", "start": 12000, "stop": 500000}}}',
        '[\n{"audio": {"path": "a.wav"}, "start": 1.5, "end": 62.5}\n]',
        "My corpus\n\naudio,start,end\na.wav,1.5,62.5\naudio,start,end",
    ],
)
def test_manifest_reader_parses_time_columns(table, read_manifest_text):
    corpus = read_manifest_text(table)
    assert (get_segments(corpus), corpus.unread_columns) == ([(1.5, 62.5)], [])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("audio,start,fin\na.wav,1,2", "start column 'start'.*'fin'"),
        ("audio,start,end\na.wav,1,", "start column 'start'"),
        ("audio,debut,end\na.wav,1,2", "end column 'end'.*'debut'"),
        ("audio,von,bis\na.wav,0,1\na.wav,1,2", "several rows.*'von', 'bis'"),
        ("audio,start_frame,end_frame\na.wav,1,2", "frame rate of 'start_frame'"),
    ],
)
def test_manifest_reader_rejects_incomplete_time_columns(table, message, read_manifest_text):
    with pytest.raises(SpeechlabError, match=message):
        read_manifest_text(table)


def test_manifest_reader_reports_ambiguous_and_missing_times(read_manifest_text):
    corpus = read_manifest_text('audio,start,end\na.wav,0,\na.wav,2,\nb.wav,0,"1,250"')
    assert [(u.start_s, u.end_s) for u in corpus.utterances] == [(2, None)]
    assert "line 2: the end is empty" in corpus.problems[0].detail
    assert "line 4: the separator in the time '1,250'" in corpus.problems[1].detail


def test_manifest_reader_accepts_empty_start_only_for_first_segment(read_manifest_text):
    corpus = read_manifest_text("audio,start,end\na.wav,,1\na.wav,1,2\na.wav,,3")
    assert [(u.start_s, u.end_s) for u in corpus.utterances] == [(0, 1), (1, 2)]
    assert "line 4: the start is empty" in corpus.problems[0].detail


def test_manifest_reader_rejects_channel_column_of_stereo_audio(
    tmp_path, write_audio, read_manifest_text
):
    assert read_manifest_text("audio,text,channel\na.wav,x,A").unread_columns == ["channel"]
    write_audio(tmp_path / "call.wav", np.zeros((800, 2)))
    with pytest.raises(SpeechlabError, match="'channel' is not read"):
        read_manifest_text("audio,text,channel\ncall.wav,x,A")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([{"duration": 2.0}, {"offset": 2.0, "duration": 4.0}], [(0, 2), (2, 6)]),
        ([{"duration": 5.5}, {"offset": 5.5, "duration": 0.5}], [(0, 5.5), (5.5, 6)]),
        ([{"duration": 2.0}], [(0, 2)]),
        ([{"duration": 5.9}], [(0, None)]),
        ([{"offset": 0, "duration": None}], [(0, None)]),
    ],
)
def test_nemo_offset_defaults_to_zero(rows, expected, read_manifest_text):
    lines = [json.dumps({"audio_filepath": "a.wav", **row}) for row in rows]
    assert get_segments(read_manifest_text("\n".join(lines), "m.json")) == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('audio_file|text|speaker_name\na.wav|"one|ana', ('"one', "ana")),
        ("ID,duration,wav,spk_id,wrd\nx,6,a.wav,ana,one", ("one", "ana")),
        ("FilePath,SpeakerID,normalized_text\na.wav,ana,one", ("one", "ana")),
        ('{"audio_filepath": "a.wav", "label": "ana"}', (None, "ana")),
        ("audio,text,label\na.wav,one,angry", ("one", None)),
        ('audio\ttext\tspeaker\na.wav\t"one\n""two"" 3"\tana', ('one "two" 3', "ana")),
        ('audio,text,speaker\na.wav,"one\ntwo",ana', ("one two", "ana")),
    ],
)
def test_manifest_reader_parses_text_and_speaker(table, expected, read_manifest_text):
    corpus = read_manifest_text(table)
    assert ([(u.text, u.speaker) for u in corpus.utterances], corpus.problems) == ([expected], [])


def test_unbalanced_quotes_do_not_join_tsv_rows(read_manifest_text):
    corpus = read_manifest_text('audio\ttext\na.wav\t"Go on\nb.wav\the said"')
    assert [u.text for u in corpus.utterances] == ['"Go on', 'he said"']


def test_speaker_labels_are_normalised_to_nfc(read_manifest_text):
    corpus = read_manifest_text(
        f"audio,speaker\na.wav,José\nb.wav,{unicodedata.normalize('NFD', 'José')}"
    )
    assert [u.speaker for u in corpus.utterances] == ["José", "José"]


def test_subset_column_is_read_only_if_it_names_splits(read_manifest_text):
    corpus = read_manifest_text("audio,text,subset\na.wav,x,test-clean\nb.wav,y,test-other")
    assert [(u.split, u.test_list) for u in corpus.utterances] == [
        ("test", "test-clean"),
        ("test", "test-other"),
    ]
    assert read_manifest_text("audio,text,subset\na.wav,x,XL").unread_columns == ["subset"]


def test_unread_columns_are_named_once(tmp_path, write_audio):
    for name in ("train", "test"):
        write_audio(tmp_path / f"{name}.wav")
        (tmp_path / f"{name}.csv").write_text(
            f"audio,text,sentence,Talker,empty\n{name}.wav,x,y,ana,"
        )
    corpus = read_corpus("manifest", tmp_path)
    assert corpus.unread_columns == ["sentence", "Talker"]
    assert corpus.notes == ["These columns are not read: 'sentence', 'Talker'."]


def test_common_voice_reader_reads_one_language(tmp_path, write_audio):
    for locale in ("eu", "sw"):
        for split in ("train", "test"):
            write_audio(tmp_path / locale / "clips" / f"{split}.wav")
            (tmp_path / locale / f"{split}.tsv").write_text(
                f"client_id\tpath\tsentence\tlocale\nx\t{split}.wav\tone\t{locale}\n"
            )
    corpus = read_corpus("common_voice", tmp_path / "sw")
    assert (corpus.language, [u.split for u in corpus.utterances]) == ("sw", ["test", "train"])
    for name in ("common_voice", "manifest"):
        with pytest.raises(SpeechlabError, match=r"several corpora.*eu, .*sw"):
            read_corpus(name, tmp_path)


def test_manifest_reader_reads_xlsx_workbook(tmp_path, write_audio):
    write_audio(tmp_path / "007.wav")
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append(["Recording"])
    sheet.append(["File", "Text", "Speaker", "Start", "End"])
    sheet.append([7, "NA", 12.0, 0, datetime.time(0, 1, 2, 500000)])
    sheet.append([7, "two", None, 62.5, datetime.timedelta(seconds=64)])
    sheet["A3"].number_format = sheet["A4"].number_format = "000"
    sheet.merge_cells("C3:C4")
    workbook.save(tmp_path / "m.xlsx")
    (tmp_path / "~$m.xlsx").write_bytes(b"lock")
    corpus = read_corpus("manifest", tmp_path)
    assert get_segments(corpus) == [(0, 62.5), (62.5, 64)]
    assert [(u.text, u.speaker) for u in corpus.utterances] == [("NA", "12"), ("two", "12")]
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "m.xlsx")
    with pytest.raises(SpeechlabError, match="several sheets"):
        read_corpus("manifest", tmp_path)


def test_manifest_reader_extracts_audio_from_parquet_shards(tmp_path, write_audio):
    metadata = {"info": {"features": {"speaker": {"names": ["ana", "bo"], "_type": "ClassLabel"}}}}
    (tmp_path / "corpus/data").mkdir(parents=True)
    names = ["test-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"]
    for index, name in enumerate(names):
        data = write_audio(tmp_path / "x.flac", np.zeros(800 * (index + 1))).read_bytes()
        row = {"audio": {"bytes": data, "path": "x.flac"}, "text": name, "speaker": index % 2}
        table = pyarrow.Table.from_pylist([row], metadata={"huggingface": json.dumps(metadata)})
        pyarrow.parquet.write_table(table, tmp_path / f"corpus/data/{name}.parquet")
    (tmp_path / "corpus/dataset_infos.json").write_text("{}")
    corpus = read_corpus("manifest", tmp_path / "corpus", cache_dir=tmp_path / "cache")
    assert [(u.split, u.speaker, len(u.read(16000))) for u in corpus.utterances] == [
        ("test", "ana", 800),
        ("train", "bo", 1600),
        ("train", "ana", 2400),
    ]
    assert (corpus.problems, corpus.unread_columns) == ([], [])
    assert all(u.audio.is_relative_to(tmp_path / "cache") for u in corpus.utterances)


def test_manifest_reader_rejects_git_lfs_pointer(tmp_path):
    (tmp_path / "train.parquet").write_text("version 1\noid sha256:0\n")
    with pytest.raises(SpeechlabError, match="not a readable Parquet file"):
        read_corpus("manifest", tmp_path)
