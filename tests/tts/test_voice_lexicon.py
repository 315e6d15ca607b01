from itertools import product

import numpy as np
import pytest
import regex

import speechlab
from speechlab import SpeechlabError
from speechlab.text.letter_to_sound import AlignedLexicon
from speechlab.tts.models.phone_alphabet import PhoneAlphabet, build_lexicon_settings

ONSETS = {"b": "B", "t": "T", "sh": "SH", "ph": "F", "kn": "N"}
RHYMES = {"at": "AE T", "ate": "EY T", "in": "IH N", "ine": "AY N", "ox": "AA K S", "ib": "IH B"}
ENTRIES = {a + b: f"{ONSETS[a]} {RHYMES[b]}".split() for a, b in product(ONSETS, RHYMES)}


def test_aligned_lexicon_returns_every_entry_unchanged():
    entries = ENTRIES | {"w": ["D", "AH", "B", "AH", "L", "Y", "UW"], "é": ["EY"]}
    lexicon = AlignedLexicon.from_entries(entries)
    assert {word: lexicon.pronounce_word(word) for word in entries} == entries


@pytest.mark.parametrize("word", ["shate", "phine", "knox", "shib"])
def test_unlisted_word_is_pronounced_by_analogy(word):
    lexicon = AlignedLexicon.from_entries({k: v for k, v in ENTRIES.items() if k != word})
    assert lexicon.pronounce_word(word) == ENTRIES[word]


def test_rare_stress_and_untrained_phone_share_trained_tokens():
    entries = {"sa": ["S", "AA1"], "as": ["AA2", "S"], "sha": ["SH", "AA0"], "q": ["?"]}
    settings, notes = build_lexicon_settings(entries, ["sa " * 20 + "as q."])
    alphabet = PhoneAlphabet(**settings)
    assert settings["phones"] == ["?", "AA1", "S"]
    assert alphabet.encode_text("sha as q?").tolist() == [0, 8, 7, 1, 7, 8, 1, 6, 4]
    assert notes == ["Phones that no training sentence has are replaced: SH as S."]
    assert alphabet.find_unknown_characters("sa ñ.") == ["ñ"]


def test_lexicon_of_another_language_is_rejected():
    with pytest.raises(SpeechlabError, match="lacks 2 of the 3 distinct training words"):
        build_lexicon_settings(ENTRIES, ["bat habari yako."])


@pytest.mark.integration
def test_voice_speaks_lexicon_phones_and_exports_them(train_voice, run_command, swahili, tmp_path):
    sherpa = pytest.importorskip("sherpa_onnx")
    words = {word for u in swahili for word in regex.findall(r"[\p{L}']+", u.text.lower())}
    entries = {word: regex.findall("[cdst]h|ng'|.", word) for word in sorted(words)}
    lines = [f"{word} {' '.join(phones)}" for word, phones in entries.items()]
    path = tmp_path / "lexicon.txt"
    path.write_text("\n".join([*lines, "qq j a n a"]), encoding="utf-8")
    sizes = ["model.channels=48", "task.validations=1", "data.batch_s=10", "model.filter_steps=10"]
    directory, metrics = train_voice(
        "task=tts_neural", "data.limit=40", "trainer.max_steps=150", f"data.lexicon={path}", *sizes
    )
    assert metrics["test/mcd"] < 0.6 * metrics["test/mcd_mean"]
    path.unlink()
    voice, output = speechlab.load(directory), tmp_path / "exported"
    expected = voice.speak("Mwalimu alipata, qq?").samples
    np.testing.assert_array_equal(voice.speak("mwalimu alipata, jana?").samples, expected)
    assert run_command("export", directory, "-o", output).exit_code == 0
    files = {name: str(output / f"{name}.txt") for name in ("tokens", "lexicon")}
    config = sherpa.OfflineTtsVitsModelConfig(str(output / "model.onnx"), **files, noise_scale=0)
    tts = sherpa.OfflineTts(
        sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(config), silence_scale=1)
    )
    actual = np.array(tts.generate("Mwalimu alipata, qq?").samples)
    assert len(actual) == len(expected)
    assert np.corrcoef(actual, expected)[0, 1] > 0.8
