"""Custom optimisers, schedulers and callbacks, and the Trainer's debugging arguments."""

import types

import pytest
import torch

import speechlab
from speechlab import SpeechlabError
from speechlab.training import trainer
from speechlab.training.callbacks import budget, validation


@pytest.fixture
def train_tiny(tiny_overrides, tmp_path):
    def train_run(*overrides, name="run"):
        return speechlab.train(*tiny_overrides, *overrides, f"hydra.run.dir={tmp_path / name}")

    return train_run


def load_last_checkpoint(run):
    return torch.load(run.directory / "last.ckpt")


def get_curve(run, key):
    return [value for _, value in load_last_checkpoint(run)["callbacks"]["History"]["curves"][key]]


@pytest.mark.integration
def test_custom_optimiser_and_scheduler_continue_after_resume(train_tiny):
    run = train_tiny(
        *("+optimizer._target_=torch.optim.SGD", "+optimizer.momentum=0.5", "optimizer.lr=0.08"),
        *("+scheduler._target_=torch.optim.lr_scheduler.StepLR", "+scheduler.step_size=2"),
        *("+scheduler.gamma=0.5", "trainer.max_steps=3", "trainer.log_every_n_steps=1"),
    )
    resume = [f"resume={run.directory}", "trainer.max_steps=6"]
    with pytest.raises(SpeechlabError, match=r"trust=torch\.optim"):
        speechlab.train(*resume)
    speechlab.train(*resume, "trust=torch.optim")
    assert get_curve(run, "train/lr") == pytest.approx([0.08, 0.08, 0.04, 0.04, 0.02, 0.02])
    (group,) = load_last_checkpoint(run)["optimizer_states"][0]["param_groups"]
    assert (group["momentum"], group["weight_decay"]) == (0.5, 0)


def test_plateau_scheduler_and_early_stopping_follow_validations(train_tiny):
    run = train_tiny(
        *("+scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau", "optimizer.lr=1e-4"),
        *("+scheduler.patience=0", "+scheduler.threshold=0.9", "callbacks=early_stopping"),
        *("callbacks.early_stopping.patience=2", "callbacks.early_stopping.min_delta=100"),
        *("trainer.max_steps=20", "task.validations=10"),
    )
    assert run.metrics["train/steps"] == 6
    assert get_curve(run, "train/lr") == pytest.approx([1e-4, 1e-4, 1e-5])
    assert "test/cer" in run.metrics


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["+optimizer._target_=torch.optim.SGD", "+optimizer.momentun=1"],
            "Did you mean 'momentum'",
        ),
        (["+optimizer._target_=torch.nn.Linear"], "subclass of Optimizer"),
        (["+scheduler.name=cosine"], r"scheduler\._target_"),
        (
            [
                "+scheduler._target_=torch.optim.lr_scheduler.ConstantLR",
                "optimizer.decay_share=0.5",
            ],
            r"optimizer\.decay_share has no effect",
        ),
        (["+callbacks.mine.patience=3"], r"callbacks\.mine\._target_"),
        (["+callbacks.mine._target_=missing_package.Callback"], "cannot be imported"),
        (["+trainer.callbacks=[]"], r"trainer\.callbacks cannot be set"),
        (["+trainer.enable_progress_bar=true"], r"trainer\.enable_progress_bar cannot be set"),
    ],
)
def test_unusable_key_is_named_in_error(overrides, message, train_tiny):
    with pytest.raises(SpeechlabError, match=message):
        train_tiny(*overrides)


def test_overfit_batches_repeats_one_batch(train_tiny):
    run = train_tiny(
        *("debug=overfit", "trainer.max_steps=3", "trainer.log_every_n_steps=1"),
        *("optimizer.lr=0", "model.dropout=0"),
    )
    losses = get_curve(run, "train/loss")
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-6)


def test_run_without_validation_saves_and_tests_final_weights(train_tiny):
    run = train_tiny(
        *("+trainer.limit_val_batches=0", "+trainer.limit_train_batches=2", "trainer.max_epochs=2"),
        *("+trainer.detect_anomaly=true", "+trainer.profiler=simple"),
    )
    assert run.metrics["train/steps"] == run.metrics["train/best_step"] == 4
    assert "test/cer" in run.metrics
    assert "val/cer" not in run.metrics
    assert load_last_checkpoint(run)["global_step"] == 4


def test_val_check_interval_replaces_even_schedule(train_tiny, tiny_overrides):
    tiny_overrides.remove("task.validations=2")
    run = train_tiny("+trainer.val_check_interval=3", "trainer.max_steps=7")
    curves = load_last_checkpoint(run)["callbacks"]["History"]["curves"]
    assert [step for step, _ in curves["val/cer"]] == [3, 6, 7]


@pytest.mark.integration
def test_resumed_epoch_budget_matches_uninterrupted_run(train_tiny):
    constant_rate = ["optimizer.warmup_share=0", "optimizer.decay_share=0", "task.average_share=0"]
    expected = train_tiny(*constant_rate, "trainer.max_epochs=2", name="whole")
    run = train_tiny(*constant_rate, "trainer.max_steps=2")
    for epoch_count in (1, 2):
        speechlab.train(f"resume={run.directory}", f"trainer.max_epochs={epoch_count}")
    torch.testing.assert_close(
        load_last_checkpoint(run)["weights"], load_last_checkpoint(expected)["weights"]
    )


@pytest.mark.integration
def test_fast_dev_run_trains_one_step_and_reports(task, small_overrides, tmp_path):
    run = speechlab.train(
        *small_overrides(task), "debug=fast_dev_run", "logger=csv", f"hydra.run.dir={tmp_path}"
    )
    assert run.metrics["train/steps"] == 1
    assert any(key.startswith("test/") for key in run.metrics)
    assert (tmp_path / "report.html").exists()


def test_validation_takes_at_most_tenth_of_max_time(small_overrides, tmp_path, monkeypatch):
    from speechlab.extraction.module import ExtractionModule

    # A simulated clock: a training step takes 10 s, and a validation trial 1 s.
    clock = types.SimpleNamespace(now=0.0, validation_s=0.0)
    clock.monotonic = lambda: clock.now
    for module in (budget, validation):
        monkeypatch.setattr(module, "time", clock)
    training_step, validation_step = (
        ExtractionModule.training_step,
        ExtractionModule.validation_step,
    )

    def run_training_step(self, batch, batch_idx):
        clock.now += 10
        return training_step(self, batch, batch_idx)

    def run_validation_step(self, trial, batch_idx):
        clock.now, clock.validation_s = clock.now + 1, clock.validation_s + 1
        clock.last_validated_step = self.global_step
        return validation_step(self, trial, batch_idx)

    monkeypatch.setattr(ExtractionModule, "training_step", run_training_step)
    monkeypatch.setattr(ExtractionModule, "validation_step", run_validation_step)
    run = speechlab.train(
        *small_overrides("speaker_extraction"),
        *("trainer.max_time=00:00:01:40", "+trainer.limit_test_batches=0"),
        *("logger.mode=disabled", f"hydra.run.dir={tmp_path}"),
    )
    assert 0 < clock.validation_s <= 10
    assert clock.last_validated_step == run.metrics["train/steps"] == 10


@pytest.mark.parametrize(("task_count", "device_count"), [(1, 2), (4, 1), (4, 2)])
def test_batch_script_without_srun_spawns_ranks(task_count, device_count, tmp_path, monkeypatch):
    variables = {"NTASKS": task_count, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "job"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    settings = {"accelerator": "cpu", "precision": 32, "devices": device_count, "num_nodes": 1}
    settings |= {"max_steps": 1, "max_epochs": None}
    fit_trainer = trainer.build_fit_trainer(settings, tmp_path, [])
    assert fit_trainer.world_size == device_count
    assert not fit_trainer._accelerator_connector.cluster_environment.creates_processes_externally
