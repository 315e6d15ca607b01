"""Regression forests that are fitted by scikit-learn, and stored and evaluated as tensors."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MAX_LEAVES = 8000  # approximate; bounds the checkpoint size for any corpus size
_CHUNK_SIZE = 4096
_BUFFER_DTYPES = {
    "roots": "i4",
    "questions": "u1",
    "thresholds": "f4",
    "branches": "i4",
    "leaves": "f2",
}


@dataclass(frozen=True)
class TrainingSet:
    """The weighted samples of a forest, one per row."""

    inputs: np.ndarray
    split_targets: np.ndarray  # the splits minimise their variance
    leaf_targets: np.ndarray  # the leaves store their mean
    weights: np.ndarray


class Forest(nn.Module):
    """A multi-output regression forest. Split node ids count up from 0, leaf ids down from -1."""

    roots: Tensor  # (trees,) node ids
    questions: Tensor  # (splits,) input column indices; the name is stored
    thresholds: Tensor  # (splits,)
    branches: Tensor  # (splits, 2) child node ids
    leaves: Tensor  # (leaves, outputs)

    def __init__(self) -> None:
        super().__init__()
        for name in _BUFFER_DTYPES:
            self.register_buffer(name, torch.zeros(0))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in self._buffers:  # their shapes depend on the training data
            setattr(self, name, state[prefix + name].clone())
        super()._load_from_state_dict(state, prefix, *args)

    def fit(
        self,
        data: TrainingSet,
        masks: Sequence[np.ndarray],
        min_leaf_samples: int,
        feature_fraction: float,
        seed: int,
    ) -> None:
        """Fit one tree on each subset of `data`: extra-trees, or CART if there is one subset.

        Args:
            masks: a boolean (samples,) array for each tree.
            feature_fraction: the fraction of the input columns that each split considers.
        """
        from scipy import sparse
        from sklearn.tree import DecisionTreeRegressor

        def fit_tree(index: int) -> list[np.ndarray]:
            mask = masks[index]
            inputs, weights = data.inputs[mask], data.weights[mask]
            tree = DecisionTreeRegressor(
                splitter="random" if len(masks) > 1 else "best",
                min_samples_leaf=max(min_leaf_samples, round(0.6 * len(weights) / _MAX_LEAVES)),
                max_features=feature_fraction,
                random_state=(seed + index) % 2**32,
            ).fit(inputs, data.split_targets[mask], weights)
            nodes = tree.tree_
            leaves, sample_leaves = np.unique(tree.apply(inputs), return_inverse=True)
            coordinates = sample_leaves, np.arange(len(sample_leaves))
            membership = sparse.csr_array((weights, coordinates), dtype="f4")
            means = membership @ data.leaf_targets[mask] / membership.sum(1)[:, None]
            splits = np.flatnonzero(nodes.children_left >= 0)
            ids = np.empty(nodes.node_count, int)
            ids[splits], ids[leaves] = np.arange(len(splits)), ~np.arange(len(leaves))
            branches = ids[np.column_stack([nodes.children_left, nodes.children_right])[splits]]
            return [ids[:1], nodes.feature[splits], nodes.threshold[splits], branches, means]

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            trees = list(pool.map(fit_tree, range(len(masks))))
        split_count = leaf_count = 0
        for root, _, _, branches, means in trees:
            for ids in (root, branches):
                ids += np.where(ids < 0, -leaf_count, split_count)
            split_count, leaf_count = split_count + len(branches), leaf_count + len(means)
        columns = zip(*trees, strict=True)
        for (name, dtype), arrays in zip(_BUFFER_DTYPES.items(), columns, strict=True):
            values = np.concatenate(arrays, dtype=dtype, casting="unsafe")
            setattr(self, name, torch.from_numpy(values))

    def predict(self, inputs: np.ndarray, trees: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the mean prediction of the selected `trees`, (samples, outputs)."""
        roots, columns, thresholds, branches = (
            buffer.cpu().numpy()
            for buffer in (self.roots, self.questions, self.thresholds, self.branches)
        )
        means = []
        for chunk in np.split(inputs, range(_CHUNK_SIZE, len(inputs), _CHUNK_SIZE)):
            nodes = np.tile(roots[trees], len(chunk))
            row_offsets = np.arange(0, chunk.size, chunk.shape[1]).repeat(len(roots[trees]))
            active = np.flatnonzero(nodes >= 0)
            while len(active):
                parents = nodes[active]
                is_right = chunk.take(row_offsets[active] + columns[parents]) > thresholds[parents]
                children = branches.take(2 * parents + is_right)
                nodes[active] = children
                active = active[children >= 0]
            leaves = torch.from_numpy(~nodes).view(len(chunk), -1).to(self.leaves.device)
            means.append(F.embedding_bag(leaves, self.leaves).float().cpu().numpy())
        return np.concatenate(means)
