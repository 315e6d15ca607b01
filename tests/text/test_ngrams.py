import math

import pytest

from speechlab import SpeechlabError
from speechlab.text.ngrams import END, START, read_arpa, train_kneser_ney, write_arpa
from speechlab.text.pronunciations import get_pronunciations
from speechlab.text.word_segmentation import read_sentences, segment_mandarin


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("prior", [None, {"吗": 50, "new": 3}])
def test_kneser_ney_probabilities_sum_to_one(demo_utterances, order, prior):
    model = train_kneser_ney(
        [utterance.text.split() for utterance in demo_utterances] + [[], ["one"]], order, prior
    )
    history = model.advance_history((), START)
    for word in [*map(model.words.index, demo_utterances[0].text.split()), 5, 9]:
        total = sum(math.exp(model.score_word(history, n)) for n in range(len(model.words)))
        assert total == pytest.approx(1)
        history = model.advance_history(history, word)


def test_kneser_ney_favours_high_continuation_count():
    model = train_kneser_ney(
        [["san", "francisco"]] * 9 + [[first, "glasses"] for first in "abc"], 2
    )
    score = {
        word: model.score_word((END,), model.words.index(word)) for word in ("francisco", "glasses")
    }
    assert score["glasses"] > score["francisco"]


@pytest.mark.parametrize("name", ["m.arpa", "m.arpa.gz"])
def test_arpa_round_trips_and_rejects_truncation(demo_utterances, tmp_path, name):
    model = train_kneser_ney([utterance.text.split() for utterance in demo_utterances])
    write_arpa(model, tmp_path / name)
    reloaded = read_arpa(tmp_path / name)
    assert reloaded.words == model.words
    for table in ("unigrams", "higher_order_log_probs", "backoffs"):
        assert getattr(reloaded, table) == pytest.approx(getattr(model, table), abs=1e-5)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
    with pytest.raises(SpeechlabError, match=name):
        read_arpa(tmp_path / name)


def test_read_arpa_skips_comment_before_header(tmp_path):
    path = tmp_path / "m.arpa"
    write_arpa(train_kneser_ney([["a", "b"]]), path)
    expected = read_arpa(path)
    comment = "Format:\n\\data\\\nngram 1=nr\n\\1-grams:\np_1 wd_1 bo_wt_1\n\\end\\\n"
    path.write_text(comment + path.read_text())
    assert read_arpa(path) == expected
    with pytest.raises(SpeechlabError, match="is an ARPA model"):
        read_sentences(path)


def test_read_sentences_infers_orthography(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("Ilık ka:nu. [A door. A bell] T!a 3.5\n", encoding="utf-8")
    assert read_sentences(path, language="Turkish") == ["ılık ka:nu", "t!a 3.5"]


def test_kneser_ney_scores_match_kenlm():
    # In log10, as flashlight-text 0.0.7's KenLM scored this model's ARPA file.
    expected_scores = [
        -0.55514,
        -0.18399,
        -0.27601,
        -0.42876,
        -1.40602,
        -0.61049,
        -1.52801,
        -1.22698,
    ]
    model = train_kneser_ney(map(str.split, ["a b c", "a b d", "b c a", "c a b c", "d d a"]))
    history = model.advance_history((), START)
    for word, score in zip(map(model.words.index, "abcaddbb"), expected_scores, strict=True):
        assert score * math.log(10) == pytest.approx(model.score_word(history, word), abs=1e-4)
        history = model.advance_history(history, word)


def test_segment_mandarin_selects_most_likely_words():
    assert segment_mandarin("研究生命的起源") == ["研究", "生命", "的", "起源"]


def test_segment_mandarin_splits_latin_letters():
    assert segment_mandarin("用app写") == ["用", "a", "p", "p", "写"]


def test_get_pronunciations_covers_phrases_polyphones_and_sandhi():
    assert list(get_pronunciations("银行")) == [("yin2", "hang2")]
    assert {("xing2",), ("hang2",)} <= get_pronunciations("行").keys()
    assert ("yi2", "ge4") in get_pronunciations("一个")
