"""The recogniser's loss, metrics and language model training."""

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from speechlab.asr import report, scoring
from speechlab.asr.data.dataset import Batch, Example
from speechlab.asr.datamodule import RecognitionData
from speechlab.asr.decoding.fitting import fit_decoder
from speechlab.asr.decoding.tuning import tune_decoding_weights
from speechlab.asr.models.vocabulary import BLANK, Vocabulary
from speechlab.asr.predictor import Recogniser, unpack_log_probs
from speechlab.asr.report import build_exhibits
from speechlab.asr.result import Transcript
from speechlab.asr.scoring import (
    UtteranceResult,
    compute_error_rates,
    count_result_errors,
    group_by_test_list,
)
from speechlab.console import console
from speechlab.errors import require
from speechlab.files import write_json_lines
from speechlab.nn.packing import pad_time_first
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.scripts import join_words
from speechlab.training.config import UnitInterval
from speechlab.training.exhibits import Exhibits
from speechlab.training.reporting.formatting import MetricLabel
from speechlab.training.result import ItemResult
from speechlab.training.task import AdamModule

# The maximum validation audio for the beam search during training, and for tuning its weights.
_MAX_MONITORING_S = 100
_MAX_TUNING_S = 300
_DEFAULT_FRONTEND_LR = 2e-4
_SMALL_CORPUS_S = 10 * 3600
_FRONTEND_SUGGESTION = (
    "On a corpus of this size, frontend=whisper_base usually makes far fewer errors on new "
    "speakers. It downloads a pretrained encoder."
)


class RecognitionModule(AdamModule):
    """Trains a `Recogniser` with the CTC loss, and scores it by edit distance.

    `frontend_lr` is the peak learning rate of a pretrained front end's trainable layers. The other
    arguments are those of `AdamModule`.
    """

    predictor: Recogniser
    rates = ("cer", "wer", "token_error", "error", "greedy_cer", "greedy_wer")
    outputs = ("transcripts.jsonl",)
    # Every n-th utterance is decoded by beam search. In training, a character model is monitored
    # greedily (None). Other units need the search to output characters, so it runs on a subsample.
    beam_search_stride: int | None = 1

    def __init__(
        self,
        predictor: Recogniser,
        lr: NonNegativeFloat = 1e-3,
        weight_decay: NonNegativeFloat = 0.0,
        warmup_share: UnitInterval = 0.05,
        decay_share: UnitInterval = 0.7,
        frontend_lr: NonNegativeFloat | None = None,
    ) -> None:
        super().__init__(predictor, lr, weight_decay, warmup_share, decay_share)
        require(
            frontend_lr is None or (predictor.frontend and not predictor.frontend.is_frozen),
            f"optimizer.frontend_lr={frontend_lr} requires frontend.trainable_layers above 0.",
        )
        self.frontend_lr = frontend_lr

    @property
    def monitor(self) -> str:
        """The validation error rate of the model's output."""
        return "val/cer" if self.predictor.writes_characters else "val/token_error"

    @property
    def uses_beam_search(self) -> bool:
        """Whether scoring uses the language model."""
        return bool(self.beam_search_stride and self.predictor.decoder)

    @property
    def output_vocabulary(self) -> Vocabulary:
        """The vocabulary that formats the tokens of `results`."""
        vocabulary = self.predictor.vocabulary
        if self.predictor.writes_characters:
            return Vocabulary([], "chars", vocabulary.upper_case, vocabulary.orthography)
        return vocabulary

    def fit_auxiliary_models(self, data: RecognitionData) -> None:
        """Train the language model and build its lexicon, if the run has one."""
        if data.language_model_source:
            fit_decoder(self.predictor.decoder, data.language_model_source, data.cache_dir)

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the network's parameters, and the front end's trainable ones if it has any."""
        groups: list[dict[str, Any]] = [{"params": list(self.predictor.network.parameters())}]
        frontend = self.predictor.frontend
        if frontend and not frontend.is_frozen:
            parameters = [
                parameter for parameter in frontend.parameters() if parameter.requires_grad
            ]
            lr = _DEFAULT_FRONTEND_LR if self.frontend_lr is None else self.frontend_lr
            groups.append({"params": parameters, "lr": lr})
        return groups

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss, _, _ = self._compute_ctc_loss(batch)
        return loss / max(sum(batch.target_lengths), 1)

    def on_validation_epoch_start(self) -> None:
        self._reset_results()
        if self.is_fitting and self.data.units == "chars":
            self.beam_search_stride = None
        elif self.is_fitting:
            self.beam_search_stride = _compute_validation_stride(self.data, _MAX_MONITORING_S)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        for example, log_probs in zip(batch.examples, self._compute_log_probs(batch), strict=True):
            self._record_hypothesis(example, log_probs)

    def on_validation_epoch_end(self) -> None:
        self.log_scores("val", self._compute_scores())

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step

    def on_test_epoch_end(self) -> None:
        self.log_scores("test", self._compute_scores())
        for name, results in group_by_test_list(self.results).items():
            rates = compute_error_rates(results, self.predictor.writes_characters)
            self.log_scores(f"test/{name}", rates | {"utterances": len(results)})
        self.log_item_scores(
            scoring.build_item_scores(self.results, self.greedy_results, self.predictor)
        )

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[ItemResult[Transcript]]:
        """Return the transcript of each utterance."""
        sample_rate = self.predictor.sample_rate
        utterances = [example.utterance for example in batch.examples]
        return [
            ItemResult(u.id, self.predictor.transcribe(u.read(sample_rate), sample_rate))
            for u in utterances
        ]

    def select_summary_metrics(self, scores: Collection[str]) -> list[str]:
        """Return the keys of the pooled error rates, then those of each test set."""
        test_list_keys = [
            key for key in scores if key.count("/") > 1 and key.rpartition("/")[2] in self.rates
        ]
        return super().select_summary_metrics(scores) + test_list_keys

    @torch.no_grad()
    def tune(self, data: RecognitionData) -> dict[str, float]:
        """Tune the decoding weights on a validation subsample, and return the full val scores."""
        recogniser = self.predictor
        if not recogniser.decoder:
            return {}
        examples = data.examples["val"]
        subsample = examples[:: _compute_validation_stride(data, _MAX_TUNING_S)]
        self._reset_results()
        # Inference runs twice, since all validation log-probabilities may not fit in memory.
        cached = {
            example: log_probs.copy()
            for example, log_probs in self._iterate_log_probs(data, subsample)
        }

        def decode_subsample() -> list[str]:
            best = (recogniser.decode_log_probs(log_probs)[0] for log_probs in cached.values())
            texts = (recogniser.transcript_builder.format_text(words) for _, words in best)
            return list(map(recogniser.orthography.fold_case, texts))

        references = [self._normalise_text(example.utterance.text) for example in cached]
        with console.status("Tuning the decoding weights"):
            tune_decoding_weights(recogniser.decoder, references, decode_subsample)
        self._reset_results()
        for example, log_probs in self._iterate_log_probs(data, examples):
            self._record_hypothesis(example, log_probs)
        return {f"val/{name}": float(value) for name, value in self._compute_scores().items()}

    def get_metric_label(self, key: str) -> MetricLabel | None:
        return report.get_metric_label(key, self.predictor.vocabulary.units)

    def diagnose_failure(self, metrics: Mapping[str, float]) -> str | None:
        return report.diagnose_failure(metrics)

    def suggest_next_step(self, data: RecognitionData) -> str | None:
        """Suggest a pretrained front end, after training without one on a small corpus."""
        is_small = "train" in data.splits and data.epoch_audio_s < _SMALL_CORPUS_S
        has_alternative = not (self.predictor.frontend or self.predictor.look_ahead_s)
        return _FRONTEND_SUGGESTION if is_small and has_alternative else None

    def exhibits(self, data: RecognitionData) -> Exhibits:
        """Return the report's tables and figures for the latest test."""
        return build_exhibits(self.results, self.output_vocabulary, self.predictor.sample_rate)

    def write_outputs(self, output_directory: Path) -> None:
        """Write the latest test's references and hypotheses to transcripts.jsonl."""
        vocabulary = self.output_vocabulary
        rows = (
            {
                "id": result.utterance.id,
                "path": str(result.utterance.audio),
                "reference": vocabulary.format_tokens(result.reference),
                "hypothesis": vocabulary.format_tokens(result.hypothesis),
            }
            for result in sorted(self.results, key=lambda result: result.utterance.id)
        )
        write_json_lines(output_directory / "transcripts.jsonl", rows)

    def get_example_command(self, checkpoint: Path, data: RecognitionData) -> list[str]:
        """Return the arguments that transcribe the first test utterance."""
        return ["transcribe", str(checkpoint), str(data.splits["test"][0].audio)]

    def _normalise_text(self, text: str | None) -> str:
        return normalise_transcript(text or "", self.predictor.orthography)

    def _reset_results(self) -> None:
        self.beam_search_stride = 1
        self.results: list[UtteranceResult] = []
        self.greedy_results: list[UtteranceResult] = []
        self._loss_sum = 0.0

    def _compute_ctc_loss(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the summed loss, the packed log-probabilities and their lengths."""
        log_probs, lengths = self.predictor(batch.features, torch.tensor(batch.lengths))
        loss = F.ctc_loss(
            pad_time_first(log_probs, lengths),
            batch.targets,
            lengths.tolist(),  # type: ignore[arg-type]
            batch.target_lengths,  # type: ignore[arg-type]
            blank=BLANK,
            reduction="sum",
            zero_infinity=True,  # an utterance too short for its text is still scored
        )
        return loss, log_probs, lengths

    def _compute_log_probs(self, batch: Batch) -> list[np.ndarray]:
        """Return each utterance's log-probabilities, and accumulate the loss."""
        loss, log_probs, lengths = self._compute_ctc_loss(batch)
        self._loss_sum += loss.item()
        return unpack_log_probs(log_probs, lengths, batch.features.split(batch.lengths))

    def _iterate_log_probs(
        self, data: RecognitionData, examples: list[Example]
    ) -> Iterator[tuple[Example, np.ndarray]]:
        for batch in data.create_scoring_loader(examples):
            device_batch = data.on_after_batch_transfer(move_data_to_device(batch, data.device))
            yield from zip(batch.examples, self._compute_log_probs(device_batch), strict=True)

    def _record_hypothesis(self, example: Example, log_probs: np.ndarray) -> None:
        recogniser, utterance = self.predictor, example.utterance
        tokens = [
            word.text for word in recogniser.decode_log_probs(log_probs, greedy=True)[0].words
        ]
        if recogniser.vocabulary.units == "chars":
            tokens = list(self._normalise_text(" ".join(tokens)))
        utterance_index = len(self.greedy_results)
        self.greedy_results.append(UtteranceResult(utterance, example.tokens, tokens))
        if not self.uses_beam_search:
            self.results.append(self.greedy_results[-1])
        elif utterance_index % (self.beam_search_stride or 1) == 0:
            words = recogniser.decode_log_probs(log_probs)[0].words
            hypothesis = self._normalise_text(join_words(word.text for word in words))
            reference = self._normalise_text(utterance.text)
            self.results.append(UtteranceResult(utterance, list(reference), list(hypothesis)))

    def _compute_scores(self) -> dict[str, float]:
        errors = count_result_errors(self.results)
        scores = compute_error_rates(self.results, self.predictor.writes_characters)
        if self.uses_beam_search:
            is_character_model = self.predictor.vocabulary.units == "chars"
            prefix = "greedy_" if is_character_model else ""
            greedy_rates = compute_error_rates(self.greedy_results, is_character_model)
            scores |= {prefix + name: rate for name, rate in greedy_rates.items()}
        self.monitor_noise = 2 * math.sqrt(errors.total) / errors.reference_length
        return scores | {
            "substitutions": errors.substitutions,
            "deletions": errors.deletions,
            "insertions": errors.insertions,
            "reference_tokens": errors.reference_length,
            "utterances": len(self.results),
            "loss": self._loss_sum / sum(len(result.reference) for result in self.greedy_results),
        }


def _compute_validation_stride(data: RecognitionData, max_duration_s: float) -> int:
    """Return the stride that subsamples the validation split to about `max_duration_s`."""
    frame_count = sum(example.features.length for example in data.examples["val"])
    return math.ceil(frame_count / data.frames_per_s / max_duration_s) or 1
