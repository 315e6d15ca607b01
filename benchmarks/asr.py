"""Accuracy and speed of the recogniser and its baselines. Keep the machine otherwise idle.

pip install -e ".[benchmarks]"
python benchmarks/asr.py --an4 DIR --aishell DIR

benchmarks/decoding.py reuses its two recognisers, if both get the same `--output`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import asr_baselines
import soundfile
import torch
import whisper_baseline
from common import add_output_option, describe_machine, measure_time, run_job

import speechlab
from speechlab.asr.models.vocabulary import tokenise_utterance
from speechlab.asr.scoring import count_errors
from speechlab.corpora.readers.registry import read_corpus

SAMPLE_RATE = 16000
ERROR_RATE_KEYS = ("test/greedy_cer", "test/greedy_wer", "test/cer", "test/wer", "test/token_error")


def train_recogniser(run_directory, minutes, *overrides):
    """Train for `minutes`, and return the metrics."""
    time_limit = f"trainer.max_time=00:00:00:{round(minutes * 60)}"
    return run_job("train", run_directory, "task=asr_wavenet", *overrides, time_limit)


def read_split(name, root, split):
    """Return the utterances of one split of a corpus."""
    utterances = read_corpus(name, root).utterances
    return [utterance for utterance in utterances if utterance.split == split]


def read_durations_s(utterances):
    """Return the duration of each utterance's audio file."""
    return [soundfile.info(utterance.audio).duration for utterance in utterances]


def measure_accuracy(arguments):
    """Train the three recognisers, and return their metrics by run name."""
    an4 = ["data=an4", f"data.root={arguments.an4}"]
    aishell = ["data=aishell", f"data.root={arguments.aishell}"]
    aishell.append(f"data.lm_text={arguments.aishell / 'lm_text.txt'}")
    classic = [*an4, "model=wavenet_classic", "data.lm_order=0"]
    output_directory = arguments.output
    return {
        "an4": train_recogniser(output_directory / "an4", arguments.minutes, *an4),
        "aishell": train_recogniser(output_directory / "aishell", arguments.minutes, *aishell),
        "an4_classic": train_recogniser(
            output_directory / "an4_classic", arguments.classic_minutes, *classic
        ),
    }


def measure_training_speed(arguments, runs):
    """Return audio seconds per second.

    The figures of `runs` include loading, augmentation, validation and checkpointing.
    """
    speeds = {}
    for name in ("an4", "aishell"):
        durations_s = read_durations_s(read_split(name, getattr(arguments, name), "train"))
        speeds[name] = {
            "ours": runs[name]["train/audio_s"] / runs[name]["train/seconds"],
            "classic_padded_to_batch": asr_baselines.measure_classic_training_speed(
                durations_s, False
            ),
            "classic_padded_to_corpus": asr_baselines.measure_classic_training_speed(
                durations_s, True
            ),
        }
    return speeds


def measure_transcription(arguments):
    """Return audio seconds per second from files to text, excluding model loading."""
    utterances = read_split("aishell", arguments.aishell, "test")
    paths = [utterance.audio for utterance in utterances]
    audio_s = sum(read_durations_s(utterances))
    wav_paths = [arguments.output / "wav" / f"{utterance.id}.wav" for utterance in utterances]
    wav_paths[0].parent.mkdir(exist_ok=True)
    for utterance, wav_path in zip(utterances, wav_paths, strict=True):
        soundfile.write(wav_path, utterance.read(SAMPLE_RATE), SAMPLE_RATE)

    model, whisper = speechlab.load(arguments.output / "aishell"), whisper_baseline.Whisper()
    list(model.transcribe_many(paths[:4]))
    whisper.transcribe_files(paths[:1])
    hypotheses, whisper_s = measure_time(lambda: whisper.transcribe_files(paths))
    pairs = [
        (tokenise_utterance(utterance, "phones"), asr_baselines.convert_to_phones(hypothesis))
        for utterance, hypothesis in zip(utterances, hypotheses, strict=True)
    ]
    command = [sys.executable, "-m", "speechlab", "transcribe", arguments.output / "aishell"]

    def measure_speed(transcribe_all):
        return audio_s / measure_time(lambda: list(transcribe_all()), 5)[1]

    return {
        "whisper_tiny_token_error": count_errors(pairs).rate,
        "whisper_tiny": audio_s / whisper_s,
        "ours": measure_speed(lambda: model.transcribe_many(paths, greedy=True)),
        "ours_from_wav": measure_speed(lambda: model.transcribe_many(wav_paths, greedy=True)),
        "ours_one_call_a_file": measure_speed(
            lambda: (model.transcribe(path, greedy=True) for path in paths)
        ),
        "one_file_process_s": measure_time(
            lambda: subprocess.check_output([*command, paths[0]]), 5
        )[1],
    }


def print_speedup(label, speed, baseline_speed):
    """Print two speeds and their ratio."""
    speedup = speed / baseline_speed
    print(f"{label}: {speed:,.0f} and {baseline_speed:.1f} audio seconds a second, {speedup:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--an4", type=Path, required=True)
    parser.add_argument("--aishell", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--classic-minutes", type=float, default=5 / torch.get_num_threads())
    add_output_option(parser)
    arguments = parser.parse_args()

    runs = measure_accuracy(arguments)
    results = {
        "machine": describe_machine(),
        "runs": runs,
        "training_speed": measure_training_speed(arguments, runs),
        "transcription": measure_transcription(arguments),
    }
    (arguments.output / "results.json").write_text(json.dumps(results, indent=2) + "\n")

    for name, metrics in runs.items():
        for key in ERROR_RATE_KEYS:
            if key in metrics:
                print(f"{name} {key}: {metrics[key]:.2%}")
    inference = results["transcription"]
    print(f"aishell test/token_error, whisper-tiny: {inference['whisper_tiny_token_error']:.2%}")
    for name, speeds in results["training_speed"].items():
        for key in ("classic_padded_to_batch", "classic_padded_to_corpus"):
            print_speedup(f"training on {name}, against {key}", speeds["ours"], speeds[key])
    for key in ("ours", "ours_from_wav", "ours_one_call_a_file"):
        label = f"transcription, {key}, against whisper-tiny"
        print_speedup(label, inference[key], inference["whisper_tiny"])
    print(f"one short file, including process start-up: {inference['one_file_process_s']:.2f} s")


if __name__ == "__main__":
    main()
