"""Joined, delayed, multi-track and damaged files. Any warning that is not expected fails a test."""

import struct
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from av.stream import Disposition

from speechlab.audio.io import AudioError, as_samples, read_audio, to_recording

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RATE = 16000
FASTSTART = {"movflags": "faststart"}
NO_MP3_HEADERS = {"write_xing": "0", "id3v2_version": "0"}
# The codec and muxer options of the files that FFmpeg writes. libsndfile writes the others.
FFMPEG_FORMATS = {
    "tagged.mp3": ("libmp3lame", {}),
    "bare.mp3": ("libmp3lame", NO_MP3_HEADERS),
    "a.opus": ("libopus", {}),
    "a.webm": ("libopus", {}),
    "live.webm": ("libopus", {"live": "1"}),
    "a.m4a": ("aac", FASTSTART),
    "a.mp4": ("aac", FASTSTART),
    "a.mov": ("aac", FASTSTART),
    "a.mkv": ("aac", {}),
    "a.aac": ("aac", {}),
    "a.ts": ("aac", {}),
    "a.flv": ("aac", {}),
    "a.avi": ("libmp3lame", {}),
}
LIBSNDFILE_FORMATS = ["a.wav", "a.aiff", "a.au", "a.caf", "a.w64", "a.flac", "a.ogg", "a.mp3"]
FORMATS = [*LIBSNDFILE_FORMATS, *FFMPEG_FORMATS]


def generate_tone(duration_s, frequency_hz=440, rate=RATE):
    return np.float32(0.3 * np.sin(2 * np.pi * frequency_hz * np.arange(duration_s * rate) / rate))


def measure_frequency_hz(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)


def encode_tracks(container, codec, tracks, rate, channel_count):
    layout = "mono" if channel_count == 1 else "stereo"
    streams = [container.add_stream(codec, rate=rate, layout=layout) for _ in tracks]
    packets = []
    for stream, samples in zip(streams, tracks, strict=True):
        is_default = stream is streams[-1]
        stream.disposition = Disposition.default if is_default else Disposition(0)
        stream.metadata["language"] = "fra" if is_default else "eng"
        frame = av.AudioFrame.from_ndarray(np.stack([samples] * channel_count), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        packets += stream.encode(frame) + stream.encode(None)
    return packets


def write_media(path, *tracks, rate=RATE, channel_count=1, video_s=0, delay=(0, 0)):
    """Write `tracks`. The packets from `delay[0]` seconds on are `delay[1]` seconds later."""
    if path.name not in FFMPEG_FORMATS:
        soundfile.write(path, np.stack([tracks[0]] * channel_count, 1), rate)
        return path
    codec, options = FFMPEG_FORMATS[path.name]
    with av.open(str(path), "w", container_options=options) as container:
        if video_s:
            video = container.add_stream("flv" if path.suffix == ".flv" else "mpeg4", rate=5)
            video.codec_context.width = video.codec_context.height = 16
        packets = encode_tracks(container, codec, tracks, rate, channel_count)
        for packet in packets:
            if max(packet.pts, 0) * packet.time_base >= delay[0]:
                packet.pts = packet.dts = packet.pts + int(delay[1] / packet.time_base)
        for index in range(5 * video_s):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts, frame.time_base = index, Fraction(1, 5)
            packets += video.encode(frame)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("rate", "channel_count"), [(RATE, 1), (48000, 2)])
def test_read_audio_decodes_every_link_of_joined_file(name, rate, channel_count, tmp_path):
    path = tmp_path / name
    first = write_media(path, generate_tone(1)).read_bytes()
    write_media(path, generate_tone(1, 1000, rate), rate=rate, channel_count=channel_count)
    path.write_bytes(first + path.read_bytes())
    samples = read_audio(path, RATE)
    assert len(samples) / RATE == pytest.approx(2, abs=0.2)
    assert measure_frequency_hz(samples[4000:12000]) == pytest.approx(440, abs=5)
    assert measure_frequency_hz(samples[-12000:-4000]) == pytest.approx(1000, abs=5)
    _, source_rate, source_length = to_recording(path, RATE)
    assert source_length / source_rate == pytest.approx(len(samples) / RATE, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "bare.mp3"])
def test_truncated_file_is_decoded_for_inference_and_rejected_for_training(name, tmp_path):
    noise = np.float32(np.random.default_rng(0).normal(0, 0.1, 4 * RATE))
    path = write_media(tmp_path / name, noise)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10 + 1])
    with pytest.warns(UserWarning, match=f"{name}.*truncated") as caught_warnings:
        assert 1.5 < len(as_samples(path, RATE)) / RATE < 3
    assert len(caught_warnings) == 1
    with pytest.raises(AudioError, match=f"{name}.*truncated"):
        read_audio(path, RATE)


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3", "bare.mp3", "a.m4a", "live.webm"])
def test_read_audio_rejects_preallocated_download(name, tmp_path):
    data = write_media(tmp_path / name, generate_tone(4)).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 6 // 10].ljust(len(data), b"\0"))
    with pytest.raises(AudioError, match="truncated"):
        read_audio(tmp_path / name, RATE)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.wav"])
def test_read_audio_rejects_joined_file_with_truncated_last_link(name, tmp_path):
    data = write_media(tmp_path / name, generate_tone(2)).read_bytes()
    (tmp_path / name).write_bytes(data + data[: len(data) // 2])
    with pytest.raises(AudioError, match="truncated"):
        read_audio(tmp_path / name, RATE)


@pytest.mark.parametrize(
    ("name", "video_s"), [("a.mp4", 4), ("a.mkv", 4), ("a.ts", 4), ("a.m4a", 0), ("a.webm", 0)]
)
def test_read_audio_keeps_start_time_of_audio_track(name, video_s, tmp_path):
    path = write_media(tmp_path / name, generate_tone(1), video_s=video_s, delay=(0, 2))
    onset_s = np.argmax(np.abs(read_audio(path, RATE)) > 0.1) / RATE
    assert onset_s == pytest.approx(2, abs=0.07)


@pytest.mark.parametrize("name", ["live.webm", "a.mkv", "a.ts"])
def test_read_audio_fills_timestamp_gap_with_silence(name, tmp_path):
    path = write_media(tmp_path / name, generate_tone(2), delay=(1, 3))
    with pytest.warns(UserWarning, match=r"silence replaces 3\.0 s"):
        samples = read_audio(path, RATE)
    assert len(samples) / RATE == pytest.approx(5, abs=0.15)
    assert np.abs(samples[2 * RATE : 3 * RATE]).max() == 0
    assert samples[-RATE // 2 :].std() > 0.1


def test_read_audio_rejects_gap_beyond_duration_limit(tmp_path):
    path = write_media(tmp_path / "live.webm", generate_tone(2), delay=(1, 13 * 3600))
    with pytest.raises(AudioError, match="12 hours"):
        read_audio(path, RATE)


@pytest.mark.parametrize("name", ["a.mkv", "a.mov", "a.avi", "a.flv", "a.ts"])
def test_read_audio_accepts_longer_video_track(name, tmp_path):
    path = write_media(tmp_path / name, generate_tone(1), video_s=3)
    assert len(read_audio(path, RATE)) / RATE == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_read_audio_reads_and_names_default_track(name, tmp_path):
    path = write_media(tmp_path / name, generate_tone(1), generate_tone(1, 1000))
    with pytest.warns(UserWarning, match=r"2 audio tracks, and only track 2 \(fra, aac\)"):
        assert measure_frequency_hz(read_audio(path, RATE)) == pytest.approx(1000, abs=5)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.flac", "a.wav", "a.webm", "a.m4a"])
@pytest.mark.parametrize(
    "trailer",
    [bytes(2000), b"LYRICSBEGININD0000210000021LYRICS200" + b"TAG".ljust(128, b"\0")],
    ids=["padding", "lyrics"],
)
def test_read_audio_ignores_appended_data(name, trailer, tmp_path):
    path = write_media(tmp_path / name, generate_tone(3))
    expected = read_audio(path, RATE)
    path.write_bytes(path.read_bytes() + trailer)
    actual = read_audio(path, RATE)
    assert len(actual) == pytest.approx(len(expected), abs=600)
    np.testing.assert_array_equal(actual[: len(expected)], expected)


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.m4a", "a.mkv"])
def test_bad_packet_is_replaced_by_silence(name, tmp_path):
    noise = np.float32(np.random.default_rng(0).normal(0, 0.1, 6 * RATE))
    path = write_media(tmp_path / name, noise)
    expected, data = read_audio(path, RATE), bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux()]
    packet = packets[len(packets) // 2]
    offset = data.index(packet[:16])
    data[offset : offset + 16] = b"\x55" * 16
    path.write_bytes(data)
    with pytest.warns(UserWarning, match="damaged.*missing"):
        actual = read_audio(path, RATE)
    assert len(actual) == pytest.approx(len(expected), abs=300)
    window = slice(5 * RATE, 11 * RATE // 2)
    assert np.corrcoef(actual[window], expected[window])[0, 1] > 0.9


@pytest.mark.parametrize("filler", [b"\0", b"\x55"])
def test_read_audio_resumes_after_bad_mp3_frames(filler, tmp_path):
    data = bytearray(write_media(tmp_path / "tagged.mp3", generate_tone(4)).read_bytes())
    data[5000:5400] = filler * 400
    (tmp_path / "tagged.mp3").write_bytes(data)
    with pytest.warns(UserWarning, match="damaged.*missing"):
        assert len(read_audio(tmp_path / "tagged.mp3", RATE)) / RATE == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(
    ("riff_size", "data_size"),
    [(32036, 32044), (32080, 32044), (32036, 64000), (36, 0), (0, 0), (8036, 8000), (32036, 16000)],
)
def test_read_audio_decodes_wav_with_wrong_size_fields(riff_size, data_size, tmp_path):
    path = write_media(tmp_path / "a.wav", generate_tone(1))
    expected, data = read_audio(path, RATE), bytearray(path.read_bytes())
    struct.pack_into("<I", data, 4, riff_size)
    struct.pack_into("<I", data, 40, data_size)
    path.write_bytes(data)
    with pytest.warns(UserWarning, match="size in the header is wrong"):
        np.testing.assert_array_equal(read_audio(path, RATE), expected)


@pytest.mark.parametrize(
    ("name", "size_fields"),
    [("a.wav", slice(40, 44)), ("a.rf64", slice(20, 44)), ("a.aiff", slice(42, 46))],
)
def test_read_audio_decodes_crashed_recording_with_partial_sample(name, size_fields, tmp_path):
    path = write_media(tmp_path / name, generate_tone(1), channel_count=2)
    expected, data = read_audio(path, RATE), bytearray(path.read_bytes())
    data[size_fields] = bytes(len(data[size_fields]))
    path.write_bytes(data + b"\x01")
    with pytest.warns(UserWarning, match="size in the header is wrong|may be missing"):
        np.testing.assert_array_equal(read_audio(path, RATE), expected)


def test_read_audio_ignores_wav_chunks_after_samples(tmp_path):
    path = write_media(tmp_path / "a.wav", generate_tone(1))
    path.write_bytes(path.read_bytes() + b"iXML" + struct.pack("<I", 4000) + b"x" * 4000)
    assert len(read_audio(path, RATE)) == RATE


def test_read_audio_decodes_flac_with_unknown_length(tmp_path):
    path = write_media(tmp_path / "a.flac", generate_tone(1))
    expected, data = read_audio(path, RATE), path.read_bytes()
    path.write_bytes(data[:22] + bytes(4) + data[26:])
    np.testing.assert_array_equal(read_audio(path, RATE), expected)


def test_read_audio_decodes_ogg_without_last_page(tmp_path):
    data = write_media(tmp_path / "a.opus", generate_tone(2.5)).read_bytes()
    (tmp_path / "a.opus").write_bytes(data[: data.rindex(b"OggS")])
    with pytest.warns(UserWarning, match="no end marker"):
        assert len(read_audio(tmp_path / "a.opus", RATE)) / RATE == pytest.approx(2, abs=0.05)


def test_stored_audio_error_does_not_keep_resampler_alive():
    script = """
import ctypes
import numpy as np
from speechlab.audio.io import AudioError, as_samples
try:
    as_samples((np.full(100, np.nan), 8000), 16000)
except AudioError as error:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(error))  # outlives the interpreter's shutdown
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert result.stderr == b""
