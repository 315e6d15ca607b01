"""CTC beam search over a decoding graph."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from speechlab.asr.decoding.graph import DecodingGraph
from speechlab.asr.decoding.hypothesis import DecodedWord, Hypothesis, Spike
from speechlab.asr.decoding.lexicon import CODE_OFFSET
from speechlab.text.ngrams import END, START, NGram

# The LM history, the pronunciation prefix, the last unit code, and a tag that keeps paths from
# merging: the reversed text for an n-best list, followed by `_SANDHI_TAG` if a bonus is pending.
_State = tuple[NGram, str, str, str]
# None, or (previous backpointer, frame, unit code, acoustic score, ended word, sandhi bonus).
# These are plain tuples, because the inner loop creates one for each transition.
_Backpointer = Any

_BLANK_CODE = ""
_SANDHI_TAG = "\0"
_BLANK_SKIP_LOG_PROB = math.log(0.998)
_MAX_UNITS_PER_FRAME = 10
# Pruning thresholds, as distances from the best score in the log domain.
_UNIT_THRESHOLD = 6.0
_HOTWORD_UNIT_THRESHOLD = 10.0
_BEAM_THRESHOLD = 9.5
_WORD_EXIT_MARGIN = 2


class BeamSearch:
    """An incremental beam search. Paths that reach the same state are merged by their maximum.

    A third tone that is recognised as a second tone is penalised. If another third tone follows,
    sandhi explains the confusion, and the penalty is added back as a bonus.

    Args:
        graph: the lexicon, language model and hotwords.
        beam: the number of states kept after each frame; it is increased if `n_best` is above 1.
        n_best: the maximum number of hypotheses to return.
    """

    def __init__(self, graph: DecodingGraph, beam: int, n_best: int = 1) -> None:
        self.graph, self.n_best = graph, n_best
        self.beam_size = beam * min(n_best, 4) + n_best
        self.paths: dict[_State, tuple[float, _Backpointer]] = {
            (graph.model.advance_history((), START), "", _BLANK_CODE, ""): (0.0, None)
        }
        self.frame, self.is_after_blank = 0, True

    def decode_frames(self, log_probs: np.ndarray) -> None:
        """Decode the next (frames, vocabulary size) log-probabilities."""
        graph = self.graph
        graph.limit_cache_size()
        scores = graph.pronouncer.compute_unit_scores(log_probs)
        has_letter_hotwords = graph.hotwords and graph.space_code
        threshold = _HOTWORD_UNIT_THRESHOLD if has_letter_hotwords else _UNIT_THRESHOLD
        blank_flags = (scores[:, 0] > _BLANK_SKIP_LOG_PROB).tolist()
        for row, is_blank in zip(scores, blank_flags, strict=True):
            if not is_blank:
                blank_score = float(row[0]) + graph.weights.blank
                self._extend_paths(blank_score, _select_candidate_units(row, threshold))
            elif not self.is_after_blank:
                self._extend_paths(0.0, {})
            self.frame, self.is_after_blank = self.frame + 1, is_blank

    def get_hypotheses(self, is_final: bool = True, start_frame: int = 0) -> list[Hypothesis]:
        """Return up to `n_best` hypotheses with distinct texts, best first.

        The search state is unchanged, so decoding may continue.

        Args:
            is_final: whether to score the end of the sentence and prefer complete words.
            start_frame: words that ended before this frame are omitted.
        """
        graph, saved_paths = self.graph, self.paths
        if is_final and graph.space_code:  # no space token follows the last word
            self._extend_paths(0.0, {graph.space_code: 0.0})
        candidates = []
        for (history, prefix, _, _), (score, backpointer) in self.paths.items():
            end_score = graph.weights.lm * graph.model.score_word(history, END) if is_final else 0
            is_complete = not (prefix and is_final)
            candidates.append((is_complete, score + end_score, backpointer))
        self.paths = saved_paths
        separator = " " if graph.space_code else ""
        hypotheses: dict[str, Hypothesis] = {}
        for _, score, backpointer in sorted(candidates, key=lambda item: item[:2], reverse=True):
            words = graph.pronouncer.merge_letters(self._backtrack_words(backpointer, start_frame))
            text = separator.join(word.text for word in words)
            hypotheses.setdefault(text, Hypothesis(score, words))
            if len(hypotheses) == self.n_best:
                break
        return list(hypotheses.values())

    def _extend_paths(self, blank_score: float, unit_scores: dict[str, float]) -> None:
        """Extend every path by one frame, and prune. `unit_scores` is sorted best first."""
        graph, frame, tracks_text = self.graph, self.frame, self.n_best > 1
        lookahead_scores, word_exits = graph.lookahead_scores, graph.word_exits
        space_code = graph.space_code
        sandhi_codes, toned_codes = graph.pronouncer.sandhi_codes, graph.pronouncer.toned_codes
        threshold = 2 * _BEAM_THRESHOLD if tracks_text else _BEAM_THRESHOLD
        next_paths: dict[_State, tuple[float, _Backpointer]] = {}
        min_score = -math.inf

        def add_path(state: _State, score: float, backpointer: _Backpointer) -> None:
            nonlocal min_score
            if state not in next_paths or next_paths[state][0] < score:
                next_paths[state] = score, backpointer
                min_score = max(min_score, score - threshold)

        for (history, prefix, last_unit, tag), (score, backpointer) in self.paths.items():
            if score + blank_score > min_score:
                add_path((history, prefix, _BLANK_CODE, tag), score + blank_score, backpointer)
            if prefix not in lookahead_scores:
                graph.compute_lookahead_score(prefix)
            base_score = score - (lookahead_scores[prefix] or 0)
            for unit, acoustic_score in unit_scores.items():
                if score + acoustic_score < min_score - _WORD_EXIT_MARGIN:
                    break
                if unit == last_unit or (unit == space_code and not prefix):
                    add_path((history, prefix, unit, tag), score + acoustic_score, backpointer)
                    continue

                next_prefix, total = prefix + unit, base_score + acoustic_score
                bonus = backpointer[-1] if backpointer else 0
                if unit in sandhi_codes:
                    total += bonus
                    second_tone_score = unit_scores.get(sandhi_codes[unit], acoustic_score)
                    bonus = max(second_tone_score - acoustic_score, 0)
                elif unit in toned_codes:
                    bonus = 0
                next_tag = tag.rstrip(_SANDHI_TAG) + (_SANDHI_TAG if bonus > 0 else "")

                if next_prefix in lookahead_scores:
                    lookahead = lookahead_scores[next_prefix]
                else:
                    lookahead = graph.compute_lookahead_score(next_prefix)
                if lookahead is not None and total + lookahead > min_score:
                    add_path(
                        (history, next_prefix, unit, next_tag),
                        total + lookahead,
                        (backpointer, frame, unit, acoustic_score, None, bonus),
                    )

                exits = word_exits.get((history, next_prefix))
                if exits is None:
                    exits = graph.score_word_exits(history, next_prefix)
                for exit_score, next_history, word in exits:
                    if total + exit_score < min_score:
                        break
                    exit_tag = word[::-1] + space_code + next_tag if tracks_text else next_tag
                    add_path(
                        (next_history, "", unit, exit_tag),
                        total + exit_score,
                        (backpointer, frame, unit, acoustic_score, word, bonus),
                    )
        ranked = sorted(next_paths.items(), key=lambda item: -item[1][0])[: self.beam_size]
        self.paths = {state: path for state, path in ranked if path[0] >= min_score}

    def _backtrack_words(
        self, backpointer: _Backpointer, start_frame: int
    ) -> Iterator[DecodedWord]:
        steps = []
        while backpointer:
            backpointer, frame, unit, score, word, _ = backpointer
            if word and frame < start_frame:
                break
            steps.append((frame, unit, score, word))
        units, spikes = self.graph.pronouncer.units, []
        for frame, unit, score, word in reversed(steps):
            spikes.append(Spike(units[ord(unit) - CODE_OFFSET], frame, score))
            if word:
                yield DecodedWord(word, spikes)
                spikes = []


def _select_candidate_units(scores: np.ndarray, threshold: float) -> dict[str, float]:
    """Return the scores of one frame's best non-blank units by unit code, best first."""
    indices = np.flatnonzero(scores[1:] > scores.max() - threshold) + 1
    ranked = sorted(zip(scores[indices].tolist(), indices.tolist(), strict=True), reverse=True)
    return {chr(CODE_OFFSET + index): score for score, index in ranked[:_MAX_UNITS_PER_FRAME]}
