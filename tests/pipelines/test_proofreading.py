import json
from dataclasses import replace

import pytest

from speechlab.corpora.readers.festvox import format_prompt_lines
from speechlab.pipelines.proofreading import proofread
from speechlab.pipelines.token_diff import diff_tokens


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("", "", []),
        ("ab", "", [("deleted", "ab", "")]),
        ("", "ab", [("inserted", "", "ab")]),
        ("abc", "axyc", [("equal", "a", "a"), ("substituted", "b", "xy"), ("equal", "c", "c")]),
        ("aabc", "abc", [("deleted", "a", ""), ("equal", "abc", "abc")]),
        ("abcc", "abc", [("equal", "abc", "abc"), ("deleted", "c", "")]),
        ("aa", "xa", [("inserted", "", "x"), ("equal", "a", "a"), ("deleted", "a", "")]),
    ],
)
def test_diff_tokens_merges_edits_and_resolves_repeated_tokens(reference, hypothesis, expected):
    parts = diff_tokens(list(reference), list(hypothesis))
    assert [(operation, reference[i], hypothesis[j]) for operation, i, j in parts] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("医生天天想等人吗？", [], id="correct"),
        pytest.param("医生天天想等仁吗", [], id="homophone"),
        pytest.param("老师天天想等人吗", [("老师", "医生")], id="substitution"),
        pytest.param("医生想等人吗", [("", "天天")], id="insertion"),
        pytest.param("医生天天想等老师人吗", [("老师", "")], id="deletion"),
    ],
)
def test_proofread_reports_word_errors_except_homophones(
    text, expected, recogniser, demo_utterances
):
    differences = proofread(recogniser, demo_utterances[0].audio, text).differences
    assert [(difference.written, difference.heard) for difference in differences] == expected


def test_voice_rank_marks_substituted_word(
    trained_asr_run, utterances_by_speaker, run_command, tmp_path
):
    utterances = utterances_by_speaker["ma01"][:14]
    utterances[0] = replace(utterances[0], text=utterances[0].text.replace("医生", "老师"))
    (tmp_path / "wav").mkdir()
    for utterance in utterances:
        (tmp_path / "wav" / utterance.audio.name).symlink_to(utterance.audio)
    lines = format_prompt_lines((u.id, u.text) for u in utterances)
    (tmp_path / "txt.done.data").write_text("".join(lines), encoding="utf-8")

    options = ["--recogniser", trained_asr_run, "--language", "Mandarin", "-o", tmp_path, "--json"]
    rows = map(json.loads, run_command("voice", "rank", tmp_path, *options).splitlines())
    differences = {row["id"]: row["differences"] for row in rows if row["differences"]}
    assert [(d["written"], d["heard"]) for d in differences[utterances[0].id]] == [("老师", "医生")]
    assert len(differences) < 3
    assert ">医生</mark>" in (tmp_path / "worst.html").read_text(encoding="utf-8")
