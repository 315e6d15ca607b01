"""The language model, lexicon and decoding weights that a recogniser's checkpoint stores."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speechlab.asr.decoding.graph import DecodingGraph, DecodingWeights
from speechlab.asr.decoding.lexicon import Lexicon, Pronouncer
from speechlab.asr.decoding.spelling import train_spelling_model
from speechlab.asr.models.vocabulary import Vocabulary
from speechlab.errors import require
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.ngrams import END, UNKNOWN, NGram, NGramModel

_SPELLING_PREFIX = "letter_"
_MISSING_LETTER_PENALTY = 5  # subtracted from the unknown word's log-probability


class Decoder(nn.Module):
    """The decoding state as tensors. It is falsy until a language model is set or loaded.

    The tensors are not buffers, which training would repeatedly copy, average and move.
    The keys of `tensors` are part of the checkpoint format.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.tensors: dict[str, Tensor] = {}
        self._graph_cache: dict[tuple[DecodingWeights, tuple[str, ...]], DecodingGraph] = {}

    def __bool__(self) -> bool:
        return bool(self.tensors)

    @property
    def weights(self) -> DecodingWeights:
        """The weights of the beam search."""
        return DecodingWeights(*self.tensors["weights"].tolist())

    @weights.setter
    def weights(self, weights: DecodingWeights) -> None:
        self.tensors["weights"] = torch.tensor(weights, dtype=torch.float64)

    @cached_property
    def pronouncer(self) -> Pronouncer:
        """The G2P for the vocabulary. It needs no language model."""
        return Pronouncer(self.vocabulary)

    def set_language_model(self, model: NGramModel) -> None:
        """Replace the language model and rebuild the lexicon. The weights are kept."""
        if not self.pronouncer.is_spaced:
            model = self._add_missing_letters(model)
        lexicon = Lexicon.from_words(model.words, self.pronouncer, start=END + 1)
        require(
            lexicon.pronunciations,
            "No word of the language model has a pronunciation in the recogniser's "
            f"vocabulary (units={self.vocabulary.units}).",
        )
        default_weights = torch.tensor(DecodingWeights(), dtype=torch.float64)
        tensors = {
            "weights": self.tensors.get("weights", default_weights),
            **_serialise_model("", model),
            "spellings": _serialise_strings(lexicon.pronunciations),
            "spelled": torch.from_numpy(lexicon.word_indices),
            "odds": torch.from_numpy(lexicon.log_priors),
        }
        if self.pronouncer.is_spaced:
            spelling_model = train_spelling_model(lexicon.pronunciations)
            tensors |= _serialise_model(_SPELLING_PREFIX, spelling_model)
        self._set_tensors(tensors)

    def get_graph(self, hotwords: Iterable[str] = ()) -> DecodingGraph:
        """Return the decoding graph for the current weights and `hotwords`. The last is cached."""
        require(
            not isinstance(hotwords, str),
            f"hotwords must be a list of strings, got the string {hotwords!r}.",
        )
        orthography = self.vocabulary.orthography
        texts = (normalise_transcript(hotword, orthography) for hotword in hotwords)
        normalised = tuple(filter(None, texts))
        key = (self.weights, normalised)
        if key not in self._graph_cache:
            for hotword in normalised:
                require(
                    self.pronouncer.get_pronunciations(hotword),
                    f"The hotword '{hotword}' has units that are not in the model's vocabulary.",
                )
            graph = DecodingGraph(self.pronouncer, *self._lexicon_and_models, *key)
            self._graph_cache = {key: graph}
        return self._graph_cache[key]

    def _add_missing_letters(self, model: NGramModel) -> NGramModel:
        """Return `model` with a unigram for each letter symbol, so that all can be output."""
        symbols = self.vocabulary.symbols
        if self.vocabulary.units == "chars":
            letters = {symbol for symbol in symbols if len(symbol) == 1}
        else:
            letters = {symbol.lower() for symbol in symbols if symbol.isupper()}
        missing = sorted(letters.difference(model.words))
        log_prob = model.unigrams[UNKNOWN] - _MISSING_LETTER_PENALTY
        unigrams = model.unigrams + [log_prob] * len(missing)
        return NGramModel(
            model.words + missing, unigrams, model.higher_order_log_probs, model.backoffs
        )

    @cached_property
    def _lexicon_and_models(self) -> tuple[Lexicon, NGramModel, NGramModel | None]:
        tensors = self.tensors
        lexicon = Lexicon(
            _deserialise_strings(tensors["spellings"]),
            tensors["spelled"].numpy(),
            tensors["odds"].numpy(),
        )
        has_spelling_model = f"{_SPELLING_PREFIX}words" in tensors
        spelling_model = (
            _deserialise_model(_SPELLING_PREFIX, tensors) if has_spelling_model else None
        )
        return lexicon, _deserialise_model("", tensors), spelling_model

    def _set_tensors(self, tensors: dict[str, Tensor]) -> None:
        self.tensors, self._graph_cache = tensors, {}
        self.__dict__.pop("_lexicon_and_models", None)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: value for name, value in self.tensors.items()})

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        tensors = {
            name.removeprefix(prefix): value.cpu()
            for name, value in state.items()
            if name.startswith(prefix)
        }
        if tensors:
            self._set_tensors(tensors)


def _serialise_model(prefix: str, model: NGramModel) -> dict[str, Tensor]:
    return {
        f"{prefix}words": _serialise_strings(model.words),
        f"{prefix}unigrams": torch.tensor(model.unigrams),
        **_serialise_ngrams(f"{prefix}longer", model.higher_order_log_probs),
        **_serialise_ngrams(f"{prefix}backoffs", model.backoffs),
    }


def _deserialise_model(prefix: str, tensors: dict[str, Tensor]) -> NGramModel:
    return NGramModel(
        _deserialise_strings(tensors[f"{prefix}words"]),
        tensors[f"{prefix}unigrams"].tolist(),
        _deserialise_ngrams(tensors[f"{prefix}longer"], tensors[f"{prefix}longer_values"]),
        _deserialise_ngrams(tensors[f"{prefix}backoffs"], tensors[f"{prefix}backoffs_values"]),
    )


def _serialise_strings(strings: Sequence[str]) -> Tensor:
    encoded = "\n".join(strings).encode("utf-8", "surrogatepass")
    return torch.frombuffer(bytearray(encoded), dtype=torch.uint8)


def _deserialise_strings(encoded: Tensor) -> list[str]:
    return encoded.numpy().tobytes().decode("utf-8", "surrogatepass").split("\n")


def _serialise_ngrams(name: str, table: dict[NGram, float]) -> dict[str, Tensor]:
    """Return `name`, a row of word indices padded with -1 for each n-gram, and `name_values`."""
    width = max(map(len, table), default=1)
    padded = (gram + (-1,) * (width - len(gram)) for gram in table)
    rows = np.fromiter(chain.from_iterable(padded), np.int32)
    return {
        name: torch.from_numpy(rows).view(-1, width),
        f"{name}_values": torch.tensor([*table.values()]),
    }


def _deserialise_ngrams(rows: Tensor, values: Tensor) -> dict[NGram, float]:
    table: dict[NGram, float] = {}
    orders = (rows >= 0).sum(1)
    for order in range(1, rows.shape[1] + 1):
        mask = orders == order
        grams = zip(*rows[mask, :order].T.tolist(), strict=True)
        table.update(zip(grams, values[mask].tolist(), strict=True))
    return table
