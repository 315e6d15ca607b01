"""A letter n-gram model of the spelling of words that the language model lacks."""

from collections.abc import Sequence

from speechlab.text.ngrams import END, START, UNKNOWN, NGram, NGramModel, train_kneser_ney

_ORDER = 4
_MAX_TRAINING_WORDS = 30_000
_TYPICAL_LETTER_LOG_PROB = -2.0


def train_spelling_model(pronunciations: Sequence[str]) -> NGramModel:
    """Return a model of unit codes. Each word counts once, as rare words resemble unknown ones.

    Args:
        pronunciations: the lexicon's unit codes, each ending with the space code.
    """
    stride = -(-len(pronunciations) // _MAX_TRAINING_WORDS)
    model = train_kneser_ney((codes[:-1] for codes in pronunciations[::stride]), _ORDER)
    # A letter that no word has is as rare as the rarest, unlike an unknown word.
    model.unigrams[UNKNOWN] = min(model.unigrams[END:])
    return model


class SpellingScorer:
    """Scores word prefixes relative to letters of a typical probability, with a cache."""

    def __init__(self, model: NGramModel) -> None:
        self.model = model
        self.letter_ids = {letter: letter_id for letter_id, letter in enumerate(model.words)}
        self.clear_cache()

    def clear_cache(self) -> None:
        """Discard the scores of all prefixes but the empty one."""
        self._states: dict[str, tuple[float, NGram]] = {
            "": (0.0, self.model.advance_history((), START))
        }

    def score_letters(self, codes: str, is_complete: bool) -> float:
        """Return the score of the letters `codes`, and of the word's end if `is_complete`."""
        known_length = len(codes)
        while codes[:known_length] not in self._states:
            known_length -= 1
        score, history = self._states[codes[:known_length]]
        for index in range(known_length, len(codes)):
            letter_id = self.letter_ids.get(codes[index], UNKNOWN)
            score += self.model.score_word(history, letter_id) - _TYPICAL_LETTER_LOG_PROB
            history = self.model.advance_history(history, letter_id)
            self._states[codes[: index + 1]] = score, history
        if is_complete:
            score += self.model.score_word(history, END) - _TYPICAL_LETTER_LOG_PROB
        return score
