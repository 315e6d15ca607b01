"""Tuning of the decoding weights on validation data."""

from collections.abc import Callable, Sequence
from functools import cache

from speechlab.asr.decoding.decoder import Decoder
from speechlab.asr.decoding.graph import DecodingWeights
from speechlab.asr.scoring import count_errors

_GRIDS = {
    "lm": (0.3, 0.5, 0.7, 1.0, 1.3),
    "word": (-2.0, -1.0, 0.0, 1.0, 2.0, 3.5),
    "unknown": (-0.5, -1.0, -2.0, -2.5, -3.0, -4.0),
    "blank": (-3.0, -1.5, 0.0),
}


def tune_decoding_weights(
    decoder: Decoder, references: Sequence[str], decode_all: Callable[[], Sequence[str]]
) -> None:
    """Set `decoder.weights` by coordinate descent on the CER squared, times the WER if it has one.

    The CER alone favours a weak language model, whose misspelt words are nearly right. The WER
    counts less, as it is estimated from fewer tokens.

    Args:
        decoder: a decoder with a language model.
        references: normalised transcripts.
        decode_all: returns a hypothesis for each reference, using the decoder's current weights.
    """

    is_spaced = decoder.pronouncer.is_spaced

    @cache
    def compute_objective(weights: DecodingWeights) -> int:
        decoder.weights = weights
        pairs = list(zip(references, decode_all(), strict=True))
        word_pairs = ((reference.split(), hypothesis.split()) for reference, hypothesis in pairs)
        word_error_count = count_errors(word_pairs).total if is_spaced else 1
        return count_errors(pairs).total ** 2 * word_error_count

    names = ("blank", "lm", "word", *(["unknown"] if is_spaced else []), "lm")
    best = DecodingWeights()
    for name in names:
        grid = _GRIDS[name]
        while True:
            index = grid.index(getattr(best, name))
            values = grid[max(index - 1, 0) : index + 2]
            neighbours = [best._replace(**{name: value}) for value in values]
            candidate = min([best, *neighbours], key=compute_objective)
            if candidate == best:
                break
            best = candidate
    decoder.weights = best
