"""Online decoding of an audio stream."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import soxr
import torch
from numpy.typing import ArrayLike

from speechlab.asr.decoding.beam_search import BeamSearch
from speechlab.asr.decoding.greedy import GreedySearch
from speechlab.asr.decoding.hypothesis import DecodedWord, Hypothesis, split_compound_words
from speechlab.asr.decoding.transcript_builder import DecodedSegment, TranscriptBuilder
from speechlab.asr.models.features import finalise_features
from speechlab.asr.models.incremental import IncrementalWaveNet
from speechlab.asr.models.wavenet import WaveNet
from speechlab.asr.result import Transcript
from speechlab.audio.features import RunningLogMel, RunningState
from speechlab.audio.io import as_samples
from speechlab.errors import require
from speechlab.text.scripts import join_words

# Earlier words are committed, or the cost of backtracking would grow with every chunk.
_UNCOMMITTED_WORD_COUNT = 30
_PCM_CHUNK_S = 0.1


class Stream:
    """The decoding state of one audio stream. `Recogniser.stream` creates it.

    `sample_rate` is that of the input, which is resampled to the rate of `log_mel`.
    """

    def __init__(
        self,
        log_mel: RunningLogMel,
        network: WaveNet,
        search: BeamSearch | GreedySearch,
        transcript_builder: TranscriptBuilder,
        sample_rate: int,
    ) -> None:
        self.log_mel, self.feature_state = log_mel, RunningState()
        self.network = IncrementalWaveNet(network)
        self.search, self.transcript_builder = search, transcript_builder
        self.sample_rate = sample_rate
        self.resampler = None
        if sample_rate != log_mel.sample_rate:
            self.resampler = soxr.ResampleStream(sample_rate, log_mel.sample_rate, 1)
        self.sample_count = 0  # after resampling
        self.has_signal = self.is_finished = False
        self.committed_text, self.committed_frame_count = "", 0

    def feed(self, samples: ArrayLike) -> str:
        """Decode the next `samples`, and return the partial text, whose end may still change."""
        require(not self.is_finished, "feed() was called after finish(). Create a new stream().")
        if len(samples):  # type: ignore[arg-type]
            chunk = as_samples(samples, self.sample_rate, self.sample_rate)
            self._decode_chunk(chunk, is_last=False)
        best = self._get_hypotheses(is_final=False, start_frame=self.committed_frame_count)[0]
        words = [
            word
            for word in split_compound_words(best.words, han_only=True)  # others would gain spaces
            if word.spikes[0].frame >= self.committed_frame_count
        ]
        if len(words) > 2 * _UNCOMMITTED_WORD_COUNT:
            self.committed_text = self._format_partial_text(words[:-_UNCOMMITTED_WORD_COUNT])
            words = words[-_UNCOMMITTED_WORD_COUNT:]
            self.committed_frame_count = words[0].spikes[0].frame
        return self._format_partial_text(words)

    def feed_pcm(self, file: BinaryIO) -> Iterator[str]:
        """Decode raw mono 16-bit little-endian PCM to the end of `file`.

        Yields the partial text whenever it changes.
        """
        previous_text = ""
        while chunk := file.read(2 * round(_PCM_CHUNK_S * self.sample_rate)):
            require(
                self.sample_count or not chunk.startswith(b"RIFF"),
                "The input is a WAV file. It must be raw mono 16-bit PCM, with no header.",
            )
            text = self.feed(np.frombuffer(chunk, "<i2", count=len(chunk) // 2))
            if text != previous_text:
                yield text
            previous_text = text

    def finish(self) -> Transcript:
        """Flush the look-ahead buffers, and return the final transcript."""
        if not self.is_finished:
            self._decode_chunk(np.zeros(0, np.float32), is_last=True)
        self.is_finished = True
        duration_s = self.sample_count / self.log_mel.sample_rate
        segment = DecodedSegment(0, duration_s, self._get_hypotheses(is_final=True))
        return self.transcript_builder.build_transcript([segment], duration_s)

    def _format_partial_text(self, words: Sequence[DecodedWord]) -> str:
        texts = [self.committed_text, self.transcript_builder.format_text(words)]
        return join_words(filter(None, texts))

    def _get_hypotheses(self, is_final: bool, start_frame: int = 0) -> list[Hypothesis]:
        if not self.has_signal:
            return [Hypothesis(0, [])]
        return self.search.get_hypotheses(is_final, start_frame)

    @torch.inference_mode()
    def _decode_chunk(self, samples: np.ndarray, is_last: bool) -> None:
        if self.resampler:
            samples = self.resampler.resample_chunk(samples, last=is_last)
        self.sample_count += len(samples)
        features = self.log_mel.process_chunk(
            torch.from_numpy(samples), self.feature_state, is_last
        )
        features = finalise_features(features, is_last).float()
        self.has_signal |= bool(features.any())
        self.search.decode_frames(self.network(features, is_last).cpu().numpy())
