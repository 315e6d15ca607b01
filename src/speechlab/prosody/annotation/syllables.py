"""Syllabification of phones, and grouping of syllables into rhythmic units."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from speechlab.corpora.praat import Tier
from speechlab.prosody.annotation.phones import Phone
from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import PAUSE, ErrorCollector, Unit
from speechlab.prosody.annotation.vowels import identify_phone_set, is_contextual_vowel

_GLIDES = ("j", "w", "y", "ɥ")
_ONSET_CLUSTER = re.compile(r"(?i)([pbtdkgɡfθʃc]ʰ?|[ts]h) [lrɹʁɫ]")
_CODA_ONLY_PHONES = ("ng", "ŋ")
_MAX_ELIDED_WORD_PHONES = 2


class Syllable(NamedTuple):
    """The phone indices of a syllable's start and of its nucleus."""

    start: int
    nucleus: range


def find_interval_indices(phones: Sequence[Phone], tier: Tier | None) -> list[int]:
    """Return, for each phone, the index of the interval of `tier` that contains its midpoint."""
    starts_s = [label.start_s for label in tier.labels] if tier else []
    midpoints_s = ((phone.label.start_s + phone.label.end_s) / 2 for phone in phones)
    return [max(bisect_right(starts_s, midpoint_s) - 1, 0) for midpoint_s in midpoints_s]


def group_phones(phones: Sequence[Phone], tier: Tier | None) -> list[range]:
    """Return the index ranges of non-pause phones, split at pauses and at `tier`'s boundaries."""
    intervals = find_interval_indices(phones, tier)
    runs = groupby(range(len(phones)), lambda i: None if phones[i].is_pause else intervals[i])
    index_lists = (list(run) for interval, run in runs if interval is not None)
    return [range(indices[0], indices[-1] + 1) for indices in index_lists]


def mark_contextual_vowels(phones: Sequence[Phone], word_tier: Tier | None) -> list[Phone]:
    """Return `phones` with `is_vowel` also set where `is_contextual_vowel` is true."""
    phone_set = identify_phone_set(
        [phone.label.text for phone in phones if not phone.is_pause],
        [label.text for label in word_tier.labels] if word_tier else [],
    )
    marked_phones = list(phones)
    for span in group_phones(phones, word_tier):
        for index in span:
            has_adjacent_vowel = any(
                phones[i].is_vowel for i in (index - 1, index + 1) if i in span
            )
            if is_contextual_vowel(phones[index].name, has_adjacent_vowel, phone_set):
                marked_phones[index] = phones[index]._replace(is_vowel=True)
    return marked_phones


def _format_phones(phones: Sequence[Phone], span: range) -> str:
    return " ".join(phones[index].label.text for index in span)


def _find_vowels(
    phones: Sequence[Phone],
    span: range,
    preset: Preset,
    tier_name: str,
    errors: ErrorCollector,
    max_vowelless_phones: int = 0,
) -> list[int]:
    """Return the indices of the vowels in `span`, or else of its last weak vowel."""
    vowels = [index for index in span if phones[index].is_vowel]
    if not vowels and (len(span) > 1 or not max_vowelless_phones):
        vowels = [index for index in span if preset.is_weak_vowel(phones[index].name)][-1:]
    if not vowels and len(span) > max_vowelless_phones:
        message = f"'{_format_phones(phones, span)}' has no vowel that matches the preset's `vowel`"
        errors.add_error(tier_name, phones[span.start].label.start_s, message)
    return vowels


def parse_syllables(
    phones: Sequence[Phone],
    spans: Sequence[range],
    preset: Preset,
    tier_name: str,
    errors: ErrorCollector,
) -> list[Syllable]:
    """Return a syllable for each annotated span. A span without one nucleus is an error."""
    syllables = []
    for span in spans:
        vowels = _find_vowels(phones, span, preset, tier_name, errors)
        if vowels and vowels[-1] - vowels[0] >= len(vowels):
            errors.add_error(
                tier_name,
                phones[span.start].label.start_s,
                f"the syllable '{_format_phones(phones, span)}' has {len(vowels)} vowels "
                "that are not contiguous",
            )
        elif vowels:
            syllables.append(Syllable(span.start, range(vowels[0], vowels[-1] + 1)))
    return syllables


def derive_syllables(
    phones: Sequence[Phone],
    word_spans: Sequence[range],
    preset: Preset,
    tier_name: str,
    errors: ErrorCollector,
) -> list[Syllable]:
    """Return a syllable for each nucleus. An elided word, such as `l'`, joins an adjacent one."""
    syllables: list[Syllable] = []
    for span in word_spans:
        nuclei: list[range] = []
        for index in _find_vowels(phones, span, preset, tier_name, errors, _MAX_ELIDED_WORD_PHONES):
            if nuclei and nuclei[-1].stop == index and _is_same_nucleus(phones, nuclei[-1], index):
                nuclei[-1] = range(nuclei[-1].start, index + 1)
            else:
                nuclei.append(range(index, index + 1))
        onsets = [
            _find_onset(phones, previous.stop, nucleus.start)
            for previous, nucleus in pairwise(nuclei)
        ]
        syllables += map(Syllable, [span.start, *onsets], nuclei)
    return syllables


def _is_same_nucleus(phones: Sequence[Phone], nucleus: range, index: int) -> bool:
    # If tone is marked once per syllable, a toneless vowel adjacent to a toned one is a glide.
    return any(phones[i].tone for i in nucleus) != bool(phones[index].tone)


def _find_onset(phones: Sequence[Phone], cluster_start: int, vowel_index: int) -> int:
    """Return the index at which a syllable starts within an intervocalic consonant cluster."""
    names = [phone.name.lower() for phone in phones[cluster_start:vowel_index]]
    is_complex = "".join(names[-1:]) in _GLIDES or _ONSET_CLUSTER.fullmatch(" ".join(names[-2:]))
    candidates = names[-2:] if is_complex else names[-1:]
    return vowel_index - sum(name not in _CODA_ONLY_PHONES for name in candidates)


def find_unit_boundaries(
    phones: Sequence[Phone], syllables: Sequence[Syllable], unit_type: str
) -> list[int]:
    """Return the first phone index of each unit, followed by the end of the last unit.

    A pause belongs to the preceding unit. Leading and trailing pauses belong to none.
    """
    speech_indices = [index for index, phone in enumerate(phones) if not phone.is_pause]
    starts = [speech_indices[0]]
    for previous, syllable in pairwise(syllables):
        intervocalic = range(previous.nucleus.stop, syllable.nucleus.start)
        pauses = [index for index in intervocalic if phones[index].is_pause]
        default_start = syllable.nucleus.start if unit_type == "ipcg" else syllable.start
        starts.append(pauses[-1] + 1 if pauses else default_start)
    return [*starts, speech_indices[-1] + 1]


def build_units(
    phones: Sequence[Phone],
    syllables: Sequence[Syllable],
    boundaries: Sequence[int],
    word_tier: Tier | None,
) -> list[Unit]:
    """Return one unit per syllable. `boundaries` is as `find_unit_boundaries` returns it."""
    names = [*(phone.name for phone in phones), PAUSE]  # also the context at index -1
    intervals = find_interval_indices(phones, word_tier)
    word_indices = [intervals[syllable.nucleus.start] for syllable in syllables]
    spans = zip(syllables, pairwise(boundaries), strict=True)
    units = []
    for index, ((_, nucleus), (start, end)) in enumerate(spans):
        unit_phones = phones[start:end]
        units.append(
            Unit(
                name="".join(phone.label.text or PAUSE for phone in unit_phones),
                start_s=unit_phones[0].label.start_s,
                end_s=unit_phones[-1].label.end_s,
                vowel_s=(phones[nucleus.start].label.start_s, phones[nucleus[-1]].label.end_s),
                phones=tuple(phone.label._replace(text=phone.name) for phone in unit_phones),
                vowel="".join(names[nucleus.start : nucleus.stop]),
                phone_before_vowel=names[nucleus.start - 1],
                phone_after_vowel=names[nucleus.stop],
                word=word_tier.labels[word_indices[index]].text.strip() if word_tier else "",
                is_word_initial=index == 0 or word_indices[index] != word_indices[index - 1],
            )
        )
    return units
