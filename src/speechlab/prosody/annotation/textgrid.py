"""Parsing the tiers of a manually annotated or force-aligned TextGrid."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from speechlab.corpora.praat import Tier
from speechlab.errors import SpeechlabError, require
from speechlab.prosody.annotation import marks
from speechlab.prosody.annotation.phones import Phone, parse_phones, split_tone
from speechlab.prosody.annotation.presets import Preset, TierRole
from speechlab.prosody.annotation.record import Annotation, Contour, ErrorCollector, Unit
from speechlab.prosody.annotation.syllables import (
    Syllable,
    build_units,
    derive_syllables,
    find_interval_indices,
    find_unit_boundaries,
    group_phones,
    mark_contextual_vowels,
    parse_syllables,
)

_UNALIGNED_PHONES = ("spn", "<unk>")
_STRESS_FUNCTION = "AC"
_SFC_WORD_TIERS = ("orthographe", "translation")  # in SFC corpora, every contour is marked


def parse_tiers(
    path: Path,
    tiers: Sequence[Tier],
    preset: Preset,
    attitude: str | None = None,
    unit_boundaries: Sequence[int] | None = None,
) -> Annotation:
    """Return the units and contours of one utterance, or raise an error that lists invalid labels.

    Args:
        path: the source file, for error messages.
        attitude: the attitude code to use if no tier has one.
        unit_boundaries: each unit's first phone index and the end of the last unit, if known.
    """
    split_names = [split_tier_name(tier.name, preset) for tier in tiers]
    tiers = [replace(tier, name=name) for tier, (_, name) in zip(tiers, split_names, strict=True)]
    errors, phone_tier = ErrorCollector(path), find_tier(path, tiers, preset, "phones")
    if phone_tier is None:
        names = ", ".join(tier.name for tier in tiers) or "none"
        raise SpeechlabError(f"{path}: no interval tier is named `phones`. Its tiers: {names}.")
    phones = parse_phones(phone_tier.labels, preset)
    for phone in phones:
        if phone.name.lower() in _UNALIGNED_PHONES:
            message = "marks unaligned speech (add the word to the aligner's dictionary)"
            errors.add_error(phone_tier.name, phone.label.start_s, f"'{phone.name}' {message}")

    word_tier = find_tier(path, tiers, preset, "words")
    syllable_tier = find_tier(path, tiers, preset, "syllables")
    function_tiers = [tier for tier in tiers if _is_function_tier(tier, preset)]
    attitude_tier = find_tier(path, tiers, preset, "attitude", allow_points=True)
    for tier in filter(
        None, [phone_tier, word_tier, syllable_tier, attitude_tier, *function_tiers]
    ):
        if tier.has_points or unit_boundaries is None:  # an fpro row may have no duration
            marks.check_simultaneous_labels(tier, errors)
    if preset.ipa_vowels:
        phones = mark_contextual_vowels(phones, word_tier)
    if unit_boundaries is not None:
        spans = list(map(range, unit_boundaries, unit_boundaries[1:]))
        syllables = parse_syllables(phones, spans, preset, "UNIT", errors)
    elif syllable_tier:
        spans = group_phones(phones, syllable_tier)
        syllables = parse_syllables(phones, spans, preset, syllable_tier.name, errors)
    else:
        spans = group_phones(phones, word_tier)
        syllables = derive_syllables(phones, spans, preset, phone_tier.name, errors)
    errors.raise_errors()
    require(
        syllables, f"{path}: tier {phone_tier.name} has no vowel that matches the preset's `vowel`."
    )
    unit_boundaries = unit_boundaries or find_unit_boundaries(phones, syllables, preset.unit)
    units = build_units(phones, syllables, unit_boundaries, word_tier)

    contours = _parse_function_tiers(function_tiers, units, preset, errors)
    is_fully_marked = contours and (not word_tier or word_tier.name.lower() in _SFC_WORD_TIERS)
    if not is_fully_marked or any(phone.tone or phone.is_stressed for phone in phones):
        accents = _find_accents(phones, syllables, syllable_tier, preset)
        marked_functions = {contour.function for contour in contours}
        contours += marks.derive_contours(units, accents, preset, marked_functions)
    attitudes = _parse_attitude_tier(attitude_tier, units, preset, errors) if attitude_tier else []
    errors.raise_errors()
    default_attitude = Contour(attitude or "DC", 0, len(units), len(units), is_attitude=True)

    return Annotation(
        path,
        units,
        (attitudes or [default_attitude]) + contours,
        end_s=max(phone_tier.labels[-1].end_s, units[-1].end_s),
        silences=tuple(phone.label for phone in phones if phone.is_pause),
        ignored_tiers=tuple(
            tier.name
            for tier in tiers
            if not any(preset.is_tier(role, tier.name) for role in preset.tiers)
            and tier not in function_tiers
        ),
        speaker=_find_speaker(path, tiers, split_names, preset),
        is_attitude_assumed=not (attitudes or attitude),
    )


def split_tier_name(tier_name: str, preset: Preset) -> tuple[str, str]:
    """Return the speaker in a tier's name, or "", and the rest of the name.

    The Montreal Forced Aligner and FAVE write `SPEAKER - NAME`, and ELAN writes `NAME@SPEAKER`.
    """
    name, _, speaker = tier_name.partition("@")
    if not (speaker and any(preset.is_tier(role, name) for role in preset.tiers)):
        speaker, _, name = tier_name.rpartition(" - ")
    return speaker.strip(), name


def find_tier(
    path: Path, tiers: Sequence[Tier], preset: Preset, role: TierRole, allow_points: bool = False
) -> Tier | None:
    """Return the non-empty tier whose name comes first in the pattern of `role`, or None."""
    matches = [
        tier
        for tier in tiers
        if preset.is_tier(role, tier.name)
        and (allow_points or not tier.has_points)
        and any(label.text.strip() for label in tier.labels)
    ]
    preferred_names = preset.tiers[role].split("|")
    matches.sort(key=lambda tier: [name != tier.name.lower() for name in preferred_names])
    duplicates = [tier for tier in matches[1:] if role != "words" or tier.name == matches[0].name]
    require(
        all(tier.labels == matches[0].labels for tier in duplicates),
        f"{path}: {len(matches)} tiers match the preset's `tiers.{role}`: "
        f"{', '.join(tier.name for tier in matches)}. Rename all but one.",
    )
    return matches[0] if matches else None


def _find_speaker(
    path: Path, tiers: Sequence[Tier], split_names: Sequence[tuple[str, str]], preset: Preset
) -> str | None:
    """Return the label of the speaker tier, or else the speaker prefix of the phone tier's name."""
    if speaker_tier := find_tier(path, tiers, preset, "speaker", allow_points=True):
        speakers = {label.text.strip() for label in speaker_tier.labels} - {""}
    else:
        speakers = {
            speaker
            for tier, (speaker, _) in zip(tiers, split_names, strict=True)
            if speaker and find_tier(path, [tier], preset, "phones")
        }
    require(len(speakers) < 2, f"{path}: expected one speaker, got {', '.join(sorted(speakers))}.")
    return min(speakers, default=None)


def _is_function_tier(tier: Tier, preset: Preset) -> bool:
    if preset.is_tier("attitude", tier.name) or preset.is_tier("speaker", tier.name):
        return False
    has_matching_name = preset.is_tier("functions", tier.name)
    if not tier.has_points:
        return has_matching_name and not preset.is_tier("words", tier.name)
    codes = {marks.normalise_mark(label.text) for label in tier.labels}
    return has_matching_name or not codes.isdisjoint([marks.BOUNDARY_MARK, *preset.functions])


def _parse_function_tiers(
    tiers: Sequence[Tier], units: Sequence[Unit], preset: Preset, errors: ErrorCollector
) -> list[Contour]:
    """Return the distinct marked contours of `tiers`."""
    for tier in tiers:
        if not tier.has_points and any(label.text.strip() for label in tier.labels):
            errors.add_error(tier.name, 0, "marks require a point tier, got an interval tier")
    contours_by_tier = (
        marks.parse_point_tier(tier, units, preset, errors) for tier in tiers if tier.has_points
    )
    return list(dict.fromkeys(chain.from_iterable(contours_by_tier)))


def _find_accents(
    phones: Sequence[Phone],
    syllables: Sequence[Syllable],
    syllable_tier: Tier | None,
    preset: Preset,
) -> list[str | None]:
    """Return each syllable's tone or stress function, from its phones or else from its label."""
    intervals, accents = find_interval_indices(phones, syllable_tier), []
    for start, nucleus in syllables:
        label = syllable_tier.labels[intervals[nucleus.start]].text.strip() if syllable_tier else ""
        tones = [*(phones[index].tone for index in nucleus), split_tone(label, preset)[1]]
        is_stressed = any(phone.is_stressed for phone in phones[start : nucleus.stop])
        is_stressed |= label == "Acc" or "ˈ" in label
        accents.append(next(filter(None, tones), _STRESS_FUNCTION if is_stressed else None))
    return [accent or preset.toneless for accent in accents] if any(accents) else accents


def _parse_attitude_tier(
    tier: Tier, units: Sequence[Unit], preset: Preset, errors: ErrorCollector
) -> list[Contour]:
    """Return the contours of the attitude tier, which must cover every unit."""
    previous_error_count = len(errors.messages)
    if tier.has_points:
        contours = list(marks.parse_point_tier(tier, units, preset, errors, is_attitude_tier=True))
    else:
        contours = list(marks.parse_attitude_intervals(tier, units, preset, errors))
    scopes = (range(contour.start, contour.end) for contour in contours)
    uncovered_indices = set(range(len(units))).difference(*scopes)
    if uncovered_indices and len(errors.messages) == previous_error_count:
        unit = units[min(uncovered_indices)]
        errors.add_error(tier.name, unit.start_s, f"no attitude covers the unit '{unit.name}'")
    return contours
