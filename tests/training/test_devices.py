"""Tests of the GPU code path that run on a CPU.

Tensors on the `meta` device have no data. A step therefore fails there if it uses a CPU tensor, or
if it reads a value, which on a GPU would be a host synchronisation.
"""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch.nn import functional as F

import speechlab
from speechlab.cli.launch import hydra_main
from speechlab.training.callbacks.seeding import StepSeeder


class StepCompleted(BaseException):
    """Stops the run after the step under test."""


def compute_fake_ctc_loss(log_probs, targets, *_, **__):
    assert log_probs.device == targets.device
    return log_probs.sum()


@pytest.mark.parametrize(
    ("task_name", "overrides"),
    [
        ("asr_wavenet", ["data.augment.narrowband_share=1"]),
        ("asr_wavenet", ["model=wavenet_streaming"]),
        ("asr_wavenet", ["frontend=whisper_base", "frontend.trainable_layers=1"]),
        ("speaker_extraction", ["data.sample_rate=16000", "data.mixing.narrowband_share=1"]),
        ("speaker_extraction", ["model=spex_plus"]),
        ("tts_neural", []),
    ],
)
def test_training_step_needs_no_host_tensor_or_synchronisation(
    task_name, overrides, small_overrides, whisper_directory, monkeypatch
):
    if "frontend=whisper_base" in overrides:
        overrides = [*overrides, f"frontend.model_id={whisper_directory}", "model=wavenet"]

    def run_step_on_meta(self, trainer, module, *_):
        data = trainer.datamodule
        batch = move_data_to_device(next(iter(data.train_dataloader())), "meta")
        original_predictor, module.predictor = (
            module.predictor,
            deepcopy(module.predictor).to("meta"),
        )
        loss = module.training_step(data.on_after_batch_transfer(batch, 0), 0)
        loss.backward()
        assert loss.is_meta
        assert any(parameter.grad is not None for parameter in module.parameters())
        module.predictor = original_predictor
        raise StepCompleted

    # Neither ctc_loss nor autocast supports the meta device.
    monkeypatch.setattr(F, "ctc_loss", compute_fake_ctc_loss)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(StepSeeder, "on_train_batch_start", run_step_on_meta)
    with pytest.raises(StepCompleted):
        hydra_main.launch_training(
            [
                *small_overrides(task_name),
                *overrides,
                "logger.mode=disabled",
                "trainer.precision=32",
            ]
        )


def test_checkpoint_with_cuda_storage_loads_and_resumes_on_cpu(tiny_run, tmp_path, monkeypatch):
    contents = torch.load(tiny_run / "last.ckpt", map_location="cpu")
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        torch.save(contents, tmp_path / "last.ckpt")
    assert b"cuda:3" in (tmp_path / "last.ckpt").read_bytes()

    # The device that each storage is requested on is observable with or without a GPU.
    requested_locations = set()

    def record_location(storage, location):
        requested_locations.add(location)
        return storage

    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "default_restore_location", record_location)
        torch.load(tmp_path / "last.ckpt")
        assert requested_locations == {"cuda:3"}
        requested_locations.clear()
        model = speechlab.load(tmp_path / "last.ckpt")
        assert requested_locations == {"cpu"}
    torch.testing.assert_close(dict(model.state_dict()), contents["weights"], rtol=0, atol=0)

    hydra_main.launch_training(
        [f"resume={tmp_path}", "trainer.max_steps=6", "trainer.accelerator=cpu"]
    )
    assert torch.load(tmp_path / "last.ckpt")["global_step"] == 6
