"""Scoring of the validation clips, which also calibrate the identifier."""

from typing import NamedTuple

import torch
from torch import Tensor

from speechlab.speaker_id.data.trials import Trial, select_validation_clips
from speechlab.speaker_id.models.calibration import MIN_SPEECH_S
from speechlab.speaker_id.models.features import Frames
from speechlab.speaker_id.models.gmm_ubm import ScoreStatistics
from speechlab.speaker_id.predictor import Identifier
from speechlab.speaker_id.scoring import Decision


class _Clip(NamedTuple):
    trial: Trial
    speaker_index: int | None  # None for an unenrolled speaker
    totals: ScoreStatistics
    impostor_totals: ScoreStatistics | None  # with the models of `speaker_index` left out
    embedding: Tensor | None


class ValidationPass:
    """Collects the scores of validation clips under the current parameters of `predictor`."""

    def __init__(self, predictor: Identifier) -> None:
        self.predictor = predictor
        self.trial_count = 0
        self._compute_log_likelihoods = predictor.voices.mixtures.build_scorer()
        self._clips: list[_Clip] = []

    def add_trial(self, trial: Trial, packed: Tensor) -> None:
        """Score each clip against all speakers, and as an impostor trial without its speaker."""
        self.trial_count += 1
        model, hop_s = self.predictor.voices, self.predictor.extractor.hop_s
        speakers, label = self.predictor.speakers, str(trial.utterance.speaker)
        speaker_index = speakers.index(label) if label in speakers else None
        embeddings = trial.load_embeddings(packed.device)
        for index, span in enumerate(select_validation_clips(len(packed), hop_s)):
            frames = Frames.from_packed(packed[span])
            log_likelihoods = self._compute_log_likelihoods(frames.values)
            totals = model.compute_statistics(log_likelihoods, frames).sum_frames()
            impostor_totals = None
            if speaker_index is not None:
                statistics = model.compute_statistics(log_likelihoods, frames, speaker_index)
                impostor_totals = statistics.sum_frames()
            embedding = None if embeddings is None else embeddings[index]
            self._clips.append(_Clip(trial, speaker_index, totals, impostor_totals, embedding))

    def fit_calibration(self) -> None:
        """Fit the predictor's fusion and calibration in place, as far as the clips allow."""
        self._fit_to_enrolled_clips()
        predictor, rows = self.predictor, []
        for _, speaker_index, all_totals, impostor_totals, embedding in self._clips:
            for totals, excluded in ((all_totals, None), (impostor_totals, speaker_index)):
                if totals and totals.speech_weight * predictor.extractor.hop_s >= MIN_SPEECH_S:
                    features = predictor.compute_calibration_features(totals, embedding, excluded)
                    best = features[:, 0].argmax()
                    rows.append((features[best], best, int(best) == speaker_index))
        if len({is_target for *_, is_target in rows}) == 2:
            best_features, speaker_indices, flags = zip(*rows, strict=True)
            is_target = torch.tensor(flags, device=speaker_indices[0].device)
            predictor.calibration.fit(
                torch.stack(best_features), torch.stack(speaker_indices), is_target
            )

    def decide_clips(self) -> list[Decision]:
        """Return the decision on each clip, with the current calibration."""
        return [
            Decision(clip.trial, self.predictor.decide_speaker(clip.totals, clip.embedding))
            for clip in self._clips
        ]

    def _fit_to_enrolled_clips(self) -> None:
        """Fit the weight of the GMM scores if there is an embedding, or else their offsets."""
        predictor = self.predictor
        clips = [clip for clip in self._clips if clip.speaker_index is not None]
        if not clips:
            return
        gmm_scores = torch.stack(
            [predictor.compute_calibration_features(clip.totals, None)[:, 0] for clip in clips]
        )
        labels = torch.tensor([clip.speaker_index for clip in clips], device=gmm_scores.device)
        if predictor.centroids:
            embeddings = [clip.embedding for clip in clips if clip.embedding is not None]
            predictor.centroids.fit_gmm_weight(torch.stack(embeddings), gmm_scores, labels)
        else:
            target_scores = gmm_scores.gather(1, labels[:, None])[:, 0]
            predictor.calibration.fit_speaker_offsets(target_scores, labels)
