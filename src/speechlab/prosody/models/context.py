"""Categorical context features, which correct or weight a contour beyond its position ramps.

The feature strings are stored in checkpoints (the setting `cues`), so changing one requires a
migration.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import PAUSE, Annotation, Contour

ContextMode = Literal["none", "weights", "shapes"]

# The function for a unit's segmental effect, modelled separately so that it biases no other one.
SEGMENTAL_FUNCTION = "SEG"
SPARSE_PREFIX = "~"  # marks numerous, rare features, which are regularised more strongly


def add_segmental_contours(annotation: Annotation) -> Annotation:
    """Return `annotation` with one `SEGMENTAL_FUNCTION` contour appended for each unit."""
    contours = [Contour(SEGMENTAL_FUNCTION, i, i + 1, i + 1) for i in range(len(annotation.units))]
    return replace(annotation, contours=annotation.contours + contours)


def extract_features(
    annotations: Sequence[Annotation], preset: Preset, mode: ContextMode
) -> list[list[str]]:
    """Return a feature list for each contour (`weights`), or each unit of one (`shapes`)."""
    if mode == "none":
        return []
    feature_lists: list[list[str]] = []
    for annotation in annotations:
        extractor = FeatureExtractor(annotation, preset)
        if mode == "weights":
            feature_lists += map(extractor.extract_weight_features, annotation.contours)
        else:
            feature_lists += (
                extractor.extract_shape_features(contour, index)
                for contour in annotation.contours
                for index in range(contour.start, contour.end)
            )
    return feature_lists


class FeatureExtractor:
    """Extracts the context features of one utterance's contours."""

    def __init__(self, annotation: Annotation, preset: Preset) -> None:
        self.units, self.attitudes = annotation.units, annotation.get_unit_attitudes()
        # Two padding entries serve both ends of the utterance, since negative indices wrap around.
        self.accents = [""] * len(self.units) + ["#", "#"]
        self.group_positions = self.accents.copy()
        self.has_pause = [unit.phones[-1].text == PAUSE for unit in self.units] + [False, False]
        self.contours = [contour for contour in annotation.contours if not contour.is_attitude]
        self.categories = {}
        for contour in self.contours:
            function, start, landmark, end, _ = contour
            if preset.is_left_only(function):
                self.categories[contour] = "group"
                for index in range(start, landmark):
                    position = f"{min(index - start, 3)}/{min(landmark - start, 4)}"
                    self.group_positions[index] += function + position
            elif landmark - start == 1 and end - landmark <= 1:
                self.categories[contour] = "accent"
                self.accents[start] += function

    def extract_shape_features(self, contour: Contour, index: int) -> list[str]:
        """Return the features of unit `index` in `contour`. Attitudes have none, to stay smooth."""
        function, category = contour.function, self.categories.get(contour)
        if function == SEGMENTAL_FUNCTION:
            return self._extract_segmental_features(index)
        if contour.is_attitude or index >= contour.landmark:
            return []
        accents, positions = self.accents, self.group_positions
        remaining_count = len(self.units) - 1 - index
        pause = f"pause {self.has_pause[index]:d}{self.has_pause[index - 1]:d}"
        if category is None:
            is_at_landmark = index + 1 == contour.landmark
            return [f"{function} {pause} {min(remaining_count, 1)}"] if is_at_landmark else []
        neighbours = [f"accent{offset:+} {accents[index + offset]}" for offset in (-2, -1, 1, 2)]
        local_features = [
            neighbours[1],
            neighbours[2],
            pause,
            f"to end {min(remaining_count, 2)}",
            f"from start {min(index, 2)}",
            f"place {positions[index]}",
        ]
        if category == "accent":
            trigram = f"{SPARSE_PREFIX}{function} {neighbours[1]} {neighbours[2]}"
            features = [f"{function} {feature}" for feature in local_features]
            return [*features, *neighbours, pause, trigram]
        features = [f"place{offset:+} {positions[index + offset]}" for offset in (-1, 1)]
        features += [
            f"group {pause}",
            f"pause next {self.has_pause[index + 1]:d}",
            positions[index],
        ]
        if word := self.units[index].word.lower():
            features.append(f"{SPARSE_PREFIX}word {word} {positions[index]}")
        if not accents[index]:
            features += [f"plain {feature}" for feature in local_features]
        return features

    def extract_weight_features(self, contour: Contour) -> list[str]:
        """Return a contour's attitude, position and overlapping functions, at its landmark."""
        index = max(contour.landmark - 1, 0)
        overlapping = {
            f"with {other.function} {'left' if index < other.landmark else 'right'}"
            for other in self.contours
            if other.start <= index < other.end and other != contour
        }
        return [
            self.attitudes[index],
            f"to end {min(len(self.units) - 1 - index, 2)}",
            f"pause {self.has_pause[index]:d}",
            f"next {self.accents[index + 1]}",
            *sorted(overlapping),
        ]

    def _extract_segmental_features(self, index: int) -> list[str]:
        unit, accent = self.units[index], self.accents[index]
        names = [phone.text for phone in unit.phones]
        next_phone = self.units[index + 1].phones[0].text if index + 1 < len(self.units) else "#"
        previous_phone = self.units[index - 1].phones[-1].text if index else "#"
        dense = [f"onset {unit.phone_before_vowel}", f"vowel {unit.vowel}"]
        sparse = [*(f"{accent} {feature}" for feature in dense), f"{accent} unit {' '.join(names)}"]
        sparse += [f"has {name}" for name in names]
        sparse += [f"before {next_phone}", f"after {previous_phone}"]
        dense += [f"coda {unit.phone_after_vowel}", f"phones {len(names)}"]
        return dense + [SPARSE_PREFIX + feature for feature in sparse]
