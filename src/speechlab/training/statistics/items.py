"""The identity of a test item, and the clusters of items that are not independent."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from speechlab.files import compute_file_digest

if TYPE_CHECKING:
    from speechlab.corpora.record import Utterance

SPEAKERS = "speakers"
SINGLE_ITEMS = "items"  # the unit of items whose labels do not form two clusters
MIN_CLUSTER_COUNT = 5  # for a unit to be preferred to a smaller one

_DIGEST_LENGTH = 20


@dataclass(frozen=True)
class Item:
    """One scored input, such as an utterance or a trial.

    Attributes:
        id: its name in messages.
        digest: `compute_digest` of its input and its reference, which pairs it across runs.
        clusters: its labels for each resampling unit, from the largest unit to the smallest.
            A unit's name is a plural noun. An item may have several labels, such as the two
            speakers of a mixture, or none, in which case its label of the next unit applies.
    """

    id: str
    digest: str
    clusters: Mapping[str, Sequence[str]]

    @classmethod
    def from_utterance(cls, utterance: "Utterance", reference: object = None) -> Self:
        """Return the item of `utterance`. `reference` is its expected output, as plain data."""
        is_segment = bool(utterance.start_s) or utterance.end_s is not None
        session = f"{utterance.speaker}/{utterance.sitting}"
        clusters = {
            SPEAKERS: [utterance.speaker] if utterance.speaker else [],
            "sessions": [session] if utterance.sitting else [],
            "recordings": [compute_audio_digest(utterance.audio)] if is_segment else [],
            "utterances": [utterance.id],
        }
        digest = compute_digest(compute_utterance_digest(utterance), reference)
        return cls(utterance.id, digest, clusters)


def compute_digest(*contents: object) -> str:
    """Return a hash of plain data that is the same in every process."""
    return hashlib.sha256(json.dumps(contents, default=str).encode()).hexdigest()[:_DIGEST_LENGTH]


def compute_utterance_digest(utterance: "Utterance") -> str:
    """Return a hash of the utterance's audio file and of its bounds in that file."""
    bounds_s = [float(utterance.start_s), float(utterance.end_s or 0)]
    return compute_digest(compute_audio_digest(utterance.audio), bounds_s)


def compute_audio_digest(path: Path) -> str:
    """Return a hash of the file's bytes, or of its name if it can no longer be read."""
    try:
        status = path.stat()
        return _compute_cached_digest(path, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    except OSError:  # the test ran on cached features, and its scores must not be lost
        return compute_digest(path.name)


@lru_cache(maxsize=2**17)
def _compute_cached_digest(path: Path, *_file_version: int) -> str:
    return compute_file_digest(path)[:_DIGEST_LENGTH]


@dataclass(frozen=True)
class Clusters:
    """The resampling units of a list of items, as pairs of an item and a cluster that has it."""

    unit: str
    count: int
    item_indices: np.ndarray
    cluster_indices: np.ndarray

    @classmethod
    def from_items(cls, items: Sequence[Item]) -> Self:
        """Return the clusters of the largest unit that has `MIN_CLUSTER_COUNT` labels.

        Otherwise they are of the smallest unit, or single items if that has only one label.
        Clusters are numbered in order of their first item.
        """
        units = list(items[0].clusters)
        for position, unit in enumerate(units):
            min_count = 2 if unit == units[-1] else MIN_CLUSTER_COUNT
            if count_labels(items, unit) >= min_count:
                return cls._from_units(items, units[position:])
        return cls(SINGLE_ITEMS, len(items), np.arange(len(items)), np.arange(len(items)))

    @classmethod
    def _from_units(cls, items: Sequence[Item], units: Sequence[str]) -> Self:
        index_by_label: dict[tuple[str, str], int] = {}
        pairs = []
        for item_index, item in enumerate(items):
            unit = next((unit for unit in units if item.clusters.get(unit)), "")
            for label in dict.fromkeys(item.clusters.get(unit, [item.id])):
                cluster_index = index_by_label.setdefault((unit, label), len(index_by_label))
                pairs.append((item_index, cluster_index))
        return cls(units[0], len(index_by_label), *np.array(pairs).T)

    def sum_values(self, values: np.ndarray) -> np.ndarray:
        """Return each cluster's sum of `values`, which has one value for each item."""
        return np.bincount(self.cluster_indices, values[self.item_indices], self.count)


def count_labels(items: Sequence[Item], unit: str) -> int:
    """Return the number of distinct labels of `unit` among `items`."""
    return len({label for item in items for label in item.clusters.get(unit, ())})
