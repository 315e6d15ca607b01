"""The extractor's LightningModule: optimisation, calibration and metrics."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from speechlab.audio.io import AudioError, Samples
from speechlab.audio.output import write_audio
from speechlab.errors import require
from speechlab.extraction import report, scoring
from speechlab.extraction.calibration import calibrate_presence
from speechlab.extraction.data.mixing import Batch
from speechlab.extraction.data.trials import Trial
from speechlab.extraction.datamodule import ExtractionData
from speechlab.extraction.models.losses import LossName
from speechlab.extraction.objective import Objective
from speechlab.extraction.predictor import Extractor
from speechlab.extraction.result import Extraction
from speechlab.files import write_json_lines
from speechlab.training.config import UnitInterval
from speechlab.training.exhibits import Exhibits
from speechlab.training.optimisation import build_muon
from speechlab.training.reporting.formatting import MetricLabel
from speechlab.training.result import ItemResult
from speechlab.training.task import AdamModule


class ExtractionModule(AdamModule):
    """Trains the network and the verifier jointly, and scores the output of `extract`.

    Args:
        predictor: the model to train.
        loss: the separation objective.
        muon: whether Muon, and not AdamW, optimises the weight matrices.

    The other arguments are those of `AdamModule`.
    """

    predictor: Extractor
    mode = "max"
    rates = scoring.RATE_METRICS
    outputs = ("trials.jsonl", "example/mixture.wav", "example/enrolment.wav")

    def __init__(
        self,
        predictor: Extractor,
        loss: LossName = "capped_snr",
        muon: bool = False,
        lr: NonNegativeFloat = 1e-3,
        weight_decay: NonNegativeFloat = 0.0,
        warmup_share: UnitInterval = 0.05,
        decay_share: UnitInterval = 0.7,
    ) -> None:
        super().__init__(predictor, lr, weight_decay, warmup_share, decay_share)
        self.loss_name, self.uses_muon = loss, muon
        self._calibration: dict[str, Tensor] = {}
        self._calibration_step: int | None = None
        self._has_partial_calibration = False

    @property
    def monitor(self) -> str:
        return "val/si_sdri"

    def build_optimizer(self) -> torch.optim.Optimizer:
        if not self.uses_muon:
            return super().build_optimizer()
        return build_muon(self, self.lr, self.weight_decay, self.trainer.precision)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        objective = Objective(self.predictor, self.loss_name, self.global_step, self.progress)
        return objective.compute_loss(batch)

    def on_validation_epoch_start(self) -> None:
        self._reset_results()
        if not self.is_fitting or self.trainer.sanity_checking:
            return
        trials = self.data.trials["val"]
        # Half of a time limit is left for scoring.
        timeout_s = (self.max_validation_s or math.inf) / 2
        with self._disable_autocast():
            trial_count = calibrate_presence(
                self.predictor, trials[: self.trainer.num_val_batches[0]], timeout_s
            )
        self._has_partial_calibration |= trial_count < len(trials)
        self._calibration_step = self.global_step
        weights = self.predictor.copy_weights()
        self._calibration = {name: weights[name] for name in weights if name.startswith("judge.")}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Discard the calibration of the replaced weights."""
        self._calibration, self._calibration_step = {}, None

    def finish(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return `weights` with the presence classifier of the latest validation."""
        return weights | self._calibration

    @torch.no_grad()
    def tune(self, data: ExtractionData) -> dict[str, float]:
        """Calibrate on all validation trials, unless the latest validation has done so."""
        if self._has_partial_calibration or self._calibration_step != self.global_step:
            self.predictor.embedding_cache = {}
            calibrate_presence(self.predictor, data.trials["val"])
            self.predictor.embedding_cache = None
        return {}

    def on_test_epoch_start(self) -> None:
        self._reset_results()

    def _reset_results(self) -> None:
        self.results: list[scoring.TrialScores] = []
        self.scored_trials: list[Trial] = []
        self.trial_errors: list[str] = []
        self.predictor.embedding_cache = {}

    def validation_step(self, trial: Trial, batch_idx: int) -> None:
        try:
            presence, waveforms = self._run_trial(trial)
        except AudioError as error:
            self.trial_errors.append(f"{trial.key}: {error}")
            return
        metrics: dict[str, Any] = scoring.compute_signal_metrics(
            waveforms.mixture, waveforms.output, waveforms.reference
        )
        if trial.condition == "2T-PT":
            mixture, enrolment, unmuted, reference = waveforms
            if not unmuted.all():  # a muted segment is exactly zero
                unmuted = self._extract_target(mixture, enrolment, threshold=0).samples
            metrics |= scoring.compute_separation_metrics(
                mixture, unmuted, reference, self.predictor.sample_rate, self.trainer.testing
            )
        self.scored_trials.append(trial)
        self.results.append(
            scoring.TrialScores(trial.key, trial.condition, trial.same_sex, presence, **metrics)
        )

    test_step = validation_step

    def predict_step(self, trial: Trial, batch_idx: int = 0) -> list[ItemResult[Extraction]]:
        """Return the extraction of the trial."""
        mixture, enrolment, _ = trial.load_signals()
        return [ItemResult(trial.key, self._extract_target(mixture, enrolment))]

    def _extract_target(
        self, mixture: Samples, enrolment: Samples, threshold: float = 0.5
    ) -> Extraction:
        with self._disable_autocast():
            return self.predictor.extract(mixture, enrolment, self.predictor.sample_rate, threshold)

    def _run_trial(self, trial: Trial) -> tuple[float, report.TrialWaveforms]:
        """Return the presence probability and the waveforms of `trial`."""
        mixture, enrolment, reference = trial.load_signals()
        result = self._extract_target(mixture, enrolment)
        return result.presence, report.TrialWaveforms(mixture, enrolment, result.samples, reference)

    def _disable_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

    def on_validation_epoch_end(self) -> None:
        self._log_results("val")
        errors, notes = self.trial_errors, self.data.diagnostics.notes
        note = f"Validation trials skipped: {len(errors):,}, such as {errors[:1]}."
        if errors and note not in notes:
            notes.append(note)
        self.monitor_noise = scoring.estimate_monitor_noise(self.results)

    def on_test_epoch_end(self) -> None:
        self._log_results("test")
        self.log_item_scores(scoring.build_item_scores(self.results, self.scored_trials))
        diagnostics = self.data.diagnostics
        for error in self.trial_errors:
            diagnostics.add_problem("Test trial that could not be scored", error)
        if self.trial_errors:
            diagnostics.notes.append(f"Test trials skipped: {len(self.trial_errors):,}.")

    def _log_results(self, stage: str) -> None:
        self.predictor.embedding_cache = None
        first_error = self.trial_errors[0] if self.trial_errors else ""
        require(self.results, f"No {stage} trial could be scored. {first_error}")
        self.log_scores(stage, scoring.summarise_trials(self.results))

    def select_summary_metrics(self, scores: Collection[str]) -> list[str]:
        """Return the SI-SDR and the muting rates of each condition that was tested."""
        names = ["si_sdri", "2T-PT/si_sdri_before_muting", "1T-PT/si_sdr"]
        names += ["2T-PT/muted", "1T-PT/muted", "2T-AT/silent", "1T-AT/silent"]
        return [f"test/{name}" for name in names if f"test/{name}" in scores]

    def get_metric_label(self, key: str) -> MetricLabel | None:
        return report.get_metric_label(key)

    def diagnose_failure(self, metrics: Mapping[str, float]) -> str | None:
        return report.diagnose_failure(metrics)

    def exhibits(self, data: ExtractionData) -> Exhibits:
        """Return the report's tables and figures, running the example trials again."""
        self.eval()
        return report.build_exhibits(
            self.results,
            lambda index: self._run_trial(self.scored_trials[index])[1],
            self.predictor.sample_rate,
        )

    def write_outputs(self, directory: Path) -> None:
        """Write trials.jsonl, and the inputs of the example command."""
        write_json_lines(directory / "trials.jsonl", map(asdict, self.results))
        trials = self.scored_trials
        signals = next((t for t in trials if t.condition == "2T-PT"), trials[0]).load_signals()
        for name, samples in (("mixture", signals.mixture), ("enrolment", signals.enrolment)):
            path = directory / "example" / f"{name}.wav"
            write_audio(path, [samples], self.predictor.sample_rate)

    def get_example_command(self, checkpoint: Path, data: ExtractionData) -> list[str]:
        """Return the arguments of `speechlab extract` for the example trial."""
        directory = Path(self.trainer.default_root_dir, "example")
        mixture, enrolment, output = (
            str(directory / f"{name}.wav") for name in ("mixture", "enrolment", "extracted")
        )
        return ["extract", str(checkpoint), mixture, "--enrolment", enrolment, "-o", output]
