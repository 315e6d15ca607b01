"""Full-batch optimisation of the contour generators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from speechlab.nn.scheduler import WarmupStableDecayLR
from speechlab.prosody.models.contour_batch import ContourBatch
from speechlab.prosody.models.generators import Generators, sum_by_index

FitMethod = Literal["analysis_by_synthesis", "joint"]

_SPARSE_PENALTY_FACTOR = 4
_MEAN_WEIGHT_PENALTY = 10


@dataclass(frozen=True)
class FitOptions:
    """The `optimizer` keys of conf/task/prosody_sfc.yaml."""

    method: FitMethod
    lr: float
    # The penalties are added to the sum of squared errors, so their effect falls with corpus size.
    weight_penalty: float
    attitude_penalty: float
    context_penalty: float


class Fitter:
    """The loss, optimiser and learning-rate schedule of one network on one corpus.

    Args:
        targets: (units, outputs), with NaN at unvoiced points.
        unit_weights: (units,), the loss weight of each unit.
        is_sparse_feature: a mask over the rows of `network.shaping`.
        get_progress: returns the completed fraction. By default, `take_step` sets it.
    """

    def __init__(
        self,
        network: Generators,
        batch: ContourBatch,
        targets: Tensor,
        unit_weights: Tensor,
        is_sparse_feature: Tensor,
        options: FitOptions,
        get_progress: Callable[[], float] | None = None,
    ) -> None:
        self._progress = 0.0
        self.get_progress = get_progress or (lambda: self._progress)
        self.network, self.batch, self.options = network, batch, options
        self.is_joint = options.method == "joint"
        self.targets = targets.nan_to_num()
        self.weights = unit_weights[:, None] * targets.isfinite()
        self.total_weight = self.weights.sum().clamp(min=1)
        penalty_factors = torch.where(is_sparse_feature, _SPARSE_PENALTY_FACTOR, 1)
        self.feature_penalties = options.context_penalty * penalty_factors[:, None]
        self.residuals = self.targets
        self.input_weights = self._sum_by_input(self.weights)
        self.contour_counts = torch.bincount(batch.unit_index, minlength=len(targets))[:, None]
        parameters = network.parameters() if self.is_joint else [network.to_hidden]
        self.optimizer = torch.optim.Adam(parameters, options.lr, betas=(0.9, 0.99), fused=True)
        self.scheduler = WarmupStableDecayLR(
            self.optimizer,
            lambda: self._get_stage_progress()[1],
            warmup_fraction=0.1,
            decay_fraction=0.5,
            start_factor=0.1,
        )

    def _get_stage_progress(self) -> tuple[float, float]:
        """Return the index of the current stage, and the progress within it.

        A context model has two stages, each with a full schedule. The prototypes are fitted first
        and then frozen, or the context corrections would absorb part of their shapes.
        """
        progress = self.get_progress()
        return divmod(2 * min(progress, 0.999), 1) if len(self.network.shaping) else (0, progress)

    def compute_loss(self) -> Tensor:
        """Return the loss of one iteration. The caller steps `optimizer` and `scheduler`."""
        if len(self.network.shaping):
            stage, _ = self._get_stage_progress()
            for parameter in self.network.parameters():
                is_correction = parameter is self.network.shaping
                parameter.requires_grad_(is_correction if stage else not is_correction)
        loss = self._compute_joint_loss() if self.is_joint else self._compute_synthesis_loss()
        return loss / self.total_weight

    def take_step(self, progress: float) -> None:
        """Run one iteration of the optimiser at `progress` in [0, 1]."""
        self._progress = progress
        self.scheduler.step()
        self.optimizer.zero_grad()
        self.compute_loss().backward()
        self.optimizer.step()

    def compute_generator_errors(self) -> Tensor:
        """Return the whole model's latest RMS error over the units of each generator."""
        squares = self._sum_by_input(self.weights * self.residuals.square())
        total_squares = self._sum_by_generator(squares).sum((1, 2))
        total_weights = self._sum_by_generator(self.input_weights).sum((1, 2))
        return (total_squares / total_weights).sqrt()

    def _sum_by_generator(self, block_values: Tensor) -> Tensor:
        generator_count = len(self.network.function_indices)
        return sum_by_index(block_values, self.batch.block_generator, generator_count)

    def _sum_by_input(self, unit_values: Tensor) -> Tensor:
        """Sum (units, outputs) values over the rows of each unique input."""
        shape = self.batch.unique_inputs.shape[:2]
        row_values = unit_values.index_select(0, self.batch.unit_index)
        return sum_by_index(row_values, self.batch.input_index, shape.numel()).unflatten(0, shape)

    def _update_residuals(self, row_values: Tensor) -> Tensor:
        """Return the (units, outputs) reconstruction error, and store a detached copy."""
        predicted = sum_by_index(row_values, self.batch.unit_index, len(self.targets))
        residuals = self.targets - predicted
        self.residuals = residuals.detach()
        return residuals

    def _compute_joint_loss(self) -> Tensor:
        network, batch, options = self.network, self.batch, self.options
        residuals = self._update_residuals(network.compute_uncentred(batch))
        loss = (self.weights * residuals.square()).sum()
        layers = (network.to_hidden[:, :-1], network.to_output[:, :-1])
        loss += options.weight_penalty * sum(layer.square().sum() for layer in layers)
        loss += options.attitude_penalty * network.departures.square().sum()
        loss += (self.feature_penalties * network.shaping.square()).sum()
        if len(network.weighting):
            layers = (network.weighting, network.to_weights)
            loss += options.context_penalty * sum(layer.square().sum() for layer in layers)
            # A mean weight of 1 resolves the scale ambiguity between a prototype and its weights.
            indices, count = batch.generator_index, len(network.function_indices)
            deviations = sum_by_index(network.compute_contour_weights(batch) - 1, indices, count)
            row_counts = sum_by_index(torch.ones_like(indices), indices, count).clamp(min=1)
            loss += _MEAN_WEIGHT_PENALTY * (deviations.square().sum(1) / row_counts).sum()
        return loss

    def _compute_synthesis_loss(self) -> Tensor:
        """Return the analysis-by-synthesis loss, whose gradient trains the hidden layers.

        A contour's target is its prediction plus an equal fraction of each unit's residual. Rows
        with the same ramps are merged, with their mean target. The output layers are solved in
        closed form.
        """
        network, batch = self.network, self.batch
        # A residual that is divided among N contours is N times smaller, so the penalty is too.
        penalty = self.options.weight_penalty / (len(batch.unit_index) / len(self.targets))
        hidden = network.compute_hidden(batch)
        with torch.no_grad():
            predicted = hidden @ network.to_output[batch.block_generator]
            residuals = self._update_residuals(
                predicted.flatten(0, 1).index_select(0, batch.input_index)
            )
            corrections = self._sum_by_input(self.weights * residuals / self.contour_counts)
            targets = predicted + corrections / self.input_weights.clamp(min=1e-9)
            network.to_output.copy_(self._solve_output_layers(hidden, targets, penalty))
        errors = hidden @ network.to_output.detach()[batch.block_generator] - targets
        loss = (self.input_weights * errors.square()).sum()
        loss = loss + penalty * network.to_hidden[:, :-1].square().sum()
        # The targets change at each iteration, so the reported value is the reconstruction error.
        return loss - loss.detach() + (self.weights * residuals.square()).sum()

    def _solve_output_layers(self, hidden: Tensor, targets: Tensor, penalty: float) -> Tensor:
        """Return the (generators, hidden_size + 1, outputs) weighted ridge regression solution."""
        weighted = (hidden.mT[:, None] * self.input_weights.mT[:, :, None]).double()
        ridge = penalty * torch.eye(hidden.shape[2], device=hidden.device)
        gram = self._sum_by_generator(
            (weighted.flatten(1, 2) @ hidden.double()).view(*weighted.shape[:3], -1)
        )
        moments = self._sum_by_generator((weighted * targets.mT[:, :, None]).sum(3, keepdim=True))
        return torch.linalg.solve_ex(gram + ridge, moments).result[..., 0].mT
