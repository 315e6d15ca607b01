"""The corpus summary that a run prints, so that the user can verify how labels were parsed."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from speechlab.prosody.data.measurement import UNNAMED_SPEAKER, Measurement
from speechlab.prosody.data.targets import compute_median_f0

_MAX_SINGLE_SPEAKER_RANGE_ST = 6
_MAX_LISTED_COUNTS = 30


def summarise_corpus(
    measurements: Sequence[Measurement], references_hz: Mapping[str, float]
) -> list[str]:
    """Return notes on the phone set, masked points, speakers, attitudes, functions and tiers."""
    annotations = [measurement.annotation for measurement in measurements]
    speakers = Counter(f"{m.speaker} at {references_hz[m.speaker]:.0f} Hz" for m in measurements)
    attitudes, functions = Counter[str](), Counter[str]()
    for annotation in annotations:
        suffix = " (assumed)" if annotation.is_attitude_assumed else ""
        attitudes.update(c.function + suffix for c in annotation.contours if c.is_attitude)
        functions.update(c.function for c in annotation.contours if not c.is_attitude)
    units = [unit for annotation in annotations for unit in annotation.units]
    vowels = {unit.vowel for unit in units}
    other_phones = {
        phone.text
        for unit in units
        for phone in unit.phones
        if not unit.vowel_s[0] <= phone.start_s < unit.vowel_s[1]
    }
    masked_fraction = np.isnan(np.concatenate([m.f0_hz for m in measurements])).mean()
    ignored_tiers = Counter(name for annotation in annotations for name in annotation.ignored_tiers)
    notes = [
        f"Vowels: {' '.join(sorted(vowels))}. Other phones: {' '.join(sorted(other_phones))}.",
        f"{masked_fraction:.1%} of the pitch points are unvoiced, and are masked.",
        _format_counts("Speakers", speakers),
        _format_counts("Attitudes", attitudes),
        _format_counts("Functions", functions),
        _format_counts("Ignored tiers", ignored_tiers),
    ]

    medians_hz = [
        compute_median_f0([m.f0_hz]) for m in measurements if m.speaker == UNNAMED_SPEAKER
    ]
    low_hz, high_hz = np.quantile(medians_hz or [1], [0.1, 0.9])
    if 12 * np.log2(high_hz / low_hz) > _MAX_SINGLE_SPEAKER_RANGE_ST:
        notes.append(
            f"Utterances with no speaker label have median F0s from {low_hz:.0f} to {high_hz:.0f} "
            "Hz, and share one reference. If they are from several speakers, label them by "
            "directory, metadata table or tier."
        )
    return notes


def _format_counts(title: str, counts: Counter[str]) -> str:
    entries = [f"{name}: {count:,}" for name, count in counts.most_common(_MAX_LISTED_COUNTS)]
    if omitted_count := len(counts) - len(entries):
        entries.append(f"and {omitted_count:,} more")
    return f"{title}: {', '.join(entries) or 'none'}."
