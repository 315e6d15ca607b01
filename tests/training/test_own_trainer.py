"""Training under a Trainer that the user builds."""

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import speechlab

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

STEP_COUNT = 12


def build_trainer(**options):
    defaults = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(accelerator="cpu", enable_model_summary=False, **defaults | options)


def remove_budget(overrides):
    prefixes = ("trainer.max_", "task.validations", "logger.")
    return [override for override in overrides if not override.startswith(prefixes)]


class LearningRateRecorder(Callback):
    def __init__(self):
        self.rates = []

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


@pytest.mark.integration
def test_plain_trainer_reproduces_command(task, small_overrides, tmp_path):
    overrides = remove_budget(small_overrides(task))
    overrides += ["data.lm_order=2"] if task == "asr_wavenet" else []
    run = speechlab.train(
        *overrides,
        *(f"trainer.max_steps={STEP_COUNT}", "task.validations=1", "logger.mode=disabled"),
        *("trainer.accelerator=cpu", "trainer.precision=32", f"hydra.run.dir={tmp_path}/run"),
    )
    module, datamodule = speechlab.build_task(*overrides)
    trainer = build_trainer(max_steps=STEP_COUNT)
    trainer.fit(module, datamodule=datamodule)
    module.predictor.save(tmp_path / "own.ckpt")
    (validation,) = trainer.validate(module, datamodule=datamodule, verbose=False)
    (metrics,) = trainer.test(module, datamodule=datamodule, verbose=False)

    expected = {key: value for key, value in run.metrics.items() if key.startswith("test/")}
    assert metrics == pytest.approx(expected, rel=1e-3, abs=1e-3)
    assert validation[module.monitor] == pytest.approx(run.objective, abs=1e-3)
    saved, reference = speechlab.load(tmp_path / "own.ckpt"), speechlab.load(run.directory)
    torch.testing.assert_close(saved.state_dict(), reference.state_dict(), rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(saved.seen, reference.seen)
    predictions = build_trainer(limit_predict_batches=1).predict(module, datamodule=datamodule)
    ((item, *_),) = predictions
    assert type(item.result).__module__.endswith(".result")


@pytest.mark.parametrize("limit", [{"max_steps": 20}, {"max_epochs": 10, "limit_train_batches": 2}])
def test_learning_rate_follows_trainer_limit(limit, tiny_overrides):
    module, datamodule = speechlab.build_task(*remove_budget(tiny_overrides), "optimizer.lr=0.01")
    recorder = LearningRateRecorder()
    build_trainer(**limit, limit_val_batches=0, callbacks=[recorder]).fit(module, datamodule)
    expected = [0.01 * max(min(step, (20 - step) / 14, 1), 0.005) for step in range(20)]
    assert recorder.rates == pytest.approx(expected)


def test_best_lightning_checkpoint_is_tuned_before_test(tiny_overrides, tmp_path, monkeypatch):
    module, datamodule = speechlab.build_task(*remove_budget(tiny_overrides))
    tuned_stages = []
    monkeypatch.setattr(
        type(module), "tune", lambda self, data: tuned_stages.append(self.trainer.state.fn)
    )
    logger = CSVLogger(tmp_path)
    callbacks = [ModelCheckpoint(monitor=module.monitor), LearningRateMonitor()]
    trainer = build_trainer(
        max_steps=4,
        log_every_n_steps=2,
        logger=logger,
        callbacks=callbacks,
        enable_checkpointing=True,
    )
    trainer.fit(module, datamodule)
    trainer.test(module, datamodule, verbose=False)
    trainer.test(module, datamodule, ckpt_path="best", verbose=False)
    assert tuned_stages == ["fit", "test"]
    columns = (tmp_path / "lightning_logs/version_0/metrics.csv").read_text().split()[0].split(",")
    expected = {"epoch", "lr-AdamW", "train/loss", "train/grad_norm", "train/audio_s_per_s"}
    assert expected | {"val/cer", "test/cer", "test/cer_ci_low"} <= set(columns)
    assert not module.predictor.training
