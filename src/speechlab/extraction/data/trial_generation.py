"""The workflow of `speechlab simulate`: defining trials, then writing their audio and lists."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.record import SPLITS, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.extraction.data import splits
from speechlab.extraction.data.simulation import (
    Composition,
    LengthMode,
    Mixer,
    NoiseAndReverb,
    sample_trial_specs,
)
from speechlab.extraction.data.speech_index import SpeechIndex
from speechlab.extraction.data.trial_lists import ListEntry, format_list_name, write_trials
from speechlab.extraction.data.trial_recipes import (
    RecordingIndex,
    read_published_lists,
    read_recipe,
)
from speechlab.files import require_empty_directory, require_existing_path


def simulate_trials(
    root: Path,
    output_directory: Path,
    diagnostics: Diagnostics,
    *,
    corpus_format: str = "folders",
    recipe_paths: Sequence[Path] = (),
    lists_directory: Path | None = None,
    mixture_counts: tuple[int, int, int] = (1000, 40, 100),
    composition: Composition = "full",
    mode: LengthMode = "min",
    sample_rate: int | None = None,
    noise_dir: Path | None = None,
    snr_db: tuple[float, float] = (5, 25),
    rir_dir: Path | None = None,
    seed: int = 1,
    encoding: str = "utf-8",
    track_progress: Callable[[list[ListEntry]], Iterable[ListEntry]] = iter,
) -> dict[str, int]:
    """Write extraction trials as audio and lists, in the published layout.

    Args:
        root: a corpus with speaker labels.
        output_directory: a new or empty directory.
        diagnostics: receives the excluded files, and notes on the splits.
        corpus_format: the name of the corpus reader, when the mixtures are sampled.
        recipe_paths: wsj0-2mix recipe files, whose mixtures replace the sampled ones.
        lists_directory: published lists, whose trials replace the sampled ones.
        mixture_counts: the number of mixtures to sample for training, validation and test.
        composition: the proportion of absent targets in training and validation.
        mode: `min` truncates to the shorter source, and `max` pads to the longer one.
        sample_rate: in Hz. The default is 16000, or 8000 with recipes or lists.
        noise_dir: a directory of noise recordings.
        snr_db: the minimum and maximum SNR of the noise.
        rir_dir: a directory of room impulse responses.
        seed: determines the mixtures, enrolments, noise and reverberation.
        encoding: of the text files that are read.
        track_progress: wraps the trials while they are mixed.

    Returns:
        The trial count of each list directory, by its path relative to `output_directory`.
    """
    root = require_existing_path(root, "The corpus")
    output_directory = require_empty_directory(output_directory)
    require(
        not (recipe_paths and lists_directory),
        "recipe_paths and lists_directory are mutually exclusive.",
    )
    sample_rate = sample_rate or (8000 if recipe_paths or lists_directory else 16000)
    noise_and_reverb = NoiseAndReverb(sample_rate, noise_dir, rir_dir, snr_db, diagnostics)
    mixer = Mixer(sample_rate, mode, noise_and_reverb, seed)
    with tempfile.TemporaryDirectory() as cache_dir:
        if lists_directory:
            lists_directory = require_existing_path(lists_directory, "The lists directory")
            entries = list(read_published_lists(lists_directory, RecordingIndex(root), encoding))
        elif recipe_paths:
            paths = [require_existing_path(path, "The recipe file") for path in recipe_paths]
            recordings = RecordingIndex(root)
            entries = [
                entry
                for path in paths
                for entry in read_recipe(path, recordings, composition, seed, encoding)
            ]
        else:
            corpus = read_corpus(corpus_format, root, encoding)
            diagnostics.problems += corpus.diagnostics.problems
            diagnostics.notes += corpus.diagnostics.notes
            entries = _sample_entries(
                corpus.utterances, mixture_counts, composition, mixer, Path(cache_dir), diagnostics
            )
        entries.sort(key=lambda entry: entry.spec.mixture.name)  # the mixer caches one mixture
        return write_trials(track_progress(entries), mixer, output_directory)


def _sample_entries(
    utterances: Sequence[Utterance],
    mixture_counts: Sequence[int],
    composition: Composition,
    mixer: Mixer,
    cache_dir: Path,
    diagnostics: Diagnostics,
) -> list[ListEntry]:
    """Return random trials of each split, and give `mixer` their segments of long recordings."""
    counts = dict(zip(SPLITS, mixture_counts, strict=True))
    utterances = splits.subsample_before_scan(
        utterances,
        lambda split, group: splits.subsample_for_mixtures(group, counts[split]),
        diagnostics,
    )
    index = SpeechIndex(utterances, cache_dir, mixer.sample_rate, diagnostics)
    groups, notes = splits.split_for_extraction(index.utterances, index.get_duration_s)
    diagnostics.notes += notes
    entries = []
    for split, group in groups.items():
        if counts[split] <= 0:
            continue
        segments = splits.segment_utterances(group, index.get_duration_s)
        specs = sample_trial_specs(segments, counts[split], composition, mixer.seed, split)
        mixer.cached_segments |= index.cache_long_recordings(specs)
        entries += [
            ListEntry(format_list_name(spec.condition, composition, split), split, spec)
            for spec in specs
        ]
    return entries
