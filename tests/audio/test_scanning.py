import pytest

from speechlab.audio.io import expand_audio_inputs, find_audio_files, find_skipped_files


def test_find_audio_files_includes_video_and_rarer_audio_formats(tmp_path):
    paths = [tmp_path / f"a.{suffix}" for suffix in ("MOV", "avi", "m4b", "m4v", "mkv", "wv1")]
    for path in paths:
        path.touch()
    assert find_audio_files(tmp_path) == paths
    assert find_skipped_files(tmp_path) == []


def test_find_audio_files_distinguishes_transport_streams_from_typescript(tmp_path, write_audio):
    stream_path = write_audio(tmp_path / "news.ts", codec="aac")
    (tmp_path / "index.ts").write_text("G" * 1000)
    assert find_audio_files(tmp_path) == [stream_path]
    assert find_skipped_files(tmp_path) == [tmp_path / "index.ts"]


def test_expand_audio_inputs_counts_skipped_files_in_one_warning(tmp_path):
    for name in ("x/a.wav", "x/a.txt", "x/.hidden", "y/b.wav", "y/b.TXT", "y/README"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match=r"3 files.*\(2 \.txt, 1 without a suffix\)") as caught:
        assert len(expand_audio_inputs([tmp_path / "x", tmp_path / "y"])) == 2
    assert len(caught) == 1
