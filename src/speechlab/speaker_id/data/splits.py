"""Per-speaker hold-out splits: by session if a speaker has enough, else by recording."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from speechlab.corpora.record import Split, Utterance
from speechlab.corpora.splits import Splits, as_given, hold_out_groups

_HELD_OUT_FRACTION = 0.2
# The final model is also fitted on validation speech, but never on test speech, and it must keep
# at least two sessions.
_MIN_SESSIONS = {"test": 3, "val": 2}

DurationFunction = Callable[[Utterance], float]


def split_for_identification(
    utterances: Sequence[Utterance], get_duration_s: DurationFunction
) -> tuple[Splits, list[str]]:
    """Return the corpus's splits with the missing ones held out, and notes on what was held out."""
    train, val, test = as_given(utterances).values()
    if _are_speaker_disjoint_sets(train, test):
        utterances = [replace(u, test_list=None) for u in utterances]
        train, val, test = as_given(utterances).values()
    has_test_lists = any(u.test_list for u in test)
    if not (train or has_test_lists):  # for example, LibriSpeech's test-clean alone
        train, val, test = list(utterances), [], []
    enrolled = {u.speaker for u in train}
    notes = []
    # The test speakers of an ASR corpus are disjoint from training, and are impostors here.
    if not has_test_lists and enrolled.isdisjoint(u.speaker for u in test):
        train, held_out, summary = _hold_out_per_speaker(train, get_duration_s, "test")
        test = held_out + test
        notes.append(f"Held out of each speaker's speech for test: {summary}.")
        notes.append("The model is not fitted on its test speech. `speechlab enroll` can add it.")
    if enrolled.isdisjoint(u.speaker for u in val):
        train, held_out, summary = _hold_out_per_speaker(train, get_duration_s, "val")
        val = held_out + val
        notes.append(f"Held out of each speaker's speech for validation: {summary}.")
    return {"train": train, "val": val, "test": test}, notes


def _are_speaker_disjoint_sets(train: list[Utterance], test: list[Utterance]) -> bool:
    """Return whether `test` is several sets of unseen speakers, as an ASR corpus's are.

    Such sets, like LibriSpeech's test-clean and test-other, are not lists of identification trials.
    """
    if len({u.test_list for u in test}) < 2:
        return False
    test_speakers = {u.speaker for u in test}
    if train:
        return test_speakers.isdisjoint(u.speaker for u in train)
    return len({(u.speaker, u.test_list) for u in test}) == len(test_speakers)


def _hold_out_per_speaker(
    utterances: list[Utterance], get_duration_s: DurationFunction, split: Split
) -> tuple[list[Utterance], list[Utterance], str]:
    """Return the remaining utterances, those held out for `split`, and a summary of the units."""
    by_speaker = defaultdict(list)
    for utterance in utterances:
        by_speaker[utterance.speaker].append(utterance)
    all_remaining, all_held_out, unit_counts = [], [], Counter[str]()
    for speaker_utterances in by_speaker.values():
        if len({u.sitting for u in speaker_utterances}) >= _MIN_SESSIONS[split]:
            unit = "sessions"
            remaining, held_out = hold_out_groups(
                speaker_utterances, lambda u: u.sitting or "", _HELD_OUT_FRACTION, split
            )
        else:
            unit = "recordings"
            remaining, held_out = hold_out_groups(
                speaker_utterances, lambda u: u.id, _HELD_OUT_FRACTION, split
            )
        if not held_out:
            unit = "the end of a single recording"
            (utterance,) = speaker_utterances
            end_s = get_duration_s(utterance)
            boundary_s = round(end_s * (1 - _HELD_OUT_FRACTION), 2)
            remaining = [utterance.create_segment(0, boundary_s)]
            held_out = [utterance.create_segment(boundary_s, end_s)]
        all_remaining += remaining
        all_held_out += held_out
        unit_counts[unit] += 1
    summary = ", ".join(f"{unit} (speakers: {count})" for unit, count in unit_counts.items())
    return all_remaining, all_held_out, summary
