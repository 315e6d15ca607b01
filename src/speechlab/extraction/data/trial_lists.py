"""Writing of trials as audio files and lists, in the published layout."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechlab.audio.io import Samples
from speechlab.audio.output import write_audio
from speechlab.corpora.readers.extraction_lists import KEY_PREFIXES, SPLIT_DIRECTORIES
from speechlab.corpora.record import Condition, ListedTrial, Split
from speechlab.extraction.data.simulation import Composition, Mixer, TrialSpec, sanitise_id
from speechlab.files import write_text

_LIST_SUFFIXES: dict[Composition, dict[str, str]] = {
    "full": {},
    "at50": {"AT": "-50"},
    "pt85_at15": {"PT": "-85", "AT": "-15"},
}


class ListEntry(NamedTuple):
    """A trial, and the list that it is written to."""

    list_name: str  # the name of the list's directory, such as 2T-AT-50
    split: Split
    spec: TrialSpec


def format_list_name(condition: Condition, composition: Composition, split: Split) -> str:
    """Return the published directory name, such as `2T-AT-50`. Test lists have no suffix."""
    suffix = "" if split == "test" else _LIST_SUFFIXES[composition].get(condition[-2:], "")
    return condition + suffix


def get_list_name(trial: ListedTrial) -> str:
    """Return the name of the directory above the trial's `tr`, `cv` or `tt` directory."""
    return trial.directory.absolute().parent.name


def write_trials(
    entries: Iterable[ListEntry], mixer: Mixer, output_directory: Path
) -> dict[str, int]:
    """Write the audio and the lists, and return the trial count of each list directory.

    The lists are written last, so that an interrupted run leaves none that names missing audio.
    """
    root = output_directory.absolute()
    written_paths = set()

    def write_waveform(name: str, samples: Samples) -> Path:
        path = root / "wav" / f"{name}.wav"
        if path not in written_paths:
            written_paths.add(path)
            unclipped = samples / max(np.abs(samples).max(), 1)
            write_audio(path, [unclipped], mixer.sample_rate, "PCM_16")
        return path

    rows = defaultdict(list)
    for list_name, split, spec in entries:
        split_name, name, enrolment = SPLIT_DIRECTORIES[split], spec.mixture.name, spec.enrolment
        source = f"s{spec.source_index + 1}"
        single_source = f"{source}_noisy" if mixer.noise_and_reverb.noises else source
        input_type = "mix" if spec.condition.startswith("2T") else single_source
        reference_type = source if spec.condition.endswith("PT") else "silent"
        enrolment_name = f"{sanitise_id(str(enrolment.speaker))}/{sanitise_id(enrolment.id)}"
        paths = (
            write_waveform(f"{split_name}/{input_type}/{name}", mixer.render_mixture(spec)),
            write_waveform(f"aux/{enrolment_name}", mixer.read_utterance(enrolment)),
            write_waveform(f"{split_name}/{reference_type}/{name}", mixer.render_reference(spec)),
        )
        prefix = "" if split == "test" else f"{KEY_PREFIXES[spec.condition]}_"
        rows[f"{list_name}/{split_name}"].append([f"{prefix}{spec.key} {path}\n" for path in paths])
    for directory, lines in rows.items():
        for name, column in zip(("mix", "aux_", "ref"), zip(*lines, strict=True), strict=True):
            write_text(root / directory / f"{name}.txt", "".join(column))
    return {directory: len(lines) for directory, lines in sorted(rows.items())}
