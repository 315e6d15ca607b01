"""Contour scopes, parsed from the marks of point tiers or derived from aligned words and phones."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from string import digits

from speechlab.corpora.praat import Tier
from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import PAUSE, Contour, ErrorCollector, Unit

BOUNDARY_MARK = "FF"
TOLERANCE_S = 0.0015


def normalise_mark(text: str) -> str:
    """Return a mark's label without colons and surrounding white space."""
    return text.replace(":", "").strip()


def check_simultaneous_labels(tier: Tier, errors: ErrorCollector) -> None:
    """Add an error for each pair of labels that start at one time. Praat shows only the first."""
    for first, second in pairwise(tier.labels):
        if second.start_s - first.start_s <= (TOLERANCE_S if tier.has_points else 0):
            message = (
                f"two marks, '{first.text}' and '{second.text}', have the same time "
                "(remove one, or move it to another tier)"
                if tier.has_points
                else f"two intervals, '{first.text}' and '{second.text}', have the same start time"
            )
            errors.add_error(tier.name, first.start_s, message)


def parse_point_tier(
    tier: Tier,
    units: Sequence[Unit],
    preset: Preset,
    errors: ErrorCollector,
    is_attitude_tier: bool = False,
) -> Iterator[Contour]:
    """Yield a contour for each valid landmark of `tier`, and add invalid marks to `errors`."""
    known_codes: Collection[str] = preset.attitudes if is_attitude_tier else preset.functions
    onsets_s = sorted({time_s for unit in units for phone in unit.phones for time_s in phone[:2]})
    vowel_onsets_s = [unit.vowel_s[0] for unit in units]
    boundaries = [bisect_left(vowel_onsets_s, label.start_s - TOLERANCE_S) for label in tier.labels]
    for index, (time_s, _, text) in enumerate(tier.labels):
        code = normalise_mark(text)
        if code not in known_codes:
            attitude = preset.find_attitude_code(code) if is_attitude_tier else None
            code = attitude or code.rstrip(digits)  # DG1 is DG
        onset_index = bisect_left(onsets_s, time_s)
        adjacent_onsets_s = onsets_s[max(onset_index - 1, 0) : onset_index + 1]
        offset_s = min(abs(time_s - onset_s) for onset_s in adjacent_onsets_s)
        is_left_only = is_attitude_tier or preset.is_left_only(code)
        is_last = index + 1 == len(boundaries)
        end = boundaries[index] if is_left_only or is_last else boundaries[index + 1]
        if offset_s > TOLERANCE_S and onsets_s[0] < time_s < onsets_s[-1]:
            message = (
                f"is {1000 * offset_s:.0f} ms from the nearest phone onset "
                f"(the tolerance is {1000 * TOLERANCE_S:g} ms)"
            )
        elif code == BOUNDARY_MARK:
            continue
        elif code not in known_codes:
            preset_key = "attitudes" if is_attitude_tier else "functions"
            message = f"is not among the preset's {preset_key}"
        elif index == 0 or boundaries[index - 1] == end:
            message = f"must be preceded by {BOUNDARY_MARK} and at least one vowel"
        elif is_last and not is_left_only and end < len(units):
            message = f"must be followed by {BOUNDARY_MARK}"
        else:
            yield Contour(code, boundaries[index - 1], boundaries[index], end, is_attitude_tier)
            continue
        errors.add_error(tier.name, time_s, f"'{text}' {message}")


def parse_attitude_intervals(
    tier: Tier, units: Sequence[Unit], preset: Preset, errors: ErrorCollector
) -> Iterator[Contour]:
    """Yield an attitude contour for each interval of `tier` that contains a vowel's midpoint."""
    midpoints_s = [sum(unit.vowel_s) / 2 for unit in units]
    for start_s, end_s, text in tier.labels:
        start, end = bisect_left(midpoints_s, start_s), bisect_left(midpoints_s, end_s)
        if attitude := preset.find_attitude_code(normalise_mark(text)):
            if end > start:
                yield Contour(attitude, start, end, end, is_attitude=True)
        elif not preset.is_silence(text.strip()):
            errors.add_error(tier.name, start_s, f"'{text}' is not among the preset's attitudes")


def derive_contours(
    units: Sequence[Unit],
    accents: Sequence[str | None],
    preset: Preset,
    marked_functions: Collection[str],
) -> Iterator[Contour]:
    """Yield a contour for each tone or stress, then one for each word.

    A tone or stress carries over to the next unit unless a pause follows.

    Args:
        accents: the tone or stress function of each unit, or None.
        marked_functions: the functions of the explicit marks. Accent contours are not derived if
            it has an accent function, and word contours are not derived if it has WB or XX.
    """
    accent_functions = [*accents, *preset.tones.values()]
    has_marked_accents = any(function in marked_functions for function in accent_functions)
    for index, (unit, accent) in enumerate(zip(units, accents, strict=True)):
        if accent and not has_marked_accents:
            has_carry_over = (
                index + 1 < len(units)
                and unit.phones[-1].text != PAUSE
                and not preset.is_left_only(accent)
            )
            yield Contour(accent, index, index + 1, index + 2 if has_carry_over else index + 1)
    if "WB" in marked_functions or "XX" in marked_functions:
        return
    word_starts = [index for index, unit in enumerate(units) if unit.is_word_initial]
    for start, end in pairwise([*word_starts, len(units)]):
        if word := units[start].word.lower().strip(".,;:?!"):
            yield Contour("XX" if word in preset.clitics else "WB", start, end, end)
