import numpy as np
import pytest
import torch
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio

from speechlab.audio.level import compute_active_level
from speechlab.extraction import scoring
from speechlab.extraction.models import losses
from speechlab.extraction.models.presence_classifier import PresenceClassifier
from speechlab.extraction.models.separator import Separator
from speechlab.extraction.models.spex_plus import SpExPlus
from speechlab.extraction.models.stft import STFT
from speechlab.extraction.perceptual import compute_pesq, compute_stoi
from speechlab.extraction.runtime.segmentation import find_speaker_changes
from speechlab.extraction.runtime.statistics import SpeakerEmbeddings, Statistics
from speechlab.nn.muon import orthogonalise_matrices


def generate_noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_si_sdr_matches_torchmetrics():
    target = generate_noise(3, 4000)
    estimate = 0.3 * target + 0.1 * generate_noise(3, 4000, seed=1)
    expected = scale_invariant_signal_distortion_ratio(estimate, target)
    torch.testing.assert_close(losses.compute_si_sdr(estimate, target), expected)
    torch.testing.assert_close(losses.compute_se_si_sdr(estimate, target), expected)


def test_se_si_sdr_matches_published_values_for_silence():
    silence, speech = torch.zeros(400), torch.ones(400)
    assert losses.compute_se_si_sdr(silence, silence) == 0
    assert losses.compute_se_si_sdr(silence, speech) == 0
    assert losses.compute_se_si_sdr(speech, silence) == pytest.approx(-186, abs=0.1)


def test_capped_snr_rewards_silence_only_for_absent_target():
    speech, silence = generate_noise(400), torch.zeros(400)
    assert losses.compute_capped_snr(silence, silence, speech) == pytest.approx(25)
    assert losses.compute_capped_snr(speech, speech, speech) == pytest.approx(25)
    assert losses.compute_capped_snr(speech, silence, speech) < 0
    assert losses.compute_capped_snr(silence, speech, speech) < 0


@pytest.mark.parametrize("loss", ["capped_snr", "se_si_sdr"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_losses_and_gradients_are_finite_for_silent_inputs(loss, dtype):
    levels = torch.cartesian_prod(*[torch.tensor([0, 1e-6, 1])] * 3).T[..., None]
    estimate, target, mixture = (levels * generate_noise(3, 1, 32000)).to(dtype)
    estimate.requires_grad_()
    objective = losses.compute_objective(loss, estimate, target, mixture)
    objective.sum().backward()
    assert objective.isfinite().all()
    assert estimate.grad.isfinite().all()


def test_active_level_ignores_pauses():
    tone = np.float32(0.2 * np.sin(np.arange(80000) * 2 * np.pi / 8))
    for samples in (tone, np.pad(tone, 120000)):
        assert compute_active_level(samples, 8000) == pytest.approx(0.2 / np.sqrt(2), rel=0.025)
    assert compute_active_level(tone * 0, 8000) == 0


def test_muon_orthogonalisation_gives_singular_values_near_one():
    matrices = generate_noise(2, 32, 96) * torch.logspace(0, -1, 32)[:, None]
    singular_values = torch.linalg.svdvals(orthogonalise_matrices(matrices))
    assert 0.5 < singular_values.min() < singular_values.max() < 1.3


@pytest.mark.parametrize("length", [1, 200, 8005])
@pytest.mark.parametrize("sample_rate", [8000, 22050])
def test_stft_and_network_streams_reconstruct_mixture(length, sample_rate):
    mixture, stft = generate_noise(1, length), STFT(sample_rate)
    torch.testing.assert_close(stft.invert_spectrum(stft(mixture), length), mixture)
    spex_plus = SpExPlus(sample_rate, 8, 1, 3).eval()
    separator = Separator(sample_rate, 8, 1, False, [0.9, 1.1]).eval()
    embedding = spex_plus.embed_speaker(generate_noise(1, 4000))
    for streams in (separator(mixture), spex_plus(mixture, embedding)):
        torch.testing.assert_close(streams.sum(1), mixture)


def test_spex_plus_has_published_parameter_count():
    parameter_count = sum(p.numel() for p in SpExPlus(8000, 256, 4, 101).parameters())
    assert round(parameter_count / 1e6, 2) == 11.14


def test_signal_metrics_detect_muted_target_and_wrong_speaker():
    target, interferer = generate_noise(2, 4000).numpy()
    mixture = target + interferer
    metrics = scoring.compute_signal_metrics(mixture, target / 100, target)
    muted = scoring.TrialScores("", "2T-PT", True, 0, **metrics)
    assert (muted.is_silent, muted.si_sdri) == (True, 0)
    assert scoring.compute_signal_metrics(mixture, interferer, target)["wrong_speaker"]
    metrics = scoring.compute_signal_metrics(mixture, (target + interferer / 10) / 2, target)
    assert (metrics["si_sdri"], metrics["level_error_db"]) == pytest.approx((20, -6), abs=0.3)


def detect_target(blocks, target):
    """Run the uncalibrated detector of a model without a pretrained embedding."""
    enrolment = SpeakerEmbeddings(target, np.zeros(0), np.float64(200))
    detector = PresenceClassifier(False, has_pretrained_embedding=False).detector
    return detector.detect_target(blocks, enrolment, lambda _, m: np.zeros((len(m), 3, 0)))


def test_speaker_changes_are_found_in_noisy_embeddings():
    rng = np.random.default_rng(0)
    speakers = np.linalg.qr(rng.normal(size=(64, 3)))[0].T
    speakers = (speakers[1:] + speakers[0]) / np.sqrt(2)  # with a cosine similarity of 0.5
    embeddings = 4 * speakers[np.repeat([0, 1, 0], [24, 40, 24])] + rng.normal(0, 0.5, (88, 64))
    np.testing.assert_allclose(find_speaker_changes(embeddings, 160), [0, 24, 64, 88], atol=2)
    assert find_speaker_changes(embeddings[24:64], 160).tolist() == [0, 40]


def test_mismatch_mutes_long_segment_but_not_short_one():
    target, impostor = np.eye(2)

    def compute_presence(block_count):
        embeddings, weights = np.tile(impostor, (block_count, 3, 1)), np.ones((block_count, 3))
        blocks = Statistics(embeddings, weights, np.ones(block_count), np.zeros(block_count))
        return detect_target(blocks, target).presence.max()

    assert compute_presence(100) < 0.2
    assert 0.5 < compute_presence(2) < 0.9


@pytest.mark.parametrize(("verifier_cosine", "expected_count"), [(0, 1), (0.9, 2)])
def test_second_stream_is_embedded_only_if_verifier_is_unsure(verifier_cosine, expected_count):
    target, other = np.eye(2)
    competing_stream = verifier_cosine * target + np.sqrt(1 - verifier_cosine**2) * other
    embeddings = np.tile([competing_stream, target, target], (40, 1, 1))
    blocks = Statistics(4 * embeddings, np.full((40, 3), 4.0), np.ones(40), np.full(40, 0.2))
    masks = []

    def embed_segments(spans, mask):
        masks.append(mask)
        return np.array([other, target, target]) * mask[..., None]

    detector = PresenceClassifier(False, has_pretrained_embedding=True).detector
    enrolment = SpeakerEmbeddings(target, target, np.float64(200))
    decision = detector.detect_target(blocks, enrolment, embed_segments)
    assert np.sum(masks) == expected_count
    np.testing.assert_allclose(decision.gains, [[0, 1]], atol=0.01)


def test_perceptual_scores_rank_outputs_and_skip_short_ones(speaker_pair):
    target, interferer = (speech[:32000] for speech in speaker_pair)
    scores = [compute_stoi(target + gain * interferer, target, 8000) for gain in (1, 0.2, 0)]
    assert scores[0] < scores[1] < scores[2] == pytest.approx(1)
    assert compute_stoi(target[:100], target[:100], 8000) is None
    pytest.importorskip("pesq")
    assert compute_pesq(target, target, 8000) == pytest.approx(4.549, abs=0.01)  # P.862.1's maximum
    assert compute_pesq(target + interferer, target, 8000) < 2.5
    assert compute_pesq(target[:100], target[:100], 8000) is None


def test_metrics_before_muting_can_be_negative():
    target, interferer = generate_noise(2, 4000).numpy()
    metrics = scoring.compute_separation_metrics(
        target + interferer, interferer + target / 10, target, 8000, is_test=False
    )
    assert metrics["si_sdri_before_muting"] == pytest.approx(-20, abs=2)


def test_presence_detector_removes_short_interruption_of_long_turn():
    target, interferer = np.eye(2)
    embeddings, weights = np.tile(target, (400, 3, 1)), np.ones((400, 3))
    overlap, interruption = np.zeros(400), slice(200, 216)
    embeddings[interruption, 1], overlap[interruption] = interferer, 0.06
    blocks = Statistics(embeddings, weights, np.ones(400), overlap)
    boundaries, presence, gains = detect_target(blocks, target)
    block_gains = np.repeat(gains, np.diff(boundaries), 0)
    assert presence.min() > 0.5
    assert (block_gains[interruption, 1] < 0.1).all()
    assert (block_gains[:190] == 1).all()
