"""Speaker scores, and their calibration to the probability of a correct identification."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.speaker_id.models.gmm_ubm import UBM_ROW, GmmUbm, ScoreStatistics

MIN_SPEECH_S = 0.2

# Pseudo-duration with a log-likelihood ratio of 0, which shrinks the scores of short clips.
_SHRINKAGE_S = 0.1
_REGULARISATION = 0.1
_MARGIN_SLOPE = 30
_OFFSET_WEIGHT = 0.4
# Nats per frame below the lowest UBM log-likelihood in validation, beyond which audio is treated
# as non-speech. Speech from an unseen microphone reaches about 13.
_OUTLIER_MARGIN = 15
_MAX_OUTLIER_LOGIT = -5


def compute_gmm_features(totals: ScoreStatistics, model: GmmUbm, hop_s: float) -> Tensor:
    """Return the (speakers, 4) inputs of `Calibration` for statistics summed over frames.

    The columns are the speaker's score (the mean log-likelihood ratio per frame), the best
    competing score, and the recording's two quality measures.
    """
    scores = totals.llr / (totals.weight + _SHRINKAGE_S / hop_s)
    speaker_scores = scores[model.speaker_rows]
    competitors = torch.cat([scores[UBM_ROW, None], scores[model.first_speaker_row :]])
    competing_scores = _compute_competing_scores(speaker_scores, competitors)
    # Noise lowers target and impostor scores alike, so the calibration depends on the quality.
    quality = (totals.quality / totals.weight.clamp(min=1e-6)).expand(len(speaker_scores), -1)
    return torch.column_stack([speaker_scores, competing_scores, quality])


def compute_fused_features(scores: Tensor) -> Tensor:
    """Return the inputs of `Calibration` for (speakers,) scores that include an embedding's.

    Those vary little with noise, so the quality measures are 0.
    """
    competing_scores = _compute_competing_scores(scores, F.pad(scores, (0, 1)))
    return F.pad(torch.stack([scores, competing_scores], 1), (0, 2))


def _compute_competing_scores(speaker_scores: Tensor, all_scores: Tensor) -> Tensor:
    best, second_best = all_scores.topk(2).values
    return second_best.where(speaker_scores == best, best)


class Calibration(nn.Module):
    """A logistic regression, whose prior odds of an impostor are `impostor_odds` to 1."""

    slopes: Tensor
    offset: Tensor
    clarity_range: Tensor  # the range of the quality measures in validation; inputs are clamped
    stranger_score: Tensor  # the 90th percentile of the impostors' best scores
    speaker_offsets: Tensor  # (speakers,): subtracted from each speaker's score

    def __init__(self, speaker_count: int, impostor_odds: float) -> None:
        super().__init__()
        self.prior_logit = -math.log(impostor_odds)
        # Before `fit`, the logit depends only on the margin over the best competitor.
        self.register_buffer("slopes", torch.tensor([5.0, -5.0, 0.0, 0.0]))
        self.register_buffer("offset", torch.tensor(-1.0))
        self.register_buffer("clarity_range", torch.zeros(2, 2))
        self.register_buffer("stranger_score", torch.tensor(0.0))
        self.register_buffer("speaker_offsets", torch.zeros(speaker_count))

    def forward(self, features: Tensor) -> Tensor:
        """Return each speaker's confidence in [0, 1], from `compute_gmm_features`."""
        min_quality, max_quality = self.clarity_range
        # Non-speech such as music often scores high for both a speaker and a cohort model.
        margin_logits = _MARGIN_SLOPE * (features[:, 0] - features[:, 1])
        # It may also score high for one model only. Detecting that requires a noise model;
        # without one, it cannot be distinguished from noisy speech.
        has_noise_model = max_quality[1] > min_quality[1]
        is_outlier = (features[:, 2] < min_quality[0] - _OUTLIER_MARGIN) & has_noise_model
        quality = features[:, 2:].clamp(min_quality, max_quality)
        features = torch.cat([features[:, :2] - self.speaker_offsets[:, None], quality], 1)
        logits = torch.minimum(features @ self.slopes + self.offset, margin_logits)
        logits = logits + self.prior_logit
        return logits.where(~is_outlier, logits.clamp(max=_MAX_OUTLIER_LOGIT)).sigmoid()

    def select_speakers(self, speaker_indices: Sequence[int | None]) -> None:
        """Keep only these speakers, in this order. None inserts one with no offset."""
        rows = [-1 if index is None else index for index in speaker_indices]
        self.speaker_offsets = F.pad(self.speaker_offsets, (0, 1))[rows]

    def fit_speaker_offsets(self, target_scores: Tensor, speaker_indices: Tensor) -> None:
        """Raise the threshold of the speakers whose own (clips,) validation scores are high.

        They are unlike the other enrolled speakers, so a similar impostor also scores high.
        """
        means = torch.full_like(self.speaker_offsets, torch.nan)
        means.scatter_reduce_(0, speaker_indices, target_scores, "mean", include_self=False)
        self.speaker_offsets.copy_(_OFFSET_WEIGHT * (means - means.nanmedian()).nan_to_num())

    def fit(self, features: Tensor, speaker_indices: Tensor, is_target: Tensor) -> None:
        """Fit to the best match of each trial: its (trials, 4) features, speaker and label."""
        from sklearn.linear_model import LogisticRegression  # inference does not import it

        self.stranger_score.copy_(features[~is_target, 0].quantile(0.9))
        offsets = F.pad(self.speaker_offsets[speaker_indices, None].expand(-1, 2), (0, 2))
        features, is_target = (features - offsets).double().cpu(), is_target.cpu()
        mean, std = features.mean(0), features.std(0) + 1e-3
        # The confidence must not fall with the score, nor rise with the competing score.
        expected_signs = torch.tensor([1.0, -1.0, 0.0, 0.0])
        is_used = torch.ones_like(expected_signs, dtype=torch.bool)
        while True:
            model = LogisticRegression(alpha=_REGULARISATION, class_weight="balanced")
            model.fit(((features - mean) / std * is_used).numpy(), is_target.numpy())
            slopes = torch.from_numpy(model.coef_[0]) / std * is_used
            has_wrong_sign = slopes * expected_signs < 0
            if not has_wrong_sign.any():
                break
            is_used &= ~has_wrong_sign
        self.clarity_range.copy_(torch.stack(features[:, 2:].aminmax(dim=0)))
        self.slopes.copy_(slopes)
        self.offset.copy_(model.intercept_[0] - slopes @ mean)
