"""The LightningModules that align and score every voice, and that fit the forest."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import regex
import torch
from torch import nn

from speechlab.console import console
from speechlab.corpora.readers.festvox import (
    TEST_PROMPT_FILE,
    format_prompt_lines,
    to_unique_file_names,
)
from speechlab.corpora.record import Split
from speechlab.files import write_text
from speechlab.text.escapes import unescape_text
from speechlab.training.exhibits import Exhibits
from speechlab.training.reporting.formatting import MetricLabel
from speechlab.training.result import ItemResult
from speechlab.training.task import TaskModule
from speechlab.tts import report, scoring
from speechlab.tts.data.sentences import AlignedSentence, to_durations
from speechlab.tts.datamodule import VoiceData
from speechlab.tts.filter_training import train_filter
from speechlab.tts.judges import RECORDINGS_SUFFIX
from speechlab.tts.models.forest import ForestVoice
from speechlab.tts.predictor import Voice
from speechlab.tts.result import Speech, write_speech
from speechlab.tts.scoring import Prediction

_MAX_FILTER_FRAMES = 360_000  # 30 minutes
_MCD_NOTE = (
    "On Festvox's scale an MCD under 7 is decent and under 6 is good. MCD does not measure "
    'intelligibility: a Festvox voice that is "good" at 5.41 can be barely intelligible. '
    "Ask a speaker of the language to take the report's listening test."
)


class VoiceModule(TaskModule):
    """The alignment, scoring and outputs that both voices share."""

    predictor: Voice
    rates = ("voicing_error", "cer", "wer", "cer_recordings", "wer_recordings")
    outputs = ("test/*.wav", TEST_PROMPT_FILE, "mcd-*.out")
    festvox_name: ClassVar[str]  # the NAME in mcd-NAME.out

    @cached_property
    def alignments(self) -> dict[Split, list[AlignedSentence]]:
        """The sentences of the splits that have been aligned so far."""
        return {}

    @property
    def monitor(self) -> str:
        return "val/mcd"

    @property
    def filter_steps(self) -> int:
        """The maximum number of steps for which the learnt filter trains."""
        return int(self.predictor.settings["filter_steps"])

    def fit_auxiliary_models(self, data: VoiceData) -> None:
        """Fit the aligner and the feature normalisation, and align the train and val splits."""
        voice, sentences = self.predictor, data.get_sentences("train")
        with console.status("Training the aligner"):
            train_alignments, _ = voice.aligner.fit(sentences, data.seed, refine=True)
        voice.fit_normalisation([sentence.features for sentence in sentences])
        self.alignments = {"train": train_alignments}
        self._get_alignments(data, "val")

    def _get_alignments(self, data: VoiceData, split: Split) -> list[AlignedSentence]:
        if split not in self.alignments:
            # On the CPU, so that the alignments do not depend on the accelerator.
            aligner = deepcopy(self.predictor.aligner).cpu()
            with torch.autocast("cpu", enabled=False):
                self.alignments[split] = aligner.align_sentences(data.get_sentences(split))
        return self.alignments[split]

    def predict_sentences(self, sentences: list[AlignedSentence]) -> dict[str, list[Prediction]]:
        """Return each model's predictions at the aligned durations, keyed by its Festvox name."""
        return {self.festvox_name: self._predict_each(self.predictor.predict_features, sentences)}

    def _predict_each(
        self, predict: Callable[..., np.ndarray], sentences: list[AlignedSentence]
    ) -> list[Prediction]:
        rate = self.predictor.sample_rate
        return [
            Prediction.from_features(s, predict(s.tokens, s.durations), rate) for s in sentences
        ]

    def tune(self, data: VoiceData) -> dict[str, float]:
        """Train the learnt filter, which changes no validation metric."""
        if self.predictor.filter:
            sentences = self._get_alignments(data, "train")
            stride = sum(len(s.features) for s in sentences) // _MAX_FILTER_FRAMES + 1
            waveforms = data.cache.load_waveforms(data.splits["train"][::stride])
            with console.status("Training the filter"):
                train_filter(
                    self.predictor, sentences[::stride], waveforms, self.filter_steps, data.seed
                )
        return {}

    def validation_step(self, split: Split, batch_idx: int) -> None:
        voice, sentences = self.predictor, self._get_alignments(self.data, split)
        with torch.autocast(self.device.type, enabled=False):
            self.predictions = self.predict_sentences(sentences)
            durations = [
                to_durations(voice.predict_duration_targets(s.tokens), s.tokens) for s in sentences
            ]
        predictions = self.predictions[self.festvox_name]
        self.scores = scoring.compute_feature_scores(predictions)
        self.scores["duration_rmse_ms"] = scoring.compute_duration_rmse_ms(sentences, durations)
        if base_predictions := self.predictions.get("base"):
            self.scores["mcd_base"] = scoring.compute_feature_scores(base_predictions)["mcd"]
        reference = np.concatenate([p.sentence.features for p in predictions])
        training_mean = scoring.to_festvox_scale(
            voice.track_means.cpu().numpy()[None], voice.sample_rate
        )
        self.scores["mcd_mean"] = scoring.compute_frame_mcd(training_mean, reference).mean()
        mcds = [prediction.mcd for prediction in predictions]
        self.monitor_noise = float(2 * np.std(mcds) / len(mcds) ** 0.5)

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self.log_scores("val", self.scores)

    def on_test_epoch_end(self) -> None:
        voice, self.examples = self.predictor, self.data.examples["test"]
        self.waveforms = [np.concatenate([*voice.synthesise_chunks(e.text)]) for e in self.examples]
        with console.status("Judging the test sentences"):
            judged, notes = self.data.judges.score_sentences(
                self.examples, self.waveforms, voice.sample_rate
            )
        self.scores |= {name: scores.ratio for name, scores in judged.items()}
        self.log_scores("test", self.scores)
        self.log_item_scores(
            scoring.build_item_scores(self.predictions, self.festvox_name, self.examples) | judged
        )
        self.data.diagnostics.notes += [*notes, _MCD_NOTE, report.format_credit(voice.credit)]

    def predict_step(self, split: Split, batch_idx: int = 0) -> list[ItemResult[Speech]]:
        """Return the synthesis of each sentence of `split`."""
        utterances = [example.utterance for example in self.data.examples[split]]
        return [ItemResult(u.id, self.predictor.speak(u.text or "")) for u in utterances]

    def select_summary_metrics(self, scores: Collection[str]) -> list[str]:
        """Return the keys of the MCDs and of the judges' scores that are among `scores`."""
        judged = ("predicted_mos", "wer" if "test/wer" in scores else "cer")
        names = [
            "mcd",
            "mcd_base",
            *(name + end for name in judged for end in ("", RECORDINGS_SUFFIX)),
        ]
        return [key for name in names if (key := f"test/{name}") in scores]

    def get_metric_label(self, key: str) -> MetricLabel | None:
        return report.get_metric_label(key)

    def diagnose_failure(self, metrics: Mapping[str, float]) -> str | None:
        return report.diagnose_failure(metrics)

    def exhibits(self, data: VoiceData) -> Exhibits:
        """Return the test sentences, the feature plot and the listening test."""
        predictions, sample_rate = self.predictions[self.festvox_name], self.predictor.sample_rate
        return report.build_exhibits(self.examples, predictions, self.waveforms, sample_rate)

    def write_outputs(self, output_directory: Path) -> None:
        """Write the Festvox score files, the test prompts and the synthesised test sentences."""
        for name, predictions in self.predictions.items():
            table = scoring.format_festvox_scores(predictions)
            write_text(output_directory / f"mcd-{name}.out", table)
        prompts = [(e.utterance.id, e.utterance.text or "") for e in self.examples]
        write_text(output_directory / TEST_PROMPT_FILE, "".join(format_prompt_lines(prompts)))
        names = to_unique_file_names(utterance_id for utterance_id, _ in prompts).values()
        for name, samples in zip(names, self.waveforms, strict=True):
            path = output_directory / "test" / f"{name}.wav"
            write_speech(path, [samples], self.predictor.sample_rate)

    def get_example_command(self, checkpoint: Path, data: VoiceData) -> list[str]:
        """Return a `speak` command for the first test sentence."""
        # Normalised, so all of it is pronounceable. Without a space, a break may be a letter.
        text = unescape_text(regex.sub(r"[,.?!](?!$)", r"\g<0> ", self.examples[0].text))
        return ["speak", str(checkpoint), text, "-o", "speech.wav"]


class ForestModule(VoiceModule):
    """Fits all trees in a single training step."""

    predictor: ForestVoice
    festvox_name = "rf3"
    can_validate_untrained = False

    def __init__(self, predictor: ForestVoice) -> None:
        super().__init__(predictor)
        # A dummy parameter, because Lightning counts optimiser steps. last.ckpt stores its name.
        self.idle = nn.Parameter(torch.zeros(()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.idle], lr=0.0)

    def training_step(self, split: Split, batch_idx: int) -> None:
        self.predictor.fit(self.alignments["train"], self.data.seed)
        self.completed = 1

    def predict_sentences(self, sentences: list[AlignedSentence]) -> dict[str, list[Prediction]]:
        """Return the forest's predictions, and the single-tree baseline's under "base"."""
        base = self._predict_each(self.predictor.predict_base_features, sentences)
        return super().predict_sentences(sentences) | {"base": base}
