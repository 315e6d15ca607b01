from pathlib import Path

import pytest

from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError
from speechlab.text.orthography import Orthography
from speechlab.text.tts_normaliser import Normaliser
from speechlab.tts import export
from speechlab.tts.data import dataset
from speechlab.tts.models.alphabet import FIRST_LETTER, Alphabet
from speechlab.tts.models.neural import NeuralVoice
from speechlab.tts.tools.corpus import CorpusSource
from speechlab.tts.tools.prompts import select_prompts
from speechlab.tts.tools.rank import RankingOptions, write_ranking

TEXT = "Ka:nu t!a Nga?a 7a7e mbili."


@pytest.fixture(scope="module")
def voice():
    orthography = Orthography.from_texts([TEXT], "sw")
    letters = Alphabet.from_texts([Normaliser("sw", None, orthography)(TEXT)]).letters
    vocoder = {"sharpness": 1, "compression": 0, "filter_steps": 0, "filter_channels": 8}
    network = {"channels": 8, "dilations": [1], "frame_channels": 8, "frame_dilations": [1]}
    return NeuralVoice(
        letters,
        16000,
        24,
        "sw",
        {},
        {},
        **vocoder,
        **network,
        dropout=0,
        orthography=orthography.to_dict(),
    )


@pytest.mark.parametrize("word", ["ka:nu", "t!a", "nga?a", "7a7e"])
def test_voice_encodes_word_without_breaks(voice, word):
    tokens = voice.alphabet.encode_text(voice.normalise_text(word))
    assert list(tokens >= FIRST_LETTER) == [False, *(True for _ in word), False]
    assert voice.speak(word).text == f"{word}."


def test_voice_names_or_skips_whole_numeric_token(voice):
    with pytest.raises(SpeechlabError, match="cannot pronounce '10:00'"):
        voice.speak("ka:nu 10:00")
    with pytest.warns(UserWarning, match="10:00"):
        assert voice.speak("ka:nu 10:00 2", skip_unknown=True).text == "ka:nu mbili."


def test_export_maps_letters_and_reports_sentence_terminators(voice):
    table = export.build_character_table(voice)
    assert all(table[character][0] >= FIRST_LETTER for character in ":!?7")
    assert [table[character] for character in "：！？"] == [table[character] for character in ":!?"]
    assert "write ！ ： ？ instead" in export.describe_orthography_limits(voice)[0]


def test_select_prompts_accepts_non_alphabetic_letters():
    text = "Ka:nu t!a nga? 7a7e mbili tatu."
    assert select_prompts([text], 1, None, {}, extra_letters="?").prompts == [text]


def test_summarise_normalisation_counts_removed_characters():
    normaliser = Normaliser()
    utterances = [Utterance("a", Path("a.wav"), text="ka;nu [moja] ma;ji")]
    texts = dataset.normalise_texts(utterances, normaliser, Diagnostics())
    summary = " ".join(dataset.summarise_normalisation(texts, normaliser))
    assert "';' (2)" in summary
    assert "markers" not in summary


def test_speaker_is_rejected_if_unread_column_may_hold_speakers():
    corpus = Corpus([Utterance("a", Path("a.wav"))], Diagnostics())
    assert dataset.select_speaker_utterances(corpus, "Amina", None)[1] == "Amina"
    corpus.unread_columns = ["narrated_by"]
    assert dataset.select_speaker_utterances(corpus, None, None)[0] == corpus.utterances
    with pytest.raises(SpeechlabError, match="not read: narrated_by"):
        dataset.select_speaker_utterances(corpus, "Amina", None)


@pytest.mark.parametrize("name", ["txt.done.data.ordered", "worst.html"])
def test_write_ranking_overwrites_only_logged_outputs(tmp_path, name):
    options = RankingOptions(CorpusSource(None), 16000, tmp_path, tmp_path)
    for _ in range(2):
        write_ranking([], options, 1, {})
    (tmp_path / name).write_text("corrections")
    with pytest.raises(SpeechlabError, match=name):
        write_ranking([], options, 1, {})
    assert (tmp_path / name).read_text() == "corrections"
