import json
import unicodedata

import parselmouth
import pytest
from parselmouth.praat import call

from speechlab import SpeechlabError
from speechlab.corpora.praat import Label, Tier, read_pitch, read_textgrid, write_textgrid


def test_readers_match_praat_for_every_file_format(shared_data_directory):
    directory = shared_data_directory / "praat-files"
    expected_by_name = json.loads((directory / "expected_by_praat.json").read_text("utf-8"))
    for name, expected in expected_by_name.items():
        if expected is None:
            with pytest.raises(SpeechlabError, match=r"Praat can't read|contains a"):
                read_pitch(directory / name)
        elif isinstance(expected, int):
            assert len(read_pitch(directory / name)[0]) == expected
        else:
            tiers = read_textgrid(directory / name)
            actual = [[[label.start_s, label.text] for label in tier.labels] for tier in tiers]
            assert actual == [
                [[pytest.approx(time), unicodedata.normalize("NFC", text)] for time, text in tier]
                for tier in expected
            ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_textgrid_round_trips_quotes_newlines_and_unicode(tmp_path, encoding):
    labels = [Label(0, 1, 'a "b"\n 中 ! 1'), Label(1, 2, "")]
    tiers = [Tier("x", False, labels), Tier("x", True, [Label(0.5, 0.5, '""')])]
    path = tmp_path / "语.TextGrid"
    write_textgrid(path, tiers, 2)
    assert call(parselmouth.read(str(path)), "Get label of interval", 1, 1) == labels[0].text
    path.write_text(path.read_text("utf-8"), encoding)
    assert read_textgrid(path, "gbk" if encoding == "gbk" else "utf-8") == tiers


def test_read_textgrid_rejects_empty_file(tmp_path):
    (tmp_path / "a.TextGrid").touch()
    with pytest.raises(SpeechlabError, match="is empty"):
        read_textgrid(tmp_path / "a.TextGrid")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_read_textgrid_keeps_different_labels_with_one_start_time(tmp_path, encoding):
    path = tmp_path / "a.TextGrid"
    path.write_text(
        'File type = "ooTextFile"\nObject class = "TextGrid"\n0 1 <exists> 2 ! a "comment"\n'
        '"TextTier" "marks" 0 1 4 0.5 "DG" 0.5 "FF" 0.5 "FF" 0.5 ""\n'
        '"IntervalTier" "phones" 0 1 3 0 0.5 "m" 0.5 0.5 "" 0.5 1 "ə"\n',
        encoding,
    )
    assert [tier.labels for tier in read_textgrid(path)] == [
        [Label(0.5, 0.5, "DG"), Label(0.5, 0.5, "FF")],
        [Label(0, 0.5, "m"), Label(0.5, 1, "ə")],
    ]


def test_read_textgrid_rejects_labels_beyond_declared_size(tmp_path):
    (tmp_path / "a.TextGrid").write_text(
        'File type = "ooTextFile"\nObject class = "TextGrid"\n0 1 <exists> 1\n'
        '"TextTier" "marks" 0 1 1 0.2 "FF" 0.5 "DG"\n'
    )
    with pytest.raises(SpeechlabError, match="`size` of a tier"):
        read_textgrid(tmp_path / "a.TextGrid")
