"""Train every task briefly on CUDA, check it against the CPU, and time it beside its baseline.

python benchmarks/gpu.py [--thchs30 DIR]

It needs only the demo corpus. `--device cpu --steps 10` rehearses it without a GPU.
"""

import argparse
import math
import random
from pathlib import Path

import asr_baselines
import numpy as np
import prosody_baseline
import speaker_id
import torch
from common import add_output_option, describe_machine, measure_time, run_job

import speechlab
from speechlab.corpora.readers.registry import read_corpus
from speechlab.prosody.datamodule import ProsodyData

# The overrides, the score, and how far it may differ for one checkpoint and for two runs.
TASKS = {
    "asr_wavenet": (["data.units=phones", "trainer.max_steps={}"], "test/loss", 0.01, 0.3),
    "speaker_extraction": (
        ["data.val_mixtures=5", "data.test_mixtures=10", "trainer.max_steps={}"],
        "test/si_sdri",
        0.1,
        1.5,
    ),
    "speaker_gmm": (["data.limit=120"], "test/accuracy", 0.02, 0.1),
    "tts_forest": (["data.limit=60"], "test/mcd", 0.02, 0.2),
    "tts_neural": (["data.limit=60", "trainer.max_steps={}"], "test/mcd", 0.02, 0.3),
    "prosody_sfc": (["data.language=swahili"], "test/f0_rmse_st", 0.01, 0.1),
}


def train_model(options, name, *overrides, device=None):
    settings = ["task.validations=1", "logger.mode=disabled", *overrides]
    # With a cache of its own, so that each device computes its features.
    settings.append(f"data.cache_dir={options.output / 'cache' / (device or options.device)}")
    return run_job("train", options.output / name, *settings, device=device or options.device)


def compute_throughput(metrics):
    return metrics["train/audio_s"] / metrics["train/seconds"]


def check_task(options, task):
    overrides, score, same_model, same_run = TASKS[task]
    settings = [f"task={task}", *(override.format(options.steps) for override in overrides)]
    metrics, on_cpu = (
        train_model(options, task, *settings),
        train_model(options, f"{task}_cpu", *settings, device="cpu"),
    )
    checkpoint = f"ckpt={options.output / task}"
    evaluated_on_cpu = run_job(
        "evaluate", options.output / f"{task}_moved", checkpoint, "logger.mode=disabled"
    )
    agrees = math.isclose(metrics[score], evaluated_on_cpu[score], abs_tol=same_model)
    agrees &= math.isclose(metrics[score], on_cpu[score], abs_tol=same_run)
    print(
        f"{task}: {score} {metrics[score]:.3f}; "
        f"its checkpoint on the CPU {evaluated_on_cpu[score]:.3f}; "
        f"trained on the CPU {on_cpu[score]:.3f}. {'Agrees' if agrees else 'DIFFERS'}. "
        f"{metrics['train/seconds']} s, and on the CPU {on_cpu['train/seconds']} s"
    )
    if task in BASELINES:
        label, ratio = BASELINES[task](options, settings, metrics)
        print(f"  {ratio:.1f}x {label}", flush=True)
    return agrees


def compare_with_classic(options, *_):
    """Both get about the same audio a batch, and enough of it to fill a GPU."""
    batch_s = 240 if options.device == "cuda" else 24
    corpus = "thchs30" if options.thchs30 else "demo"
    settings = ["task=asr_wavenet", f"data={corpus}", "data.units=phones", "data.limit=3000"]
    settings += [f"data.root={options.thchs30}"] if options.thchs30 else []
    settings += [f"data.batch_s={batch_s}", f"trainer.max_steps={10 * options.steps}"]
    metrics = train_model(options, "asr_speed", *settings)
    utterances = random.Random(0).sample(read_corpus(corpus, options.thchs30).utterances, 300)
    durations_s = [len(utterance.read(16000)) / 16000 for utterance in utterances]
    size = round(batch_s / np.mean(durations_s))
    baseline = asr_baselines.measure_classic_training_speed(
        durations_s, False, size, 5, options.device
    )
    throughput = compute_throughput(metrics)
    label = f"the classic network in float32 (goal: 10): {throughput:,.0f} and {baseline:,.0f} s/s"
    return label, throughput / baseline


def compare_with_spex(options, settings, metrics):
    short = [
        f"trainer.max_steps={options.steps // 10}",
        "data.val_mixtures=1",
        "data.test_mixtures=1",
    ]
    baseline = train_model(
        options, "spex", *settings, "model=spex_plus", "trainer.precision=32", *short
    )
    return "SpEx+ in float32", compute_throughput(metrics) / compute_throughput(baseline)


def compare_with_float32(options, settings, metrics):
    baseline = train_model(options, "neural_float32", *settings, "trainer.precision=32")
    return "itself in float32", compute_throughput(metrics) / compute_throughput(baseline)


def compare_with_scikit_learn_em(options, *_):
    frames = {}
    for utterance in read_corpus("demo").utterances:
        frames.setdefault(utterance.speaker, []).append(speaker_id.compute_mfcc(utterance.audio))
    frames = {name: np.concatenate(parts) for name, parts in frames.items()}
    _, baseline_s = measure_time(lambda: speaker_id.fit_baseline(frames, 32))
    _, speechlab_s = measure_time(
        lambda: speaker_id.fit_speechlab_gmms(frames, 32, device=options.device), 3
    )
    return "scikit-learn's EM, each to convergence", baseline_s / speechlab_s


def compare_with_scikit_learn_loop(options, _, metrics):
    run_directory = options.output / "prosody_sfc"
    model, corpus = speechlab.load(run_directory), read_corpus("demo", language="swahili")
    data = ProsodyData(corpus, None, 1, None, 16000, run_directory, None, "robust", model.points)
    data.prepare(model)
    rows = model.build_batch(
        [measurement.annotation for measurement in data.get_measurements("train")]
    )
    observed = np.concatenate(
        [
            model.compute_targets(measurement, data.references_hz[measurement.speaker])
            for measurement in data.get_measurements("train")
        ]
    )
    _, baseline_s = measure_time(lambda: [*prosody_baseline.iterate_regressors(rows, observed)])
    ratio = baseline_s / max(metrics["train/seconds"], 0.1)
    return "the classic loop on scikit-learn, which has no context", ratio


BASELINES = {
    "asr_wavenet": compare_with_classic,
    "speaker_extraction": compare_with_spex,
    "speaker_gmm": compare_with_scikit_learn_em,
    "tts_neural": compare_with_float32,
    "prosody_sfc": compare_with_scikit_learn_loop,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--thchs30", type=Path, help="the corpus, or make_spoken_thchs30.py's")
    add_output_option(parser)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA GPU.")
    print(
        describe_machine(), torch.cuda.get_device_name() if options.device == "cuda" else "no GPU"
    )
    agreements = [check_task(options, task) for task in options.tasks]
    if options.thchs30:
        settings = ["experiment=thchs30", f"data.root={options.thchs30}", "trainer.max_epochs=3"]
        metrics = train_model(options, "thchs30", *settings)
        waiting = metrics["train/waiting_s"] / metrics["train/seconds"]
        epoch_s = metrics["train/seconds"] / 3
        print(f"An epoch of THCHS-30: {epoch_s:.1f} s (goal: 15), {waiting:.0%} waiting")
    raise SystemExit(not all(agreements))


if __name__ == "__main__":
    main()
