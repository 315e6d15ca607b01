"""Scanning the audio of a corpus for the tasks that learn from speaker labels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from speechlab.corpora.record import Utterance
from speechlab.diagnostics import Diagnostics


class ScannedAudio(Protocol):
    """The stored result of scanning one utterance, such as a feature cache entry."""

    @property
    def is_all_zeros(self) -> bool:
        """Whether the utterance is digital silence."""


def scan_speaker_audio[T: ScannedAudio](
    utterances: Sequence[Utterance],
    scan: Callable[[Sequence[Utterance], Diagnostics], Mapping[Utterance, T]],
    diagnostics: Diagnostics,
    keep_silent_test: bool = False,
) -> dict[Utterance, T]:
    """Return the scan result of each utterance that has a speaker and readable, non-silent audio.

    Args:
        utterances: the utterances to scan, whose order the result keeps.
        scan: reads the audio and reports what is unreadable, as `FeatureCache.fill_usable` does.
        diagnostics: receives a problem for each excluded utterance.
        keep_silent_test: keep silent utterances of the test split, so that they are scored.
    """
    for utterance in (u for u in utterances if not u.speaker):
        diagnostics.add_problem("No speaker", utterance.audio)
    usable = {}
    for utterance, result in scan([u for u in utterances if u.speaker], diagnostics).items():
        if result.is_all_zeros and not (keep_silent_test and utterance.split == "test"):
            diagnostics.add_problem("Silent audio", utterance.audio)
        else:
            usable[utterance] = result
    return usable
