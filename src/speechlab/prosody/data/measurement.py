"""Measuring the pitch of annotated utterances, with one F0 range and reference per speaker."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from speechlab.corpora.combination import qualify_labels
from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require
from speechlab.prosody.annotation import fpro
from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import Annotation, Span
from speechlab.prosody.data.loading import (
    get_pitch_path,
    infer_labels_from_directories,
    read_annotations,
)
from speechlab.prosody.data.pitch import (
    PitchMethod,
    PitchSource,
    compute_point_times,
    estimate_speaker_range,
    read_pitch_source,
    sample_pitch,
    track_source,
)
from speechlab.prosody.data.targets import compute_median_f0

UNNAMED_SPEAKER = "unnamed"
# Takes input files, a cache key and a function, and returns the function's possibly cached result.
Memoiser = Callable[[list[Path], object, Callable[[], Any]], Any]


@dataclass(frozen=True)
class Measurement:
    """An utterance's annotation and its sampled F0."""

    id: str
    speaker: str
    annotation: Annotation
    f0_hz: np.ndarray  # (units, points), with NaN at unvoiced points


def measure_corpus(
    corpus: Corpus,
    preset: Preset,
    points: Sequence[float],
    method: PitchMethod,
    diagnostics: Diagnostics,
    memoise: Memoiser = lambda files, key, compute: compute(),
) -> dict[Utterance, Measurement]:
    """Return the measurement of each usable utterance, in corpus order.

    The keys include the speakers and attitudes that are inferred from directory names. A file
    with several speakers gives a key for each turn.

    Args:
        points: the sampling positions, as fractions of a vowel's duration.
        diagnostics: receives the utterances that have an invalid annotation or no pitch.
        memoise: caches the F0 of each speaker. The default does not cache.
    """
    if corpus.parts:
        return _combine_measurements(
            {
                name: measure_corpus(part, preset, points, method, diagnostics, memoise)
                for name, part in corpus.parts.items()
            }
        )
    utterances = corpus.utterances
    if corpus.directory is not None:
        utterances = infer_labels_from_directories(
            utterances, corpus.directory, preset, diagnostics
        )
    all_pairs = []
    for utterance in utterances:
        try:
            annotations, turn_errors = read_annotations(utterance, preset, corpus.encoding)
        except SpeechlabError as error:
            diagnostics.add_problem("Invalid annotation", error)
            continue
        all_pairs += [
            (_select_turn(utterance, annotation), annotation) for annotation in annotations
        ]
        for turn_error in turn_errors:
            diagnostics.add_problem("Invalid annotation", turn_error.message)
    pairs_by_speaker = defaultdict(list)
    for utterance, annotation in all_pairs:
        pairs_by_speaker[annotation.speaker or UNNAMED_SPEAKER].append((utterance, annotation))
    measurements = {}
    for speaker, pairs in pairs_by_speaker.items():
        files = [
            path
            for utterance, annotation in pairs
            for path in (get_pitch_path(utterance), annotation.path)
            if path
        ]
        vowels_s = [[unit.vowel_s for unit in annotation.units] for _, annotation in pairs]
        turns_s = [(annotation.turn_s, annotation.overlaps_s) for _, annotation in pairs]
        cache_key = [list(points), method, vowels_s, turns_s]
        results = memoise(files, cache_key, partial(_measure_speaker, pairs, points, method))
        for (utterance, annotation), result in zip(pairs, results, strict=True):
            if isinstance(result, str):
                diagnostics.add_problem("No pitch", result)
            else:
                f0_hz = np.array(result)
                measurements[utterance] = Measurement(utterance.id, speaker, annotation, f0_hz)
    return {u: measurements[u] for u, _ in all_pairs if u in measurements}


def _combine_measurements(
    parts: dict[str, dict[Utterance, Measurement]],
) -> dict[Utterance, Measurement]:
    """Return the measurements of all corpora, with distinct labels for their speakers."""
    speakers = qualify_labels({name: (m.speaker for m in parts[name].values()) for name in parts})
    return {
        utterance: replace(m, speaker=speakers[name].get(m.speaker, m.speaker))
        for name, measurements in parts.items()
        for utterance, m in measurements.items()
    }


def _select_turn(utterance: Utterance, annotation: Annotation) -> Utterance:
    """Return the segment of `utterance` that is the turn `annotation`, or else all of it."""
    if annotation.turn_s is None:
        return utterance
    speaker_id = f"{utterance.id}.{annotation.speaker}"
    segment = replace(utterance, speaker=annotation.speaker).create_segment(*annotation.turn_s)
    return replace(segment, id=f"{speaker_id}@{segment.start_s}")


def _measure_speaker(
    pairs: list[tuple[Utterance, Annotation]], points: Sequence[float], method: PitchMethod
) -> list[Any]:
    """Return, as cacheable plain data, each utterance's F0 in nested lists or an error message."""
    # The turns of one file share a source, so that it is read and tracked once.
    groups = [
        list(group) for _, group in groupby(pairs, lambda pair: (pair[1].path, pair[0].audio))
    ]
    annotations_by_file = [[annotation for _, annotation in group] for group in groups]
    sources = [
        _open_utterance_source(group[0][0], annotations)
        for group, annotations in zip(groups, annotations_by_file, strict=True)
    ]
    valid_sources = [source for source in sources if isinstance(source, PitchSource)]
    range_hz = estimate_speaker_range(valid_sources) if valid_sources else (0, 0)
    results: list[Any] = []
    for annotations, source in zip(annotations_by_file, sources, strict=True):
        if isinstance(source, str):
            results += [source] * len(annotations)
        elif method == "pysfc" and source and not source.is_point_process:
            message = f"{source.path}: data.pitch=pysfc requires a PointProcess."
            results += [message] * len(annotations)
        else:
            f0_arrays_hz = measure_f0(annotations, source, points, range_hz, method)
            results += [
                _format_unvoiced_error(annotation) if np.isnan(f0_hz).all() else f0_hz.tolist()
                for annotation, f0_hz in zip(annotations, f0_arrays_hz, strict=True)
            ]
    return results


def _format_unvoiced_error(annotation: Annotation) -> str:
    if annotation.turn_s is None:
        return f"{annotation.path}: no vowel has a voiced pitch point."
    return (
        f"{annotation.path}: in the turn of speaker {annotation.speaker} at "
        f"{annotation.turn_s[0]:.2f} s, every vowel is unvoiced or overlapped by another speaker."
    )


def get_turn_spans(annotations: Sequence[Annotation]) -> list[Span]:
    """Return the `turn_s` of each annotation that is a turn."""
    return [annotation.turn_s for annotation in annotations if annotation.turn_s]


def _open_utterance_source(
    utterance: Utterance, annotations: Sequence[Annotation]
) -> PitchSource | str | None:
    """Return one file's pitch source, an error message, or None if it has precomputed F0."""
    annotation = annotations[0]
    if annotation.f0_hz is not None:
        return None
    if (path := get_pitch_path(utterance)) is None:
        return (
            f"{annotation.path}: no PitchTier, PointProcess or audio file has the same stem. If "
            "they are in another directory, set data.root to the common parent directory."
        )
    try:
        return read_pitch_source(path, get_turn_spans(annotations))
    except SpeechlabError as error:
        return str(error)


def measure_f0(
    annotations: Sequence[Annotation],
    source: PitchSource | None,
    points: Sequence[float],
    range_hz: tuple[float, float],
    method: PitchMethod,
) -> list[np.ndarray]:
    """Return the (units, points) F0 in Hz of each annotation of one file and speaker.

    It is precomputed, sampled from `source`, or else all NaN. Overlapped points are NaN.
    """
    source = source and track_source(source, range_hz)
    return [_measure_annotation(a, source, points, range_hz, method) for a in annotations]


def _measure_annotation(
    annotation: Annotation,
    source: PitchSource | None,
    points: Sequence[float],
    range_hz: tuple[float, float],
    method: PitchMethod,
) -> np.ndarray:
    if annotation.f0_hz is not None:
        require(
            list(points) == fpro.PITCH_POINTS,
            f"data.pitch_points must be {fpro.PITCH_POINTS} for fpro files, got {list(points)}.",
        )
        return annotation.f0_hz
    if source is None:
        return np.full((len(annotation.units), len(points)), np.nan)
    f0_hz = sample_pitch(source, annotation.units, points, range_hz, method)
    times_s = compute_point_times(annotation.units, points)
    for start_s, end_s in annotation.overlaps_s:
        f0_hz[(times_s > start_s) & (times_s < end_s)] = np.nan
    return f0_hz


def compute_speaker_references(
    measurements: Sequence[Measurement], preset: Preset, method: PitchMethod
) -> dict[str, float]:
    """Return each speaker's reference in Hz: the median F0, or the preset's value for `pysfc`."""
    f0_by_speaker = defaultdict(list)
    for measurement in measurements:
        f0_by_speaker[measurement.speaker].append(measurement.f0_hz)
    fixed_hz = preset.pysfc_reference_hz if method == "pysfc" else None
    return {
        speaker: fixed_hz or compute_median_f0(f0_hz) for speaker, f0_hz in f0_by_speaker.items()
    }
