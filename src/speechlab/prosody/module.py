"""Training and evaluation of the prosody model."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from speechlab.corpora.praat import Label, Tier, write_textgrid
from speechlab.corpora.readers.festvox import to_file_name
from speechlab.corpora.record import Split
from speechlab.corpora.tables import write_csv
from speechlab.errors import require
from speechlab.plotting import save_figure
from speechlab.prosody import report, scoring
from speechlab.prosody.data.loading import get_audio_path, read_tiers
from speechlab.prosody.datamodule import ProsodyData
from speechlab.prosody.models.context import SPARSE_PREFIX
from speechlab.prosody.models.fitting import FitMethod, FitOptions, Fitter
from speechlab.prosody.models.generators import Generators
from speechlab.prosody.predictor import ProsodyModel
from speechlab.prosody.report import build_exhibits
from speechlab.prosody.result import Decomposition, build_table
from speechlab.prosody.scoring import compute_scores
from speechlab.training.exhibits import Exhibits
from speechlab.training.optimisation import build_scheduler_config
from speechlab.training.reporting.formatting import MetricLabel
from speechlab.training.result import ItemResult
from speechlab.training.task import TaskModule


class ProsodyModule(TaskModule):
    """Fits the generators by full-batch optimisation: a step is one pass over the training set.

    The arguments after `predictor` are the `optimizer` keys of conf/task/prosody_sfc.yaml.
    """

    predictor: ProsodyModel
    rates = ("pitch", "duration")  # the columns of the explained-variance table
    outputs = ("corpus.csv", "plots/*")

    def __init__(
        self,
        predictor: ProsodyModel,
        method: FitMethod = "joint",
        lr: PositiveFloat = 0.03,
        weight_penalty: PositiveFloat = 1.0,
        attitude_penalty: NonNegativeFloat = 0.0,
        context_penalty: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(predictor)
        is_shared = predictor.settings["shared"]
        require(
            method == "joint" or not (is_shared or predictor.feature_ids),
            f"optimizer.method={method} requires model.shared=false and model.context=none, got "
            f"{str(is_shared).lower()} and {predictor.context}. Use model=sfc.",
        )
        self.options = FitOptions(method, lr, weight_penalty, attitude_penalty, context_penalty)
        self.losses: list[Tensor] = []  # for each iteration, the RMS error by generator

    @property
    def monitor(self) -> str:
        """The validation pitch error."""
        return "val/f0_rmse_st"

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Return the fitter's optimiser and scheduler."""
        self._build_training_batch()
        weights = torch.ones(len(self.unit_counts))
        self.fitter = self._build_fitter(self.predictor.network, weights, lambda: self.progress)
        scheduler_config = build_scheduler_config(self.fitter.scheduler)
        return {"optimizer": self.fitter.optimizer, "lr_scheduler": scheduler_config}

    def _build_training_batch(self) -> None:
        model, measurements = self.predictor, self.data.get_measurements("train")
        self.batch = model.build_batch(
            [model.complete_annotation(m.annotation) for m in measurements]
        )
        targets = [model.compute_targets(m, model.references_hz[m.speaker]) for m in measurements]
        self.unit_counts = torch.tensor([len(values) for values in targets])
        self.train_targets = torch.from_numpy(np.concatenate(targets)).float().to(self.device)

    def _build_fitter(
        self,
        network: Generators,
        utterance_weights: Tensor,
        get_progress: Callable[[], float] | None = None,
    ) -> Fitter:
        unit_weights = utterance_weights.repeat_interleave(self.unit_counts).to(self.device)
        shape_features = self.predictor.feature_ids if len(network.shaping) else {}
        is_sparse = torch.tensor(
            [feature.startswith(SPARSE_PREFIX) for feature in shape_features],
            dtype=torch.bool,
            device=self.device,
        )
        return Fitter(
            network,
            self.batch,
            self.train_targets,
            unit_weights,
            is_sparse,
            self.options,
            get_progress,
        )

    def training_step(self, split: str, batch_idx: int) -> Tensor:
        """Return the loss over the whole training set."""
        loss = self.fitter.compute_loss()
        self.losses.append(self.fitter.compute_generator_errors())
        return loss

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the (iterations, generators) loss history."""
        checkpoint["losses"] = torch.stack(self.losses).cpu()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the loss history."""
        self.losses = list(checkpoint["losses"].to(self.data.device))

    def finish(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the state dict after fitting the bootstrap networks and centring all networks."""
        if not hasattr(self, "batch"):  # the weights were loaded, and not trained in this process
            self._build_training_batch()
        model, rng = self.predictor, torch.Generator().manual_seed(self.data.seed)
        utterance_count = len(self.unit_counts)
        for network in model.networks[1:]:
            indices = torch.randint(utterance_count, (utterance_count,), generator=rng)
            multiplicities = indices.bincount(minlength=utterance_count)
            with torch.inference_mode(False), torch.enable_grad():
                fitter = self._build_fitter(network, multiplicities.float())
                for step in range(self.global_step):
                    fitter.take_step(step / self.global_step)
        model.centre_contours(self.batch)
        return model.copy_weights()

    def validation_step(self, split: Split, batch_idx: int) -> None:
        """Decompose and score the whole of `split`."""
        self.decompositions = self._decompose_split(split)
        self.scores = compute_scores(self.decompositions, self.predictor.settings["means"])

    test_step = validation_step

    def predict_step(self, split: Split, batch_idx: int = 0) -> list[ItemResult[Decomposition]]:
        """Return the decomposition of each utterance of `split`."""
        return [ItemResult(result.id, result) for result in self._decompose_split(split)]

    def _decompose_split(self, split: Split) -> list[Decomposition]:
        return self.predictor.decompose_measurements(
            self.data.get_measurements(split), self.data.references_hz
        )

    def on_validation_epoch_end(self) -> None:
        """Log the scores, except those of single functions."""
        scores = {name: value for name, value in self.scores.items() if "/" not in name}
        self.log_scores("val", scores)

    def on_test_epoch_end(self) -> None:
        """Log the scores, decompose every split, and build the report's tables and figures."""
        self.log_scores("test", self.scores)
        self.log_item_scores(
            scoring.build_item_scores(self.decompositions, self.predictor.settings["means"])
        )
        splits = {split: self._decompose_split(split) for split in self.data.splits}
        self.corpus_decompositions = [result for part in splits.values() for result in part]
        self.split_by_id = {result.id: split for split, part in splits.items() for result in part}
        self.test_exhibits = build_exhibits(
            self.predictor,
            self.decompositions,
            self.corpus_decompositions,
            self.scores,
            torch.stack(self.losses).cpu().numpy() if self.losses else None,
        )
        self.example = self.data.splits["test"][0]

    def select_summary_metrics(self, scores: Collection[str]) -> list[str]:
        """Return the pitch and duration errors, each followed by its mean-only baseline."""
        names = ("f0_rmse_st", "f0_rmse_mean_st", "duration_rmse", "duration_rmse_mean")
        return [f"test/{name}" for name in names]

    def get_metric_label(self, key: str) -> MetricLabel | None:
        return report.get_metric_label(key)

    def diagnose_failure(self, metrics: Mapping[str, float]) -> str | None:
        return report.diagnose_failure(metrics)

    def exhibits(self, data: ProsodyData) -> Exhibits:
        """Return the tables and figures of the latest test."""
        return self.test_exhibits

    def write_outputs(self, output_directory: Path) -> None:
        """Write corpus.csv, the plots and, for the demo corpus, an example TextGrid."""
        table = build_table(self.corpus_decompositions)
        table.insert(1, "split", table["id"].map(self.split_by_id))
        write_csv(table, output_directory / "corpus.csv")
        for name, figure in self.test_exhibits.figures.items():
            file_name = to_file_name(name.removeprefix("test/"))
            save_figure(figure, output_directory / "plots", file_name)
        annotation = self.decompositions[0].annotation
        self.example_textgrid = annotation.path
        if annotation.path.suffix == ".jsonl":  # the demo corpus has no TextGrid to decompose
            tiers = read_tiers(self.example, annotation.path, "utf-8")
            end_s = tiers[0].labels[-1].end_s
            attitude = Label(0, end_s, annotation.get_unit_attitudes()[0])
            self.example_textgrid = output_directory / f"{self.example.id}.TextGrid"
            tiers.append(Tier("attitude", False, [attitude]))
            write_textgrid(self.example_textgrid, tiers, end_s)

    def get_example_command(self, checkpoint: Path, data: ProsodyData) -> list[str]:
        """Return the arguments that decompose the first test utterance."""
        audio_path = get_audio_path(self.example)
        options = ["--audio", str(audio_path)] if audio_path else []
        if self.decompositions[0].annotation.turn_s:
            options += ["--speaker", self.decompositions[0].speaker]
        return ["decompose", str(checkpoint), str(self.example_textgrid), *options]
