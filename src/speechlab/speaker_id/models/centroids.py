"""Each speaker's mean embedding, and the fusion of its cosine similarity with the GMM score."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CENTRE_PRIOR_SPEAKERS = 10  # the mean of a few speakers is mostly their own identity
# The GMM score's spread relative to the similarity's. Validation seldom has another session, and so
# overrates the GMMs, which also model the microphone: more costs accuracy across sessions.
_GMM_SPREAD_RATIOS = (0.0, 0.05, 0.1, 0.15)


class Centroids(nn.Module):
    """Scores an embedding against the mean of each speaker's training embeddings."""

    sums: Tensor  # (speakers, size)
    counts: Tensor  # (speakers,)
    centre: Tensor  # (size,): the component that all speech has in common
    gmm_weight: Tensor

    def __init__(self, speaker_count: int, size: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(speaker_count, size))
        self.register_buffer("counts", torch.zeros(speaker_count))
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("gmm_weight", torch.tensor(0.0))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Return the (..., speakers) cosine similarities of (..., size) unit `embeddings`."""
        directions = F.normalize(self._compute_means() - self.centre)
        centred = F.normalize(embeddings - self.centre, dim=-1)
        return (centred[..., None, :] * directions).sum(-1)  # unlike a product, never autocast

    def fuse_scores(self, embedding: Tensor, gmm_scores: Tensor) -> Tensor:
        """Return the (speakers,) fused scores of one recording."""
        return self(embedding) + self.gmm_weight * gmm_scores

    def add_embeddings(self, speaker_index: int, embeddings: Tensor) -> None:
        """Add (count, size) `embeddings` to one speaker's mean."""
        self.sums[speaker_index] += embeddings.to(self.sums).sum(0)
        self.counts[speaker_index] += len(embeddings)

    def select_speakers(self, speaker_indices: Sequence[int | None]) -> None:
        """Keep only these speakers, in this order. None inserts one without embeddings."""
        rows = [-1 if index is None else index for index in speaker_indices]
        self.sums = F.pad(self.sums, (0, 0, 0, 1))[rows]
        self.counts = F.pad(self.counts, (0, 1))[rows]

    def fit_centre(self) -> None:
        """Estimate the centre from the present speakers. Later enrolment leaves it unchanged."""
        self.centre.copy_(self._compute_means().sum(0) / (len(self.sums) + _CENTRE_PRIOR_SPEAKERS))

    def fit_gmm_weight(self, embeddings: Tensor, gmm_scores: Tensor, labels: Tensor) -> None:
        """Set the weight that best separates target from non-target scores, by d-prime.

        Args:
            embeddings: (clips, size).
            gmm_scores: (clips, speakers).
            labels: (clips,) speaker indices.
        """
        similarities = torch.stack([self(embedding) for embedding in embeddings])
        is_target = F.one_hot(labels, len(self.sums)).bool()
        unit_weight = similarities.std() / gmm_scores.std().clamp(min=1e-6)

        def compute_d_prime(weight: Tensor) -> float:
            scores = similarities + weight * gmm_scores
            targets, others = scores[is_target], scores[~is_target]
            variance = targets.var(correction=0) + others.var(correction=0)
            return float((targets.mean() - others.mean()) / (variance + 1e-9).sqrt())

        weights = (ratio * unit_weight for ratio in _GMM_SPREAD_RATIOS)
        self.gmm_weight.copy_(max(weights, key=compute_d_prime))

    def _compute_means(self) -> Tensor:
        return self.sums / self.counts[:, None].clamp(min=1)
