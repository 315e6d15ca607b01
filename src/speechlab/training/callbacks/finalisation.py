"""The steps before and after fitting, under a Trainer that the user has built."""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from speechlab.training.module import TaskModule

_FINALISED_KEY = "is_finalised"


class Finaliser(Callback):
    """Fits the auxiliary models before training, and calibrates and tunes the model after it.

    Weights that Lightning loads from the middle of a run, as with `ckpt_path="best"`, are also
    finalised before they are validated, tested or used to predict.
    """

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        assert isinstance(module, TaskModule)
        # `BucketSampler` shards the training batches, and each rank scores a whole split.
        trainer._accelerator_connector.use_distributed_sampler = False
        if not module.can_validate_untrained:
            trainer.num_sanity_val_steps = 0
        module.data.record_hashes()
        if stage == "fit":
            module.fit_auxiliary_models(module.data)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, TaskModule)
        module.train()
        module.needs_finalising = True

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._finalise_model(trainer, module.to(trainer.strategy.root_device))
        module.cpu().eval()

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not module.is_fitting:
            self._finalise_model(trainer, module)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._finalise_model(trainer, module)

    def on_predict_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._finalise_model(trainer, module)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[_FINALISED_KEY] = not module.needs_finalising

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        assert isinstance(module, TaskModule)
        module.needs_finalising = not checkpoint.get(_FINALISED_KEY)

    def _finalise_model(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, TaskModule)
        if not module.needs_finalising:
            return
        module.eval()
        with torch.inference_mode(False), torch.no_grad():
            module.predictor.load_state_dict(module.finish(module.predictor.copy_weights()))
            if not trainer.fast_dev_run:  # type: ignore[attr-defined]
                module.tune(module.data)
        module.needs_finalising = False
