"""The universal background model (UBM), the speaker and cohort models, and their scoring."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechlab.speaker_id.models.em import EM, FrameSource, initialise_with_k_means
from speechlab.speaker_id.models.features import Frames
from speechlab.speaker_id.models.gmm import Mixtures, compute_log_sum_exp

UBM_ROW = 0
NOISE_ROW = 1  # if there is a noise model; the speakers' rows follow

_MIN_COHORT_SIZE = 48  # keeps the score scale when a few speakers are enrolled or removed
_MAX_SPEECH_NOISE_LLR = 10  # in nats
_SCORING_CHUNK_FRAMES = 1000


class ScoreStatistics(NamedTuple):
    """Statistics that are additive over frames. The last axis is time, until `sum_frames`."""

    llr: Tensor  # (rows, ...): weighted log-likelihood ratios against the background
    weight: Tensor  # (...): the weight of the scored frames
    speech_weight: Tensor  # (...): the weight of the scored frames that the VAD marks as speech
    quality: Tensor  # (2, ...): the weighted UBM log-likelihood, and its ratio against noise

    def sum_frames(self, frames: slice = slice(None)) -> "ScoreStatistics":
        """Return the totals over the frame range `frames`."""
        return ScoreStatistics(*(values[..., frames].sum(-1) for values in self))


class GmmUbm(nn.Module):
    """Assigns the rows of `mixtures` to the UBM, the noise model and the speakers.

    Args:
        mixtures: the GMMs of all rows.
        rows_per_speaker: the speaker's model, followed by the speaker's cohort models.
        has_noise_model: whether `NOISE_ROW` models noise.
        relevance: the MAP relevance factor, or None to fit speakers independently of the UBM.
        frame_floor: the lower bound of a frame's log-likelihood ratio in nats, or None.
    """

    def __init__(
        self,
        mixtures: Mixtures,
        rows_per_speaker: int,
        has_noise_model: bool,
        relevance: float | None,
        frame_floor: float | None,
    ) -> None:
        super().__init__()
        self.mixtures, self.rows_per_speaker = mixtures, rows_per_speaker
        self.has_noise_model = has_noise_model
        self.first_speaker_row = 1 + has_noise_model
        self.relevance, self.frame_floor = relevance, frame_floor

    @property
    def speaker_rows(self) -> range:
        """The row of each speaker's model, without the cohort models."""
        return range(self.first_speaker_row, len(self.mixtures), self.rows_per_speaker)

    def get_rows(self, speaker_index: int) -> range:
        """Return the rows of one speaker's model and cohort models."""
        start = self.speaker_rows[speaker_index]
        return range(start, start + self.rows_per_speaker)

    def select_speakers(self, speaker_indices: Sequence[int | None]) -> None:
        """Keep only these speakers, in this order. None inserts an unfitted speaker."""
        rows = list(range(self.first_speaker_row))
        unfitted_rows: list[int] = []
        for index in speaker_indices:
            if index is None:
                unfitted_rows += range(len(rows), len(rows) + self.rows_per_speaker)
                rows += [UBM_ROW] * self.rows_per_speaker
            else:
                rows += self.get_rows(index)
        self.mixtures.select_rows(torch.tensor(rows))
        self.mixtures.counts[unfitted_rows] = 0

    def is_fitted(self, row: int) -> bool:
        """Return whether the parameters of `row` have been estimated."""
        return bool(self.mixtures.counts[row].any())

    def initialise_em(self, sources: Mapping[int, FrameSource], tolerance: float) -> EM:
        """Initialise the unfitted rows among `sources`, and return the EM of all of its rows."""
        unfitted = {row: source for row, source in sources.items() if not self.is_fitted(row)}
        if self.relevance is None or min(sources) < self.first_speaker_row:
            initialise_with_k_means(self.mixtures, unfitted)
            return EM(self.mixtures, sources, tolerance)
        for values in self.mixtures.get_row_state().values():
            values[list(unfitted)] = values[UBM_ROW].clone()
        ubm_moments = self.mixtures.compute_expected_moments(slice(UBM_ROW, UBM_ROW + 1))
        return EM(self.mixtures, sources, tolerance, self.relevance * ubm_moments)

    def build_incremental_em(self, sources: Mapping[int, FrameSource], tolerance: float) -> EM:
        """Return an EM that adds frames to fitted rows, with their statistics as the prior."""
        rows = torch.tensor(list(sources))
        prior = self.mixtures.compute_expected_moments(rows) * self.mixtures.counts[rows][..., None]
        return EM(self.mixtures, sources, tolerance, prior)

    @torch.no_grad()
    def build_frame_scorer(self) -> Callable[[Tensor], ScoreStatistics]:
        """Return a function from packed frames to their statistics under the current GMMs."""
        compute_log_likelihoods = self.mixtures.build_scorer()

        def score_frames(packed: Tensor) -> ScoreStatistics:
            leading_shapes = (len(self.mixtures),), (), (), (2,)
            statistics = ScoreStatistics(
                *(packed.new_zeros(*shape, len(packed)).float() for shape in leading_shapes)
            )
            scored_indices = Frames.from_packed(packed).weights.any(1).nonzero()[:, 0]
            if not len(scored_indices):
                return statistics
            for indices in scored_indices.split(_SCORING_CHUNK_FRAMES):
                frames = Frames.from_packed(packed[indices])
                chunk = self.compute_statistics(compute_log_likelihoods(frames.values), frames)
                for output, values in zip(statistics, chunk, strict=True):
                    output[..., indices] = values
            return statistics

        return score_frames

    def compute_statistics(
        self, log_likelihoods: Tensor, frames: Frames, excluded_speaker: int | None = None
    ) -> ScoreStatistics:
        """Return the score statistics of each frame.

        Args:
            log_likelihoods: (streams, rows, frames), from `mixtures`.
            frames: the scored frames, for their weights and VAD decisions.
            excluded_speaker: the index of a speaker to treat as unenrolled.
        """
        if excluded_speaker is not None:
            rows = self.get_rows(excluded_speaker)
            log_likelihoods = log_likelihoods.clone()
            log_likelihoods[:, rows.start : rows.stop] = -1e30
        ubm, members = log_likelihoods[:, UBM_ROW], log_likelihoods[:, self.first_speaker_row :]
        cohort_size = max(members.shape[1], _MIN_COHORT_SIZE)
        cohort = compute_log_sum_exp(members.clone(), 1) - math.log(cohort_size)
        # logaddexp is exported as log(exp + exp), which underflows at these log-likelihoods.
        background = compute_log_sum_exp(torch.stack([ubm, cohort]), 0) - math.log(2)
        llr = (log_likelihoods - background[:, None]).clamp_(min=self.frame_floor or -1e6)

        weights = frames.weights.T / frames.weights.sum(1).clamp(min=1)
        noise = log_likelihoods[:, NOISE_ROW] if self.has_noise_model else ubm
        speech_noise_llr = (ubm - noise).clamp(-_MAX_SPEECH_NOISE_LLR, _MAX_SPEECH_NOISE_LLR)
        if self.has_noise_model:
            weights = weights * (background - noise).sigmoid()
        # The log-likelihood of the standardised features is comparable between streams.
        standardised_ubm = ubm + self.mixtures.spread.log().sum(1, keepdim=True)
        weight = weights.sum(0)
        return ScoreStatistics(
            llr=llr.mul_(weights[:, None]).sum(0),
            weight=weight,
            speech_weight=weight * frames.is_speech,
            quality=(torch.stack([standardised_ubm, speech_noise_llr]) * weights).sum(1),
        )
