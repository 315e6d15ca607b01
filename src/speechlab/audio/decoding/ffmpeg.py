"""Decoding through FFmpeg, with silence wherever the file's timeline has no audio.

PyAV is slow to import and most files never need it, so import this module where it is used.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from speechlab.audio.decoding.common import (
    BLOCK_FRAMES,
    TRUNCATION_MESSAGE,
    Blocks,
    DecodeError,
    DecodeReport,
    check_limits,
)
from speechlab.audio.decoding.links import Link, has_zero_tail

_MP4, _MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
# These formats store neither timestamps nor a duration: FFmpeg estimates both.
_ELEMENTARY_FORMATS = frozenset(
    ("mp3", "aac", "loas", "ac3", "eac3", "dts", "amr", "amrnb", "amrwb", "gsm", "dss", "qcp")
)
_BROADCAST_FORMATS = ("mpegts", "mpeg")  # no stored duration, and the clock may be reset
_DURATION_TOLERANCE_S = 0.2
_MIN_GAP_S = 0.1  # a smaller deviation of a timestamp is jitter
_MIN_GAP_AFTER_ERROR_S = 0.005
_MIN_CLOCK_RESET_S = 0.5  # of a backward jump
_MAX_BROADCAST_GAP_S = 60  # a larger forward jump is a clock reset
# An MP4 or Matroska timeline starts at 0, before its first packet. Below this range, the start
# time is the codec's delay. Above it, the file is an excerpt that kept a live stream's clock.
_EMPTY_START_RANGE_S = (0.3, 600)
_DEFAULT_PACKET_DURATION_S = 1  # of a video frame or subtitle that does not state its duration
_MAX_DAMAGE_S = 1  # more lost audio than this rules out training
_MAX_CONSECUTIVE_DEMUX_ERRORS = 100


def decode_link(
    file: BinaryIO, link: Link, path: Path, report: DecodeReport, is_damaged: bool = False
) -> Blocks:
    """Yield the samples of one audio track of `file`, then add its defects to `report`.

    Args:
        file: the bytes of `link`.
        link: what the container's framing shows.
        path: the file's path, for error messages.
        report: receives the defects.
        is_damaged: whether another decoder found an error, so that any gap is lost audio.
    """
    # Pass a file object and disable all protocols, so that a playlist cannot open other URLs.
    options = {"protocol_whitelist": "none"}
    if link.defect == "undersized" and not link.size_field_offset:
        options["ignore_length"] = "1"
    file.seek(0)
    try:
        with av.open(file, mode="r", container_options=options) as container:
            stream = _select_stream(container, path, report)
            decoder = _TrackDecoder(container, stream, link, path, is_damaged)
            yield from decoder.decode_blocks()
            # A download manager allocates the whole file before it fills it.
            size = link.end - link.start
            is_unfilled = decoder.has_unverified_end() and has_zero_tail(file, size * 2 // 3, size)
            decoder.report_defects(report, is_unfilled)
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise DecodeError(f"{path}: not audio, or truncated ({cause})") from error


def _select_stream(container: InputContainer, path: Path, report: DecodeReport) -> av.AudioStream:
    """Return the audio track that a player would choose: the default one, or else the first."""
    streams = container.streams.audio
    decodable_streams = [stream for stream in streams if stream.codec_context is not None]
    if not decodable_streams:
        cause = "its audio codec is not supported" if streams else "contains no audio stream"
        raise DecodeError(f"{path}: {cause}")
    stream = max(decodable_streams, key=lambda stream: stream.disposition & Disposition.default)
    if len(streams) > 1:
        labels = [stream.metadata.get(key, "und") for key in ("title", "language")]
        description = ", ".join([*(label for label in labels if label != "und"), stream.name])
        report.warnings.append(
            f"has {len(streams)} audio tracks, and only track {streams.index(stream) + 1} "
            f"({description}) is read"
        )
    return stream


def _drain_fifo(fifo: av.AudioFifo) -> Blocks:
    """Yield the samples in `fifo` as one block."""
    if fifo.samples:
        for block in av.AudioResampler(format="fltp").resample(fifo.read()):
            yield block.to_ndarray().T, block.sample_rate


class _TrackDecoder:
    """Decodes one audio track, skips its bad packets, and accounts for the missing time."""

    def __init__(
        self,
        container: InputContainer,
        stream: av.AudioStream,
        link: Link,
        path: Path,
        is_damaged: bool,
    ) -> None:
        self.container, self.stream, self.link, self.path = container, stream, link, path
        self.format_name = container.format.name
        self.is_elementary = self.format_name in _ELEMENTARY_FORMATS
        self.is_damaged = is_damaged
        self.tick_s = float(stream.time_base or 0)
        self.origin_s = self._find_origin_s()  # the timestamp of the first output sample
        self.position_s = 0.0  # the duration of the output so far
        self.sample_rate = 0  # of the first frame
        self.gaps_s: list[tuple[float, float]] = []  # the start and duration of each
        self.lost_s = 0.0  # the silence that replaces bad packets
        self.has_interior_error = False
        self.has_pending_error = False  # since the last good frame
        self.has_incomplete_frame = False  # likewise; false if the bad data is a tag or padding
        self.skipped_s = 0.0  # the duration of the bad packets since the last good frame
        self.other_streams_end_s = 0.0
        if self.format_name == "flac":  # otherwise a damaged frame is decoded as noise
            stream.codec_context.options = {"err_detect": "crccheck+explode"}

    def decode_blocks(self) -> Blocks:
        """Yield the track's samples and the silence between them."""
        fifo = av.AudioFifo()  # converting each 20 ms frame would cost more than decoding it
        for frame in self._decode_frames():
            rate = frame.sample_rate
            if not self.sample_rate:
                self.sample_rate = rate
                duration_s = (self.stream.duration or 0) * self.tick_s
                is_estimate = self.is_elementary or self.format_name in _BROADCAST_FORMATS
                check_limits(
                    self.path, rate, frame.layout.nb_channels, 0 if is_estimate else duration_s
                )
            may_have_gap = self.has_pending_error or not self.is_elementary
            if may_have_gap and (gap_s := self._measure_gap_s(frame.pts)):
                yield from _drain_fifo(fifo)
                yield from self._generate_silence(gap_s, rate)
            frame.pts = None
            try:
                fifo.write(frame)
            except ValueError:  # the sample rate, channel layout or sample format has changed
                yield from _drain_fifo(fifo)
                fifo = av.AudioFifo()
                fifo.write(frame)
            self.position_s += frame.samples / rate
            if fifo.samples >= BLOCK_FRAMES:
                yield from _drain_fifo(fifo)
        yield from _drain_fifo(fifo)
        if not self.sample_rate and self.has_pending_error:
            raise DecodeError(f"{self.path}: not audio, or truncated (no packet is valid)")

    def has_unverified_end(self) -> bool:
        """Return whether the track declares no duration, or ends in a bad packet."""
        return self.has_incomplete_frame or self._measure_shortfall_s() is None

    def report_defects(self, report: DecodeReport, is_unfilled: bool) -> None:
        """Add truncation, damage and gaps to `report`. Call it after `decode_blocks`."""
        shortfall_s = self._measure_shortfall_s()
        is_short = shortfall_s is not None and shortfall_s > _DURATION_TOLERANCE_S
        has_bad_end = self.has_incomplete_frame or (shortfall_s is None and self.has_pending_error)
        if (
            is_unfilled
            or self.link.defect == "truncated"
            or (is_short and not self.has_interior_error)
            or (shortfall_s is None and self.has_incomplete_frame)
        ):
            report.losses.append(TRUNCATION_MESSAGE)
        elif self.has_interior_error or has_bad_end or self.is_damaged:
            lost_s = self.lost_s + max(shortfall_s or 0, 0)
            amount = f"about {lost_s:.2f} s of audio is" if lost_s >= 0.01 else "some audio may be"
            messages = report.losses if lost_s > _MAX_DAMAGE_S else report.warnings
            messages.append(f"the file is damaged or truncated: {amount} missing")
        if self.gaps_s:
            total_s = sum(duration_s for _, duration_s in self.gaps_s)
            report.warnings.append(
                f"silence replaces {total_s:.1f} s that the file has no audio for, "
                f"first at {self.gaps_s[0][0]:.1f} s"
            )

    def _find_origin_s(self) -> float:
        start_s = (self.container.start_time or 0) / av.time_base
        min_start_s, max_start_s = _EMPTY_START_RANGE_S
        is_zero_based = self.format_name in (_MP4, _MATROSKA)
        return 0.0 if is_zero_based and min_start_s < start_s < max_start_s else start_s

    def _demux_packets(self) -> Iterator[Any]:
        """Yield the track's packets, resuming after errors, and record where the others end."""
        error_count, index = 0, self.stream.index
        is_only_stream = len(self.container.streams) == 1 and self.is_elementary
        while error_count < _MAX_CONSECUTIVE_DEMUX_ERRORS:
            try:
                packets: Iterator[Any] = self.container.demux()
                for packet in packets:
                    error_count = 0
                    if is_only_stream or packet.stream.index == index:
                        yield packet
                    elif (ticks := packet.pts or packet.dts) is not None:
                        tick_s = float(packet.time_base)
                        duration_s = (packet.duration or 0) * tick_s or _DEFAULT_PACKET_DURATION_S
                        end_s = ticks * tick_s + duration_s
                        self.other_streams_end_s = max(self.other_streams_end_s, end_s)
                return
            except av.FFmpegError:
                error_count += 1
                self.has_pending_error = self.has_incomplete_frame = True

    def _decode_frames(self) -> Iterator[av.AudioFrame]:
        is_mp3 = self.format_name == "mp3"
        for packet in self._demux_packets():
            try:
                frames = packet.decode()
            except av.FFmpegError:
                self.has_pending_error = True
                self.has_incomplete_frame |= not self.link.is_mpeg_audio or _has_sync_byte(packet)
                self.skipped_s += (packet.duration or 0) * self.tick_s
                continue
            if is_mp3 and frames and not _has_sync_byte(packet):  # the decoder skips zeros
                self.has_pending_error = True
            yield from frames

    def _measure_gap_s(self, pts: int | None) -> float:
        """Return the duration of the silence before the frame whose timestamp is `pts`."""
        if self.is_elementary or pts is None:
            gap_s = self.skipped_s
        else:
            gap_s = pts * self.tick_s - self.origin_s - self.position_s
            if gap_s < -_MIN_CLOCK_RESET_S or (
                gap_s > _MAX_BROADCAST_GAP_S and self.format_name in _BROADCAST_FORMATS
            ):
                self.origin_s += gap_s
                gap_s = 0
        if self.has_pending_error:
            self.has_pending_error = self.has_incomplete_frame = False
            self.has_interior_error, self.skipped_s = True, 0.0
            gap_s = gap_s if gap_s > _MIN_GAP_AFTER_ERROR_S else 0
            self.lost_s += gap_s
        elif gap_s < (_MIN_GAP_AFTER_ERROR_S if self.format_name == "flac" else _MIN_GAP_S):
            return 0
        elif self.is_damaged:
            self.lost_s += gap_s
        elif self.position_s:
            self.gaps_s.append((self.position_s, gap_s))
        return gap_s

    def _generate_silence(self, duration_s: float, rate: int) -> Blocks:
        check_limits(self.path, rate, duration_s=self.position_s + duration_s)
        length = round(duration_s * rate)
        self.position_s += length / rate
        for start in range(0, length, BLOCK_FRAMES):
            yield np.zeros((min(length - start, BLOCK_FRAMES), 1), np.float32), rate

    def _measure_shortfall_s(self) -> float | None:
        """Return the declared end time minus the decoded one, or None if none is declared."""
        duration_s = (self.stream.duration or 0) * self.tick_s
        if self.link.mp3_frame_count and self.sample_rate:
            frame_length = 1152 if self.sample_rate >= 32000 else 576
            # FFmpeg's duration excludes the codec delay, but is an estimate if data is appended.
            header_s = self.link.mp3_frame_count * frame_length / self.sample_rate
            return min(duration_s, header_s) - self.position_s
        if self.is_elementary or self.format_name in _BROADCAST_FORMATS:
            return None
        end_s = self.origin_s + self.position_s
        if self.format_name != _MP4:  # only MP4 reliably gives each track its own duration
            end_s = max(end_s, self.other_streams_end_s)
            duration_s = (self.container.duration or 0) / av.time_base
        return duration_s - end_s + self._get_track_start_s() if duration_s else None

    def _get_track_start_s(self) -> float:
        """Return the timestamp from which the declared duration counts."""
        return (self.stream.start_time or 0) * self.tick_s if self.format_name == _MP4 else 0


def _has_sync_byte(packet: Any) -> bool:
    """Return whether `packet` starts like an MP3 or ADTS frame."""
    return bytes(packet)[:1] == b"\xff"
