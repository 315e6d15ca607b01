"""Pitch and duration errors of the model, and of the baseline that predicts the training mean."""

from collections.abc import Sequence

import numpy as np

from speechlab.prosody.data.targets import unscale_lengthening
from speechlab.prosody.result import Decomposition
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import SPEAKERS, Item, compute_audio_digest, compute_digest

QUANTITY_COLUMNS = {"f0": slice(None, -1), "duration": slice(-1, None)}
_UNIT_SUFFIXES = {"f0": "_st", "duration": ""}


def compute_rms(values: np.ndarray) -> float:
    """Return the root mean square of `values`, ignoring NaN."""
    return float(np.sqrt(np.nanmean(np.square(values))))


def compute_scores(
    decompositions: Sequence[Decomposition], means: Sequence[float]
) -> dict[str, float]:
    """Return the metrics of docs/prosody.md, without a stage prefix.

    Args:
        means: the baseline's prediction, which is the model's setting `means`.
    """
    observed = np.concatenate([decomposition.observed for decomposition in decompositions])
    by_function = _concatenate_contributions(decompositions)
    predicted = np.sum([*by_function.values()], 0)
    baseline_errors = observed - unscale_lengthening(np.array(means))
    scores: dict[str, float] = {}
    for name, columns in QUANTITY_COLUMNS.items():
        is_observed = np.isfinite(observed[:, columns])
        target, estimate = observed[:, columns][is_observed], predicted[:, columns][is_observed]
        rmse = compute_rms(target - estimate)
        baseline_rmse = compute_rms(baseline_errors[:, columns])
        target, estimate = target - target.mean(), estimate - estimate.mean()
        target_squares = max(target @ target, 1e-12)
        estimate_squares = max(estimate @ estimate, 1e-12)
        scores |= {
            f"{name}_rmse{_UNIT_SUFFIXES[name]}": rmse,
            f"{name}_rmse_mean{_UNIT_SUFFIXES[name]}": baseline_rmse,
            f"{name}_rmse_ratio": rmse / max(baseline_rmse, 1e-12),
            f"{name}_correlation": target @ estimate / np.sqrt(target_squares * estimate_squares),
        }
        # These sum to the fraction of the variance that the whole model explains.
        for function, values in by_function.items():
            explained = values[:, columns][is_observed] @ (2 * target - estimate)
            scores[f"{name}_share/{function}"] = explained / target_squares
    return scores


def _concatenate_contributions(decompositions: Sequence[Decomposition]) -> dict[str, np.ndarray]:
    """Return each function's (units, points + 1) contribution over all utterances."""
    contributions = [decomposition.by_function for decomposition in decompositions]
    pairs = list(zip(contributions, decompositions, strict=True))
    return {
        function: np.concatenate(
            [values.get(function, np.zeros(result.observed.shape)) for values, result in pairs]
        )
        for function in dict.fromkeys(function for values in contributions for function in values)
    }


def build_item_scores(
    decompositions: Sequence[Decomposition], means: Sequence[float]
) -> dict[str, ItemScores]:
    """Return the item scores of each summary metric, keyed by its name without `test/`."""
    items = list(map(_build_item, decompositions))
    baseline = unscale_lengthening(np.array(means))
    errors_by_metric = {
        "rmse": [result.observed - result.predicted for result in decompositions],
        "rmse_mean": [result.observed - baseline for result in decompositions],
    }
    scores = {}
    for quantity, columns in QUANTITY_COLUMNS.items():
        for name, errors in errors_by_metric.items():
            squares = (np.square(values[:, columns]) for values in errors)
            ratios = [(np.nansum(values), np.isfinite(values).sum()) for values in squares]
            key = f"{quantity}_{name}{_UNIT_SUFFIXES[quantity]}"
            scores[key] = ItemScores.from_ratios(items, ratios, "rms")
    return scores


def _build_item(result: Decomposition) -> Item:
    """Return the utterance's item. Its reference is its units' times and its measured F0."""
    annotation = result.annotation
    pitch_st = result.observed[:, QUANTITY_COLUMNS["f0"]]
    # In Hz, which does not depend on the model's `reference_hz`, and rounded to be reproducible.
    f0_hz = result.reference_hz * np.exp2(pitch_st[np.isfinite(pitch_st)] / 12, dtype=float)
    digest = compute_digest(
        compute_audio_digest(result.audio) if result.audio else None,
        [(round(unit.start_s, 3), round(unit.end_s, 3)) for unit in annotation.units],
        [len(f0_hz), round(float(f0_hz.sum()) / max(len(f0_hz), 1), 1)],
    )
    clusters = {
        SPEAKERS: [result.speaker] if result.speaker else [],
        "recordings": [compute_audio_digest(annotation.path)] if annotation.turn_s else [],
        "utterances": [result.id],
    }
    return Item(result.id, digest, clusters)
