"""Benchmark the identifier against librosa and scikit-learn, and against its embedding alone.

python benchmarks/speaker_id.py --lists DIR --chapters DIR --many DIR [--embedding-model FILE]

Run it on an idle machine. `--lists` and `--chapters` are in the `speaker_lists` format, the first
with an `open_set` subdirectory in that format. `--many` is a LibriSpeech root. docs/benchmarks.md
describes them.
"""

import argparse
import json
import resource
import subprocess
import sys
import warnings
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import librosa
import numpy as np
import torch
from common import add_output_option, describe_machine, measure_time, run_job
from sklearn.mixture import GaussianMixture

import speechlab
from speechlab.core.detection import DetectionCurve
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.splits import hash_to_fraction
from speechlab.embedding.loading import load_embedder
from speechlab.speaker_id.models.em import EM, initialise_with_k_means
from speechlab.speaker_id.models.gmm import DiagonalMixtures

PARTS = ["scaling", "accuracy", "em", "scoring"]  # the last uses the models of "accuracy"
SAMPLE_RATE = 16000
COMPONENT_COUNTS = (8, 20, 70, 120, 170)
VARIANCE_FLOOR = 1e-3  # as a fraction of each feature's variance
LIKELIHOOD_TOLERANCE = 0.1  # nats per frame
REJECTION_RATE = 0.97  # of impostors, at the threshold of `accepted_at_97`


def compute_mfcc(path):
    """Return librosa's (frames, 20) MFCCs of an audio file."""
    samples, _ = librosa.load(path, sr=SAMPLE_RATE)
    return librosa.feature.mfcc(
        y=samples, sr=SAMPLE_RATE, n_mfcc=20, n_mels=40, n_fft=320, hop_length=160
    ).T


def read_speaker_lists(root):
    """Return each speaker's training MFCCs, and each test list's utterances."""
    frames, test_lists = defaultdict(list), defaultdict(list)
    for utterance in read_corpus("speaker_lists", root).utterances:
        if utterance.test_list:
            test_lists[utterance.test_list].append(utterance)
        else:
            frames[utterance.speaker].append(compute_mfcc(utterance.audio))
    return {speaker: np.concatenate(parts) for speaker, parts in frames.items()}, test_lists


def fit_baseline(frames, component_count, **options):
    """Return a scikit-learn GMM per speaker. It needs float64 at the larger component counts."""
    options |= {"covariance_type": "diag", "max_iter": 500, "random_state": 1}
    return [
        GaussianMixture(component_count, **options).fit(x.astype(float)) for x in frames.values()
    ]


def score_baseline(models, features):
    """Return the (recordings, speakers) mean log-likelihoods."""
    return np.array([[model.score(x) for model in models] for x in features])


def compute_list_metrics(name, scores, utterances, speakers):
    """Return the metrics of a test list's (utterances, speakers) scores, keyed as in a run."""
    is_target = np.array([u.speaker for u in utterances])[:, None] == np.array(speakers)
    is_enrolled, best_scores = is_target.any(1), scores.max(1)
    is_correct = scores[is_target] == best_scores[is_enrolled]
    metrics = {
        "accuracy": is_correct.mean(),
        "eer": DetectionCurve.from_scores(scores[is_target], scores[~is_target]).eer,
    }
    if not is_enrolled.all():
        enrolled_scores, impostor_scores = best_scores[is_enrolled], best_scores[~is_enrolled]
        metrics["open_set_eer"] = DetectionCurve.from_scores(enrolled_scores, impostor_scores).eer
        metrics["accepted_at_97"] = compute_acceptance(enrolled_scores, is_correct, impostor_scores)
    return {f"test/{name}/{key}": value for key, value in metrics.items()}


def compute_acceptance(enrolled_scores, is_correct, impostor_scores):
    """Return the fraction that is correctly accepted when `REJECTION_RATE` of impostors are not."""
    threshold = np.quantile(impostor_scores, REJECTION_RATE, method="inverted_cdf")
    return np.mean(is_correct & (enrolled_scores > threshold))


def evaluate_baseline(root):
    """Return the scikit-learn system's metrics."""
    frames, test_lists = read_speaker_lists(root)
    models, metrics = fit_baseline(frames, 8), {}
    for name, utterances in test_lists.items():
        scores = score_baseline(models, [compute_mfcc(u.audio) for u in utterances])
        metrics |= compute_list_metrics(name, scores, utterances, list(frames))
    return metrics


def evaluate_embedding(root, embed_file):
    """Return the metrics of the cosine similarity to each speaker's mean embedding."""
    embeddings, test_lists, metrics = defaultdict(list), defaultdict(list), {}
    for utterance in read_corpus("speaker_lists", root).utterances:
        if utterance.test_list:
            test_lists[utterance.test_list].append(utterance)
        else:
            embeddings[utterance.speaker].append(embed_file(utterance.audio.resolve()))
    means = np.stack([np.mean(rows, 0) for rows in embeddings.values()])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    for name, utterances in test_lists.items():
        scores = np.stack([embed_file(u.audio.resolve()) for u in utterances]) @ means.T
        metrics |= compute_list_metrics(name, scores, utterances, list(embeddings))
    return metrics


def evaluate_acceptance(run_directory):
    """Return `accepted_at_97` for each test list of an open-set run, by its confidences."""
    speakers, metrics = speechlab.load(run_directory).speakers, {}
    rows = [*map(json.loads, (run_directory / "decisions.jsonl").read_text().splitlines())]
    for name in {row["list"] for row in rows}:
        enrolled = [row for row in rows if row["list"] == name and row["truth"] in speakers]
        metrics[f"test/{name}/accepted_at_97"] = compute_acceptance(
            np.array([row["confidence"] for row in enrolled]),
            np.array([row["best"] == row["truth"] for row in enrolled]),
            [r["confidence"] for r in rows if r["list"] == name and r["truth"] not in speakers],
        )
    return metrics


def train_with_empty_cache(arguments, name, *overrides):
    """Return a run's metrics and seconds, including its feature extraction."""
    cache_override = f"data.cache_dir={arguments.output / 'cache' / name}"
    return measure_time(
        lambda: run_job("train", arguments.output / name, *overrides, cache_override)
    )


def benchmark_accuracy(arguments):
    """Print the metrics of three of our systems, of the embedding alone and of scikit-learn."""
    roots = {
        "lists": arguments.lists,
        "open_set": arguments.lists / "open_set",
        "chapters": arguments.chapters,
    }
    model_path = arguments.embedding_model
    embedding = ["embedding=campplus", f"embedding.model_path={model_path or 'null'}"]
    systems = {
        "default": ["task=speaker_gmm"],
        "embedding": ["task=speaker_gmm", *embedding],
        "baseline": ["experiment=speaker_baseline"],
    }
    embed_file = cache(load_embedder(model_path).embed)
    for name, root in roots.items():
        columns = {}
        for system, overrides in systems.items():
            data = ["data=speaker_lists", f"data.root={root}"]
            run_name = f"{name}_{system}"
            columns[system], seconds = train_with_empty_cache(
                arguments, run_name, *overrides, *data
            )
            print(f"{run_name}: the whole command took {seconds:.1f} s")
            if name == "open_set":
                columns[system] |= evaluate_acceptance(arguments.output / run_name)
        columns["embedding alone"] = evaluate_embedding(root, embed_file)
        columns["scikit-learn"] = evaluate_baseline(root)
        metric_names = ["accuracy"]
        if name == "open_set":
            metric_names += ["eer", "open_set_eer", "accepted_at_97", "named", "strangers_rejected"]
        for key in columns["default"]:
            if key.count("/") == 2 and key.split("/")[2] in metric_names:
                cells = (f"{label} {row[key]:.1%}" for label, row in columns.items() if key in row)
                print(f"  {key}: {', '.join(cells)}", flush=True)


def fit_speechlab_gmms(frames, component_count, target=np.inf, device="cpu"):
    """Return the GMMs and their log-likelihood, after EM to convergence or up to `target`."""
    torch.manual_seed(1)
    sources = {row: x[:, None].view for row, x in enumerate(frames.values())}
    mixtures = DiagonalMixtures(len(sources), 1, component_count, 20, VARIANCE_FLOOR).to(device)
    mixtures.fit_normalisation(
        torch.from_numpy(np.concatenate([s()[::8] for s in sources.values()]))
    )
    initialise_with_k_means(mixtures, sources)
    em = EM(mixtures, sources, tolerance=1e-3)
    while (likelihood := float(em.run_iteration())) < target and not em.has_converged:
        pass
    return mixtures, likelihood


def benchmark_em(frames):
    """Print EM times. Features have unit variance, so the floor and objective are the same."""
    std = np.concatenate(list(frames.values())).std(0)
    frames = {speaker: x / std for speaker, x in frames.items()}
    for component_count in COMPONENT_COUNTS:
        fit_reference = partial(fit_baseline, frames, component_count, reg_covar=VARIANCE_FLOOR)
        models, baseline_s = measure_time(fit_reference, 3)
        baseline = np.mean([m.score(x) for m, x in zip(models, frames.values(), strict=True)])
        target = baseline - LIKELIHOOD_TOLERANCE
        (_, reached), reached_s = measure_time(
            partial(fit_speechlab_gmms, frames, component_count, target), 3
        )
        (_, final), final_s = measure_time(partial(fit_speechlab_gmms, frames, component_count), 3)
        print(
            f"EM, {component_count} Gaussians: scikit-learn {baseline:.2f} in {baseline_s:.2f} s; "
            f"speechlab {reached:.2f} in {reached_s:.3f} s, {baseline_s / reached_s:.1f}x"
            f"{'' if reached >= target else ' (NOT REACHED)'}; "
            f"converged {final:.2f} in {final_s:.3f} s, {baseline_s / final_s:.1f}x"
        )


@torch.no_grad()
def benchmark_scoring(arguments, frames, utterances):
    """Print the times of scoring MFCCs, of identifying files, and of two commands."""
    paths = [utterance.audio for utterance in utterances]
    features, models = [compute_mfcc(path) for path in paths], fit_baseline(frames, 8)
    mixtures, _ = fit_speechlab_gmms(frames, 8)

    def score_batched():
        likelihoods = mixtures(torch.from_numpy(np.concatenate(features))[:, None])[0]
        starts = np.cumsum([0, *map(len, features[:-1])])
        return np.add.reduceat(likelihoods.numpy(), starts, axis=1)

    baseline_s = measure_time(lambda: score_baseline(models, features), 5)[1]
    speechlab_s = measure_time(score_batched, 25)[1]
    print(
        f"scoring {len(paths)} files' MFCCs: {speechlab_s:.4f} and {baseline_s:.3f} s, "
        f"{baseline_s / speechlab_s:.0f}x"
    )
    baseline_s = measure_time(lambda: score_baseline(models, map(compute_mfcc, paths)), 3)[1]
    for name in ("lists_baseline", "lists_default", "lists_embedding"):
        model = speechlab.load(arguments.output / name)
        batched_s = measure_time(lambda model=model: list(model.identify_many(paths)), 3)[1]
        sequential_s = measure_time(lambda model=model: list(map(model.identify, paths)), 3)[1]
        print(
            f"from files, {name}: {batched_s:.2f} s, or {sequential_s:.2f} s file by file; "
            f"baseline {baseline_s:.2f} s, {baseline_s / batched_s:.1f}x"
        )
    command = [sys.executable, "-m", "speechlab"]
    identify = [*command, "identify", arguments.output / "lists_default", paths[0]]
    _, identify_s = measure_time(lambda: subprocess.check_output(identify), 3)
    print(f"identify, whole process: {identify_s:.1f} s")
    output_path = arguments.output / "enrolled.ckpt"
    output_path.unlink(missing_ok=True)
    enroll = [
        *command,
        "enroll",
        arguments.output / "lists_default",
        "new",
        *paths[:10],
        "-o",
        output_path,
    ]
    _, enroll_s = measure_time(lambda: subprocess.check_call(enroll))
    print(f"enroll 10 files, whole process: {enroll_s:.1f} s")


def select_speaker_recordings(root):
    """Return the path of one training recording for each LibriSpeech speaker."""
    utterances = read_corpus("librispeech", root).utterances
    return {u.speaker: u.audio for u in utterances if u.split == "train"}


def benchmark_impostor_rejection(arguments):
    """Print the rejection rate for impostors from another corpus."""
    paths = select_speaker_recordings(arguments.many).values()
    for name in ("open_set_default", "open_set_embedding"):
        results = speechlab.load(arguments.output / name).identify_many(paths)
        rate = np.mean([not result.speaker for result in results])
        print(f"{name}: {rate:.1%} of {len(paths)} impostors rejected", flush=True)


def benchmark_scaling(arguments):
    """Print time and memory by speaker count. Runs grow, so the children's peak is the latest."""
    recordings = select_speaker_recordings(arguments.many)
    for count in (25, 250):
        rows = [
            f"{recordings[s].absolute()}\t{s}" for s in sorted(recordings, key=hash_to_fraction)
        ]
        manifest_path = arguments.output / f"{count}.tsv"
        manifest_path.write_text("\n".join(["audio\tspeaker", *rows[:count]]), encoding="utf-8")
        data = ["data=manifest", f"data.root={manifest_path}"]
        scores, seconds = train_with_empty_cache(
            arguments, f"{count}_speakers", "task=speaker_gmm", *data
        )
        peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{count} speakers: {seconds:.0f} s, {peak_gb:.1f} GB, {scores['test/accuracy']:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--lists", "--chapters", "--many"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--embedding-model", type=Path, help="by default CAM++, from the hub")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    add_output_option(parser)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    print(describe_machine())
    if "scaling" in arguments.parts:
        benchmark_scaling(arguments)
    if "accuracy" in arguments.parts:
        benchmark_accuracy(arguments)
        benchmark_impostor_rejection(arguments)
    frames, test_lists = read_speaker_lists(arguments.lists)
    if "em" in arguments.parts:
        benchmark_em(frames)
    if "scoring" in arguments.parts:
        benchmark_scoring(arguments, frames, next(iter(test_lists.values())))


if __name__ == "__main__":
    main()
