"""Simulation of fixed trials from any corpus with speaker labels, mixed as in wsj0-2mix."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from speechlab.audio.augmentation.waveform import add_noise, add_reverb, load_audio_bank
from speechlab.audio.io import Samples
from speechlab.audio.level import compute_active_level
from speechlab.corpora.record import SPLITS, Condition, Split, Utterance
from speechlab.corpora.splits import compute_stable_hash
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.training.cache import CacheEntry

Composition = Literal["full", "at50", "pt85_at15"]
LengthMode = Literal["min", "max"]

MIN_SPEAKER_COUNT = 3  # two in the mixture, and an absent target
# The fraction of trials with an absent target.
ABSENT_FRACTIONS: dict[Composition, float] = {"full": 1 / 2, "at50": 1 / 3, "pt85_at15": 0.15}

# The fraction of sources that get absent-target trials.
_ABSENT_SOURCE_FRACTIONS: dict[Composition, float] = {"full": 1, "at50": 0.5, "pt85_at15": 0.15}
_MAX_GAIN_DB = 2.5
_PEAK_AMPLITUDE = 0.9


@dataclass(frozen=True)
class Mixture:
    """Two utterances and their gains, named `utt1_gain1_utt2_gain2`."""

    name: str
    sources: tuple[Utterance, Utterance]
    gains_db: tuple[float, float]

    @property
    def same_sex(self) -> bool | None:
        """Whether the speakers have the same sex, or None if the corpus does not say."""
        first, second = (source.sex for source in self.sources)
        return first == second if first and second else None


@dataclass(frozen=True)
class TrialSpec:
    """The definition of a trial, without its audio."""

    mixture: Mixture
    source_index: int  # the index of the target source, or of the only source in a 1T trial
    condition: Condition
    enrolment: Utterance

    @property
    def key(self) -> str:
        """The trial's key in the published format, without the condition's prefix."""
        return f"{self.mixture.name}_{sanitise_id(self.enrolment.id)}"


def sanitise_id(identifier: str) -> str:
    """Return a name that is safe in a trial key and a file name, and unique to `identifier`."""
    name = "".join(character if character.isalnum() else "-" for character in identifier)
    if name == identifier and len(name.encode()) < 64:
        return name
    return f"{name.encode()[-48:].decode(errors='ignore')}-{compute_stable_hash(identifier):x}"


def group_by_speaker(utterances: Sequence[Utterance]) -> dict[str, list[Utterance]]:
    """Return each speaker's utterances, sorted by id."""
    speakers = defaultdict(list)
    for utterance in sorted(utterances, key=lambda u: u.id):
        speakers[str(utterance.speaker)].append(utterance)
    return dict(speakers)


def require_min_speakers(speakers: Sequence[str], subject: str) -> None:
    """Raise an error about `subject` if there are too few `speakers` for a 2T-AT trial."""
    require(
        len(speakers) >= MIN_SPEAKER_COUNT,
        f"{subject} needs at least {MIN_SPEAKER_COUNT} speakers, got {list(speakers)}.",
    )


def sample_trial_specs(
    utterances: Sequence[Utterance],
    mixture_count: int,
    composition: Composition,
    seed: int,
    split: Split,
) -> list[TrialSpec]:
    """Return the trials of random mixtures, as a deterministic function of the arguments.

    The test split always has the `full` composition.
    """
    rng = np.random.default_rng([seed, SPLITS.index(split)])
    require_min_speakers(list(group_by_speaker(utterances)), f"The {split} split")
    mixtures = _sample_mixtures(utterances, mixture_count, rng)
    return build_trial_specs(mixtures, utterances, "full" if split == "test" else composition, rng)


def _sample_mixtures(
    utterances: Sequence[Utterance], count: int, rng: np.random.Generator
) -> list[Mixture]:
    """Sample speakers uniformly, regardless of how much audio each has."""
    speakers = list(group_by_speaker(utterances).values())
    mixtures = {}
    for _ in range(count):
        indices = rng.choice(len(speakers), 2, replace=False)
        first, second = (_sample_utterance(speakers[index], rng) for index in indices)
        gain_db = round(rng.uniform(0, _MAX_GAIN_DB), 5)
        name = f"{sanitise_id(first.id)}_{gain_db}_{sanitise_id(second.id)}_{-gain_db}"
        mixtures[name] = Mixture(name, (first, second), (gain_db, -gain_db))
    return list(mixtures.values())


def build_trial_specs(
    mixtures: Sequence[Mixture],
    utterances: Sequence[Utterance],
    composition: Composition,
    rng: np.random.Generator,
) -> list[TrialSpec]:
    """Return a trial for each source of each mixture, in each condition that is sampled for it.

    The enrolments are sampled from `utterances`, and from another session if there is one.
    """
    speakers = group_by_speaker(utterances)
    require_min_speakers(list(speakers), "Trial simulation")
    source_count = 2 * len(mixtures)
    quantiles = iter(rng.permutation(source_count) / source_count)
    specs = []
    for mixture in mixtures:
        source_enrolments = []
        for source in mixture.sources:
            candidates = [u for u in speakers[str(source.speaker)] if u != source]
            cross_session = [u for u in candidates if u.sitting != source.sitting]
            source_enrolments.append(
                _sample_utterance(cross_session or candidates or [source], rng)
            )
        absent_enrolments = _sample_absent_enrolments(mixture, speakers, rng)
        for source_index in (0, 1):
            has_absent_trials = next(quantiles) < _ABSENT_SOURCE_FRACTIONS[composition]
            enrolments: dict[Condition, Utterance] = {}
            if composition != "pt85_at15" or not has_absent_trials:
                enrolments["2T-PT"] = enrolments["1T-PT"] = source_enrolments[source_index]
            if has_absent_trials:
                enrolments["1T-AT"] = source_enrolments[1 - source_index]
                if source_index < len(absent_enrolments):
                    enrolments["2T-AT"] = absent_enrolments[source_index]
            specs += [
                TrialSpec(mixture, source_index, condition, enrolment)
                for condition, enrolment in enrolments.items()
            ]
    return specs


def _sample_absent_enrolments(
    mixture: Mixture, speakers: dict[str, list[Utterance]], rng: np.random.Generator
) -> list[Utterance]:
    """Return distinct utterances of speakers who are not in `mixture`: at least two if possible."""
    names = list(speakers)
    mixed_speakers = {source.speaker for source in mixture.sources}
    candidates = [names[i] for i in rng.choice(len(names), min(len(names), 4), replace=False)]
    absent = [name for name in candidates if name not in mixed_speakers]
    enrolments = list(dict.fromkeys(_sample_utterance(speakers[name], rng) for name in absent))
    if len(enrolments) == 1:  # the two 2T-AT trials of a mixture need different keys
        enrolments += [u for u in speakers[absent[0]] if u != enrolments[0]][:1]
    return enrolments


def _sample_utterance(utterances: Sequence[Utterance], rng: np.random.Generator) -> Utterance:
    return utterances[int(rng.integers(len(utterances)))]


class NoiseAndReverb:
    """The user's noises and room impulse responses. A source's reference keeps its reverberation.

    Args:
        sample_rate: the rate at which they are loaded, in Hz.
        noise_dir: a directory of noise recordings, or None for no noise.
        rir_dir: a directory of room impulse responses, or None for no reverberation.
        snr_db: the minimum and maximum SNR.
        diagnostics: receives the unusable files.
    """

    def __init__(
        self,
        sample_rate: int,
        noise_dir: Path | None,
        rir_dir: Path | None,
        snr_db: Sequence[float],
        diagnostics: Diagnostics | None = None,
    ) -> None:
        require(
            len(snr_db) == 2 and snr_db[0] <= snr_db[1],
            f"snr_db must be [min, max] with min <= max, got {list(snr_db)}.",
        )
        diagnostics = diagnostics or Diagnostics()
        self.snr_db = snr_db
        self.noises = load_audio_bank(noise_dir, sample_rate, diagnostics)
        self.impulse_responses = load_audio_bank(rir_dir, sample_rate, diagnostics)
        banks = (self.noises, self.impulse_responses)
        self.paths = tuple(path for bank in banks if bank for path in bank.paths)

    def apply_reverb(self, speech: Samples, rng: np.random.Generator) -> Samples:
        """Return `speech` convolved with a random impulse response, if there are any."""
        if self.impulse_responses is None:
            return speech
        return add_reverb(speech, self.impulse_responses.sample_waveform(rng))

    def sample_noise(self, speech: Samples, rng: np.random.Generator) -> Samples:
        """Return noise of the length of `speech` at a random SNR, or zeros if there is none."""
        if self.noises is None:
            return np.zeros_like(speech)
        snr_db = rng.uniform(self.snr_db[0], self.snr_db[1])
        return add_noise(speech, self.noises.sample_waveform(rng), snr_db, rng) - speech


class Mixer:
    """Renders the waveforms of a `TrialSpec`, as a deterministic function of it and `seed`.

    `mode="min"` truncates to the shorter source, and `mode="max"` pads to the longer one.

    Attributes:
        cached_segments: waveforms to use in place of decoding their long recordings.
    """

    def __init__(
        self, sample_rate: int, mode: LengthMode, noise_and_reverb: NoiseAndReverb, seed: int
    ) -> None:
        self.sample_rate, self.mode = sample_rate, mode
        self.noise_and_reverb, self.seed = noise_and_reverb, seed
        self.cached_segments: dict[Utterance, CacheEntry] = {}
        self.read_utterance = lru_cache(maxsize=200)(self._read_utterance)
        self._get_components = lru_cache(maxsize=1)(self._render_components)

    def render_mixture(self, spec: TrialSpec) -> Samples:
        """Return the trial's input: one or both sources, plus noise."""
        components = self._get_components(spec.mixture)
        if spec.condition.startswith("2T"):
            return components.sum(0)
        return components[spec.source_index] + components[2]

    def render_reference(self, spec: TrialSpec) -> Samples:
        """Return the trial's target source, or zeros if the target is absent."""
        source = self._get_components(spec.mixture)[spec.source_index]
        return source if spec.condition.endswith("PT") else np.zeros_like(source)

    def _read_utterance(self, utterance: Utterance) -> Samples:
        if utterance in self.cached_segments:
            return self.cached_segments[utterance].load().astype(np.float32)
        return utterance.read(self.sample_rate).copy()  # a view would retain the whole recording

    def _render_components(self, mixture: Mixture) -> Samples:
        """Return (3, samples): the two sources and the noise, which sum to the mixture."""
        rng = np.random.default_rng([self.seed, compute_stable_hash(mixture.name)])
        sources = [
            self.noise_and_reverb.apply_reverb(self.read_utterance(utterance), rng)
            for utterance in mixture.sources
        ]
        lengths = [len(source) for source in sources]
        length = min(lengths) if self.mode == "min" else max(lengths)
        components = np.zeros((3, length), np.float32)
        for index, (source, gain_db) in enumerate(zip(sources, mixture.gains_db, strict=True)):
            level = compute_active_level(source, self.sample_rate) or 1
            components[index, : len(source)] = source[:length] * (10 ** (gain_db / 20) / level)
        components[2] = self.noise_and_reverb.sample_noise(components.sum(0), rng)
        noisy_sources = components[:2] + components[2]
        peak = np.abs([*components[:2], *noisy_sources, components.sum(0)]).max()
        return components * np.float32(_PEAK_AMPLITUDE / (peak or 1))
