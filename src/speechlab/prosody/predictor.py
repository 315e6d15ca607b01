"""The trained prosody model, as `speechlab.load` returns it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import nn

from speechlab.core.predictor import Predictor, arguments
from speechlab.corpora.checks import format_problems
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.readers.textgrid import read_annotation_entry
from speechlab.corpora.record import Utterance
from speechlab.errors import SpeechlabError, build_choice_error, require
from speechlab.files import StrPath, require_existing_path
from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import Annotation, Contour, concatenate_annotations
from speechlab.prosody.data.loading import get_audio_path, get_pitch_path, read_speaker_annotations
from speechlab.prosody.data.measurement import (
    UNNAMED_SPEAKER,
    Measurement,
    compute_speaker_references,
    get_turn_spans,
    measure_corpus,
    measure_f0,
)
from speechlab.prosody.data.pitch import PitchMethod, estimate_speaker_range, read_pitch_source
from speechlab.prosody.data.targets import (
    DURATION_SCALE,
    DurationModel,
    compute_median_f0,
    unscale_lengthening,
)
from speechlab.prosody.models.context import (
    SEGMENTAL_FUNCTION,
    ContextMode,
    add_segmental_contours,
    extract_features,
)
from speechlab.prosody.models.contour_batch import (
    ContourBatch,
    GeneratorKey,
    build_contour_batch,
    encode_features,
    get_generator_key,
)
from speechlab.prosody.models.generators import Generators
from speechlab.prosody.result import Decomposition, build_table

if TYPE_CHECKING:
    import pandas as pd

_ANY_ATTITUDE = _UNKNOWN_FUNCTION = ""
# The maximum distances between median F0s that are attributed to the same speaker.
_UTTERANCE_TOLERANCE_ST, _CORPUS_TOLERANCE_ST = 4, 1


def _compute_distance_st(first_hz: Any, second_hz: float) -> Any:
    return np.abs(12 * np.log2(first_hz / second_hz))


class ProsodyModel(Predictor):
    """A Superposition of Functional Contours model.

    Args:
        preset: the fields of a `Preset`.
        points: the pitch points, as fractions of a vowel's duration.
        pitch: the method that measured the training F0.
        references_hz: the reference F0 of each training speaker.
        phones_s: the mean duration of each phone.
        clock_s: the typical duration of a unit.
        means: the training mean of each output, which is the baseline's prediction.
        scopes: the (function, attitude, left size, right size, count) of each training scope.
        cues: the context feature vocabulary, by value of `context`.
        hidden: the hidden units of each generator.
        shared: whether a function's generators share weights across attitudes.
        knows_side: whether the side of the landmark is an input.
        context: whether context features weight the contours, correct their shapes, or neither.
        bootstraps: the number of additional networks, each fitted to a resampled corpus.
    """

    def __init__(
        self,
        preset: dict[str, Any],
        points: list[float],
        pitch: PitchMethod,
        references_hz: dict[str, float],
        phones_s: dict[str, float],
        clock_s: float,
        means: list[float],
        scopes: list[tuple[str, str, int, int, int]],
        cues: dict[str, list[str]],
        hidden: PositiveInt,
        shared: bool,
        knows_side: bool,
        context: ContextMode,
        bootstraps: NonNegativeInt,
    ) -> None:
        cues = {context: cues.get(context, [])}
        super().__init__(arguments(locals()))
        self.preset, self.points, self.context = Preset(**preset), points, context
        self.references_hz, self.duration_model = references_hz, DurationModel(phones_s, clock_s)
        self.feature_ids = {feature: index for index, feature in enumerate(cues[context])}
        keys = sorted({(function, attitude) for function, attitude, *_ in scopes})
        self.attitudes = sorted({attitude for _, attitude in keys})
        if context == "shapes":
            keys += [(SEGMENTAL_FUNCTION, attitude) for attitude in self.attitudes]
        self.functions = list(dict.fromkeys([*self.attitudes, *(function for function, _ in keys)]))
        # Fallback generators, for an attitude or a function that did not occur in training.
        all_functions = [*self.functions, _UNKNOWN_FUNCTION]
        keys += [(function, _ANY_ATTITUDE) for function in all_functions]
        self.generator_indices = {key: index for index, key in enumerate(keys)}

        def build_network() -> Generators:
            return Generators(
                [all_functions.index(function) for function, _ in keys],
                hidden_size=hidden,
                output_size=len(points) + 1,
                is_shared=shared,
                has_side_input=knows_side,
                shape_feature_count=len(self.feature_ids) if context == "shapes" else 0,
                weight_feature_count=len(self.feature_ids) if context == "weights" else 0,
            )

        self.network = build_network()
        self.resampled = nn.ModuleList(build_network() for _ in range(bootstraps))

    @property
    def networks(self) -> list[Generators]:
        """The main network, followed by the bootstrap networks."""
        return cast(list[Generators], [self.network, *self.resampled])

    def decompose(
        self,
        textgrid: StrPath,
        audio: StrPath | None = None,
        pitch: StrPath | None = None,
        speaker: str | None = None,
        attitude: str | None = None,
        reference_hz: float | None = None,
        encoding: str = "utf-8",
    ) -> Decomposition:
        """Return the contours of one utterance, with its observed prosody if that is available.

        Args:
            textgrid: a TextGrid or an fpro file.
            audio: the recording. The default is an audio file with the TextGrid's stem, if any.
            pitch: a PitchTier or a PointProcess, with the same default.
            speaker: the speaker to decompose, if the TextGrid has several. Otherwise, the training
                speaker whose reference F0 the result uses.
            attitude: a code or a name that replaces the annotated attitudes.
            reference_hz: the result's reference F0. It takes precedence over `speaker`.
            encoding: the encoding of text files that are not UTF-8.
        """
        path = require_existing_path(textgrid, "The TextGrid")
        require(
            reference_hz is None or reference_hz > 0,
            f"reference_hz must be positive, got {reference_hz}.",
        )
        utterance = self._read_utterance(path, audio, pitch, encoding)
        turns, messages = read_speaker_annotations(utterance, self.preset, encoding, speaker)
        if attitude:
            code = self.preset.find_attitude_code(attitude) or attitude
            turns = [turn.with_attitude(code) for turn in turns]
        annotation = concatenate_annotations(turns)
        if unknown := set(annotation.get_unit_attitudes()).difference(self.attitudes):
            raise build_choice_error("attitude for this model", min(unknown), self.attitudes)
        messages += self.describe_mismatches(turns)
        if annotation.is_attitude_assumed and len(self.attitudes) > 1:
            messages.append(f"{path} has no attitude label, so DC is assumed.")
        if speaker and speaker not in (*self.references_hz, annotation.speaker):
            raise build_choice_error("speaker", speaker, self.references_hz)

        pitch_path = get_pitch_path(utterance)
        source = None
        if pitch_path and annotation.f0_hz is None:
            source = read_pitch_source(pitch_path, get_turn_spans(turns))
        range_hz = estimate_speaker_range([source]) if source else (0, 0)
        turn_f0_hz = measure_f0(turns, source, self.points, range_hz, self.settings["pitch"])
        f0_hz = np.concatenate(turn_f0_hz)
        requested_hz = reference_hz or self.references_hz.get(speaker or "")
        known_hz = self.references_hz.get(annotation.speaker or "")
        if not (requested_hz or known_hz) and np.isnan(f0_hz).all() and len(self.references_hz) > 1:
            messages.append(
                "Neither `reference_hz` nor a training `speaker` is set, so the reference F0 is "
                "the median over the training speakers."
            )
        for message in messages:
            warnings.warn(message, stacklevel=2)
        label = annotation.speaker or UNNAMED_SPEAKER
        results = self.decompose_measurements(
            [Measurement(path.stem, label, *pair) for pair in zip(turns, turn_f0_hz, strict=True)],
            {label: known_hz or self._estimate_reference(f0_hz)},
        )
        return replace(
            results[0],
            annotation=concatenate_annotations([result.annotation for result in results]),
            observed=np.concatenate([result.observed for result in results]),
            expected_s=np.concatenate([result.expected_s for result in results]),
            values=np.concatenate([result.values for result in results]),
            ramps=np.concatenate([result.ramps for result in results]),
            audio=get_audio_path(utterance),
            reference_hz=requested_hz or results[0].reference_hz,
        )

    def _read_utterance(
        self, path: Path, audio: StrPath | None, pitch: StrPath | None, encoding: str
    ) -> Utterance:
        """Return a file's corpus entry. Its parent directories may name speaker and attitude."""
        utterance = read_annotation_entry(path, encoding)
        directories = path.absolute().parts[-3:-1]
        candidates = ("/".join(directories), *directories)
        speaker = next((name for name in candidates if name in self.references_hz), None)
        attitudes = filter(self.preset.find_attitude_code, directories)
        return replace(
            utterance,
            audio=require_existing_path(audio, "The recording") if audio else utterance.audio,
            pitch=require_existing_path(pitch, "The pitch file") if pitch else utterance.pitch,
            speaker=utterance.speaker or speaker,
            attitude=utterance.attitude or next((a for a in attitudes if a != speaker), None),
        )

    def table(
        self, root: StrPath, data: str = "textgrid", encoding: str = "utf-8"
    ) -> "pd.DataFrame":
        """Return a row for each unit of each contour in a corpus. A warning lists unusable files.

        Args:
            root: the corpus directory.
            data: the corpus format, such as `textgrid` or `fpro`.
        """
        corpus = read_corpus(data, Path(root), encoding)
        diagnostics, method = corpus.diagnostics, self.settings["pitch"]
        measurements = list(
            measure_corpus(corpus, self.preset, self.points, method, diagnostics).values()
        )
        require(measurements, format_problems(diagnostics.problems, 5))
        if diagnostics.problems:
            warnings.warn(format_problems(diagnostics.problems), stacklevel=2)
        references_hz = self.resolve_references(measurements)
        return build_table(self.decompose_measurements(measurements, references_hz))

    def resolve_references(self, measurements: Sequence[Measurement]) -> dict[str, float]:
        """Return the reference F0 by speaker: stored for known speakers, measured for new ones."""
        measured_hz = compute_speaker_references(measurements, self.preset, self.settings["pitch"])
        known_hz = dict(self.references_hz)
        # The unnamed speakers of two corpora may be different people.
        if UNNAMED_SPEAKER in measured_hz and UNNAMED_SPEAKER in known_hz:
            distance = _compute_distance_st(measured_hz[UNNAMED_SPEAKER], known_hz[UNNAMED_SPEAKER])
            if distance > _CORPUS_TOLERANCE_ST:
                del known_hz[UNNAMED_SPEAKER]
        return measured_hz | known_hz

    def _estimate_reference(self, f0_hz: np.ndarray) -> float:
        """Return the nearest known reference if within tolerance, else the utterance's median."""
        known_hz = np.array([*self.references_hz.values()])
        if np.isnan(f0_hz).all():
            return float(np.median(known_hz))
        median_hz = compute_median_f0([f0_hz])
        distances_st = _compute_distance_st(known_hz, median_hz)
        is_known = distances_st.min() < _UTTERANCE_TOLERANCE_ST
        return float(known_hz[distances_st.argmin()]) if is_known else median_hz

    def describe_mismatches(self, annotations: Sequence[Annotation]) -> list[str]:
        """Return warnings about functions and phones that did not occur in training."""
        keys = set[GeneratorKey]()
        for annotation in annotations:
            attitudes = annotation.get_unit_attitudes()
            keys.update(get_generator_key(contour, attitudes) for contour in annotation.contours)
        if self.settings["shared"]:
            unseen = {function for function, _ in keys}.difference(self.functions)
        else:
            unseen_keys = keys.difference(self.generator_indices)
            unseen = {f"{function} under {attitude}" for function, attitude in unseen_keys}
        messages = []
        if unseen:
            messages.append(
                f"Functions unseen in training contribute nothing: {', '.join(sorted(unseen))}."
            )
        units = (unit for annotation in annotations for unit in annotation.units)
        phones = [phone.text for unit in units for phone in unit.phones]
        unseen_count = sum(phone not in self.duration_model.phones_s for phone in phones)
        if 2 * unseen_count > len(phones):
            messages.append(
                f"{unseen_count:,} of {len(phones):,} phones are not in the training set. "
                "The phone set may differ."
            )
        return messages

    def complete_annotation(self, annotation: Annotation) -> Annotation:
        """Return `annotation` with segmental contours added, if this model has them."""
        return add_segmental_contours(annotation) if self.context == "shapes" else annotation

    def build_batch(
        self, annotations: Sequence[Annotation], with_features: bool = True
    ) -> ContourBatch:
        """Return the network's input for results of `complete_annotation`, on its device."""
        mode = self.context if with_features else "none"
        features = encode_features(
            extract_features(annotations, self.preset, mode), self.feature_ids
        )
        batch = build_contour_batch(annotations, self._get_generator_index, features)
        return batch.to(self.network.offsets.device)

    def _get_generator_index(self, key: GeneratorKey) -> int:
        indices = self.generator_indices
        return indices.get(key, indices.get((key[0], _ANY_ATTITUDE), len(indices) - 1))

    def centre_contours(self, batch: ContourBatch) -> None:
        """Centre every network on the training batch.

        Attitudes absorb the mean level. Tones, or else `SEGMENTAL_FUNCTION`, absorb the mean shape
        within a vowel.
        """
        multi_unit_functions = {
            function for function, _, left_size, *_ in self.settings["scopes"] if left_size != 1
        }
        level_costs, shape_costs = torch.ones(
            2, len(self.generator_indices), 2, device=batch.unit_index.device
        )
        for (function, _), index in self.generator_indices.items():
            if function in self.attitudes:
                level_costs[index] = 1e-6
            elif function not in multi_unit_functions:
                shape_costs[index, 0] = 1e-3 if function == SEGMENTAL_FUNCTION else 1e-6
        for network in self.networks:
            network.centre_contours(batch, level_costs, shape_costs)

    def compute_targets(self, measurement: Measurement, reference_hz: float) -> np.ndarray:
        """Return (units, points + 1): semitones from `reference_hz`, and scaled lengthening."""
        pitch_st = 12 * np.log2(measurement.f0_hz / reference_hz)
        lengthening = self.duration_model.compute_lengthening(measurement.annotation)
        return np.column_stack([pitch_st, DURATION_SCALE * lengthening])

    @torch.no_grad()
    def decompose_measurements(
        self, measurements: Sequence[Measurement], references_hz: Mapping[str, float]
    ) -> list[Decomposition]:
        """Return each utterance's decomposition, relative to its speaker's `references_hz`."""
        annotations = [self.complete_annotation(m.annotation) for m in measurements]
        batch = self.build_batch(annotations)
        row_counts = [sum(c.end - c.start for c in a.contours) for a in annotations]
        boundaries = np.cumsum(row_counts)[:-1]
        values = np.split(self.network(batch).cpu().numpy(), boundaries)
        ramps = np.split(batch.ramps.cpu().numpy(), boundaries)
        decompositions = []
        for index, measurement in enumerate(measurements):
            reference_hz = references_hz[measurement.speaker]
            decompositions.append(
                Decomposition(
                    measurement.id,
                    measurement.speaker,
                    annotations[index],
                    self.points,
                    reference_hz,
                    observed=unscale_lengthening(self.compute_targets(measurement, reference_hz)),
                    expected_s=self.duration_model.compute_expected_durations(annotations[index]),
                    values=unscale_lengthening(values[index]),
                    ramps=ramps[index],
                )
            )
        return decompositions

    @torch.no_grad()
    def contour(
        self, function: str, left: int, right: int = 0, attitude: str | None = None
    ) -> np.ndarray:
        """Return a function's contour in the mean training context.

        Args:
            left: the number of units before the landmark.
            right: the number of units after it.
            attitude: the default is the first attitude under which `function` occurred.

        Returns:
            (1 + bootstraps, left + right, points + 1), with the main network first. The last axis
            has the pitch points in semitones, then the lengthening.
        """
        if function not in self.functions:
            raise build_choice_error("function", function, self.functions)
        is_attitude = function in self.attitudes
        default_attitude = next(key[1] for key in self.generator_indices if key[0] == function)
        attitude = function if is_attitude else attitude or default_attitude
        if attitude not in self.attitudes:
            raise build_choice_error("attitude", attitude, self.attitudes)
        size = left + right
        require(
            left >= 0 and right >= 0 and size,
            f"left and right must be non-negative and not both 0, got {left} and {right}.",
        )
        contours = [
            Contour(attitude, 0, size, size, is_attitude=True),
            Contour(function, 0, left, size, is_attitude),
        ]
        batch = self.build_batch([Annotation(Path(), [], contours, 0)], with_features=False)
        shapes = [network.compute_typical_contours(batch)[size:] for network in self.networks]
        return unscale_lengthening(torch.stack(shapes).cpu().numpy())

    def transferable_weights(self, source: Any) -> Any:
        """Raise an error: the model fits in seconds, so it is always trained from scratch."""
        raise SpeechlabError(
            "init_from is not supported for task=prosody_sfc, which trains from scratch in seconds."
        )
