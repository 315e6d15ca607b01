"""Annotation against reference TextGrids, transcription after extraction, and proofreading.

python benchmarks/pipelines.py --data DIR --mandarin CKPT --english CKPT --extractor CKPT

`--data` contains sfc, aishell1 and an4. The recognisers are those of benchmarks/decoding.py, and
the extractor is the 8 kHz one with CAM++ of benchmarks/extraction.py.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from common import add_output_option, describe_machine, measure_time, run_job

import speechlab
from speechlab.asr.scoring import count_errors
from speechlab.corpora.praat import read_textgrid
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.splits import get_normalised_text
from speechlab.extraction.data.simulation import (
    Mixer,
    NoiseAndReverb,
    group_by_speaker,
    sample_trial_specs,
)
from speechlab.pipelines.annotation import annotate
from speechlab.pipelines.conversation import who_said_what
from speechlab.pipelines.proofreading import proofread

SAMPLE_RATE = 16000


def read_labels(path, tier_name):
    """Return the non-empty labels of one tier of a TextGrid."""
    tier = next(tier for tier in read_textgrid(path) if tier.name == tier_name)
    return [label for label in tier.labels if label.text]


def write_transcribed_corpus(directory, texts_by_audio):
    """Copy each recording into `directory` with its `.txt` file, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for audio_path, text in texts_by_audio.items():
        shutil.copyfile(audio_path, directory / audio_path.name)
        (directory / f"{audio_path.stem}.txt").write_text(text, encoding="utf-8")
    return directory


def train_prosody_model(run_directory, root):
    """Train on the TextGrids in `root`, and return the formatted test RMSE ratios."""
    metrics = run_job(
        "train", run_directory, "task=prosody_sfc", "data=textgrid", f"data.root={root}"
    )
    return "pitch {:.3f}, duration {:.3f}".format(
        metrics["test/f0_rmse_ratio"], metrics["test/duration_rmse_ratio"]
    )


def read_an4_split(options):
    """Return the AN4 utterances of `--split`."""
    utterances = read_corpus("an4", options.data / "an4").utterances
    return [utterance for utterance in utterances if utterance.split == options.split]


def benchmark_annotation(options):
    """Compare flat-start and recogniser-constrained annotation with the supplied TextGrids."""
    reference_directory, output = options.data / "sfc" / "mandarin", options.output
    texts = {
        path.with_suffix(".opus"): " ".join(word.text for word in read_labels(path, "TRANSLATION"))
        for path in sorted(reference_directory.glob("*.TextGrid"))
    }
    input_directory = write_transcribed_corpus(output / "plain", texts)
    shutil.copyfile(reference_directory / "test_ids.txt", input_directory / "test_ids.txt")
    scores = train_prosody_model(output / "supplied_fit", reference_directory)
    print(f"Supplied TextGrids: {scores}")
    for name, recogniser in (("flat", None), ("guided", speechlab.load(options.mandarin))):
        corpus, seconds = measure_time(
            partial(annotate, input_directory, output / name, recogniser)
        )
        onset_errors_s = [
            abs(predicted.start_s - reference.start_s)
            for utterance in corpus.utterances
            for predicted, reference in zip(
                read_labels(utterance.annotation, "syllables"),
                read_labels(reference_directory / utterance.annotation.name, "SYLL"),
                strict=True,
            )
        ]
        scores = train_prosody_model(output / f"{name}_fit", output / name)
        print(
            f"{name}: {len(corpus.utterances)} in {seconds:.0f} s; median syllable onset error "
            f"{1000 * np.median(onset_errors_s):.0f} ms, "
            f"{np.mean(np.less(onset_errors_s, 0.05)):.0%} within 50 ms; {scores}"
        )


def benchmark_second_speaker(options):
    """Annotate an AISHELL speaker who has no TextGrids, and train a prosody model on them."""
    utterances = group_by_speaker(read_corpus("aishell", options.data / "aishell1").utterances)[
        "S0252"
    ]
    texts = {utterance.audio: utterance.text for utterance in utterances}
    input_directory = write_transcribed_corpus(options.output / "second_plain", texts)
    corpus = annotate(input_directory, options.output / "second")
    scores = train_prosody_model(options.output / "second_fit", options.output / "second")
    print(f"S0252: {len(corpus.utterances)} of {len(utterances)} annotated; {scores}")


def benchmark_mixtures(options):
    """Score the transcription of two-speaker AN4 mixtures, with and without extraction."""
    recogniser, extractor = map(speechlab.load, (options.english, options.extractor))
    mixer = Mixer(SAMPLE_RATE, "max", NoiseAndReverb(SAMPLE_RATE, None, None, [5, 25]), seed=1)
    utterances = read_an4_split(options)
    speakers = group_by_speaker(utterances)
    pairs_by_condition, is_empty = {"clean": [], "mixed": [], "extracted": []}, []
    for trial in sample_trial_specs(utterances, 60, "full", 1, "test"):
        if not trial.condition.startswith("2T"):
            continue
        target, mixture = (
            trial.mixture.sources[trial.source_index],
            (mixer.render_mixture(trial), SAMPLE_RATE),
        )
        enrolment = [u.audio for u in speakers[trial.enrolment.speaker] if u != target][:3]
        extracted = who_said_what(recogniser, mixture, extractor=extractor, enrolment=enrolment)
        if trial.condition == "2T-AT":
            is_empty.append(not extracted.text)
            continue
        transcripts = recogniser.transcribe(target.audio), recogniser.transcribe(mixture), extracted
        for pairs, transcript in zip(pairs_by_condition.values(), transcripts, strict=True):
            pairs.append((get_normalised_text(target), transcript.text.lower()))
    for condition, pairs in pairs_by_condition.items():
        cer = count_errors(pairs).rate
        wer = count_errors((reference.split(), text.split()) for reference, text in pairs).rate
        print(f"{len(pairs)} targets, {condition}: CER {cer:.1%}, WER {wer:.1%}")
    print(f"The transcript is empty for {np.mean(is_empty):.0%} of {len(is_empty)} absent targets")


def benchmark_turns(options):
    """Score speaker labels on alternating turns that the identifier was not trained on."""
    root = options.data / "aishell1"
    overrides = ["data=aishell", f"data.root={root}", "data.limit=60"]
    run_job("train", options.output / "identifier", "task=speaker_gmm", *overrides)
    split = "test" if options.split == "test" else "val"
    speakers = group_by_speaker(
        [u for u in read_corpus("aishell", root).utterances if u.split == split]
    )
    turns = [utterance for pair in zip(*speakers.values(), strict=False) for utterance in pair]
    waveforms = [utterance.read(SAMPLE_RATE) for utterance in turns]
    samples = np.concatenate(waveforms)
    recogniser, identifier = map(speechlab.load, (options.mandarin, options.output / "identifier"))
    labelled = who_said_what(recogniser, samples, SAMPLE_RATE, identifier)
    unlabelled = recogniser.transcribe(samples, SAMPLE_RATE)
    ends_s = np.cumsum([len(waveform) / SAMPLE_RATE for waveform in waveforms])
    is_correct = [
        word.speaker == turns[np.searchsorted(ends_s, word.start_s)].speaker
        for word in labelled.words
    ]
    reference = "".join(map(get_normalised_text, turns))
    print(
        f"{len(turns)} turns: {np.mean(is_correct):.1%} of the characters have the correct "
        f"speaker; CER {count_errors([(reference, labelled.text)]).rate:.1%}, and without "
        f"speaker labels {count_errors([(reference, unlabelled.text)]).rate:.1%}"
    )


def benchmark_proofreading(options):
    """Measure the detection rate for one substituted word, and the false alarm rate."""
    recogniser, utterances = speechlab.load(options.english), read_an4_split(options)[:130]
    vocabulary = sorted({word for u in utterances for word in get_normalised_text(u).split()})
    rng = np.random.default_rng(0)
    false_alarms, detections = [], []
    for utterance in utterances:
        words = get_normalised_text(utterance).split()
        differences = proofread(recogniser, utterance.audio, " ".join(words)).differences
        false_alarms.append(bool(differences))
        index = rng.integers(len(words))
        words[index] = rng.choice([word for word in vocabulary if word not in words])
        differences = proofread(recogniser, utterance.audio, " ".join(words)).differences
        detections.append(any(words[index] in d.written.split() for d in differences))
    print(f"A substituted word is marked in {np.mean(detections):.0%} of {len(detections)} prompts")
    print(f"A difference is marked in {np.mean(false_alarms):.0%} of the correct prompts")


BENCHMARKS = {
    "annotation": benchmark_annotation,
    "second_speaker": benchmark_second_speaker,
    "mixtures": benchmark_mixtures,
    "turns": benchmark_turns,
    "proofreading": benchmark_proofreading,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--data", "--mandarin", "--english", "--extractor"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument(
        "--split", choices=("train", "test"), default="test", help="use train for tuning"
    )
    add_output_option(parser)
    options = parser.parse_args()
    print(describe_machine())
    for name in options.parts:
        BENCHMARKS[name](options)


if __name__ == "__main__":
    main()
