"""The network's input tensors, with one row for each unit of each contour."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from speechlab.prosody.annotation.record import Annotation, Contour

GeneratorKey = tuple[str, str]  # a function, and the attitude under which it occurs

_BLOCK_SIZE = 32
_INPUT_SIZE = 5


@dataclass(frozen=True)
class ContourBatch:
    """The contours of several utterances. A tensor's shape is (rows,) unless it is noted."""

    unit_index: Tensor  # over all utterances
    contour_index: Tensor
    generator_index: Tensor
    is_right: Tensor  # whether the unit is in the right scope
    ramps: Tensor  # (rows, 4)
    # Most rows are duplicates, so the generators run on unique inputs only, in fixed-size blocks.
    unique_inputs: Tensor  # (blocks, _BLOCK_SIZE, 5): the ramps and `is_right`
    block_generator: Tensor  # (blocks,): the generator index of each block
    input_index: Tensor  # into the flattened blocks
    # The arguments of `embedding_bag`, with one bag for each row or for each contour.
    feature_ids: Tensor
    feature_offsets: Tensor

    def to(self, device: torch.device) -> "ContourBatch":
        """Return the batch with every tensor on `device`."""
        return ContourBatch(*(tensor.to(device) for tensor in vars(self).values()))


def compute_ramps(
    left_size: np.ndarray, right_size: np.ndarray, position: np.ndarray, is_attitude: np.ndarray
) -> np.ndarray:
    """Return the (rows, 4) position ramps (Bailly and Holm, 2005).

    Each argument has shape (rows,). `position` is the unit's index within the whole scope.
    """
    is_right = position >= left_size
    size, index = np.where(is_right, right_size, left_size), position - left_size * is_right
    remaining = size - 1 - index
    slope = 10 * np.where(is_right, index, remaining) / np.maximum(size - 1, 1)
    slope[is_attitude & (size == 1)] = 10
    return np.column_stack([remaining, slope, index, left_size + right_size - 1 - position])


def encode_features(
    feature_lists: Sequence[Sequence[str]], vocabulary: Mapping[str, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated feature ids and each list's offset. Unknown features are dropped."""
    id_lists = [
        [vocabulary[feature] for feature in features if feature in vocabulary]
        for features in feature_lists
    ]
    offsets = np.cumsum([0, *map(len, id_lists)])[:-1]
    return np.fromiter(chain.from_iterable(id_lists), np.int64), offsets


def get_generator_key(contour: Contour, unit_attitudes: Sequence[str]) -> GeneratorKey:
    """Return the contour's function and the attitude of the unit before its landmark."""
    return contour.function, unit_attitudes[max(contour.landmark - 1, contour.start)]


def build_contour_batch(
    annotations: Sequence[Annotation],
    get_generator_index: Callable[[GeneratorKey], int],
    features: tuple[np.ndarray, np.ndarray],
) -> ContourBatch:
    """Return the batch of all contours, on the CPU. `features` is from `encode_features`."""
    scopes, unit_offset = [], 0
    for annotation in annotations:
        attitudes = annotation.get_unit_attitudes()
        for contour in annotation.contours:
            scopes.append(
                (
                    get_generator_index(get_generator_key(contour, attitudes)),
                    unit_offset + contour.start,
                    contour.landmark - contour.start,
                    contour.end - contour.landmark,
                    contour.is_attitude,
                )
            )
        unit_offset += len(annotation.units)
    table = np.array(scopes, dtype=np.int64)
    sizes = table[:, 2] + table[:, 3]
    contour_index = np.repeat(np.arange(len(table)), sizes)
    generator_index, start, left_size, right_size, is_attitude = table[contour_index].T
    position = np.arange(len(contour_index)) - (np.cumsum(sizes) - sizes)[contour_index]
    ramps = compute_ramps(left_size, right_size, position, is_attitude > 0)
    is_right = position >= left_size

    coordinates = (generator_index, left_size, right_size, position)
    keys = np.ravel_multi_index(coordinates, [values.max() + 1 for values in coordinates])
    blocks = _pack_unique_inputs(np.column_stack([ramps, is_right]), keys, generator_index)
    rows = (start + position, contour_index, generator_index.copy(), is_right, ramps)
    return ContourBatch(*map(torch.from_numpy, (*rows, *blocks, *features)))


def _pack_unique_inputs(
    inputs: np.ndarray, keys: np.ndarray, generator_index: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `unique_inputs`, `block_generator` and `input_index`. `keys` sort by generator."""
    _, unique_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    generators = generator_index[unique_rows]
    ranks = np.arange(len(generators)) - np.searchsorted(generators, generators)
    block_counts = -(-np.bincount(generators) // _BLOCK_SIZE)
    flat_indices = (np.cumsum(block_counts) - block_counts)[generators] * _BLOCK_SIZE + ranks
    blocks = np.zeros((block_counts.sum(), _BLOCK_SIZE, _INPUT_SIZE), np.float32)
    blocks.reshape(-1, _INPUT_SIZE)[flat_indices] = inputs[unique_rows]
    return blocks, np.repeat(np.arange(len(block_counts)), block_counts), flat_indices[inverse]
