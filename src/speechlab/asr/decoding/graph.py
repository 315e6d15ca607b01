"""The decoding graph: a lexicon, an n-gram model and hotwords, composed on demand."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechlab.asr.decoding.lexicon import CODE_OFFSET, Lexicon, Pronouncer
from speechlab.asr.decoding.spelling import SpellingScorer
from speechlab.text.ngrams import UNKNOWN, NGram, NGramModel

WordExit = tuple[float, NGram, str]  # the score, the next LM history and the word

_MAX_HOMOPHONES = 6
_HOTWORD_LOG_PROB = -7.0  # a hotword is at least as likely as a common word
_HOTWORD_LETTER_BONUS = 0.4
_MAX_CACHE_SIZE = 200_000


class DecodingWeights(NamedTuple):
    """The weights that combine language model scores with acoustic scores."""

    lm: float = 0.7
    word: float = 0.0  # the word insertion bonus
    unknown: float = -2.0  # the log-probability of a typical letter of an out-of-vocabulary word
    blank: float = 0.0  # added to the blank's log-probability; a negative value reduces deletions


class DecodingGraph:
    """Lexicon and LM transitions, cached and shared between beam searches.

    Attributes:
        space_code: the unit code that ends a word, or an empty string if the model has none.
        lookahead_scores: the cached results of `compute_lookahead_score`.
        word_exits: the cached results of `score_word_exits`.
    """

    def __init__(
        self,
        pronouncer: Pronouncer,
        lexicon: Lexicon,
        model: NGramModel,
        spelling_model: NGramModel | None,
        weights: DecodingWeights,
        hotwords: Sequence[str] = (),
    ) -> None:
        self.pronouncer, self.lexicon, self.model = pronouncer, lexicon, model
        self.weights, self.hotwords = weights, hotwords
        self.spelling = SpellingScorer(spelling_model) if spelling_model else None
        self.hotword_lexicon = Lexicon.from_words(hotwords, pronouncer)
        unigrams = np.array(model.unigrams, np.float32)
        self.unigram_scores = unigrams[lexicon.word_indices] + lexicon.log_priors
        self.space_code = pronouncer.codes.get(" ", "") if pronouncer.is_spaced else ""
        self.lookahead_scores: dict[str, float | None] = {"": 0.0}
        self.word_exits: dict[tuple[NGram, str], list[WordExit]] = {}

    def limit_cache_size(self) -> None:
        """Clear both caches if they hold more than `_MAX_CACHE_SIZE` entries."""
        if len(self.word_exits) + len(self.lookahead_scores) > _MAX_CACHE_SIZE:
            self.lookahead_scores, self.word_exits = {"": 0.0}, {}
            if self.spelling:
                self.spelling.clear_cache()

    def compute_lookahead_score(self, prefix: str) -> float | None:
        """Return the best weighted unigram score of a word that extends `prefix`, if any does."""
        scores = []
        _, exact_end, end = self.lexicon.find_prefix_range(prefix)
        if end > exact_end:
            scores.append(float(self.unigram_scores[exact_end:end].max()))
        _, exact_end, end = self.hotword_lexicon.find_prefix_range(prefix)
        if end > exact_end:
            scores.append(self._score_hotword(prefix))
        if self.space_code and not prefix.endswith(self.space_code):
            scores.append(self._score_unknown_word((), prefix, is_complete=False))
        self.lookahead_scores[prefix] = self.weights.lm * max(scores) if scores else None
        return self.lookahead_scores[prefix]

    def score_word_exits(self, history: NGram, pronunciation: str) -> list[WordExit]:
        """Return the words with this `pronunciation` after `history`, best weighted score first."""
        exits = self._score_lexicon_words(history, pronunciation)
        hotword_lexicon = self.hotword_lexicon
        start, exact_end, _ = hotword_lexicon.find_prefix_range(pronunciation)
        for entry in range(start, exact_end):
            hotword = self.hotwords[hotword_lexicon.word_indices[entry]]
            score = self._score_hotword(pronunciation) + float(hotword_lexicon.log_priors[entry])
            next_history = next((gram for _, gram, word in exits if word == hotword), ())
            exits.append((score, next_history, hotword))
        weights = self.weights
        weighted = ((weights.lm * score + weights.word, gram, word) for score, gram, word in exits)
        self.word_exits[history, pronunciation] = ranked = sorted(weighted, reverse=True)
        return ranked

    def _score_lexicon_words(self, history: NGram, pronunciation: str) -> list[WordExit]:
        """Return the unweighted exits of the best homophones, or of an out-of-vocabulary word."""
        model, lexicon = self.model, self.lexicon
        start, exact_end, _ = lexicon.find_prefix_range(pronunciation)
        if exact_end > start:
            indices = lexicon.word_indices[start:exact_end].tolist()
            log_priors = lexicon.log_priors[start:exact_end].tolist()
            homophones = (
                (model.score_word(history, index) + log_prior, index)
                for index, log_prior in zip(indices, log_priors, strict=True)
            )
            return [
                (score, model.advance_history(history, index), model.words[index])
                for score, index in heapq.nlargest(_MAX_HOMOPHONES, homophones)
            ]
        if self.space_code and pronunciation.find(self.space_code) == len(pronunciation) - 1:
            letter_codes = pronunciation[:-1]
            word = "".join(self.pronouncer.units[ord(code) - CODE_OFFSET] for code in letter_codes)
            return [(self._score_unknown_word(history, letter_codes, is_complete=True), (), word)]
        return []

    def _score_hotword(self, pronunciation: str) -> float:
        """Return the LM score. Character models misspell unseen words, so letters get a bonus."""
        if not self.space_code:
            return _HOTWORD_LOG_PROB
        return _HOTWORD_LOG_PROB + _HOTWORD_LETTER_BONUS * len(pronunciation) / self.weights.lm

    def _score_unknown_word(self, history: NGram, letter_codes: str, is_complete: bool) -> float:
        score = self.model.score_word(history, UNKNOWN)
        score += self.weights.unknown * (len(letter_codes) + 1)
        return score + (
            self.spelling.score_letters(letter_codes, is_complete) if self.spelling else 0
        )
