"""Per-step seeding of torch's random number generators."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer


class StepSeeder(Callback):
    """Seeds torch from `seed`, the rank and the batch index, so that resuming is reproducible."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        entropy = [self.seed, trainer.global_rank, trainer.fit_loop.total_batch_idx]
        step_seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(step_seed)
        if module.device.type == "cuda":
            torch.cuda.manual_seed(step_seed)
