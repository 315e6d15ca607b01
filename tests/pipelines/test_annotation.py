import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import speechlab
from speechlab.cli.app import app
from speechlab.cli.launch import hydra_main
from speechlab.corpora.lexicon import read_lexicon
from speechlab.corpora.praat import read_textgrid
from speechlab.corpora.readers.registry import read_corpus
from speechlab.pipelines.annotation import annotate
from speechlab.pipelines.g2p import phonemise_mandarin, phonemise_text


def write_transcribed_corpus(directory, utterances):
    directory.mkdir()
    for utterance in utterances:
        shutil.copy(utterance.audio, directory)
        (directory / f"{utterance.id}.txt").write_text(utterance.text, encoding="utf-8-sig")
    return directory


def read_tiers(path):
    return {
        tier.name: [label for label in tier.labels if label.text] for tier in read_textgrid(path)
    }


def compute_onset_errors_s(directory, utterances, tier):
    """Return each label's absolute onset error, relative to the synthesiser's alignment."""
    rows = map(json.loads, utterances[0].annotation.read_text(encoding="utf-8").splitlines())
    references = {row["id"]: row[tier] for row in rows}
    return [
        abs(label.start_s - start_s)
        for utterance in utterances
        for label, (_, start_s, _) in zip(
            read_tiers(directory / f"{utterance.id}.TextGrid")[tier],
            references[utterance.id],
            strict=True,
        )
    ]


@pytest.fixture(scope="module")
def mandarin_annotation(demo_utterances, tmp_path_factory):
    """The output directory and the CLI result for 50 transcribed recordings and one without."""
    root = tmp_path_factory.mktemp("mandarin")
    input_directory = write_transcribed_corpus(root / "input", demo_utterances[:50])
    shutil.copy(demo_utterances[60].audio, input_directory / "untranscribed.opus")
    arguments = ["annotate", str(input_directory), "-o", str(root / "out"), "--json"]
    return root / "out", CliRunner().invoke(app, arguments)


def test_annotate_aligns_mandarin_and_reports_missing_transcript(
    mandarin_annotation, demo_utterances
):
    output_directory, result = mandarin_annotation
    assert result.exit_code == 1
    assert "untranscribed.opus" in result.stderr
    assert len(result.stdout.splitlines()) == 50
    tiers = read_tiers(output_directory / f"{demo_utterances[0].id}.TextGrid")
    assert [label.text for label in tiers["syllables"]] == demo_utterances[0].pinyin.split()
    assert [label.text for label in tiers["attitude"]] == ["QS"]
    assert (
        np.median(compute_onset_errors_s(output_directory, demo_utterances[:50], "syllables"))
        < 0.04
    )


@pytest.mark.slow
def test_prosody_model_trains_on_annotated_corpus(mandarin_annotation, tmp_path):
    output_directory, _ = mandarin_annotation
    overrides = ["data=textgrid", f"data.root={output_directory}", "logger.mode=disabled"]
    hydra_main.launch_training(
        ["task=prosody_sfc", *overrides, f"hydra.run.dir={tmp_path / 'run'}"]
    )
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["test/f0_rmse_ratio"] < 0.8
    assert {"C1", "C4", "WB", "QS"} <= set(speechlab.load(tmp_path / "run").functions)
    assert not (tmp_path / "run" / "problems.txt").exists()


def test_annotate_aligns_single_recording_with_recogniser(
    trained_asr_run, demo_utterances, tmp_path
):
    annotate(
        write_transcribed_corpus(tmp_path / "input", demo_utterances[:1]),
        tmp_path / "out",
        speechlab.load(trained_asr_run),
    )
    assert (
        np.median(compute_onset_errors_s(tmp_path / "out", demo_utterances[:1], "syllables")) < 0.08
    )


def test_annotate_uses_letters_as_phones_without_lexicon(tmp_path):
    swahili = read_corpus("demo", language="swahili").utterances[:40]
    corpus = annotate(write_transcribed_corpus(tmp_path / "input", swahili), tmp_path / "out")
    assert not corpus.problems
    assert np.median(compute_onset_errors_s(tmp_path / "out", swahili, "words")) < 0.04
    syllables = read_tiers(corpus.utterances[0].annotation)["syllables"]
    assert len(syllables) == sum(map(swahili[0].text.lower().count, "aeiou"))
    with pytest.raises(speechlab.SpeechlabError, match="not empty"):
        annotate(tmp_path / "input", tmp_path / "input")


@pytest.mark.parametrize(
    "lines",
    [
        ";;; a comment\nNO  N OW1\nNO(2)  N AA1\nIT'S  IH1 T S # a note\n",
        "no\t0.99\t0.1\t1.0\tN AA1\r\nno\t1\tN OW1\r\nit’s\tIH1 T S\r\n",
        "no;N OW1\n;\nit's;IH1 T S\n",
    ],
)
def test_read_lexicon_accepts_cmudict_mfa_and_csv_formats(lines, tmp_path):
    (tmp_path / "lexicon").write_text(lines, encoding="utf-8")
    lexicon = read_lexicon(tmp_path / "lexicon")
    assert [word.phones for word in phonemise_text("no,it's.", lexicon)] == [
        ["N", "OW1"],
        ["IH1", "T", "S"],
    ]
    with pytest.raises(speechlab.SpeechlabError, match="lacks: yes"):
        phonemise_text("yes.", lexicon)


def test_phonemise_mandarin_segments_words_and_disambiguates_polyphones():
    assert [word.text for word in phonemise_mandarin("我们去银行.")] == ["我们", "去", "银行"]
    assert phonemise_mandarin("我們去銀行.", "Hant")[-1].phones == ["in2", "h", "ang2"]
    words = phonemise_mandarin("去 银 行?")
    assert [(word.text, word.phones) for word in words[1:]] == [
        ("银", ["in2"]),
        ("行", ["h", "ang2"]),
    ]


def test_annotate_keeps_equal_stems_apart_and_syllabifies_elisions(demo_utterances, tmp_path):
    for directory, utterance in zip(("ann", "bob"), demo_utterances, strict=False):
        (tmp_path / "input" / directory).mkdir(parents=True)
        shutil.copy(utterance.audio, tmp_path / "input" / directory / "1.opus")
        (tmp_path / "input" / directory / "1.txt").write_text("L'ami d'Anne arrive.")
    lexicon = tmp_path / "lexicon.dict"
    lexicon.write_text("l'\tl\nd'\td\nami\ta m i\nanne\ta n\narrive\ta ʁ i v", encoding="utf-8")
    corpus = annotate(tmp_path / "input", tmp_path / "out", language="French", lexicon=lexicon)
    assert not corpus.problems
    for directory, utterance in zip(("ann", "bob"), demo_utterances, strict=False):
        assert (
            tmp_path / "out" / directory / "1.opus"
        ).read_bytes() == utterance.audio.read_bytes()
        tiers = read_tiers(tmp_path / "out" / directory / "1.TextGrid")
        assert [label.text for label in tiers["words"]] == ["l'", "ami", "d'", "anne", "arrive"]
        assert [label.text for label in tiers["syllables"]] == ["la", "mi", "dan", "a", "ʁiv"]


def test_annotate_rejects_output_directory_with_user_file(tmp_path):
    (tmp_path / "1.TextGrid").write_text("corrected in Praat")
    with pytest.raises(speechlab.SpeechlabError, match="not empty"):
        annotate(tmp_path, tmp_path)
    assert (tmp_path / "1.TextGrid").read_text() == "corrected in Praat"
