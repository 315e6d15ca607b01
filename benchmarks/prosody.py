"""Accuracy and fitting time of the prosody models, and of the classic loop on scikit-learn.

python benchmarks/prosody.py --sfc ../shared/data/sfc
"""

import argparse
import runpy
from pathlib import Path

import numpy as np
import prosody_baseline
import torch
from common import add_output_option, describe_machine, measure_time, run_job

import speechlab
from speechlab.corpora.readers.registry import read_corpus
from speechlab.prosody.datamodule import ProsodyData
from speechlab.prosody.models.fitting import FitOptions, Fitter
from speechlab.prosody.models.generators import sum_by_index
from speechlab.prosody.scoring import compute_rms

MODELS = ("sfc", "sfc_joint", "sfc_weighted", "sfc_context")
PLANTED = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "make_planted_corpus.py"))


def train_model(run_directory, corpus_root, model_name):
    """Return the metrics of a training command, and its duration in seconds."""
    data = ["data=textgrid", f"data.root={corpus_root}"]
    overrides = ["task=prosody_sfc", *data, f"model={model_name}"]
    return measure_time(lambda: run_job("train", run_directory, *overrides))


def load_split(model, data, split):
    """Return the `ContourBatch` of a split, and its (units, 4) targets."""
    measurements = data.get_measurements(split)
    targets = [model.compute_targets(m, data.references_hz[m.speaker]) for m in measurements]
    return model.build_batch([m.annotation for m in measurements]), np.concatenate(targets)


def iterate_fitter(model, batch, targets, step_count=40):
    """Yield a newly initialised network after each step of fitting it."""
    network = type(model)(**model.settings).network
    fitter = Fitter(
        network,
        batch,
        torch.from_numpy(targets).float(),
        unit_weights=torch.ones(len(targets)),
        is_sparse_feature=torch.zeros(0, dtype=torch.bool),
        options=FitOptions(**model.origin.config["optimizer"]),
    )
    for step in range(step_count):
        fitter.take_step(step / step_count)
        yield network


def measure_learning_curve(iterator, predict, test_targets):
    """Return the cumulative fitting seconds and the test pitch RMSE after each iteration."""
    curve, elapsed_s = [], 0.0
    while True:
        state, step_s = measure_time(lambda: next(iterator, None))
        if state is None:
            return curve
        elapsed_s += step_s
        curve.append((elapsed_s, compute_rms((predict(state) - test_targets)[:, :-1])))


def compare_fitting_times(run_directory, corpus_root):
    """Fit both implementations to one batch, and print each one's time to the baseline's error.

    The threshold is 1% above the baseline's final test error.
    """
    model, corpus = speechlab.load(run_directory), read_corpus("textgrid", corpus_root)
    data = ProsodyData(corpus, None, 1, None, 16000, run_directory, None, "robust", model.points)
    data.prepare(model)
    batch, targets = load_split(model, data, "train")
    test_batch, test_targets = load_split(model, data, "test")

    def predict_with_regressors(regressors):
        return prosody_baseline.predict_contours(regressors, test_batch, len(test_targets))[1]

    def predict_with_network(network):
        contours = network(test_batch).detach()
        return sum_by_index(contours, test_batch.unit_index, len(test_targets)).numpy()

    baseline_curve = measure_learning_curve(
        prosody_baseline.iterate_regressors(batch, targets), predict_with_regressors, test_targets
    )
    next(iterate_fitter(model, batch, targets))  # warm-up: torch's first optimiser imports dynamo
    speechlab_curve = measure_learning_curve(
        iterate_fitter(model, batch, targets), predict_with_network, test_targets
    )
    mean_only_rmse = compute_rms((test_targets - model.settings["means"])[:, :-1])
    threshold = 1.01 * baseline_curve[-1][1]
    for name, curve in (("scikit-learn", baseline_curve), ("speechlab", speechlab_curve)):
        threshold_s = next((time_s for time_s, rmse in curve if rmse <= threshold), np.nan)
        total_s, final_rmse = curve[-1]
        print(
            f"  {name}: reaches the threshold in {threshold_s:.2f} s; ends after {total_s:.2f} s "
            f"at {final_rmse / mean_only_rmse:.3f} of the mean-only error"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sfc", type=Path, required=True, help="the parent directory of mandarin/ and english/"
    )
    add_output_option(parser)
    options = parser.parse_args()
    output = options.output
    print(describe_machine())
    for language in ("mandarin", "english"):
        for model_name in MODELS:
            run_directory = output / f"{language}_{model_name}"
            metrics, seconds = train_model(run_directory, options.sfc / language, model_name)
            names = ("f0_rmse_st", "f0_rmse_mean_st", "f0_rmse_ratio", "duration_rmse_ratio")
            scores = (f"{name} {metrics[f'test/{name}']:.3f}" for name in names)
            duration = f"whole command {seconds:.0f} s"
            print(language, model_name, *scores, duration, sep=", ", flush=True)
    for utterance_count, model_names in ((600, MODELS), (5000, MODELS[:1])):
        corpus_root = output / f"planted{utterance_count}"
        PLANTED["write_corpus"](corpus_root, utterance_count)
        for model_name in model_names:
            run_directory = output / f"planted{utterance_count}_{model_name}"
            _, seconds = train_model(run_directory, corpus_root, model_name)
            correlations = PLANTED["compute_correlations"](speechlab.load(run_directory))
            print(
                f"planted, {utterance_count}, {model_name}: "
                f"lowest correlation {min(correlations.values()):.3f}, {seconds:.0f} s"
            )
    for name, corpus_root in (
        ("mandarin", options.sfc / "mandarin"),
        ("planted5000", output / "planted5000"),
    ):
        print(f"Fitting time, {name}:", flush=True)
        compare_fitting_times(output / f"{name}_sfc", corpus_root)


if __name__ == "__main__":
    main()
