"""Greedy decoding, beam search and forced alignment on synthetic log-probabilities."""

import itertools

import numpy as np
import pytest
import torch
from torchaudio.functional import forced_align

from speechlab.asr.decoding import forced_alignment
from speechlab.asr.decoding.beam_search import BeamSearch
from speechlab.asr.decoding.decoder import Decoder
from speechlab.asr.decoding.forced_alignment import find_unit_onsets
from speechlab.asr.decoding.greedy import extract_greedy_spikes
from speechlab.asr.models.vocabulary import Vocabulary
from speechlab.text.word_segmentation import train_language_model


def build_log_probs(vocabulary, units):
    """Return a frame for each unit, followed by a blank. `a/b` gives `a` 0.6 and `b` 0.4."""
    probabilities = np.full((2 * len(units), len(vocabulary)), 1e-9, np.float32)
    probabilities[1::2, 0] = 1
    for index, unit in enumerate(units):
        columns = vocabulary.encode_tokens(unit.split("/"))
        probabilities[2 * index, columns] = [0.6, 0.4] if "/" in unit else 1
    return np.log(probabilities)


def decode_units(decoder, units, hotwords=(), n_best=1):
    search = BeamSearch(decoder.get_graph(hotwords), 24, n_best)
    search.decode_frames(build_log_probs(decoder.vocabulary, units))
    return [" ".join(word.text for word in words) for _, words in search.get_hypotheses()]


def find_onset_frames(path):
    return np.flatnonzero((np.diff(path, prepend=0) != 0) & (np.array(path) != 0)).tolist()


def test_greedy_decoding_keeps_repeats_separated_by_blank():
    scores = torch.eye(9)[[0, 7, 7, 0, 7, 3, 3, 0]].numpy()
    assert [spike.unit for spike in extract_greedy_spikes(scores, range(1, 9))] == [7, 7, 3]


def test_beam_search_resolves_ambiguity_and_keeps_out_of_vocabulary_words():
    decoder = Decoder(Vocabulary(list(" abcdehorst"), "chars"))
    sentences = ["the cat sat", "the cat ate", "a bat sat", "a hat"]
    decoder.set_language_model(train_language_model(sentences, 3, False))
    assert decode_units(decoder, [*"the ", "b/c", *"at"], n_best=2) == ["the cat", "the bat"]
    assert decode_units(decoder, [*"the roost sat"]) == ["the roost sat"]
    assert decode_units(decoder, [*"a r", "e/o", *"be"]) == ["a rebe"]
    assert decode_units(decoder, [*"a r", "e/o", *"be"], hotwords=["Robe"]) == ["a robe"]


def test_unknown_word_follows_spelling_of_vocabulary():
    decoder = Decoder(Vocabulary(list(" abdgikmnrstq"), "chars"))
    words = [consonant + "ang" for consonant in "bdkmrs"] + ["qi"]
    decoder.set_language_model(train_language_model(words, 2, False))
    restored = Decoder(decoder.vocabulary)
    restored.load_state_dict(decoder.state_dict())
    assert decode_units(restored, [*"tan", "q/g"]) == ["tang"]


def test_blank_penalty_keeps_weak_unit():
    decoder = Decoder(Vocabulary(list(" ab"), "chars"))
    decoder.set_language_model(train_language_model(["a", "ab"], 1, False))
    log_probs = build_log_probs(decoder.vocabulary, ["a", "b"])
    log_probs[2, [0, 3]] = np.log([0.7, 0.3])
    texts = []
    for blank in (0.0, -1.5):
        decoder.weights = decoder.weights._replace(blank=blank)
        search = BeamSearch(decoder.get_graph(), 24)
        search.decode_frames(log_probs)
        texts += [word.text for word in search.get_hypotheses()[0].words]
    assert texts == ["a", "ab"]


@pytest.mark.parametrize(
    ("texts", "extra_symbols"),
    [
        (["stop", "yes"], ""),
        (["สวัสดี", "ครับ"], ""),
        (["他说hello world很开心", "他很开心" * 9], "天地人山水火木金土日月"),
    ],
)
def test_character_beam_search_outputs_spaces_only_at_space_tokens(texts, extra_symbols):
    decoder = Decoder(Vocabulary(sorted({*"".join(texts), *extra_symbols}), "chars"))
    decoder.set_language_model(train_language_model(texts, 3, False, decoder.pronouncer.is_spaced))
    assert decode_units(decoder, list(texts[0])) == texts[:1]


def test_pinyin_beam_search_handles_tone_sandhi_without_training_text():
    expected = {
        "da2 hao3 ji1 chu3": "打好基础",
        "wo3 qu4 yin2 hang2": "我去银行",
        "yi2 ge4 bu2 cuo4 de5 dong1 xi5": "一个不错的东西",
    }
    decoder = Decoder(Vocabulary(sorted({*" ".join(expected).split()}), "pinyin"))
    decoder.set_language_model(train_language_model([], 3, True))
    for pinyin, text in expected.items():
        assert decode_units(decoder, pinyin.split())[0].replace(" ", "") == text
    assert decode_units(decoder, ["yin2", "hang2"], hotwords=["吟航"]) == ["吟航"]


def test_forced_alignment_matches_exhaustive_search():
    scores, units = np.random.default_rng(0).normal(size=(7, 3)), [1, 1, 2]
    paths = [
        path
        for path in itertools.product(range(3), repeat=7)
        if [label for label, _ in itertools.groupby(path) if label] == units
    ]
    best_path = max(paths, key=lambda path: scores[range(7), path].sum())
    assert find_unit_onsets(scores, units).tolist() == find_onset_frames(best_path)


def test_forced_alignment_matches_torchaudio():
    rng = np.random.default_rng(0)
    scores, units = rng.normal(size=(200, 6)), rng.integers(1, 6, 60)
    paths, _ = forced_align(torch.from_numpy(scores)[None], torch.from_numpy(units)[None])
    assert find_unit_onsets(scores, units).tolist() == find_onset_frames(paths[0].tolist())


def test_forced_alignment_tracks_path_longer_than_band(monkeypatch):
    monkeypatch.setattr(forced_alignment, "_BAND_WIDTH", 20)
    log_probs = build_log_probs(Vocabulary(list("ab"), "chars"), "aab" * 50)
    assert find_unit_onsets(log_probs, [1, 1, 2] * 50).tolist() == list(range(0, 300, 2))
