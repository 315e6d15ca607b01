import json
import shutil

import numpy as np
import pytest
import torch

import speechlab
from speechlab.cli.commands.extraction import simulate_lists
from speechlab.cli.launch import hydra_main
from speechlab.core.migrations import migrate_to_current_format
from speechlab.embedding.loading import resolve_embedding
from speechlab.extraction.data.mixing import Batch, Labels
from speechlab.extraction.models import losses
from speechlab.extraction.module import ExtractionModule
from speechlab.extraction.predictor import Extractor
from speechlab.training.exhibits import Exhibits

TINY_DATA = ["data.batch_size=2", "data.crop_s=1", "data.val_mixtures=2", "data.test_mixtures=2"]
TINY_RUN = ["model.channels=8", *TINY_DATA]
SMALL_CORPUS = "data.limit=20"  # decoding the whole demo corpus takes longer than a tiny run
SPEX_PLUS = ["model=spex_plus", "optimizer.loss=se_si_sdr"]


@pytest.fixture
def empty_exhibits(monkeypatch):
    """Omit the report's figures and examples, which take most of a tiny run's time."""
    monkeypatch.setattr(ExtractionModule, "exhibits", lambda *_: Exhibits())


def evaluate_checkpoint(checkpoint, directory, *overrides):
    hydra_main.launch_evaluation(
        [f"ckpt={checkpoint}", *overrides, "logger.mode=disabled", f"hydra.run.dir={directory}"]
    )
    return json.loads((directory / "metrics.json").read_text())


def build_symmetric_batch(speaker_pair, start, length):
    """Return two rows with the same mixture, each with another of its speakers as the target."""
    first, second = (torch.tensor(speech[start : start + length]) for speech in speaker_pair)
    sources = torch.stack([torch.stack([first, second]), torch.stack([second, first])])
    all_true, classes = torch.ones(2, dtype=torch.bool), torch.arange(2)
    labels = Labels(all_true, all_true, classes, classes)
    return Batch(sources.sum(1), sources, sources[:, 0], labels)


def optimise_module(module, batches):
    """Take one Adam step on each batch, and return the last loss."""
    optimizer = torch.optim.Adam(module.parameters(), 1e-2)
    for batch in batches:
        optimizer.zero_grad()
        loss = module.training_step(batch, 0)
        loss.backward()
        optimizer.step()
    return loss


@pytest.mark.slow
def test_training_learns_to_extract_and_mute_unseen_speakers(trained_extractor_run):
    directory, metrics = trained_extractor_run
    assert metrics["test/si_sdri"] > 2
    assert metrics["test/presence_eer"] < 0.3
    report = (directory / "report.html").read_text(encoding="utf-8")
    assert report.count("<audio") >= 16
    assert "0 of the 4 test speakers" in report


@pytest.mark.slow
def test_evaluate_reproduces_test_metrics_of_training(trained_extractor_run, tmp_path):
    directory, expected = trained_extractor_run
    actual = evaluate_checkpoint(directory, tmp_path / "evaluation")
    assert actual == pytest.approx({name: expected[name] for name in actual})


def test_separator_learns_to_separate_held_out_speech(speaker_pair, monkeypatch):
    torch.manual_seed(0)
    module = ExtractionModule(Extractor(8000, 2, False, "separator", 32, 1, [1]))
    held_out = build_symmetric_batch(speaker_pair, 20 * 8000, 4 * 8000)

    @torch.no_grad()
    def measure_si_sdr_db():
        streams = module.predictor.network(held_out.mixture[:1])
        # The two rows have the sources in either order, so this takes the better permutation.
        return float(losses.compute_si_sdr(streams, held_out.sources).mean(1).max())

    assert measure_si_sdr_db() < 1

    def generate_batches(count):
        for step, start in enumerate(np.random.default_rng(0).integers(19 * 8000, size=count)):
            monkeypatch.setattr(ExtractionModule, "progress", step / count)
            yield build_symmetric_batch(speaker_pair, start, 8000)

    optimise_module(module, generate_batches(80))
    assert measure_si_sdr_db() > 4


def test_spex_plus_overfits_one_batch(speaker_pair):
    torch.manual_seed(0)
    module = ExtractionModule(Extractor(8000, 2, False, "spex_plus", 16, 1, [1]))
    loss = optimise_module(module, [build_symmetric_batch(speaker_pair, 4000, 2000)] * 80)
    assert loss < -4  # an output that ignores the enrolment can't reach 4 dB for both sources


def test_bsrnn_overfits_one_batch(speaker_pair, embedding_model_path):
    torch.manual_seed(0)
    settings, weights = resolve_embedding(None, False, "none", embedding_model_path)
    extractor = Extractor(8000, 2, False, "bsrnn", 8, 1, [1], embedding=settings)
    extractor.embedding.load_state_dict(weights)
    batch = build_symmetric_batch(speaker_pair, 4000, 3000)
    assert optimise_module(ExtractionModule(extractor), [batch] * 60) < -5
    mixture = speaker_pair[0][:9000] + speaker_pair[1][:9000]
    assert extractor.eval().extract(mixture, speaker_pair[0], 8000, 0).samples.shape == (9000,)


def test_bsrnn_requires_embedding():
    with pytest.raises(speechlab.SpeechlabError, match="requires embedding=campplus"):
        Extractor(8000, 2, False, "bsrnn")


@pytest.mark.usefixtures("empty_exhibits")
def test_written_lists_score_same_as_simulated_trials(checkpoint_path, corpus_directory, tmp_path):
    for split, suffixes in {"train": "012", "dev": "345", "test": "678"}.items():
        (corpus_directory / split).mkdir()
        for suffix in suffixes:
            shutil.move(corpus_directory / f"01{suffix}", corpus_directory / split)
    simulate_lists(corpus_directory, tmp_path / "lists", mixtures=(0, 0, 4), sample_rate=8000)
    list_overrides = ["data=extraction_lists", f"data.root={tmp_path / 'lists'}"]
    corpus_overrides = ["data=folders", f"data.root={corpus_directory}", "data.test_mixtures=4"]
    listed = evaluate_checkpoint(checkpoint_path, tmp_path / "listed", *list_overrides)
    simulated = evaluate_checkpoint(checkpoint_path, tmp_path / "simulated", *corpus_overrides)
    for name in ("test/trials", "test/si_sdri", "test/2T-AT/silent"):
        assert listed[name] == pytest.approx(simulated[name], abs=0.1)


@pytest.mark.parametrize(
    ("model_overrides", "batch_size"), [([], 1), (SPEX_PLUS, 1), (SPEX_PLUS, 5)]
)
@pytest.mark.usefixtures("empty_exhibits")
def test_training_on_published_lists_needs_no_silent_reference_files(
    train_extractor, corpus_directory, tmp_path, model_overrides, batch_size
):
    lists = tmp_path / "lists"
    simulate_lists(
        corpus_directory, lists, mixtures=(4, 2, 2), composition="at50", sample_rate=8000
    )
    for path in lists.glob("*/*/*.txt"):
        path.write_text(path.read_text().replace(f"{lists}/wav/", "/PATH/"), newline="\r\n")
    audio_root = shutil.move(lists / "wav", tmp_path / "moved")
    for silent_directory in audio_root.glob("*/silent"):
        shutil.rmtree(silent_directory)
    directory, metrics = train_extractor(
        *TINY_RUN,
        *model_overrides,
        *("data=extraction_lists", f"data.root={lists}", f"data.path_root={audio_root}"),
        *("data.lists=[2T-PT,1T-AT-50]", f"data.batch_size={batch_size}", "trainer.max_steps=6"),
    )
    assert not (directory / "problems.txt").exists()
    assert (metrics["val/trials"], metrics["test/trials"]) == (6, 16)


@pytest.mark.usefixtures("empty_exhibits")
def test_resumed_run_matches_uninterrupted_run(train_extractor, monkeypatch):
    # These settings would otherwise depend on `trainer.max_steps`.
    monkeypatch.setattr("speechlab.extraction.objective._MASK_LOSS_WEIGHT", 0)
    monkeypatch.setattr("speechlab.extraction.objective._MAX_PITCH_ORDER_FRACTION", 2)
    overrides = [*TINY_RUN, "optimizer.warmup_share=0", "optimizer.decay_share=0"]
    overrides += ["task.average_share=0", "data.mixing.lone_share=0", SMALL_CORPUS]
    uninterrupted, _ = train_extractor(*overrides, "trainer.max_steps=4")
    resumed, _ = train_extractor(*overrides, "trainer.max_steps=2")
    hydra_main.launch_training([f"resume={resumed}", "trainer.max_steps=4"])

    def load_trained_weights(directory):
        weights = torch.load(directory / "last.ckpt")["weights"]
        return {name: value for name, value in weights.items() if "judge" not in name}

    torch.testing.assert_close(load_trained_weights(resumed), load_trained_weights(uninterrupted))


@pytest.mark.usefixtures("empty_exhibits")
def test_init_from_keeps_network_weights_with_other_speakers(
    train_extractor, checkpoint_path, extractor, corpus_directory
):
    directory, _ = train_extractor(
        *(f"init_from={checkpoint_path}", "data=folders", f"data.root={corpus_directory}"),
        *(*TINY_DATA, "trainer.max_steps=1", "optimizer.lr=0"),
    )
    torch.testing.assert_close(
        speechlab.load(directory).network.state_dict(), extractor.network.state_dict()
    )


@pytest.mark.usefixtures("empty_exhibits")
def test_training_supports_noise_reverb_and_bfloat16(train_extractor, write_audio, tmp_path):
    rng = np.random.default_rng(0)
    write_audio(tmp_path / "noise" / "hiss.wav", rng.normal(0, 0.1, 9000))
    write_audio(tmp_path / "rir" / "hall.wav", np.r_[0.9, rng.normal(0, 0.01, 900)])
    augmentation = [f"data.noise_dir={tmp_path / 'noise'}", f"data.rir_dir={tmp_path / 'rir'}"]
    overrides = [*TINY_RUN, "trainer.precision=bf16-mixed", "data.sample_rate=16000"]
    overrides += ["trainer.max_steps=2", SMALL_CORPUS]
    noisy_run, metrics = train_extractor(*overrides, *augmentation, "data.mode=max")
    assert speechlab.load(noisy_run).network.denoises
    assert np.isfinite(list(metrics.values())).all()
    assert metrics["test/1T-PT/si_sdr"] < 30
    clean_run, _ = train_extractor(f"init_from={noisy_run}", *overrides)
    assert not speechlab.load(clean_run).network.denoises


@pytest.mark.slow
def test_three_speaker_corpus_trains_and_evaluates_on_held_out_segments(
    train_extractor, speaker_pair, write_audio, tmp_path, request
):
    root = tmp_path / "corpus"
    speakers = {"ana": speaker_pair[0], "bo": speaker_pair[1], "李": speaker_pair[0][::-1]}
    for name, speech in speakers.items():
        write_audio(root / name / "interview.wav", np.resize(speech, 150 * 8000), 8000)
    directory, expected = train_extractor(
        *TINY_RUN, "data=folders", f"data.root={root}", "trainer.max_steps=2"
    )
    request.getfixturevalue("empty_exhibits")  # only the training run's report is checked
    actual = evaluate_checkpoint(directory, tmp_path / "evaluation")
    assert actual == pytest.approx({name: expected[name] for name in actual})
    report = (directory / "report.html").read_text(encoding="utf-8")
    assert "too few speakers" in report
    assert report.count("<audio") >= 16


def test_format_1_training_states_load_after_migration(checkpoint_path):
    stored = torch.load(checkpoint_path)
    keys = ("state_dict", "current_model_state")  # those of a last.ckpt with weight averaging
    stored |= {key: {f"predictor.{n}": w for n, w in stored["weights"].items()} for key in keys}
    migrated = migrate_to_current_format(stored)
    for key in keys:
        module = ExtractionModule(Extractor(**migrated["settings"]))
        module.load_state_dict(migrated[key])
        assert module.predictor.judge.half_reliability_frames == 0
