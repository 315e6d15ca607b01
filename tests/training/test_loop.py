import json
import signal

import pytest
import torch
import yaml

import speechlab
from speechlab.cli.launch import hydra_main
from speechlab.training import loop
from speechlab.training.callbacks.seeding import StepSeeder

# An epoch has 5 batches, and a checkpoint is saved every 4 steps.
RESUME_OVERRIDES = ["trainer.max_steps=32", "task.validations=8", "data.batch_s=8.4"]


def load_last_checkpoint(run_directory):
    return torch.load(run_directory / "last.ckpt", weights_only=True)


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def read_curve(run_directory, name):
    curves = load_last_checkpoint(run_directory)["callbacks"]["History"]["curves"]
    return [value for _, value in curves[name]]


def assert_same_weights(*run_directories):
    expected, actual = (load_last_checkpoint(path)["weights"] for path in run_directories)
    torch.testing.assert_close(expected, actual, rtol=0, atol=0)


@pytest.fixture(scope="module")
def uninterrupted_run(base_overrides, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("uninterrupted") / "run"
    hydra_main.launch_training(
        [*base_overrides, *RESUME_OVERRIDES, f"hydra.run.dir={run_directory}"]
    )
    return run_directory


def test_demo_training_reduces_loss_and_cer(trained_asr_run):
    first_loss, *_, last_loss = read_curve(trained_asr_run, "train/loss")
    assert first_loss > 5 * last_loss
    assert read_metrics(trained_asr_run)["test/cer"] < 0.1
    assert "test/wer" not in read_metrics(trained_asr_run)


def test_weights_depend_on_seed_but_not_on_worker_count(tiny_run, base_overrides, tmp_path):
    hydra_main.launch_training(
        [*base_overrides, "data.num_workers=1", f"hydra.run.dir={tmp_path}/workers"]
    )
    assert_same_weights(tiny_run, tmp_path / "workers")
    hydra_main.launch_training([*base_overrides, "seed=2", f"hydra.run.dir={tmp_path}/seed"])
    with pytest.raises(AssertionError):
        assert_same_weights(tiny_run, tmp_path / "seed")


@pytest.mark.parametrize(
    ("cause", "stop_step"),
    [
        ("exception", 21),  # resumes at an epoch boundary
        ("sigint", 6),
        pytest.param("exception", 9, marks=pytest.mark.slow),
        pytest.param("sigint", 9, marks=pytest.mark.slow),
        pytest.param("sigint", 11, marks=pytest.mark.slow),
    ],
)
def test_resumed_run_matches_uninterrupted_run(
    cause, stop_step, uninterrupted_run, base_overrides, tmp_path, monkeypatch
):
    run_directory = tmp_path / "run"
    seed_step = StepSeeder.on_train_batch_start

    def interrupt_at_step(self, trainer, *arguments):
        assert trainer.num_training_batches == 5
        if trainer.global_step == stop_step:
            if cause == "exception":
                raise MemoryError
            signal.raise_signal(signal.SIGINT)
        seed_step(self, trainer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(StepSeeder, "on_train_batch_start", interrupt_at_step)
        with pytest.raises(MemoryError if cause == "exception" else SystemExit):
            hydra_main.launch_training(
                [*base_overrides, *RESUME_OVERRIDES, f"hydra.run.dir={run_directory}"]
            )
    hydra_main.launch_training([f"resume={run_directory}"])
    assert_same_weights(uninterrupted_run, run_directory)
    assert read_metrics(run_directory)["test/loss"] == read_metrics(uninterrupted_run)["test/loss"]
    assert read_curve(run_directory, "val/loss") == read_curve(uninterrupted_run, "val/loss")


def test_resume_extends_finished_run_only_with_larger_budget(tiny_run_copy):
    hydra_main.launch_training([f"resume={tiny_run_copy}"])
    assert read_metrics(tiny_run_copy)["train/steps"] == 4
    hydra_main.launch_training([f"resume={tiny_run_copy}", "trainer.max_steps=10"])
    assert read_metrics(tiny_run_copy)["train/steps"] == 10
    hydra_main.launch_training([f"resume={tiny_run_copy}", "trainer.max_epochs=4"])
    assert read_metrics(tiny_run_copy)["train/steps"] == 20


def test_resume_takes_lr_and_weight_decay_from_config(tiny_run_copy):
    overrides = ["optimizer.lr=0.25", "optimizer.weight_decay=0.125", "optimizer.decay_share=0"]
    hydra_main.launch_training([f"resume={tiny_run_copy}", "trainer.max_steps=5", *overrides])
    (optimizer_state,) = load_last_checkpoint(tiny_run_copy)["optimizer_states"]
    groups = optimizer_state["param_groups"]
    assert {(group["lr"], group["weight_decay"]) for group in groups} == {(0.25, 0.125)}


def test_resume_rejects_finished_run_after_corpus_change(
    train_tiny_recogniser, demo_utterances, tmp_path, capsys
):
    manifest, rows = tmp_path / "m.csv", [f"{u.audio},{u.text}" for u in demo_utterances[:14]]
    manifest.write_text("\n".join(["audio,text", *rows]), encoding="utf-8")
    run_directory, metrics = train_tiny_recogniser("data=manifest", f"data.root={manifest}")
    manifest.write_text("\n".join(["audio,text", *(row + "吗" for row in rows)]), encoding="utf-8")
    with pytest.raises(SystemExit):
        hydra_main.launch_training([f"resume={run_directory}"])
    assert "changed" in capsys.readouterr().err
    assert read_metrics(run_directory) == metrics


def test_max_time_overrides_default_steps_and_decays_lr(train_tiny_recogniser):
    overrides = ["trainer.max_time=00:00:00:03", "trainer.log_every_n_steps=1"]
    run_directory, metrics = train_tiny_recogniser(*overrides)
    assert metrics["train/steps"] > 2
    assert metrics["train/seconds"] >= 3
    learning_rates = read_curve(run_directory, "train/lr")
    assert learning_rates[-1] < 0.3 * max(learning_rates)


def test_budget_stops_at_first_limit_reached(train_tiny_recogniser):
    _, metrics = train_tiny_recogniser(
        "trainer.max_epochs=2", "trainer.max_steps=99", "data.batch_s=8.4"
    )
    assert metrics["train/steps"] == 10


def test_run_training_returns_monitored_metric(tiny_run, tmp_path):
    config = yaml.safe_load((tiny_run / "config.yaml").read_text())
    assert (
        loop.run_training(config, tmp_path / "run").objective == read_metrics(tiny_run)["val/cer"]
    )


@pytest.mark.integration
def test_init_from_transfers_weights_across_vocabularies(trained_asr_run, tmp_path):
    overrides = ["task=asr_wavenet", f"init_from={trained_asr_run}", "logger.mode=disabled"]
    overrides += ["data.limit=40", "trainer.max_steps=2", "optimizer.lr=1e-6", "task.validations=1"]
    hydra_main.launch_training([*overrides, f"hydra.run.dir={tmp_path / 'mandarin'}"])
    mandarin = speechlab.load(tmp_path / "mandarin")
    assert mandarin.vocabulary.symbols != speechlab.load(trained_asr_run).vocabulary.symbols
    assert read_metrics(tmp_path / "mandarin")["test/cer"] < 0.2

    overrides += ["data.language=swahili", "data.limit=16"]
    hydra_main.launch_training([*overrides, f"hydra.run.dir={tmp_path / 'swahili'}"])
    swahili = speechlab.load(tmp_path / "swahili")
    assert "a" in swahili.vocabulary.symbols
    expected, actual = (model.network.blocks[0].dilated.weight for model in (mandarin, swahili))
    torch.testing.assert_close(expected, actual, atol=1e-4, rtol=0)


def test_init_from_inherits_model_settings_and_units(train_tiny_recogniser, tmp_path):
    source_directory, _ = train_tiny_recogniser("data.units=pinyin")
    overrides = ["task=asr_wavenet", f"init_from={source_directory}", "logger.mode=disabled"]
    overrides += ["data.limit=8", "trainer.max_steps=1"]
    hydra_main.launch_training([*overrides, f"hydra.run.dir={tmp_path / 'fine_tuned'}"])
    settings = load_last_checkpoint(tmp_path / "fine_tuned")["settings"]
    assert settings["channels"] == 16
    assert settings["units"] == "pinyin"
