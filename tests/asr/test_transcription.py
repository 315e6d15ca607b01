"""Transcription and alignment with a trained recogniser, from Python and from the commands."""

import json
import re

import numpy as np
import pytest
import soxr
import torch
from typer.testing import CliRunner

import speechlab
from speechlab.asr.scoring import count_errors
from speechlab.audio.segmentation import split_at_pauses
from speechlab.cli.app import app
from speechlab.corpora.praat import read_textgrid
from speechlab.files import get_bundled_path
from speechlab.text.asr_normaliser import normalise_transcript

REFERENCE = "医生天天想等人吗"  # of the first demo utterance


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def recogniser(trained_asr_run):
    return speechlab.load(trained_asr_run / "best.ckpt")


@pytest.mark.parametrize(
    ("name", "sample_rate", "options"),
    [
        ("phone.wav", 8000, {}),
        ("studio.wav", 44100, {"subtype": "PCM_24"}),
        ("a.mp3", 44100, {"codec": "libmp3lame"}),
        ("m4a.wav", 48000, {"codec": "aac", "container": "ipod"}),
    ],
)
def test_transcript_is_independent_of_codec_and_sample_rate(
    name, sample_rate, options, recogniser, demo_utterances, tmp_path, write_audio
):
    samples = demo_utterances[0].read(sample_rate)
    path = write_audio(tmp_path / name, samples, sample_rate, **options)
    assert recogniser.transcribe(path).text == REFERENCE


def test_transcript_is_independent_of_input_type_gain_and_padding(recogniser, demo_utterances):
    speech = demo_utterances[0].read(16000)
    attenuated = soxr.resample(speech, 16000, 22050) / 50
    assert recogniser.transcribe(torch.tensor(speech), sample_rate=16000).text == REFERENCE
    assert recogniser.transcribe((attenuated, 22050)).text == REFERENCE
    assert recogniser.transcribe(np.pad(speech, 80000), 16000).text == REFERENCE


@pytest.mark.parametrize("samples", [np.zeros(48000), np.full(16000, 0.1), np.zeros(1)])
def test_transcribe_returns_empty_text_for_digital_silence(samples, recogniser):
    assert recogniser.transcribe(samples, 16000).text == ""


def test_single_and_batched_transcripts_match_evaluation(recogniser, trained_asr_run):
    lines = (trained_asr_run / "transcripts.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    paths, expected = [row["path"] for row in rows], [row["hypothesis"] for row in rows]
    assert [recogniser.transcribe(path).text for path in paths] == expected
    assert [result.text for result in recogniser.transcribe_many(paths)] == expected


@pytest.mark.parametrize("use_forced_alignment", [False, True])
def test_character_timestamps_match_reference_alignment(
    recogniser, demo_utterances, use_forced_alignment
):
    path = get_bundled_path("data/demo") / "mandarin" / "alignments.jsonl"
    lines = path.read_text("utf-8").splitlines()
    errors_s = []
    for utterance, line in zip(demo_utterances[:10], lines, strict=False):
        if use_forced_alignment:
            words = recogniser.align(utterance.audio, utterance.text).words
        else:
            words = recogniser.transcribe(utterance.audio).words
        assert [word.text for word in words] == list(normalise_transcript(utterance.text))
        assert np.median([word.confidence for word in words]) > 0.7
        for word, (_, start_s, end_s) in zip(words, json.loads(line)["syllables"], strict=True):
            errors_s += [word.start_s - start_s, word.end_s - end_s]
    assert np.median(np.abs(errors_s)) < 0.1


def test_long_form_transcription_has_no_deletions_or_insertions(recogniser, demo_utterances):
    rng, parts = np.random.default_rng(0), []
    for index, utterance in enumerate(demo_utterances[:30]):
        parts += [utterance.read(16000), np.zeros(16000 * (20 if index == 9 else 1))]
    samples = np.concatenate(parts)
    samples += rng.normal(0, 3e-4, len(samples))
    reference = "".join(normalise_transcript(utterance.text) for utterance in demo_utterances[:30])
    transcript = recogniser.transcribe(samples, 16000)
    assert len(transcript.text) == len(reference)
    assert count_errors([(reference, transcript.text)]).rate < 0.02
    alignment = recogniser.align(samples, reference, 16000)
    assert [word.start_s for word in alignment.words] == pytest.approx(
        [word.start_s for word in transcript.words], abs=0.2
    )
    assert recogniser.transcribe(rng.normal(0, 0.05, 16000 * 40), 16000).text == ""


def test_split_at_pauses_retains_speech_at_5db_snr(demo_utterances):
    speech = np.concatenate(
        [np.pad(utterance.read(16000), 4000) for utterance in demo_utterances[:16]]
    )
    noisy = speech + np.random.default_rng(0).normal(0, speech.std() / 1.8, len(speech))
    segments = split_at_pauses(np.float32(noisy), 16000)
    retained_energy = sum(np.square(speech[segment]).sum() for segment in segments)
    assert retained_energy > 0.999 * np.square(speech).sum()


def test_transcribe_command_prints_srt_vtt_n_best_and_greedy_output(
    trained_asr_run, demo_utterances
):
    command = ["transcribe", trained_asr_run, demo_utterances[0].audio]
    srt = run_command(*command, "--format", "srt").stdout
    assert re.fullmatch(rf"1\n00:00:00,\d{{3}} --> 00:00:02,\d{{3}}\n{REFERENCE}\n+", srt)
    assert run_command(*command, "--format", "vtt").stdout.startswith("WEBVTT\n\n00:00:00.")
    hypotheses = run_command(*command, "--n-best", 3).stdout.split()
    assert (hypotheses[0], len(set(hypotheses))) == (REFERENCE, 3)
    assert run_command(*command, "--greedy").stdout.startswith("i1 sh eng1")


def test_align_command_writes_textgrid_without_overwriting(
    trained_asr_run, demo_utterances, tmp_path
):
    command = ["align", trained_asr_run, demo_utterances[0].audio, demo_utterances[0].text]
    rows = [line.split("\t") for line in run_command(*command).stdout.splitlines()]
    assert "".join(text for _, _, _, text in rows) == REFERENCE
    command += ["--format", "textgrid", "-o", tmp_path]
    run_command(*command)
    word_tier = read_textgrid(tmp_path / "ma01_001.TextGrid")[1]
    assert "".join(label.text for label in word_tier.labels) == REFERENCE
    assert "already exists" in str(run_command(*command).exception)


def test_arpa_model_from_lm_command_changes_homophones(trained_asr_run, demo_utterances, tmp_path):
    text_path, arpa_path = tmp_path / "a.txt", tmp_path / "a.arpa"
    text_path.write_text("一生天天想等人吗。\n", encoding="utf-8")
    run_command("lm", text_path, "-o", arpa_path)
    result = run_command("transcribe", trained_asr_run, demo_utterances[0].audio, "--lm", arpa_path)
    assert result.stdout == "一生天天想等人吗\n"


def test_recogniser_rejects_options_that_checkpoint_does_not_support(
    format_1_directory, demo_utterances
):
    checkpoint, audio = format_1_directory / "asr.ckpt", demo_utterances[0].audio
    model = speechlab.load(checkpoint)
    with pytest.raises(speechlab.SpeechlabError, match="need a language model"):
        model.transcribe(audio, hotwords=["医生"])
    assert "--lm" in str(run_command("transcribe", checkpoint, audio, "--n-best", 2).exception)
    with pytest.raises(speechlab.SpeechlabError, match="wavenet_streaming"):
        model.stream()
