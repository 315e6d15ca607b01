"""The extractor's accuracy, and its speed against SpEx+, in one run on an idle machine.

python benchmarks/extraction.py --librispeech DIR --speakers DIR --trials DIR

`--speakers` has a directory for each further training speaker. `--trials` contains test lists of
LibriSpeech's test speakers. docs/benchmarks.md describes them.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from common import add_output_option, describe_machine, measure_time, run_job

import speechlab
from speechlab.corpora.readers.registry import read_corpus
from speechlab.extraction import scoring
from speechlab.extraction.data.simulation import group_by_speaker
from speechlab.extraction.data.trials import locate_trial_files
from speechlab.extraction.models.spex_plus import SpExPlus

TRAINING_MINUTES = {8000: 60, 16000: 15}  # by sample rate
PARTS = ("train", "command", "accuracy", "turns", "losses", "speed")
VARIANTS = ("plain", "campplus")
METRICS = ["si_sdri", "2T-PT/si_sdri_same_sex", "2T-PT/si_sdri_different_sex", "1T-PT/si_sdr"]
METRICS += ["2T-PT/si_sdri_before_muting", "2T-PT/stoi", "2T-PT/pesq"]
METRICS += ["2T-PT/muted", "1T-PT/muted", "1T-AT/silent", "2T-AT/silent"]
METRICS += ["2T-PT/level_error_db", "2T-PT/wrong_speaker", "presence_eer"]
LOSS_METRICS = ["si_sdri", "1T-PT/si_sdr", "2T-PT/level_error_db"]
TURN_TRIAL_COUNT = 100
TURN_S, MIDDLE_S, MARGIN_S = 3, 5, 0.5


def train_extractor(arguments, name, *overrides):
    """Train on both corpora into the output subdirectory `name`, and return the metrics."""
    data = ["data=librispeech", f"data.root=[{arguments.librispeech},{arguments.speakers}]"]
    data += ["data.formats=[librispeech,folders]", "+trainer.limit_test_batches=0"]
    return run_job("train", arguments.output / name, "task=speaker_extraction", *data, *overrides)


def train_variants(arguments, sample_rate):
    """Train at `sample_rate` without an embedding, and then add one."""
    max_time = f"trainer.max_time=00:00:{TRAINING_MINUTES[sample_rate]}:00"
    name = f"{sample_rate}_plain"
    metrics = train_extractor(arguments, name, f"data.sample_rate={sample_rate}", max_time)
    print(f"{sample_rate} Hz, {metrics['train/steps']} steps")
    overrides = [
        f"init_from={arguments.output / name}",
        "trainer.max_steps=0",
        "embedding=campplus",
    ]
    if arguments.embedding_model:
        overrides.append(f"embedding.model_path={arguments.embedding_model}")
    train_extractor(arguments, f"{sample_rate}_campplus", *overrides)


def measure_accuracy(arguments, name):
    """Print the metrics of the run `name` on the test lists."""
    directory = arguments.output / f"{name}_trials"
    data = ["data=extraction_lists", f"data.root={arguments.trials}"]
    run_job("evaluate", directory, f"ckpt={arguments.output / name}", *data)
    sexes = {u.speaker: u.sex for u in read_corpus("librispeech", arguments.librispeech).utterances}
    results = []
    for line in (directory / "trials.jsonl").read_text().splitlines():
        result = scoring.TrialScores(**json.loads(line))
        first, second, _ = re.findall(r"(\d+)-\d+-\d+", result.key)
        results.append(replace(result, same_sex=sexes[first] == sexes[second]))
    metrics = scoring.summarise_trials(results)
    print(name, {metric: round(metrics[metric], 3) for metric in METRICS if metric in metrics})


def measure_turns(arguments, name):
    """Print how often another speaker's turn between two of the target's is silent."""
    extractor, rng = speechlab.load(arguments.output / name), np.random.default_rng(0)
    rate = extractor.sample_rate
    utterances = read_corpus("librispeech", arguments.librispeech).utterances
    test = [u for u in utterances if u.split == "test"]
    long_test = [u for u in test if soundfile.info(u.audio).duration >= 2 * TURN_S]
    speakers = [group for group in group_by_speaker(long_test).values() if len(group) > 1]
    outcomes = []
    for _ in range(TURN_TRIAL_COUNT):
        own, other = (speakers[index] for index in rng.choice(len(speakers), 2, replace=False))
        target, enrolment = (own[index].read(rate) for index in rng.choice(len(own), 2, False))
        middle = other[rng.integers(len(other))].read(rate)[: MIDDLE_S * rate]
        first, last = target[: 2 * TURN_S * rate].reshape(2, -1)
        samples = np.concatenate([first, middle * target.std() / middle.std(), last])
        output = extractor.extract(samples, enrolment[: 8 * rate], rate).samples
        edges_s = np.cumsum([0, TURN_S, MIDDLE_S, TURN_S])
        spans = (np.column_stack([edges_s[:-1] + MARGIN_S, edges_s[1:] - MARGIN_S]) * rate).astype(
            int
        )
        outcomes.append([output[a:b].std() < 0.1 * samples[a:b].std() for a, b in spans])
    first_muted, middle_silent, last_muted = np.mean(outcomes, 0)
    muted = (first_muted + last_muted) / 2
    print(f"{name}: middle turns silent {middle_silent:.0%}, the target's turns muted {muted:.1%}")


def compare_losses(arguments):
    """Print the validation metrics of a short training with each loss."""
    overrides = ["data.sample_rate=8000", "trainer.max_steps=400"]
    overrides += ["task.validations=1", "model.channels=128"]
    for loss in ("capped_snr", "se_si_sdr"):
        metrics = train_extractor(arguments, loss, f"optimizer.loss={loss}", *overrides)
        rounded = {name: round(metrics[f"val/{name}"], 3) for name in LOSS_METRICS}
        print(f"{loss}, on validation:", rounded)


def run_extractor(extractor, inputs):
    """Return the output of `extract` for each (mixture, enrolment)."""
    return [extractor.extract(*pair, extractor.sample_rate).samples for pair in inputs]


def run_spex_plus(network, inputs):
    """Return the output of `network` for each (mixture, enrolment)."""
    return [
        network(torch.tensor(mixture)[None], network.embed_speaker(torch.tensor(enrolment)[None]))
        for mixture, enrolment in inputs
    ]


@torch.inference_mode()
def compare_inference_speed(arguments, trials):
    """Time all of `extract` against the SpEx+ network alone, with random weights, on one thread."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    for sample_rate in arguments.rates:
        spex_plus = SpExPlus(sample_rate, 256, 4, 101).eval()
        clips = [trial.read_signals(sample_rate)[:2] for trial in trials[:12:2]]
        concatenated = np.concatenate([mixture for mixture, _ in clips])
        workloads = {"clips": clips, "one recording": [(concatenated, clips[0][1])]}
        for name, inputs in workloads.items():
            audio_s = sum(len(mixture) for mixture, _ in inputs) / sample_rate
            _, spex_plus_s = measure_time(partial(run_spex_plus, spex_plus, inputs))
            for variant in arguments.variants:
                extractor = speechlab.load(arguments.output / f"{sample_rate}_{variant}")
                _, extractor_s = measure_time(partial(run_extractor, extractor, inputs), 3)
                print(
                    f"{sample_rate} Hz, {variant}, {name} of {audio_s:.0f} s, times real time on a "
                    f"core: {audio_s / extractor_s:.0f} and {audio_s / spex_plus_s:.1f}, "
                    f"{spex_plus_s / extractor_s:.1f}x"
                )
    torch.set_num_threads(thread_count)


def measure_extract_command(arguments, trials):
    """Print the wall time and peak memory of `speechlab extract` on a clip and on one hour."""
    hour_path, output_path = arguments.output / "hour.wav", arguments.output / "extracted.wav"
    samples = np.concatenate([trial.mixture.read(8000) for trial in trials[:40]])
    stereo = np.stack([soxr.resample(samples, 8000, 44100) / 2] * 2, 1)
    with soundfile.SoundFile(hour_path, "w", 44100, 2) as file:
        while file.frames < 3600 * 44100:
            file.write(stereo[: 3600 * 44100 - file.frames])
    prefix = [sys.executable, "-m", "speechlab", "extract", arguments.output / "16000_campplus"]
    for name, path in {"a clip": trials[0].mixture.audio, "an hour": hour_path}.items():
        command = [*prefix, path, "--enrolment", trials[0].enrolment.audio, "-o", output_path]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        (_, status, usage), seconds = measure_time(partial(os.wait4, process.pid, 0))
        assert status == 0
        print(f"extract {name}, whole process: {seconds:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB")
    hour_path.unlink()
    output_path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--librispeech", "--speakers", "--trials"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--embedding-model", type=Path, help="CAM++, in place of its download")
    parser.add_argument("--rates", nargs="+", type=int, default=list(TRAINING_MINUTES))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    add_output_option(parser)
    arguments = parser.parse_args()
    print(describe_machine())
    corpus = read_corpus("extraction_lists", arguments.trials / "2T-PT")
    trials = locate_trial_files(corpus.trials, None, corpus.diagnostics)
    for sample_rate in arguments.rates if "train" in arguments.parts else []:
        train_variants(arguments, sample_rate)
    if "command" in arguments.parts:  # early, as a child process inherits the parent's peak memory
        measure_extract_command(arguments, trials)
    for sample_rate in arguments.rates:
        for variant in arguments.variants:
            if "accuracy" in arguments.parts:
                measure_accuracy(arguments, f"{sample_rate}_{variant}")
            if "turns" in arguments.parts:
                measure_turns(arguments, f"{sample_rate}_{variant}")
    if "losses" in arguments.parts:
        compare_losses(arguments)
    if "speed" in arguments.parts:
        compare_inference_speed(arguments, trials)


if __name__ == "__main__":
    main()
