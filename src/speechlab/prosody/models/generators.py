"""The contour generators: one small MLP per function and attitude, evaluated as one batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.prosody.models.contour_batch import ContourBatch

_WEIGHTING_HIDDEN_SIZE = 10


class Generators(nn.Module):
    """Maps each row to its pitch points in semitones and its scaled lengthening coefficient.

    Args:
        function_indices: the function index of each generator.
        hidden_size: the hidden units of one generator.
        output_size: the number of pitch points plus one.
        is_shared: whether the generators of a function share their weights, and add only an
            attitude-specific residual (`departures`) to the output layer.
        has_side_input: whether `is_right` is an input beside the four ramps.
        shape_feature_count: the vocabulary size of the additive corrections (`shaping`), or 0.
        weight_feature_count: the vocabulary size of the weighting network (`weighting`), or 0.
    """

    # Both are (generators, 2 sides, outputs).
    offsets: Tensor  # the centring offsets
    typical: Tensor  # the mean contribution of the context features
    function_indices: Tensor

    def __init__(
        self,
        function_indices: Sequence[int],
        hidden_size: int,
        output_size: int,
        is_shared: bool,
        has_side_input: bool,
        shape_feature_count: int,
        weight_feature_count: int,
    ) -> None:
        super().__init__()
        generator_count, function_count = len(function_indices), max(function_indices) + 1
        layer_count = function_count if is_shared else generator_count
        residual_count = generator_count if is_shared else 0
        weighted_function_count = function_count if weight_feature_count else 0
        self.input_size, self.is_shared = 5 if has_side_input else 4, is_shared
        self.register_buffer("function_indices", torch.tensor(function_indices), persistent=False)
        # The last row of each layer is its bias.
        self.to_hidden = nn.Parameter(
            0.6 * torch.randn(layer_count, self.input_size + 1, hidden_size)
        )
        self.to_output = nn.Parameter(torch.zeros(layer_count, hidden_size + 1, output_size))
        self.departures = nn.Parameter(torch.zeros(residual_count, hidden_size + 1, output_size))
        self.shaping = nn.Parameter(torch.zeros(shape_feature_count, output_size))
        self.weighting = nn.Parameter(
            0.3 * torch.randn(weight_feature_count, _WEIGHTING_HIDDEN_SIZE)
        )
        self.to_weights = nn.Parameter(
            torch.zeros(weighted_function_count, _WEIGHTING_HIDDEN_SIZE, 2)
        )
        self.register_buffer("offsets", torch.zeros(generator_count, 2, output_size))
        self.register_buffer("typical", torch.zeros(generator_count, 2, output_size))

    def compute_hidden(self, batch: ContourBatch) -> Tensor:
        """Return the (blocks, block size, hidden_size + 1) activations of the unique inputs."""
        # Counts are compressed, since they matter most near the ends of a scope.
        scaled = batch.unique_inputs.log1p() - 1
        scaled[..., 1] = batch.unique_inputs[..., 1] / 5 - 1
        scaled[..., 4] = 2 * batch.unique_inputs[..., 4] - 1
        layer_indices = batch.block_generator
        if self.is_shared:
            layer_indices = self.function_indices[layer_indices]
        weights = self.to_hidden.index_select(0, layer_indices)
        return _append_ones((_append_ones(scaled[..., : self.input_size]) @ weights).tanh())

    def compute_prototypes(self, batch: ContourBatch) -> Tensor:
        """Return the (rows, outputs) contours without context or centring."""
        weights: Tensor = self.to_output
        if self.is_shared:
            weights = weights[self.function_indices] + self.departures
        outputs = self.compute_hidden(batch) @ weights.index_select(0, batch.block_generator)
        return outputs.flatten(0, 1).index_select(0, batch.input_index)

    def compute_contour_weights(self, batch: ContourBatch) -> Tensor:
        """Return the (rows, 2) pitch and duration weights of each row's contour, in (0, 2)."""
        hidden = _sum_embeddings(batch, self.weighting)
        logits = (hidden.tanh() @ self.to_weights).flatten(0, 1)  # (functions * contours, 2)
        indices = self.function_indices[batch.generator_index] * len(hidden) + batch.contour_index
        return 2 * logits.index_select(0, indices).sigmoid()

    def compute_uncentred(self, batch: ContourBatch) -> Tensor:
        """Return the (rows, outputs) contours with context, without the centring offsets."""
        values = self.compute_prototypes(batch)
        if len(self.weighting):
            weights = self.compute_contour_weights(batch)
            pitch, lengthening = values[:, :-1] * weights[:, :1], values[:, -1:] * weights[:, 1:]
            values = torch.cat([pitch, lengthening], 1)
        if len(self.shaping):
            values = values + _sum_embeddings(batch, self.shaping)
        return values

    def forward(self, batch: ContourBatch) -> Tensor:
        """Return the (rows, outputs) centred contours."""
        offsets = self.offsets[batch.generator_index, batch.is_right.long()]
        return self.compute_uncentred(batch) + offsets

    def compute_typical_contours(self, batch: ContourBatch) -> Tensor:
        """Return the (rows, outputs) centred contours in the mean training context."""
        offsets = (self.offsets + self.typical)[batch.generator_index, batch.is_right.long()]
        return self.compute_prototypes(batch) + offsets

    @torch.no_grad()
    def centre_contours(
        self, batch: ContourBatch, level_costs: Tensor, shape_costs: Tensor
    ) -> None:
        """Set `typical`, and the `offsets` that minimise mean contours and change no prediction.

        Args:
            batch: the training set.
            level_costs: (generators, 2 sides), the cost of a non-zero mean level.
            shape_costs: (generators, 2 sides), the cost of a non-flat mean shape within a vowel.
        """
        values = self.compute_uncentred(batch)
        groups, group_count = 2 * batch.generator_index + batch.is_right, 2 * len(self.offsets)
        counts = torch.bincount(groups, minlength=group_count)[:, None].clamp(min=1)
        means = sum_by_index(values, groups, group_count) / counts
        prototype_means = sum_by_index(self.compute_prototypes(batch), groups, group_count) / counts
        self.typical.copy_((means - prototype_means).view_as(self.typical))

        # The offsets that change no unit's sum are the null space of the design matrix.
        design = values.new_zeros(int(batch.unit_index.max()) + 1, group_count, dtype=torch.float64)
        design.index_put_((batch.unit_index, groups), design.new_ones(()), accumulate=True)
        is_used = design.any(0)
        eigenvalues, eigenvectors = torch.linalg.eigh(design.T @ design + (~is_used).diag())
        null_space = eigenvectors[:, eigenvalues < 1e-6]

        def solve_offsets(group_means: Tensor, costs: Tensor) -> Tensor:
            weights = counts * costs.view(-1, 1).double()
            return -null_space @ torch.linalg.solve(
                null_space.T @ (weights * null_space), null_space.T @ (weights * group_means)
            )

        levels = means.clone()
        levels[:, :-1] = means[:, :-1].mean(1, keepdim=True)
        offsets = solve_offsets(levels, level_costs) + solve_offsets(means - levels, shape_costs)
        self.offsets.copy_(offsets.view_as(self.offsets))


def sum_by_index(values: Tensor, indices: Tensor, count: int) -> Tensor:
    """Return the (count, ...) sums of the rows of `values` that have the same index."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, indices, values)


def _sum_embeddings(batch: ContourBatch, embeddings: Tensor) -> Tensor:
    return F.embedding_bag(batch.feature_ids, embeddings, batch.feature_offsets, mode="sum")


def _append_ones(values: Tensor) -> Tensor:
    return F.pad(values, (0, 1), value=1)
