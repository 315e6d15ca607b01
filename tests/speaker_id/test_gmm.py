import numpy as np
import pytest
import torch
from sklearn.metrics import roc_curve
from sklearn.mixture import GaussianMixture

from speechlab.core.detection import DetectionCurve
from speechlab.speaker_id.models import em
from speechlab.speaker_id.models.gmm import MIXTURE_CLASSES

VARIANCE_FLOOR = 1e-3


def generate_clusters(seed, frame_count=900, feature_dim=5):
    rng = np.random.default_rng(seed)
    cluster_means = rng.normal(size=(4, feature_dim)) * 2
    frames = cluster_means[rng.integers(4, size=frame_count)] + rng.normal(
        size=(frame_count, feature_dim)
    )
    return np.float32(
        frames @ (np.eye(feature_dim) + 0.3 * rng.normal(size=(feature_dim, feature_dim)))
    )


def initialise_mixtures(data, covariance="diag", component_count=4):
    torch.manual_seed(0)
    sources = {row: frames[:, None].view for row, frames in enumerate(data)}
    mixtures = MIXTURE_CLASSES[covariance](
        len(data), 1, component_count, data[0].shape[1], VARIANCE_FLOOR
    )
    em.initialise_with_k_means(mixtures, sources)
    return mixtures.requires_grad_(False), sources


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_em_matches_scikit_learn_from_same_initialisation(covariance):
    data = [generate_clusters(0), generate_clusters(1, frame_count=300)]
    mixtures, sources = initialise_mixtures(data, covariance)
    references = []
    for row, frames in enumerate(data):
        precisions = (2 * mixtures.log_scales[row, 0].double()).exp()
        if covariance == "full":
            factor = mixtures.below_diagonal[row, 0].double() + precisions.sqrt().diag_embed()
            precisions = factor.mT @ factor
        reference = GaussianMixture(
            4,
            covariance_type=covariance,
            reg_covar=VARIANCE_FLOOR,
            tol=0,
            max_iter=15,
            weights_init=mixtures.logits[row, 0].double().softmax(0).numpy(),
            means_init=mixtures.means[row, 0].double().numpy(),
            precisions_init=precisions.numpy(),
        )
        references.append(reference.fit(frames.astype(float)))
    em.EM(mixtures, sources, tolerance=0).fit(15)
    scores = mixtures(torch.from_numpy(data[1])[:, None])[0]
    for row, reference in enumerate(references):
        np.testing.assert_allclose(mixtures.means[row, 0], reference.means_, atol=2e-3)
        np.testing.assert_allclose(scores[row], reference.score_samples(data[1]), rtol=2e-3)


def test_em_result_is_independent_of_batch_size(monkeypatch):
    data = [generate_clusters(0), generate_clusters(1)]
    unbatched, sources = initialise_mixtures(data)
    em.EM(unbatched, sources, 1e-3).fit(50)
    monkeypatch.setattr(em, "get_max_batch_elements", lambda _: 1)
    monkeypatch.setattr(em, "_MAX_CACHED_BYTES", 0)
    batched, _ = initialise_mixtures(data)
    estimator = em.EM(batched, sources, 1e-3)
    estimator.fit(50)
    assert estimator.has_converged
    torch.testing.assert_close(batched.means, unbatched.means, atol=1e-3, rtol=0)


@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("component_count", [20, 170])
def test_em_stays_finite_with_constant_frames_and_outliers(covariance, component_count):
    frames = generate_clusters(0, frame_count=400) * 30 - 500
    frames[:250], frames[-1], frames[:, 2] = frames[0], 6e4, 7
    sources = {0: frames[:, None].view}
    mixtures = MIXTURE_CLASSES[covariance](1, 1, component_count, 5, VARIANCE_FLOOR)
    mixtures.fit_normalisation(torch.from_numpy(frames)[:, None])
    em.initialise_with_k_means(mixtures, sources)
    em.EM(mixtures, sources, 0).fit(10)
    assert mixtures(torch.from_numpy(np.r_[frames, frames * 0])[:, None]).isfinite().all()


def test_map_adaptation_matches_reynolds_mean_update():
    mixtures, _ = initialise_mixtures([generate_clusters(0)], component_count=1)
    prior_means, frames, relevance = (
        mixtures.means.clone(),
        generate_clusters(1, frame_count=48),
        16,
    )
    prior = relevance * mixtures.compute_expected_moments(slice(None))
    em.EM(mixtures, {0: frames[:, None].view}, 0, prior).run_iteration()
    adaptation_weight = 48 / (48 + relevance)
    expected = (
        adaptation_weight * torch.from_numpy(frames.mean(0)) + (1 - adaptation_weight) * prior_means
    )
    torch.testing.assert_close(mixtures.means, expected)


def test_detection_curve_matches_scikit_learn_roc():
    rng = np.random.default_rng(0)
    targets, impostors = rng.normal(2, size=400).round(1), rng.normal(size=900).round(1)
    false_alarms, hits, _ = roc_curve([1] * 400 + [0] * 900, np.r_[targets, impostors])
    curve = DetectionCurve.from_scores(targets, impostors)
    assert curve.eer == pytest.approx(np.interp(0, false_alarms + hits - 1, false_alarms))
    assert curve.compute_min_dcf() == pytest.approx((1 - hits + 99 * false_alarms).min())
    assert (
        DetectionCurve.from_scores([2, 3], [0, 1]).eer,
        DetectionCurve.from_scores([1], [1]).eer,
    ) == (0, 0.5)
