import random

import jiwer
import pytest

from speechlab.asr.scoring import ErrorCounts, align_tokens, count_errors, split_words


def test_error_rates_match_jiwer():
    rng = random.Random(0)
    references, hypotheses = (
        [" ".join(rng.choices(["a", "bb", "cab"], k=rng.randint(1, 9))) for _ in range(50)]
        for _ in range(2)
    )
    pairs = list(zip(references, hypotheses, strict=True))
    assert count_errors(pairs).rate == pytest.approx(jiwer.cer(references, hypotheses))
    word_pairs = [tuple(map(split_words, pair)) for pair in pairs]
    assert count_errors(word_pairs).rate == pytest.approx(jiwer.wer(references, hypotheses))


def test_count_errors_distinguishes_edit_operations():
    assert count_errors([("天天向上", "天向下"), ("好", "好的")]) == ErrorCounts(1, 1, 1, 5)


def test_align_tokens_pairs_deletion_with_empty_string():
    assert list(align_tokens("abc", "ac")) == [("a", "a"), ("b", ""), ("c", "c")]
