import numpy as np
import pytest
import soundfile
import soxr
import torch

from speechlab.audio import output
from speechlab.audio.io import AudioError, as_samples, find_audio_files, read_audio
from speechlab.errors import SpeechlabError

FORMATS = {
    "a.wav": {},
    "24bit.wav": {"subtype": "PCM_24"},
    "float.wav": {"subtype": "FLOAT"},
    "a.flac": {},
    "a.aiff": {},
    "a.ogg": {},
    "a.sph": {"container": "NIST"},
    "rf64.wav": {"container": "RF64"},
    "a.mp3": {},
    "a.opus": {"codec": "libopus"},
    "a.webm": {"codec": "libopus"},
    "a.m4a": {"codec": "aac"},
    "index_first.m4a": {"codec": "aac", "options": {"movflags": "faststart"}},
    "m4a_named.wav": {"codec": "aac", "container": "ipod"},
    "wav_named.mp3": {"container": "WAV"},
}

# Some builds of FFmpeg write an incorrect encoder delay to MP3 files, so these may be shifted.
TAGGED_FORMATS = {"tagged.mp3": {"codec": "libmp3lame"}}


@pytest.fixture
def speech(demo_utterances):
    return np.concatenate([utterance.read(16000) for utterance in demo_utterances[:3]])


@pytest.mark.parametrize("name", FORMATS)
def test_read_audio_decodes_every_format(name, speech, tmp_path, write_audio):
    actual = read_audio(write_audio(tmp_path / name, speech, **FORMATS[name]), 16000)
    assert actual.dtype == np.float32
    assert len(actual) == pytest.approx(len(speech), abs=1600)
    assert np.corrcoef(actual[: len(speech) - 400], speech[:-400])[0, 1] > 0.95
    assert actual.std() == pytest.approx(speech.std(), rel=0.1)


@pytest.mark.parametrize("name", FORMATS | TAGGED_FORMATS)
def test_read_audio_rejects_truncated_file(name, speech, tmp_path, write_audio):
    path = write_audio(tmp_path / name, speech, **(FORMATS | TAGGED_FORMATS)[name])
    assert len(read_audio(path, 16000)) == pytest.approx(len(speech), abs=1600)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(AudioError, match=f"{name}.*truncated"):
        read_audio(path, 16000)


def test_read_audio_decodes_mp3_without_length_header(speech, tmp_path, write_audio):
    padded = np.concatenate([np.zeros(32000), speech])
    path = write_audio(tmp_path / "a.mp3", padded, compression_level=0.3, bitrate_mode="VARIABLE")
    path.write_bytes(path.read_bytes().replace(b"Xing", b"\0\0\0\0", 1))
    assert len(read_audio(path, 16000)) == pytest.approx(len(padded), abs=3200)


def test_read_audio_accepts_wav_with_placeholder_size(tmp_path, write_audio):
    path = write_audio(tmp_path / "a.wav")
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:])
    assert len(read_audio(path, 16000)) == 16000


def test_read_audio_downmixes_and_resamples_stereo(speech, tmp_path):
    upsampled = soxr.resample(speech, 16000, 44100)
    soundfile.write(tmp_path / "a.wav", np.stack([upsampled, np.zeros_like(upsampled)], 1), 44100)
    assert np.abs(read_audio(tmp_path / "a.wav", 16000)[:30000] - speech[:30000] / 2).max() < 0.01


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"hello" * 99, "not audio")])
def test_read_audio_rejects_empty_and_non_audio_files(content, cause, tmp_path):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(AudioError, match=f"a.wav.*{cause}"):
        read_audio(tmp_path / "a.wav", 16000)


def test_read_audio_rejects_playlist(tmp_path, write_audio):
    write_audio(tmp_path / "other.wav")
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(AudioError):
        read_audio(tmp_path / "a.wav", 16000)


def test_as_samples_converts_every_dtype_and_layout(speech):
    arrays = [
        speech.astype(np.float64),
        (speech * 2**15).astype(np.int16),
        (speech * 2**31).astype(np.int32),
        (speech * 2**7 + 128).round().astype(np.uint8),
        np.stack([speech, speech], axis=1),
        torch.tensor(speech, requires_grad=True)[None],
    ]
    for array in arrays:
        np.testing.assert_allclose(as_samples(array, 16000, 16000), speech, atol=0.005)
    assert len(as_samples((speech, 32000), 16000)) == pytest.approx(len(speech) / 2, abs=1)
    with pytest.raises(AudioError, match="sample rate"):
        as_samples(speech, 16000)
    with pytest.raises(AudioError, match="NaN"):
        as_samples(speech * np.nan, 16000, 16000)


def test_find_audio_files_skips_hidden_files_and_symlink_cycles(tmp_path, write_audio):
    audio_path = write_audio(tmp_path / "x" / "a.WAV")
    (tmp_path / "x" / "._a.wav").write_bytes(b"junk")
    (tmp_path / "x" / "loop").symlink_to(tmp_path)
    assert find_audio_files(tmp_path) == [audio_path]


def test_read_audio_detects_truncation_after_large_id3_tag(speech, tmp_path, write_audio):
    path = write_audio(tmp_path / "a.mp3", speech)
    tagged = b"ID3\3\0\0\0\2\0\0" + bytes(2 << 14) + path.read_bytes()
    path.write_bytes(tagged)
    assert len(read_audio(path, 16000)) == pytest.approx(len(speech), abs=1600)
    path.write_bytes(tagged[:-9000])
    with pytest.raises(AudioError, match="truncated"):
        read_audio(path, 16000)


def test_read_audio_decodes_mp3_with_changing_sample_rate(tmp_path, write_audio):
    parts = [write_audio(tmp_path / "a.mp3", rate=rate).read_bytes() for rate in (48000, 16000)]
    (tmp_path / "a.mp3").write_bytes(b"".join(parts))
    assert len(read_audio(tmp_path / "a.mp3", 16000)) == 32000


def test_read_audio_accepts_non_utf8_metadata(tmp_path, write_audio):
    path = write_audio(tmp_path / "a.m4a", codec="aac")
    path.write_bytes(b"\xc4\xe3\xba\xc3".join(path.read_bytes().rsplit(b"Lavf", 1)))
    assert len(read_audio(path, 16000)) == pytest.approx(16000, abs=1600)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".mp3"])
def test_check_output_path_accepts_earlier_output_and_rejects_recording(suffix, tmp_path):
    tone, path = np.sin(np.arange(16000, dtype="f4")) / 2, tmp_path / f"a{suffix}"
    output.check_output_path(path)
    output.write_audio(path, [tone], 16000)
    output.check_output_path(path)
    assert len(read_audio(path, 16000)) == pytest.approx(16000, abs=1200)
    soundfile.write(path, tone, 16000)
    with pytest.raises(SpeechlabError, match="is a recording"):
        output.check_output_path(path)
