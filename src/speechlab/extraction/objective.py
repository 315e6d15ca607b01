"""The training loss of each extraction network, and of the verifier."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from speechlab.audio.fft import compute_power
from speechlab.extraction.data.mixing import Batch
from speechlab.extraction.models import losses, spex_plus
from speechlab.extraction.models.losses import LossName
from speechlab.extraction.models.separator import Separator, is_swapped
from speechlab.extraction.predictor import Extractor
from speechlab.nn.packing import move_to_device

_SINGLE_SPEAKER_WEIGHT = 0.3
_MASK_LOSS_WEIGHT = 200
_PITCH_ORDER_STEPS = 250
_MAX_PITCH_ORDER_FRACTION = 0.35  # of a short run
_PITCH_BINS = slice(3, 20)  # 50 to 300 Hz
_VERIFIER_LOSS_WEIGHT = 0.2
_MIN_VERIFIER_SNR_DB = 3  # of a separated stream that the verifier trains on


@dataclass(frozen=True)
class Objective:
    """The loss at one step of training.

    Attributes:
        extractor: the model.
        loss_name: the measure of a waveform's error.
        step: the number of optimiser steps so far.
        progress: the consumed fraction of the training budget.
    """

    extractor: Extractor
    loss_name: LossName
    step: int
    progress: float

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the sum of the network's and the verifier's losses."""
        network = self.extractor.network
        if isinstance(network, spex_plus.SpExPlus):
            loss, streams = self._compute_spex_plus_loss(network, batch)
        elif self.extractor.is_speaker_conditioned:
            loss, streams = self._compute_target_loss(batch)
        else:
            loss, streams = self._compute_separator_loss(batch)
        return loss + _VERIFIER_LOSS_WEIGHT * self._compute_verifier_loss(batch, streams.detach())

    def _compute_separator_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the permutation-invariant loss, and the streams in the order of the sources."""
        network, mixture = self.extractor.network, batch.mixture[:, None]
        if isinstance(network, Separator):
            streams, logits = network.estimate_sources(batch.mixture, network.stft)
        else:
            streams = network(batch.mixture)
        swap_mask = self._choose_permutation(streams.detach(), batch.sources)
        references = batch.sources.flip(1).where(swap_mask, batch.sources)
        row_losses = -losses.compute_objective(self.loss_name, streams, references, mixture).mean(1)
        if isinstance(network, Separator):
            # It speeds up learning, and fades out because only the waveform's error is scored.
            mask_weight = _MASK_LOSS_WEIGHT * (1 - self.progress)
            row_losses = row_losses + mask_weight * network.compute_mask_loss(logits, references)
        # At full weight, the trivial single-speaker examples would dominate training.
        is_two_speaker = batch.sources.any(-1).all(-1)
        weights = torch.where(is_two_speaker, 1, _SINGLE_SPEAKER_WEIGHT * self.progress)
        weights = weights * batch.labels.has_sources
        loss = (row_losses * weights).sum() / weights.sum().clamp(min=1)
        return loss, streams.flip(1).where(swap_mask, streams)

    def _choose_permutation(self, streams: Tensor, sources: Tensor) -> Tensor:
        """Return a (batch, 1, 1) mask of the rows whose first stream is the second source."""
        best_swap_mask = is_swapped(streams, sources)
        if self.step >= _PITCH_ORDER_STEPS or self.progress >= _MAX_PITCH_ORDER_FRACTION:
            return best_swap_mask
        # From random weights, permutation-invariant training stalls on a plateau. So the first
        # steps assign the source with the lower pitch to the first stream.
        power = compute_power(self.extractor.verifier.stft(sources)[..., _PITCH_BINS]).sum(-2)
        bins = torch.arange(_PITCH_BINS.start, _PITCH_BINS.stop, device=power.device)
        low_pitch_scores = (power / bins.square()).sum(-1) / (power.sum(-1) + 1e-9)
        pitch_swap_mask = low_pitch_scores.diff()[..., None] > 0
        return best_swap_mask.where(self.extractor.is_inherited.bool(), pitch_swap_mask)

    def _compute_target_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the loss of the enrolled speaker's estimate, and the two streams."""
        embedding = self.extractor.embed_conditioning(batch.enrolment)
        streams = self.extractor.network(batch.mixture, embedding)
        target = batch.sources[:, 0] * batch.labels.is_present[:, None]
        objectives = losses.compute_objective(self.loss_name, streams[:, 0], target, batch.mixture)
        return -objectives.mean(), streams

    def _compute_spex_plus_loss(
        self, network: spex_plus.SpExPlus, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """Return the multi-scale and speaker classification loss, and the two streams."""
        embedding = network.embed_speaker(batch.enrolment)
        estimates = network.estimate_scales(batch.mixture, embedding)
        target = batch.sources[:, :1] * batch.labels.is_present[:, None, None]
        weights = move_to_device(torch.tensor(spex_plus.SCALE_WEIGHTS), estimates.device)
        objectives = losses.compute_objective(
            self.loss_name, estimates, target, batch.mixture[:, None]
        )
        objectives = objectives * weights
        speaker_loss = F.cross_entropy(network.classifier(embedding), batch.labels.enrolment_class)
        loss = spex_plus.SPEAKER_LOSS_WEIGHT * speaker_loss - objectives.sum(1).mean()
        return loss, spex_plus.stack_with_residual(estimates[:, 0], batch.mixture)

    def _compute_verifier_loss(self, batch: Batch, streams: Tensor) -> Tensor:
        """Return the loss on the enrolments, and on separated streams with their artefacts."""
        labels, enrolment, source = batch.labels, batch.enrolment, batch.sources[:, 0]
        is_usable = losses.compute_capped_snr(streams[:, 0], source, source) > _MIN_VERIFIER_SNR_DB
        is_usable = is_usable & (labels.first_source_class >= 0)
        # The row count is fixed, since a data-dependent one would synchronise with the GPU.
        # Enrolments replace the rows that are not usable.
        rows = is_usable.byte().argsort(descending=True, stable=True)[: len(labels.enrolment_class)]
        is_selected = is_usable[rows]
        selected = streams[rows] * is_selected[:, None, None]
        speech = torch.cat([enrolment, selected[:, 0].where(is_selected[:, None], enrolment)])
        interference = torch.cat([torch.zeros_like(enrolment), selected[:, 1]])
        stream_classes = labels.first_source_class[rows].where(is_selected, labels.enrolment_class)
        classes = torch.cat([labels.enrolment_class, stream_classes])
        verifier = self.extractor.verifier
        return verifier.compute_loss(verifier(speech, interference).utterance_embeddings, classes)
