"""Objective scores of predicted acoustic features and durations, on Festvox's scale."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from speechlab.audio.mel_cepstrum import FESTVOX_ORDER, HOP_S, convert_to_festvox
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import Item
from speechlab.tts.data.dataset import Example
from speechlab.tts.data.sentences import AlignedSentence
from speechlab.tts.models.acoustic_features import CEPSTRUM, PITCH, VOICING, compute_f0_hz
from speechlab.tts.models.alphabet import FIRST_LETTER

_MCD_SCALE_DB = 10 * math.sqrt(2) / math.log(10)
_FESTVOX_COEFFICIENTS = slice(0, FESTVOX_ORDER)  # with c0, and without the last coefficient
_COEFFICIENTS_WITHOUT_C0 = slice(1, FESTVOX_ORDER + 1)


class Prediction(NamedTuple):
    """A reference sentence and the features that were predicted at its aligned durations."""

    sentence: AlignedSentence
    features: np.ndarray

    @classmethod
    def from_features(
        cls, sentence: AlignedSentence, features: np.ndarray, sample_rate: int
    ) -> Self:
        """Return the prediction with both sets of features on Festvox's scale."""
        reference = replace(sentence, features=to_festvox_scale(sentence.features, sample_rate))
        return cls(reference, to_festvox_scale(features, sample_rate))

    @property
    def mcd(self) -> float:
        return float(compute_frame_mcd(self.features, self.sentence.features).mean())


def to_festvox_scale(features: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `features` with the cepstrum of a 16 kHz analysis, which the scores use."""
    cepstra = convert_to_festvox(features[:, CEPSTRUM], sample_rate)
    return np.hstack([cepstra, features[:, CEPSTRUM.stop :]])


def compute_frame_mcd(
    predicted: np.ndarray, reference: np.ndarray, coefficients: slice = _FESTVOX_COEFFICIENTS
) -> np.ndarray:
    """Return the mel-cepstral distortion of each frame, in dB."""
    errors = np.subtract(predicted[:, coefficients], reference[:, coefficients], dtype=float)
    return _MCD_SCALE_DB * np.linalg.norm(errors, axis=1)


def compute_feature_scores(predictions: Sequence[Prediction]) -> dict[str, float]:
    """Return the MCD, F0 and voicing metrics, pooled over all frames."""
    predicted = np.concatenate([prediction.features for prediction in predictions])
    reference = np.concatenate([p.sentence.features for p in predictions], dtype="f4")
    is_voiced = reference[:, VOICING] > 0.5
    errors_st = 12 * (predicted - reference)[is_voiced, PITCH]
    return {
        "mcd": compute_frame_mcd(predicted, reference).mean(),
        "mcd_without_c0": compute_frame_mcd(predicted, reference, _COEFFICIENTS_WITHOUT_C0).mean(),
        "f0_error_hz": np.abs(compute_f0_hz(predicted) - compute_f0_hz(reference)).mean(),
        "f0_rmse_st": math.sqrt(np.square(errors_st).mean()),
        "voicing_error": np.mean((predicted[:, VOICING] > 0.5) != is_voiced),
        "frames": len(reference),
    }


def compute_duration_rmse_ms(
    sentences: Sequence[AlignedSentence], predicted: Sequence[np.ndarray]
) -> float:
    """Return the RMSE of the letters' predicted durations against their aligned durations."""
    errors = [
        (durations - sentence.durations).sum(1)[sentence.tokens >= FIRST_LETTER]
        for sentence, durations in zip(sentences, predicted, strict=True)
    ]
    return 1000 * HOP_S * math.sqrt(np.square(np.concatenate(errors)).mean())


def format_festvox_scores(predictions: Sequence[Prediction]) -> str:
    """Return the text of `mcd-*.out`: per-utterance statistics, averaged with frame weights."""
    statistics: dict[str, list[tuple[float, float, int]]] = {}
    for sentence, predicted in predictions:
        reference = sentence.features.astype(np.float32)
        f0_errors_hz = np.abs(compute_f0_hz(predicted) - compute_f0_hz(reference))
        squared_errors = np.square(predicted - reference)[:, _FESTVOX_COEFFICIENTS]
        errors = {
            "all": np.column_stack([f0_errors_hz**2, squared_errors]),
            "F0": f0_errors_hz,
            "noF0": squared_errors,
            "MCD": compute_frame_mcd(predicted, reference),
        }
        for name, values in errors.items():
            mean = values.mean() ** (0.5 if values.ndim == 2 else 1)
            statistics.setdefault(name, []).append((mean, values.var(), values.size))
    lines = []
    for name, rows in statistics.items():
        table = np.array(rows, dtype=float)
        mean, variance = np.average(table[:, :2], axis=0, weights=table[:, 2])
        dispersion = f"std {math.sqrt(variance):f} var {variance:f}"
        lines.append(f"{name:<4} mean {mean:f} {dispersion} n {table[:, 2].sum():.0f}\n")
    return "".join(lines)


def build_item_scores(
    predictions: Mapping[str, Sequence[Prediction]], festvox_name: str, examples: Sequence[Example]
) -> dict[str, ItemScores]:
    """Return the item scores of each summary metric, keyed by its name without `test/`.

    Args:
        predictions: each model's prediction of each of `examples`, keyed by its Festvox name.
        festvox_name: the key of the voice's own predictions.
    """
    # The reference of MCD is the recording, so a respelling does not make another item.
    items = [Item.from_utterance(e.utterance, e.utterance.text) for e in examples]
    return {
        name: ItemScores.from_ratios(
            items,
            [(p.mcd * len(p.features), len(p.features)) for p in predictions[model_name]],
            "distance",
        )
        for name, model_name in (("mcd", festvox_name), ("mcd_base", "base"))
        if model_name in predictions
    }
