"""The LightningModule that trains the neural voice."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from speechlab.nn.packing import move_to_device
from speechlab.training.config import UnitInterval
from speechlab.training.optimisation import build_muon
from speechlab.training.task import AdamModule
from speechlab.tts.data.batches import AlignmentTargets, Batch
from speechlab.tts.datamodule import VoiceData
from speechlab.tts.filter_training import WaveformLoss, resynthesise_recording
from speechlab.tts.models.acoustic_features import BANDS, CEPSTRUM, PITCH
from speechlab.tts.models.neural import NeuralVoice
from speechlab.tts.module import VoiceModule

_STEPS_PER_FILTER_STEP = 6
_CEPSTRAL_LOSS_WEIGHT, _DISTANCE_OFFSET, _DISTANCE_EXPONENT = 2, 0.05, 0.4
_STATE_LOSS_WEIGHT = 0.5
_DURATION_LOSS_WEIGHT = 0.3


class NeuralModule(VoiceModule, AdamModule):
    """Trains the acoustic model on frame, state and duration losses.

    Args:
        waveform_weight: that of a further loss, on the waveform of each batch's first sentence. It
            trains the acoustic model through the vocoder, jointly with the learnt filter.
    """

    predictor: NeuralVoice
    festvox_name = "neural"

    def __init__(
        self,
        predictor: NeuralVoice,
        lr: NonNegativeFloat = 1e-3,
        weight_decay: NonNegativeFloat = 0.0,
        warmup_share: UnitInterval = 0.05,
        decay_share: UnitInterval = 0.7,
        waveform_weight: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(predictor, lr, weight_decay, warmup_share, decay_share)
        self.waveform_weight = waveform_weight
        self.waveform_loss = WaveformLoss(predictor.sample_rate)
        if predictor.filter:
            predictor.filter.requires_grad_(waveform_weight > 0)

    @property
    def filter_steps(self) -> int:
        """The same, but in proportion to a short training, whose time limit it would exceed."""
        return min(super().filter_steps, self.trainer.global_step // _STEPS_PER_FILTER_STEP)

    def fit_auxiliary_models(self, data: VoiceData) -> None:
        """Also precompute the training targets that depend on the alignment."""
        super().fit_auxiliary_models(data)
        self.targets = AlignmentTargets(self.alignments["train"])

    def setup(self, stage: str) -> None:
        # Every rank has fitted an aligner, which no training step changes.
        aligner_state = self.predictor.aligner.state_dict(prefix="predictor.aligner.")
        self._ddp_params_and_buffers_to_ignore = list(aligner_state)

    def build_optimizer(self) -> torch.optim.Optimizer:
        return build_muon(self, self.lr, self.weight_decay, self.trainer.precision)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        network = self.predictor.network
        durations, duration_targets, state_means = self.targets.gather_batch(batch)
        token_counts, frame_counts = torch.from_numpy(batch.lengths)
        states, predicted_durations = network.encode_tokens(batch.tokens, token_counts)
        predicted_features = network.decode_states(states, durations, frame_counts)
        state_weights = duration_targets[:, :-1].flatten()
        state_losses = self._compute_losses(network.to_state_means(states), state_means)
        loss = (
            self._compute_losses(predicted_features, batch.features).mean()
            + _STATE_LOSS_WEIGHT * (state_losses * state_weights).sum() / state_weights.sum()
            + _DURATION_LOSS_WEIGHT * (predicted_durations - duration_targets).square().mean()
        )
        if self.waveform_weight:
            loss = loss + self.waveform_weight * self._compute_waveform_loss(
                batch, predicted_features
            )
        return loss

    def _compute_waveform_loss(self, batch: Batch, normalised: Tensor) -> Tensor:
        """Return the loss of the first sentence of `batch`, given its packed predictions."""
        voice, utterance = self.predictor, self.data.splits["train"][batch.indices[0]]
        frames = torch.from_numpy(self.data.cache.load_waveforms([utterance])[0])
        reference = move_to_device(frames.flatten().float(), self.device)
        with torch.autocast(self.device.type, enabled=False):
            predicted = voice.denormalise_features(normalised[: len(frames)])
            recorded, noise = batch.features[: len(frames)], torch.randn_like(reference)
            samples = resynthesise_recording(voice, predicted, recorded, noise)
            return self.waveform_loss(samples, reference)

    def _compute_losses(self, normalised: Tensor, target: Tensor) -> Tensor:
        """Return the loss of each row.

        The cepstral loss is concave in the distance, so a letter with two pronunciations gets the
        more frequent one, and not their mean.
        """
        errors = self.predictor.denormalise_features(normalised) - target
        # These weights are halfway to standardisation, so that level and tilt do not dominate.
        stds = self.predictor.track_spreads[CEPSTRUM]
        weights = (stds.square().sum() / stds.sum() / stds).sqrt()
        distances = (errors[:, CEPSTRUM] * weights).norm(dim=1)
        cepstral_loss = _CEPSTRAL_LOSS_WEIGHT * (distances + _DISTANCE_OFFSET) ** _DISTANCE_EXPONENT
        excitation_loss = errors[:, BANDS.start : PITCH].square().sum(1)
        return cepstral_loss + excitation_loss / 2 + errors[:, PITCH].abs()
