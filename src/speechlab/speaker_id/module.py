"""Training, calibration and evaluation of the identifier."""

import math
from collections.abc import Collection, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from speechlab.corpora.record import Split
from speechlab.files import write_json_lines
from speechlab.nn.scheduler import WarmupStableDecayLR
from speechlab.speaker_id import report, scoring
from speechlab.speaker_id.data.trials import Trial
from speechlab.speaker_id.datamodule import IdentificationData
from speechlab.speaker_id.models.em import sample_frames
from speechlab.speaker_id.models.gmm_ubm import UBM_ROW
from speechlab.speaker_id.predictor import Identifier
from speechlab.speaker_id.report import build_exhibits
from speechlab.speaker_id.result import Identification
from speechlab.speaker_id.scoring import RATE_METRICS, Decision, compute_metrics, group_by_list
from speechlab.speaker_id.validation import ValidationPass
from speechlab.training.exhibits import Exhibits
from speechlab.training.optimisation import build_scheduler_config
from speechlab.training.reporting.formatting import MetricLabel
from speechlab.training.result import ItemResult
from speechlab.training.task import TaskModule

_ROWS_PER_STEP = 48
_FRAMES_PER_ROW = 24


class IdentificationModule(TaskModule):
    """Trains by one EM iteration per step, then by gradient steps if `method` has any.

    conf/task/speaker_gmm.yaml documents the parameters, under `optimizer`.
    """

    predictor: Identifier
    mode = "max"
    rates = RATE_METRICS
    outputs = ("decisions.jsonl",)
    can_validate_untrained = False

    def __init__(
        self,
        predictor: Identifier,
        method: Literal["em", "gradient", "mmi"] = "em",
        max_iterations: PositiveInt = 500,
        tolerance: NonNegativeFloat = 1e-3,
        gradient_steps: PositiveInt = 300,
        lr: PositiveFloat = 0.01,
        likelihood_weight: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(predictor)
        self.method, self.max_iterations, self.tolerance = method, max_iterations, tolerance
        self.lr, self.likelihood_weight = lr, likelihood_weight
        self.gradient_steps = gradient_steps
        self.em_end_step = 0 if method == "gradient" else None
        self._resumed_em_state: list[Tensor] = []
        self._calibration_state: tuple[int, int] | None = None  # its step and trial count
        self._unadapted_predictors: list[Identifier] = []  # a list, to stay out of the state dict

    @property
    def monitor(self) -> str:
        """The closed-set accuracy on validation clips."""
        return "val/accuracy"

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Return Adam, which changes no parameter until EM has ended, and its scheduler."""
        optimizer = torch.optim.Adam(self.parameters(), lr=self.lr, fused=True)
        scheduler = WarmupStableDecayLR(
            optimizer,
            lambda: max(self._compute_gradient_progress(), self.progress),
            warmup_fraction=0,
            decay_fraction=0.5,
            end_factor=0.01,
        )
        return {"optimizer": optimizer, "lr_scheduler": build_scheduler_config(scheduler)}

    def _compute_gradient_progress(self) -> float:
        """Return the fraction of the gradient steps that the next step completes."""
        if self.em_end_step is None:
            return 0.0
        # The 2 allows for the UBM and the noise model.
        row_group_count = math.ceil(len(self.data.sources) / (_ROWS_PER_STEP + 2))
        step_count = self.global_step + 1 - self.em_end_step
        return min(step_count / (self.gradient_steps * row_group_count), 1)

    def on_train_start(self) -> None:
        """Initialise the unfitted GMMs and the mean embeddings, and set up the EM state."""
        model, sources = self.predictor.voices, dict(self.data.sources)
        from_scratch = not model.is_fitted(UBM_ROW)
        if from_scratch:
            model.mixtures.fit_normalisation(torch.from_numpy(sources[UBM_ROW]()))
        if model.relevance:  # MAP adaptation requires a fitted UBM
            background = {row: sources.pop(row) for row in range(model.first_speaker_row)}
            if from_scratch:
                model.initialise_em(background, self.tolerance).fit(self.max_iterations)
        self.em = model.initialise_em(sources, self.tolerance)
        if centroids := self.predictor.centroids:
            centroids.select_speakers([None] * len(self.predictor.speakers))
            self._add_embeddings(self.predictor, "train")
            centroids.fit_centre()
        if self._resumed_em_state:
            state = (tensor.to(self.device) for tensor in self._resumed_em_state)
            self.em.log_likelihoods, self.em.is_active = state

    def _add_embeddings(self, predictor: Identifier, split: Split) -> None:
        if predictor.centroids:
            for speaker_index, entry in self.data.embeddings[split].items():
                predictor.centroids.add_embeddings(speaker_index, torch.from_numpy(entry.load()))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the EM state."""
        checkpoint["em"] = [self.em_end_step, self.em.log_likelihoods, self.em.is_active]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Read the EM state, for `on_train_start` to restore."""
        self.em_end_step, *self._resumed_em_state = checkpoint["em"]
        self._calibration_state = None

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        """Return the negative log-likelihood of an EM iteration, or a gradient step's loss."""
        step = self.global_step + 1
        if self.em_end_step is None or self.method == "em":
            # This loss is detached from the parameters, so the optimiser changes none of them.
            return -self._run_em_iteration(step).requires_grad_()
        self.completed = self._compute_gradient_progress()
        return self._compute_gradient_loss()

    def _run_em_iteration(self, step: int) -> Tensor:
        log_likelihood = self.em.run_iteration()
        # MMI gets at least the second half of a step or time budget.
        is_mmi_due = self.method == "mmi" and self.progress >= 0.5
        if self.em.has_converged or step >= self.max_iterations or is_mmi_due:
            self.em_end_step = step
        if self.method == "em":
            active_fraction = self.em.is_active.float().mean().item()
            self.completed = 1 if self.em_end_step else 0.99 - 0.99 * active_fraction
        return log_likelihood

    def _compute_gradient_loss(self) -> Tensor:
        """Return the loss on a sample of rows, so that its cost is independent of their number."""
        model = self.predictor.voices
        first_row = model.first_speaker_row if self.method == "mmi" else 0
        rows = first_row + torch.randperm(len(model.mixtures) - first_row)[:_ROWS_PER_STEP]
        sources = [self.data.sources[row] for row in rows.tolist()]
        frames = torch.stack([sample_frames(source, _FRAMES_PER_ROW) for source in sources])
        if self.method == "gradient":
            return -model.mixtures.score_paired_frames(frames, rows).mean()
        log_likelihoods = model.mixtures(frames.flatten(0, 1), rows).unflatten(2, (len(rows), -1))
        targets = log_likelihoods.diagonal(dim1=1, dim2=2).mT
        return (log_likelihoods.logsumexp(1) - (1 + self.likelihood_weight) * targets).mean()

    def on_train_batch_end(self, *_: Any) -> None:
        """Reapply the variance floor, which a gradient step ignores."""
        if self.method != "em":
            self.predictor.voices.mixtures.apply_variance_floor()

    def on_validation_epoch_start(self) -> None:
        """Start a validation pass. After fitting, it scores the model from before `finish`."""
        is_adapted = self._unadapted_predictors and not self.is_fitting
        predictor = self._unadapted_predictors[0].to(self.device) if is_adapted else self.predictor
        self._validation_pass = ValidationPass(predictor)

    def validation_step(self, trial: Trial, batch_idx: int) -> None:
        """Score the clips of one trial."""
        self._validation_pass.add_trial(trial, self._load_frames(trial))

    def on_validation_epoch_end(self) -> None:
        """Fit the calibration, then log the validation metrics."""
        if self.is_fitting:
            self._validation_pass.fit_calibration()
            self._calibration_state = (self.global_step, self._validation_pass.trial_count)
        self.log_scores("val", compute_metrics(self._validation_pass.decide_clips()))
        self.monitor_noise = 1.0  # the likelihood is monotonic, so the latest model is always kept

    def finish(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the weights, calibrated on the validation speech and then updated with it."""
        trials = self.data.trials["val"]
        if self._calibration_state != (self.global_step, len(trials)):
            validation_pass = ValidationPass(self.predictor)
            for trial in trials:
                validation_pass.add_trial(trial, self._load_frames(trial))
            validation_pass.fit_calibration()
        self._unadapted_predictors = [deepcopy(self.predictor)]
        predictor = deepcopy(self.predictor)
        mixtures = predictor.voices.mixtures
        if self.method != "em":  # gradient steps do not update the occupancies
            for row, source in self.data.sources.items():
                mixtures.counts[row] = mixtures.logits[row].detach().softmax(-1) * len(source())
        sources = {
            speaker_index: [entry.load_memmap for entry in entries]
            for speaker_index, entries in self.data.validation_frames.items()
        }
        predictor.fit_speakers(sources, from_scratch=False)
        self._add_embeddings(predictor, "val")
        return predictor.copy_weights()

    def on_test_epoch_start(self) -> None:
        """Build the scorer, and clear the decisions."""
        self._score_frames = self.predictor.voices.build_frame_scorer()
        self.decisions: list[Decision] = []

    def test_step(self, trial: Trial, batch_idx: int) -> None:
        """Record the decision on one trial."""
        self.decisions.append(Decision(trial, self._identify_trial(trial)))

    def on_predict_start(self) -> None:
        """Build the scorer."""
        self._score_frames = self.predictor.voices.build_frame_scorer()

    def predict_step(self, trial: Trial, batch_idx: int = 0) -> list[ItemResult[Identification]]:
        """Return the result of the trial, with the id `LIST/UTTERANCE`."""
        return [ItemResult(f"{trial.test_list}/{trial.utterance.id}", self._identify_trial(trial))]

    def _identify_trial(self, trial: Trial) -> Identification:
        totals = self._score_frames(self._load_frames(trial)).sum_frames()
        embeddings = trial.load_embeddings(self.device)
        embedding = None if embeddings is None else embeddings[0]
        return self.predictor.decide_speaker(totals, embedding, trial.has_speech)

    def on_test_epoch_end(self) -> None:
        """Log each list's metrics as `test/LIST/METRIC`, and the first's also as `test/METRIC`."""
        groups = group_by_list(self.decisions)
        list_metrics = {name: compute_metrics(decisions) for name, decisions in groups.items()}
        self.log_scores("test", next(iter(list_metrics.values())))
        for name, metrics in list_metrics.items():
            self.log_scores(f"test/{name}", metrics)
        self.log_item_scores(scoring.build_item_scores(self.decisions))

    def _load_frames(self, trial: Trial) -> Tensor:
        return torch.tensor(trial.frames.load_memmap(), device=self.device)

    def select_summary_metrics(self, scores: Collection[str]) -> list[str]:
        """Return the keys of each list's accuracy and of the impostor rejection rate."""
        accuracy_keys = [f"test/{name}/accuracy" for name in group_by_list(self.decisions)]
        return [key for key in (*accuracy_keys, "test/strangers_rejected") if key in scores]

    def get_metric_label(self, key: str) -> MetricLabel | None:
        return report.get_metric_label(key)

    def diagnose_failure(self, metrics: Mapping[str, float]) -> str | None:
        return report.diagnose_failure(metrics, len(self.predictor.speakers))

    def exhibits(self, data: IdentificationData) -> Exhibits:
        """Return the report's tables and figures for the latest test."""
        return build_exhibits(self.decisions, self.predictor.speakers, data)

    def write_outputs(self, output_directory: Path) -> None:
        """Write `decisions.jsonl`, with one line for each test trial."""
        rows = (
            {
                "list": decision.trial.test_list,
                "path": str(decision.trial.utterance.audio),
                "truth": decision.reference,
                "best": decision.best_match,
                "speaker": decision.result.speaker,
                "confidence": round(decision.result.confidence, 4),
            }
            for decision in self.decisions
        )
        write_json_lines(output_directory / "decisions.jsonl", rows)

    def get_example_command(self, checkpoint: Path, data: IdentificationData) -> list[str]:
        """Return the arguments that identify the first test recording."""
        return ["identify", str(checkpoint), str(data.splits["test"][0].audio)]
