"""Inference around the two networks: windowing, chunking, presence detection and cross-fading.

This module imports only numpy, because an export contains a copy of it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from speechlab.extraction.runtime.presence import Decision, PresenceDetector
from speechlab.extraction.runtime.statistics import (
    BLOCK_FRAMES,
    SUM_INDEX,
    Analysis,
    SpeakerEmbeddings,
    Statistics,
    normalise_vectors,
)

_WINDOW_S, _OVERLAP_S = 12, 2
_CHUNK_BLOCKS = 240
_FADE_S = 0.03
_BATCH_SEGMENTS = 64  # bounds the memory
_EMBEDDING_RATE = 16000
_EMBEDDING_BAND_HZ = 3800  # so that narrowband and wideband speech of one speaker match
_EMBEDDING_RMS = 0.05
_MIN_SPEECH_WEIGHT = 0.2 * BLOCK_FRAMES  # the pretrained model skips the other blocks
_MIN_EMBEDDED_BLOCKS, _MAX_EMBEDDED_BLOCKS = 3, 160


def prepare_embedding_input(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `samples` for the pretrained model: narrowband, at 16 kHz and at a fixed level."""
    duration_s = len(samples) / sample_rate
    spectrum = np.fft.rfft(samples)[: round(_EMBEDDING_BAND_HZ * duration_s)]
    resampled = np.fft.irfft(spectrum, round(_EMBEDDING_RATE * duration_s))
    resampled = np.resize(resampled, max(len(resampled), _EMBEDDING_RATE // 4))
    return (resampled * _EMBEDDING_RMS / (resampled.std() + 1e-20)).astype(np.float32)


@dataclass(frozen=True)
class InferencePipeline:
    """Extraction from numpy arrays, with the networks as functions (PyTorch or ONNX).

    Attributes:
        sample_rate: the rate of all waveforms, in Hz.
        block_size: the number of samples in `BLOCK_FRAMES` frames.
        detector: decides where the target is present, and in which stream.
        separate_window: maps (samples,) to two streams, (2, samples).
        embed_chunk: maps (1, samples) to the verifier's embedding and weight of each block.
        compute_statistics: maps (2, samples) to the fields of `Statistics`, one row a block.
        embedding_size: that of the pretrained model, or 0 if there is none.
        embed_waveforms: maps waveforms at 16 kHz to that model's (waveforms, size) embeddings.
    """

    sample_rate: int
    block_size: int
    detector: PresenceDetector
    separate_window: Callable[[np.ndarray], np.ndarray]
    embed_chunk: Callable[[np.ndarray], Sequence[np.ndarray]]
    compute_statistics: Callable[[np.ndarray], Sequence[np.ndarray]]
    embedding_size: int
    embed_waveforms: Callable[[list[np.ndarray]], np.ndarray]

    def extract_target(
        self, mixture: np.ndarray, enrolments: Sequence[np.ndarray], threshold: float
    ) -> np.ndarray:
        """Return the target's waveform, by running each of the following steps."""
        analysis = self.analyse_mixture(mixture)
        decision = self.detect_target(analysis, self.embed_enrolment(enrolments))
        return self.mix_streams(analysis.streams, decision, threshold)

    def embed_enrolment(self, waveforms: Sequence[np.ndarray]) -> SpeakerEmbeddings:
        """Return the embeddings of the speaker of `waveforms`."""
        chunks = [chunk for samples in waveforms for chunk in self._split_chunks(samples[None])]
        embeddings, weights = map(np.concatenate, zip(*map(self.embed_chunk, chunks), strict=True))
        pretrained = np.zeros(0)
        if self.embedding_size:
            speech = self._select_speech(np.concatenate(chunks, 1)[0], weights)
            pretrained = self.embed_waveforms([speech])[0]
        return SpeakerEmbeddings(embeddings.sum(0), pretrained, weights.sum())

    def analyse_mixture(self, mixture: np.ndarray) -> Analysis:
        """Return the separated streams and their block statistics."""
        streams = self._separate_mixture(mixture)
        fields = zip(*map(self.compute_statistics, self._split_chunks(streams)), strict=True)
        return Analysis(streams, Statistics(*map(np.concatenate, fields)))

    def detect_target(self, analysis: Analysis, enrolment: SpeakerEmbeddings) -> Decision:
        """Return where the enrolled speaker is present, and in which stream."""
        embed_segments = partial(self.embed_segments, analysis)
        return self.detector.detect_target(analysis.blocks, enrolment, embed_segments)

    def embed_segments(self, analysis: Analysis, spans: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the (segments, candidates, size) unit embeddings of the pretrained model.

        `spans` is (segments, 2), in blocks. Outside the (segments, candidates) `mask` they are 0.
        """
        embeddings = np.zeros((*mask.shape, self.embedding_size), np.float32)
        indices = np.argwhere(mask)
        for start in range(0, len(indices) if self.embedding_size else 0, _BATCH_SEGMENTS):
            batch = indices[start : start + _BATCH_SEGMENTS]
            waveforms = [self._slice_candidate(analysis, spans[i], index) for i, index in batch]
            embeddings[tuple(batch.T)] = self.embed_waveforms(waveforms)
        return normalise_vectors(embeddings)

    def mix_streams(self, streams: np.ndarray, decision: Decision, threshold: float) -> np.ndarray:
        """Return the target's waveform, which is zero where the presence is below `threshold`."""
        boundaries = np.minimum(decision.boundaries * self.block_size, streams.shape[1])
        gains = decision.gains * (decision.presence >= threshold)[:, None]
        output = np.empty(streams.shape[1], np.float32)
        for index, (start, end) in enumerate(pairwise(boundaries)):
            np.einsum(
                "s,sn->n", np.float32(gains[index]), streams[:, start:end], out=output[start:end]
            )
            if index:  # cross-fade from the previous segment's gains
                fade = slice(start, min(start + round(_FADE_S * self.sample_rate), end))
                difference = (gains[index - 1] - gains[index]) @ streams[:, fade]
                output[fade] += difference * np.linspace(1, 0, len(difference))
        return output

    def _slice_candidate(self, analysis: Analysis, span: np.ndarray, index: int) -> np.ndarray:
        """Return the pretrained model's input for candidate `index` of the segment `span`."""
        streams = analysis.streams[:, slice(*span * self.block_size)]
        samples = streams.sum(0) if index == SUM_INDEX else streams[index]
        return self._select_speech(samples, analysis.blocks.weights[slice(*span), index])

    def _select_speech(self, samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the pretrained model's input: the blocks of `samples` that have speech."""
        count = np.clip(
            (weights > _MIN_SPEECH_WEIGHT).sum(), _MIN_EMBEDDED_BLOCKS, _MAX_EMBEDDED_BLOCKS
        )
        padded = np.pad(samples, (0, len(weights) * self.block_size - len(samples)))
        speech = padded.reshape(len(weights), -1)[np.sort(np.argsort(-weights)[:count])].ravel()
        return prepare_embedding_input(speech, self.sample_rate)

    def _separate_mixture(self, mixture: np.ndarray) -> np.ndarray:
        """Separate in overlapping windows, which bounds the network's memory for any length."""
        overlap = _OVERLAP_S * self.sample_rate
        span = max(len(mixture) - overlap, 1)
        window_count = math.ceil(span / ((_WINDOW_S - _OVERLAP_S) * self.sample_rate))
        streams = np.zeros((2, len(mixture)), np.float32)
        fade_in = np.linspace(0, 1, overlap, dtype=np.float32)
        for start, end in pairwise(np.linspace(0, span, window_count + 1, dtype=int)):
            window = mixture[start : end + overlap]
            if not len(window):
                continue
            current = self.separate_window(window)
            if start:
                # The stream order is arbitrary in each window, so it is aligned on the overlap.
                previous = streams[:, start : start + overlap]
                products = np.diff(current[:, :overlap], axis=0) * np.diff(previous, axis=0)
                if products.sum() < 0 and not self.detector.is_guided:
                    current = current[::-1]
                current[:, :overlap] = previous + (current[:, :overlap] - previous) * fade_in
            streams[:, start : end + overlap] = current
        return streams

    def _split_chunks(self, waveforms: np.ndarray) -> Iterator[np.ndarray]:
        """Yield chunks of (waveforms, samples), zero-padded to a multiple of `block_size`."""
        block_count = max(math.ceil(waveforms.shape[1] / self.block_size), 1)
        chunk_count = math.ceil(block_count / _CHUNK_BLOCKS)
        boundaries = np.linspace(0, block_count, chunk_count + 1, dtype=int)
        for start, end in pairwise(boundaries * self.block_size):
            chunk = waveforms[:, start:end]
            yield np.pad(chunk, ((0, 0), (0, end - start - chunk.shape[1])))
