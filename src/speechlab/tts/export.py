"""ONNX export of the neural voice and its vocoder, in the directory layout of sherpa-onnx."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.core.onnx_export import compute_snr_db, export_graph, require_min_snr
from speechlab.text.escapes import unescape_text
from speechlab.text.tts_normaliser import BREAKS, Normaliser
from speechlab.tts.data.sentences import quantise_durations
from speechlab.tts.models.alphabet import FIRST_LETTER, START
from speechlab.tts.models.neural import NeuralVoice
from speechlab.tts.models.phone_alphabet import PhoneAlphabet

_MAX_TOKENS_PER_CHARACTER = 4
_MAX_CODE_POINT = 0x1FFFF
_SHERPA_SENTENCE_TERMINATORS = ".:?!"
_FULL_WIDTH_OFFSET = 0xFEE0  # from an ASCII character to its full-width form
_DEFAULT_NOISE_SCALE = 0.667  # sherpa-onnx's default `noise_scale`
_LEXICON_LIMIT = "sherpa-onnx needs lexicon.txt too, and skips every word that is not in it."


def build_character_table(voice: NeuralVoice) -> dict[str, list[int]]:
    """Return the token ids of every character that `voice` can pronounce, capitals included."""
    normaliser, table = Normaliser(voice.settings["language"], None, voice.orthography), {}
    letters = set(voice.alphabet.letters)
    letters_by_character = {unescape_text(letter): letter for letter in sorted(letters)}
    for character in map(chr, range(0x20, _MAX_CODE_POINT)):
        category = unicodedata.category(character)[0]
        base = unicodedata.normalize("NFKD", voice.orthography.fold_case(character))[0]
        if character in letters_by_character or character == " ":
            table[character] = [voice.alphabet.token_ids[letters_by_character.get(character, " ")]]
        elif category == "P" or (category in "LM" and base in letters) or character in "ʼ`´I":
            # Normalised between letters, so that an apostrophe is a letter and a comma is a break.
            symbols = unicodedata.normalize("NFD", normaliser(f"x{character}x"))[1:-2]
            is_known = set(symbols) <= letters | set(BREAKS)
            if is_known and 0 < len(symbols) <= _MAX_TOKENS_PER_CHARACTER:
                table[character] = [voice.alphabet.token_ids[symbol] for symbol in symbols]
    return table


def describe_orthography_limits(voice: NeuralVoice) -> list[str]:
    """Return what sherpa-onnx's character front end reads differently from `voice.speak`."""
    escaped_letters = [
        letter for letter in voice.alphabet.letters if unescape_text(letter) != letter
    ]
    characters = unescape_text("".join(escaped_letters))
    limits = []
    if terminators := [c for c in characters if c in _SHERPA_SENTENCE_TERMINATORS]:
        full_width = [chr(ord(c) + _FULL_WIDTH_OFFSET) for c in terminators]
        limits.append(
            f"sherpa-onnx ends a sentence at {' '.join(terminators)}, which this voice uses as "
            f"letters. In the text that you pass to it, write {' '.join(full_width)} instead."
        )
    if contextual := [c for c in characters if c not in voice.orthography.extra_letters]:
        limits.append(
            f"The export reads {' '.join(contextual)} as a letter at the end of a word too. "
            "Use a comma or a full stop for a break."
        )
    if any(letter.isupper() for letter in voice.alphabet.letters):
        limits.append(
            "sherpa-onnx lower-cases A to Z, which this voice distinguishes. In the text that you "
            "pass to it, write their full-width forms (U+FF21 to U+FF3A) instead."
        )
    return limits


def _write_lexicon(alphabet: PhoneAlphabet, path: Path) -> None:
    """Write each word of the lexicon with its symbols in tokens.txt."""
    symbols = {token_id: symbol for symbol, token_id in alphabet.token_ids.items()}
    lines = [
        f"{word} {' '.join(symbols[token_id] for token_id in alphabet.encode_word(word))}\n"
        for word in alphabet.lexicon.offsets
        if word.split() == [word]
    ]
    path.write_text("".join(lines), encoding="utf-8", newline="\n")


class _SynthesisGraph(nn.Module):
    """Character ids to waveform, with the inputs of sherpa-onnx's VITS models."""

    table: Tensor

    def __init__(self, voice: NeuralVoice, character_tokens: Sequence[list[int]]) -> None:
        super().__init__()
        self.voice, self.full_stop = voice, voice.alphabet.token_ids["."]
        rows = [
            tokens + [-1] * (_MAX_TOKENS_PER_CHARACTER - len(tokens))
            for tokens in [[], *character_tokens]
        ]
        self.register_buffer("table", torch.tensor(rows))

    def forward(
        self,
        x: Tensor,
        x_length: Tensor,
        noise_scale: Tensor,
        length_scale: Tensor,
        noise_scale_w: Tensor,
    ) -> Tensor:
        ids = self.table[x[0]].flatten()
        ids = torch.cat([torch.tensor([START]), ids[ids >= 0], torch.tensor([self.full_stop])])
        # Consecutive breaks merge into the strongest, and those before the first word are dropped.
        is_letter = ids >= FIRST_LETTER
        indices = (is_letter | F.pad(is_letter.long(), (1, 0))[:-1].bool()).long().cumsum(0)
        token_count: Any = indices[-1].item() + 1
        torch._check(token_count >= 1)
        tokens = torch.zeros(token_count, dtype=torch.long).scatter_reduce(
            0, indices, ids * (indices > 0), "amax"
        )
        tokens = torch.cat([torch.tensor([START]), tokens[1:]])

        voice = self.voice
        states, duration_targets = voice.network.encode_tokens(tokens)
        durations = quantise_durations(duration_targets, tokens, 1 / length_scale)
        features = voice.denormalise_features(voice.network.decode_states(states, durations))
        sample_count = features.shape[0] * voice.vocoder.hop
        noise = torch.randn(sample_count) * noise_scale / _DEFAULT_NOISE_SCALE
        unused = 0 * (x_length + noise_scale_w)  # sherpa-onnx feeds them, so they must stay inputs
        return (voice.synthesise_waveform(features, noise) + unused)[None, None]


def export_voice(
    voice: NeuralVoice, output_directory: Path, waveforms: Sequence[np.ndarray]
) -> str:
    """Write model.onnx, tokens.txt and CREDIT.txt, and return the result of verifying the graph.

    A voice with a lexicon also has lexicon.txt. The result ends with sherpa-onnx's limits, if any.
    `waveforms` is unused: the graph is compared with the checkpoint on random texts.
    """
    alphabet = voice.alphabet
    if isinstance(alphabet, PhoneAlphabet):
        table = {symbol: [token_id] for symbol, token_id in alphabet.token_ids.items()}
        frontend, limits = {"punctuation": " ".join(BREAKS.strip())}, [_LEXICON_LIMIT]
        _write_lexicon(alphabet, output_directory / "lexicon.txt")
    else:
        table = build_character_table(voice)
        frontend, limits = {"frontend": "characters"}, describe_orthography_limits(voice)
    symbol_ids = {symbol: index for index, symbol in enumerate(table, start=1)}

    def build_inputs(text: str) -> dict[str, np.ndarray]:
        if isinstance(alphabet, PhoneAlphabet):  # its symbol ids are its token ids
            ids = alphabet.encode_text(text)[None]
        else:
            ids = np.array([[0, *(symbol_ids[c] for c in text if c in symbol_ids)]])
        scales = {"noise_scale": 0, "length_scale": 1, "noise_scale_w": 0}
        return {
            "x": ids,
            "x_length": np.array([ids.size]),
            **{name: np.array([value], "f4") for name, value in scales.items()},
        }

    letters = [letter for letter in voice.alphabet.letters if letter.isalpha()]
    rng = np.random.default_rng(0)
    texts = [
        " ".join("".join(rng.choice(letters, 4)) for _ in range(word_count)) + final_break
        for word_count, final_break in ((3, "."), (1, "?"), (20, "."))
    ]
    metadata = {
        "model_type": "vits",
        **frontend,
        "add_blank": 0,
        "n_speakers": 1,
        "sample_rate": voice.sample_rate,
        "comment": "speechlab",
        "language": voice.settings["language"] or "unknown",
        **voice.credit,
    }
    example = {name: torch.from_numpy(value) for name, value in build_inputs(texts[0]).items()}
    graph, path = _SynthesisGraph(voice, [*table.values()]), output_directory / "model.onnx"
    session = export_graph(graph, path, example, {"x": 1}, ["y"], metadata)
    lines = "".join(f"{symbol} {index}\n" for symbol, index in symbol_ids.items())
    (output_directory / "tokens.txt").write_text(lines, encoding="utf-8", newline="\n")
    credit = "".join(
        f"{key.title()}: {value or 'not given'}\n" for key, value in voice.credit.items()
    )
    (output_directory / "CREDIT.txt").write_text(credit, encoding="utf-8")

    snrs_db = []
    for text in texts:
        features = torch.from_numpy(voice.generate_features(voice.alphabet.encode_text(text)))
        zero_noise = torch.zeros(len(features) * voice.vocoder.hop)
        expected = voice.synthesise_waveform(features, zero_noise).numpy()
        snrs_db.append(compute_snr_db(expected, session.run(None, build_inputs(text))[0][0, 0]))
    summary = f"speech without noise excitation, {require_min_snr(snrs_db)}."
    return "\n".join([summary, *limits]).removesuffix(".")
