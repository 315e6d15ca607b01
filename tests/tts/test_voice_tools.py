import json
import re

import numpy as np
import pytest
import soundfile
import soxr

from speechlab.corpora.readers.registry import read_corpus
from speechlab.tts.tools.prompts import select_prompts, split_sentences


def test_prompts_command_selects_readable_sentences_with_rare_bigrams(
    run_command, tmp_path, swahili
):
    plain = [" ".join([u.text[:-1], "na", "leo."]).capitalize() for u in swahili]
    rare, unreadable = (
        'Xq zx "qv" vx jq na leo.',
        ["Ana miaka 12 tu leo hii.", "Wa BBC ni wale wa leo."],
    )
    (tmp_path / "raw.txt").write_text(" ".join([*plain, rare, *unreadable, "Fupi sana."]))
    result = run_command(
        "voice", "prompts", tmp_path / "raw.txt", "-n", 40, "-o", tmp_path / "v", "--json"
    )
    selected = [prompt.text for prompt in read_corpus("festvox", tmp_path / "v").prompts]
    assert len(set(selected)) == 40
    assert rare in selected
    assert set(selected) <= {*plain, rare}
    assert json.loads(result.stdout)["share_covered"] > 0.995
    assert "&#34;qv&#34;" in (tmp_path / "v" / "prompts.html").read_text(encoding="utf-8")
    assert "not empty" in str(
        run_command("voice", "prompts", tmp_path, "-o", tmp_path / "v").exception
    )


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mr. J. Smith came, e.g. today.", '"Did he?"', "Yes."],
        ["今天天气很好，我们去公园。", "你想不想和我们一起去？"],
        ["यह एक वाक्य है।", "यह दूसरा है।"],
        ["هذه جملة.", "هل هذه أخرى؟"],
        ["ผิวชุบเคลือบในระดับจุลภาคจึงเรียบขึ้น", "มีลักษณะการเกาะติดสม่ำเสมอทั้งหมด"],
    ],
)
def test_split_sentences_supports_multiple_scripts(sentences):
    assert list(split_sentences(" ".join(sentences))) == sentences


def test_split_sentences_joins_wrapped_lines_but_not_list_items(demo_utterances, swahili):
    sentences = [utterance.text.replace(" ", "") for utterance in demo_utterances[:40]]
    assert list(split_sentences("\n".join(re.findall(".{1,35}", "".join(sentences))))) == sentences
    lines = [u.text[:-1] + "." * (n % 5 == 0) for n, u in enumerate(swahili)]
    assert list(split_sentences("\n".join(lines))) == lines


def test_select_prompts_supports_unspaced_script(demo_utterances):
    text = "".join(utterance.text.replace(" ", "") for utterance in demo_utterances)
    small, large = (select_prompts([text], count, None, {}) for count in (5, 50))
    assert len(large.prompts) == 50
    assert small.share_covered < large.share_covered


def write_take(path, swahili, order, cues):
    rng, parts, starts = np.random.default_rng(0), [], {}
    for n in order:
        parts.append(np.zeros(rng.integers(9000, 18000)))
        if cues:
            parts += [swahili[100 + n].read(16000)[:16000], np.zeros(12000)]
        starts[swahili[n].id] = sum(map(len, parts)) / 16000
        parts.append(swahili[n].read(16000))
    take = np.concatenate([*parts, np.zeros(8000)])
    soundfile.write(path, soxr.resample(take + rng.normal(0, 1e-3, len(take)), 16000, 22050), 22050)
    return starts


@pytest.mark.parametrize(
    ("cues", "skipped"),
    [(False, None), pytest.param(True, None, marks=pytest.mark.slow), (True, 6)],
)
def test_split_command_matches_segments_to_prompts(
    run_command, tmp_path, create_corpus, swahili, cues, skipped
):
    root = create_corpus([utterance.text for utterance in swahili[:16]])
    starts = write_take(
        tmp_path / "take.wav", swahili, [n for n in range(16) if n != skipped], cues
    )
    arguments = "voice", "split", tmp_path / "take.wav", root, "-o", tmp_path / "out", "--json"
    result = run_command(*arguments)
    segments = [json.loads(line) for line in result.stdout.splitlines()]
    confident_starts = {
        segment["id"]: segment["start_s"] for segment in segments if not segment["doubt"]
    }
    assert confident_starts == pytest.approx(starts, abs=0.3)
    assert [p["id"] for p in segments if p["doubt"]] == ([swahili[skipped].id] if skipped else [])
    assert result.exit_code == bool(skipped)
    assert [u.id for u in read_corpus("festvox", tmp_path / "out").utterances] == list(starts)
    assert "already has" in str(run_command(*arguments).exception)


def test_split_command_rejects_take_of_different_sentences(
    run_command, tmp_path, create_corpus, swahili
):
    write_take(tmp_path / "take.wav", swahili, range(20, 36), False)
    root = create_corpus([utterance.text for utterance in swahili[:16]])
    assert run_command(
        "voice", "split", tmp_path / "take.wav", root, "-o", tmp_path / "out"
    ).exit_code
    assert not read_corpus("festvox", tmp_path / "out").utterances


def test_prepare_command_normalises_format_level_and_silence(
    run_command, tmp_path, write_audio, swahili
):
    samples = np.pad(swahili[0].read(48000), 96000)
    write_audio(tmp_path / "in" / "a.m4a", samples, 48000, codec="aac")
    write_audio(tmp_path / "in" / "b.wav", np.c_[samples, samples] / 30, 48000, subtype="PCM_24")
    before = [path.read_bytes() for path in sorted((tmp_path / "in").iterdir())]
    assert run_command("voice", "prepare", tmp_path / "in", "-o", tmp_path / "out").exit_code == 0
    (a, rate), (b, _) = (soundfile.read(tmp_path / "out" / "wav" / f"{n}.wav") for n in "ab")
    assert (rate, a.ndim, b.ndim) == (24000, 1, 1)
    assert max(len(a), len(b)) < 3.1 * rate
    assert a.std() == pytest.approx(b.std(), rel=0.05)
    assert before == [path.read_bytes() for path in sorted((tmp_path / "in").iterdir())]


def test_check_command_reports_each_problem_with_line_number(
    run_command, create_corpus, swahili, write_audio
):
    texts = [utterance.text for utterance in swahili[:30]]
    texts[0] += " 12"
    texts[1] += " BBC"
    texts[2] += " & leo"
    texts[3] = "jana leo"
    texts[4] += " ng’a"
    texts[5:7] = [f"{text} ng'a" for text in texts[5:7]]
    texts[7] += " q"
    root = create_corpus(texts)
    corruptions = {
        9: lambda x: (8 * x).clip(-1, 1),
        10: lambda x: x + np.random.default_rng(0).normal(0, 0.02, len(x)),
        11: lambda x: x[: np.abs(x[20000:]).argmax() + 20000],
        12: lambda x: 0 * x,
    }
    for line, corrupt in corruptions.items():
        write_audio(root / "wav" / f"sw01_{line:03}.wav", corrupt(swahili[line - 1].read(16000)))
    (root / "wav" / "sw01_013.opus").rename(root / "wav" / "stray.opus")
    with (root / "txt.done.data").open("a") as file:
        file.write('( sw01_014 "other words" )\n')
    result = run_command("voice", "check", root, "--json")
    report = json.loads(result.stdout)
    actual = {
        (problem["kind"].split()[0], int((re.findall(r"line (\d+)", problem["detail"]) or [0])[0]))
        for problem in report["errors"] + report["warnings"]
    }
    kinds = ["Digits", "Acronym", "Symbol", "Odd", "One", None, None, "Rare"]
    kinds += ["Clipping", "Noise", "Cut", "Unusable", "Missing"]
    expected = {(kind, line) for line, kind in enumerate(kinds, start=1) if kind}
    assert actual >= expected | {("Audio", 0), ("Duplicate", 31)}
    assert not {kind for kind, line in actual if 14 < line < 31} - {"Rare"}
    assert result.exit_code == 1


def test_rank_command_puts_corrupted_transcripts_last(
    run_command, create_corpus, swahili, tmp_path
):
    texts = [utterance.text for utterance in swahili[:50]]
    texts[3], texts[4] = texts[4], texts[3]
    texts[10] = " ".join(texts[10].split()[:-1])
    texts[20] = " ".join(["shuleni", *texts[20].split()[1:]])
    texts[30] *= 9
    assert run_command("voice", "rank", create_corpus(texts), "-o", tmp_path).exit_code == 0
    lines = (tmp_path / "txt.done.data.ordered").read_text().splitlines()
    assert {line.split()[1] for line in lines[-5:]} == {swahili[n].id for n in (3, 4, 10, 20, 30)}
    scores = [float(line.split()[-2]) for line in lines]
    assert scores == sorted(scores)
    assert len(scores) == 50
    assert (tmp_path / "worst.html").read_text(encoding="utf-8").count("<audio") == 30


def test_split_command_names_flag_of_unknown_prompt_id(run_command, create_corpus, tmp_path):
    root = create_corpus(["jana", "leo"])
    result = run_command("voice", "split", "take.wav", root, "-o", tmp_path, "--last", "missing")
    assert "--last must be a prompt id from sw01_001 to sw01_002" in str(result.exception)
