"""Clustering of window embeddings into speakers, whose number need not be known.

Distances are relative to the recording's own variance within clusters. One threshold therefore
serves telephone and wideband speech, whose cosine similarities differ widely.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

_MAX_CLUSTERED_COUNT = 2000  # the linkage is quadratic, so more embeddings are subsampled
_INITIAL_CLUSTER_SIZE = 3
_MAX_INITIAL_CLUSTERS = 60
_K_MEANS_ITERATIONS = 2
_MIN_SEPARATION = 0.28
_MIN_SEPARATION_RATIO = 0.2  # of the median distance between clusters
# Sampling alone separates the means of one speaker's m and n embeddings by 1/m + 1/n. Clusters are
# selected to be far apart, which about doubles that.
_SELECTION_BIAS = 2.0
_SMALL_CLUSTER_BIAS = 1.4  # over n squared: the windows across speaker changes form small clusters
_MAX_EFFECTIVE_SIZE = 20  # a speaker's voice also drifts, which no number of windows averages out
_MIN_D_PRIME = 4.5  # the two halves of one Gaussian have 2.65
_MAX_ISOLATED_FRACTION = 0.75
_EPSILON = 1e-9


def find_speaker_centroids(embeddings: np.ndarray, speaker_count: int | None) -> np.ndarray:
    """Return the (speakers, size) mean embedding of each speaker.

    Args:
        embeddings: (windows, size), with at least one window.
        speaker_count: the number of speakers, or None to estimate it. There are fewer if there are
            fewer distinct windows.
    """
    embeddings = embeddings[:: -(-len(embeddings) // _MAX_CLUSTERED_COUNT)].astype(float)
    if len(embeddings) == 1:
        return embeddings
    cluster_count = min(len(embeddings) // _INITIAL_CLUSTER_SIZE, _MAX_INITIAL_CLUSTERS)
    labels = fcluster(
        linkage(embeddings, "ward"), max(cluster_count, speaker_count or 2), "maxclust"
    )
    while True:
        labels = _refine_labels(embeddings, labels, speaker_count or 1)
        centroids, _ = _compute_centroids(embeddings, labels)
        if len(centroids) <= (speaker_count or 1):
            return centroids
        if len(centroids) == len(embeddings):  # there is no variance to compare with
            return embeddings.mean(0, keepdims=True)
        pairs = np.triu_indices(len(centroids), 1)
        separations = _compute_separations(embeddings, labels, pairs)
        if speaker_count is None and separations.min() > 0:
            return centroids
        kept, merged = (indices[separations.argmin()] for indices in pairs)
        labels[labels == merged] = kept


def select_speaker_clusters(similarities: np.ndarray, region_indices: np.ndarray) -> np.ndarray:
    """Return a mask of the clusters that are speakers, and not windows across pauses or changes.

    Those windows resemble each other, but seldom their neighbours. The largest cluster is kept.

    Args:
        similarities: (windows, clusters), in time order.
        region_indices: (windows,) the speech region of each window.
    """
    labels, cluster_count = similarities.argmax(1), similarities.shape[1]
    is_adjacent = np.pad(np.diff(region_indices) == 0, 1)
    is_continued = is_adjacent & np.pad(np.diff(labels) == 0, 1)
    is_isolated = (is_adjacent[:-1] | is_adjacent[1:]) & ~(is_continued[:-1] | is_continued[1:])
    sizes = np.bincount(labels, minlength=cluster_count)
    isolated_counts = np.bincount(labels[is_isolated], minlength=cluster_count)
    return (isolated_counts <= _MAX_ISOLATED_FRACTION * sizes) | (sizes == sizes.max())


def _compute_separations(
    embeddings: np.ndarray, labels: np.ndarray, pairs: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Return a value for each of the `pairs` of clusters, which is positive for two speakers."""
    centroids, sizes = _compute_centroids(embeddings, labels)
    residuals = embeddings - centroids[labels]
    variance = max(np.square(residuals).sum() / (len(labels) - len(sizes)), _EPSILON)
    distances = np.square(centroids[:, None] - centroids).sum(2)
    biases = _SELECTION_BIAS / sizes.clip(max=_MAX_EFFECTIVE_SIZE) + _SMALL_CLUSTER_BIAS / sizes**2
    median_distance = np.median(distances[pairs]) / variance
    threshold = max(_MIN_SEPARATION, _MIN_SEPARATION_RATIO * median_distance)
    separations = distances / variance - biases - biases[:, None] - threshold

    # Two speakers also leave a gap on the line through their centroids.
    projections = residuals @ centroids.T
    axial_residuals = projections - np.take_along_axis(projections, labels[:, None], 1)
    scatter = np.eye(len(sizes))[labels].T @ np.square(axial_residuals)
    axial_variances = (scatter + scatter.T) / (sizes + sizes[:, None])
    is_bimodal = distances > _MIN_D_PRIME * np.sqrt(axial_variances)
    return np.where(is_bimodal, separations, separations.clip(max=0))[pairs]


def _refine_labels(embeddings: np.ndarray, labels: np.ndarray, min_count: int) -> np.ndarray:
    """Return consecutive labels after k-means steps that leave at least `min_count` clusters."""
    labels = np.unique_inverse(labels).inverse_indices
    for _ in range(_K_MEANS_ITERATIONS):
        centroids, _ = _compute_centroids(embeddings, labels)
        nearest = (embeddings @ centroids.T - np.square(centroids).sum(1) / 2).argmax(1)
        clusters, new_labels = np.unique_inverse(nearest)
        labels = new_labels if len(clusters) >= min_count else labels
    return labels


def _compute_centroids(embeddings: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the size of each cluster, for consecutive `labels` from 0."""
    membership = np.eye(labels.max() + 1)[labels]
    sizes = membership.sum(0)
    return membership.T @ embeddings / sizes[:, None], sizes
