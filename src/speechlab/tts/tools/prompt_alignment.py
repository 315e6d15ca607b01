"""Monotonic alignment of a take's speech segments to its prompts, with confidence margins.

A path runs through the states (segments consumed, prompts consumed). Its transitions assign the
next few segments to a prompt, or skip a spoken cue, an inserted segment or a deleted (unread)
prompt. Costs are in nats.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_MAX_SEGMENTS_PER_PROMPT = 8
_LOG_DURATION_STD = 0.14  # of a sentence, about the duration that its letter count predicts
_DURATION_COST_KNEE = 12  # above about this value, the cost is linear instead of quadratic
_CUE_DURATION_S, _CUE_LOG_DURATION_STD = 1.0, 0.5
_INSERTION_COST, _DELETION_COST, _MISSING_CUE_COST = 6.0, 6.0, 3.0
_PAUSE_LOGIT_SCALE = 3.0
_MAX_PAUSE_LOGIT = 4.0
_BEAM = 16.0


class Assignment(NamedTuple):
    """The segments [start, end) as the reading of one prompt."""

    start: int
    end: int
    prompt_index: int


@dataclass
class Lattice:
    """All monotonic alignments of the segments to the prompts.

    Attributes:
        segments_s: the start and end of each segment, (segments, 2).
        letter_counts: the length of each prompt, (prompts,).
        letter_duration_s: the speaker's mean duration of a letter.
        has_cues: whether a cue, such as the prompt's number, is spoken before each prompt.
        acoustic_costs: additional costs for the assignments that were scored acoustically.
        default_acoustic_cost: the additional cost of every other assignment.
    """

    segments_s: np.ndarray
    letter_counts: np.ndarray
    letter_duration_s: float
    has_cues: bool
    acoustic_costs: dict[Assignment, float] = field(default_factory=dict)
    default_acoustic_cost: float = 0.0

    def __post_init__(self) -> None:
        self._shape = len(self.segments_s) + 1, len(self.letter_counts) + 1
        self._missing_cue_cost = _MISSING_CUE_COST if self.has_cues else 0.0
        self._cumulative_speech_s = np.r_[0, np.cumsum(np.diff(self.segments_s)[:, 0])]
        log_pauses = np.log(self.segments_s[1:, 0] - self.segments_s[:-1, 1])
        boundary_count = len(self.letter_counts) * (2 if self.has_cues else 1) - 1
        boundary_pauses = np.sort(log_pauses)[::-1][:boundary_count]
        median = np.median(boundary_pauses) if len(boundary_pauses) else np.inf
        # The log-odds that each pause is a boundary, rather than inside a sentence.
        logits = _PAUSE_LOGIT_SCALE * (log_pauses - median + np.log(2))
        logits = logits.clip(-_MAX_PAUSE_LOGIT, _MAX_PAUSE_LOGIT)
        self._boundary_costs = np.r_[0, np.logaddexp(0, -logits), 0]
        self._cumulative_merge_costs = np.r_[0, np.cumsum(np.logaddexp(0, logits))]
        self._costs_by_span: dict[tuple[int, int], dict[int, float]] = {}
        for (start, end, prompt_index), cost in self.acoustic_costs.items():
            self._costs_by_span.setdefault((start, end), {})[prompt_index] = cost

    def compute_best_cost(self) -> float:
        """Return the cost of the best path."""
        return float(self._compute_forward_costs()[0][-1, -1])

    def find_best_path(self) -> tuple[list[Assignment], dict[Assignment, float]]:
        """Return the best path, and the margin of every assignment within the beam.

        A margin is the cost of the best path through an assignment, minus the best path's cost.
        """
        forward_before_cue, forward_after_cue = self._compute_forward_costs()
        best_cost, margins = float(forward_before_cue[-1, -1]), dict[Assignment, float]()
        before_cue, after_cue = np.full((2, *self._shape), np.inf)  # the backward costs
        before_cue[-1, -1] = 0
        for start in reversed(range(len(before_cue))):
            for end, insertion_cost, cue_cost, prompt_costs in self._iterate_transitions(start):
                via_prompt = prompt_costs + before_cue[end, 1:]
                after_cue[start, :-1] = np.minimum(after_cue[start, :-1], via_prompt)
                via_insertion = before_cue[end] + insertion_cost - self._missing_cue_cost
                after_cue[start] = np.minimum(after_cue[start], via_insertion)
                before_cue[start] = np.minimum(before_cue[start], after_cue[end] + cue_cost)
                excess = forward_after_cue[start, :-1] + via_prompt - best_cost
                for prompt_index in np.flatnonzero(excess < _BEAM):
                    margins[Assignment(start, end, int(prompt_index))] = excess[prompt_index]
            costs = np.minimum(before_cue[start], after_cue[start] + self._missing_cue_cost)
            before_cue[start] = _propagate_deletions(costs[::-1])[::-1]
        path: list[Assignment] = []
        for step in sorted(assignment for assignment, margin in margins.items() if margin < 1e-6):
            if not path or (
                step.start >= path[-1].end and step.prompt_index > path[-1].prompt_index
            ):
                path.append(step)
        return path, margins

    def _compute_forward_costs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the cost of reaching each state before, and after, the next prompt's cue."""
        before_cue, after_cue = np.full((2, *self._shape), np.inf)
        before_cue[0, 0] = 0
        for start in range(len(before_cue)):
            before_cue[start] = _propagate_deletions(before_cue[start])
            without_cue = before_cue[start] + self._missing_cue_cost
            after_cue[start] = np.minimum(after_cue[start], without_cue)
            for end, insertion_cost, cue_cost, prompt_costs in self._iterate_transitions(start):
                via_insertion = after_cue[start] + insertion_cost - self._missing_cue_cost
                before_cue[end] = np.minimum(before_cue[end], via_insertion)
                after_cue[end] = np.minimum(after_cue[end], before_cue[start] + cue_cost)
                via_prompt = after_cue[start, :-1] + prompt_costs
                before_cue[end, 1:] = np.minimum(before_cue[end, 1:], via_prompt)
        return before_cue, after_cue

    def _iterate_transitions(self, start: int) -> Iterator[tuple[int, float, float, np.ndarray]]:
        """Yield each span's end, and its cost as an insertion, as a cue and as each prompt."""
        merge_costs, speech_s = self._cumulative_merge_costs, self._cumulative_speech_s
        last_end = min(start + _MAX_SEGMENTS_PER_PROMPT, len(self.segments_s))
        for end in range(start + 1, last_end + 1):
            pause_cost = merge_costs[end - 1] - merge_costs[start] + self._boundary_costs[end]
            duration_s = speech_s[end] - speech_s[start]
            cue_cost = np.inf
            if self.has_cues:
                cue_cost = (np.log(duration_s / _CUE_DURATION_S) / _CUE_LOG_DURATION_STD) ** 2 / 2
            expected_s = self.letter_duration_s * self.letter_counts
            z_scores = np.log(duration_s / expected_s) / _LOG_DURATION_STD
            prompt_costs = np.minimum(z_scores**2 / 2, _DURATION_COST_KNEE + np.abs(z_scores))
            prompt_costs += self.default_acoustic_cost
            for prompt_index, cost in self._costs_by_span.get((start, end), {}).items():
                prompt_costs[prompt_index] += cost - self.default_acoustic_cost
            insertion_cost = pause_cost + _INSERTION_COST
            yield end, insertion_cost, pause_cost + cue_cost, pause_cost + prompt_costs


def _propagate_deletions(costs: np.ndarray) -> np.ndarray:
    """Return the minimum cost for each prompt count, allowing any number of deletions."""
    ramp = _DELETION_COST * np.arange(len(costs))
    return np.minimum.accumulate(costs - ramp) + ramp
