"""The corpus's orthography in the recogniser's tokens, output and scores."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from speechlab.asr.data.language_model import read_language_model_source
from speechlab.asr.decoding.beam_search import BeamSearch
from speechlab.asr.decoding.decoder import Decoder
from speechlab.asr.decoding.output_formats import format_transcript
from speechlab.asr.decoding.transcript_builder import DecodedSegment, TranscriptBuilder
from speechlab.asr.models.vocabulary import Vocabulary
from speechlab.asr.module import RecognitionModule
from speechlab.asr.scoring import UtteranceResult, compute_error_rates
from speechlab.cli.launch import hydra_main
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError
from speechlab.text import word_segmentation
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.ngrams import train_kneser_ney, write_arpa
from speechlab.text.orthography import Orthography


def decode_tokens(vocabulary, sentences, tokens):
    """Return the transcript of certain `tokens`, with a language model of `sentences`."""
    decoder, is_mandarin = Decoder(vocabulary), vocabulary.units != "chars"
    decoder.set_language_model(
        word_segmentation.train_language_model(
            sentences, 3, is_mandarin, decoder.pronouncer.is_spaced
        )
    )
    log_probs = np.full((2 * len(tokens), len(vocabulary)), -20, np.float32)
    log_probs[1::2, 0] = 0
    log_probs[range(0, len(log_probs), 2), vocabulary.encode_tokens(tokens)] = 0
    search = BeamSearch(decoder.get_graph(), 24, 1)
    search.decode_frames(log_probs)
    segment = DecodedSegment(0, 5, search.get_hypotheses())
    return TranscriptBuilder(vocabulary, 0.04, 0.04).build_transcript([segment], 5)


@pytest.mark.parametrize(
    ("text", "settings", "expected_words"),
    [
        ("te ka:nu t!a 3.5", {}, ["te", "ka:nu", "t!a", "3.5"]),
        ("Qa qa?", {"case_sensitive": True, "extra_letters": "?"}, ["Qa", "qa?"]),
        ("ILIK İZ", {"language": "tr"}, ["ILIK", "İZ"]),
        ("สวัสดี ครับ", {}, ["ส", "วั", "ส", "ดี", "ค", "รั", "บ"]),
        ("ภาษา ไทย ง่าย", {}, ["ภาษา", "ไทย", "ง่าย"]),
        ("ភាសា", {}, ["ភា", "សា"]),
    ],
)
def test_transcript_keeps_orthography(text, settings, expected_words):
    orthography = Orthography.from_texts([text], **settings)
    tokens = normalise_transcript(text, orthography)
    vocabulary = Vocabulary(sorted(set(tokens)), "chars", text.isupper(), orthography)
    transcript = decode_tokens(vocabulary, [tokens], tokens)
    assert transcript.text == text
    assert [word.text for word in transcript.words] == expected_words
    assert format_transcript(transcript, "srt").split("\n")[2] == text


def test_traditional_corpus_gives_traditional_output(monkeypatch):
    counts = {"银行": 900, "音乐": 900, "家里": 900, "台湾": 900, "去": 900, "这": 900}
    monkeypatch.setattr(word_segmentation, "load_mandarin_word_counts", lambda: counts)
    syllables = ["qu4", "yin2", "hang2", "yin1", "yue4", "tai2", "wan1", "zhe4"]
    sentences = ["去台灣家裡", "这音乐"]  # the second is from a Simplified data.lm_text
    vocabulary = Vocabulary(sorted(syllables), "pinyin", False, Orthography(chinese_script="Hant"))
    transcript = decode_tokens(vocabulary, [*sentences, "這個嗎"], syllables)
    assert transcript.text == "去銀行音樂台灣這"


@pytest.mark.parametrize("text", ["สวัสดีครับ วันนี้", "ភាសាខ្មែរ", "ສະບາຍດີ", "မြန်မာ"])
def test_unspaced_script_has_no_wer(text):
    results = [UtteranceResult(None, list(text), list(text))]
    assert compute_error_rates(results, is_text=True) == {"cer": 0}


def test_word_segmented_thai_has_wer():
    results = [UtteranceResult(None, list("ภาษา ไทย ง่าย มาก"), list("ภาษา ไทย ง่าย"))]
    assert compute_error_rates(results, is_text=True)["wer"] == 1 / 4


@pytest.mark.parametrize("name", ["lm.o3g.kn", "lm.txt.gz"])
def test_lm_text_is_detected_as_arpa_by_content(name, tmp_path):
    path = tmp_path / name
    write_arpa(train_kneser_ney([["a", "b"]]), path)
    source = read_language_model_source({}, path, 3, "utf-8", Orthography(), Diagnostics())
    assert source.arpa_path == path


def test_empty_lm_text_is_rejected(tmp_path):
    (tmp_path / "lm.txt").touch()
    splits = {"train": [], "test": []}
    with pytest.raises(SpeechlabError, match="has no words"):
        read_language_model_source(
            splits, tmp_path / "lm.txt", 3, "utf-8", Orthography(), Diagnostics()
        )


def test_each_test_list_is_scored_and_summarised(demo_utterances):
    predictor = SimpleNamespace(
        writes_characters=True, decoder=None, vocabulary=SimpleNamespace(units="chars")
    )
    module, metrics = RecognitionModule(predictor), {}
    module.log = lambda key, value, **_: metrics.update({key: value})
    module._reset_results()
    module.results = module.greedy_results = [
        UtteranceResult(replace(demo_utterances[0], test_list=name), list("a bc"), list(hypothesis))
        for name, hypothesis in [("test-clean", "a bc"), ("test-other", "a bd")]
    ]
    module.on_test_epoch_end()
    expected = {"test/cer": 1 / 8, "test/test-clean/cer": 0, "test/test-other/wer": 1 / 2}
    assert expected.items() <= metrics.items()
    assert expected.keys() <= set(module.select_summary_metrics(metrics))


@pytest.mark.integration
def test_evaluation_uses_orthography_of_checkpoint(
    train_tiny_recogniser, demo_utterances, tmp_path, capsys
):
    def write_manifest(name, utterances, text):
        rows = [f"{utterance.audio},{text},{utterance.split}" for utterance in utterances]
        (tmp_path / name).write_text("\n".join(["audio,text,split", *rows]), encoding="utf-8")
        return ["data=manifest", f"data.root={tmp_path / name}"]

    corpus = write_manifest("train.csv", demo_utterances[::20], "Ilık t!a ma?")
    run_directory, _ = train_tiny_recogniser(*corpus, "data.language=tr", "data.extra_letters=?")
    assert "read as letters: ?!" in capsys.readouterr().out
    corpus = write_manifest("test.csv", demo_utterances[-3:], "Irmak ma? !Ta.")
    hydra_main.launch_evaluation(
        [f"ckpt={run_directory}", *corpus, "logger.mode=disabled", f"hydra.run.dir={tmp_path}/e"]
    )
    lines = (tmp_path / "e/transcripts.jsonl").read_text(encoding="utf-8").splitlines()
    assert json.loads(lines[0])["reference"] == "ırmak ma? !ta"
