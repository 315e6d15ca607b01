"""Reading the annotation, speaker and attitude of a corpus's utterances."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from speechlab.corpora.praat import Label, Tier, fill_gaps, read_textgrid
from speechlab.corpora.readers.common import SPLIT_NAMES
from speechlab.corpora.record import Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, build_choice_error, require
from speechlab.prosody.annotation.fpro import read_fpro
from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import Annotation
from speechlab.prosody.annotation.textgrid import parse_tiers
from speechlab.prosody.annotation.turns import Turn, split_turns
from speechlab.text.io import read_numbered_lines, read_text

ATTITUDE_BY_PUNCTUATION = {"?": "QS", "？": "QS", "!": "EX", "！": "EX", ".": "DC", "。": "DC"}
_MIN_GAP_S = 0.02  # a shorter gap between intervals is rounding
_MAX_CLOSURE_S = 0.1  # a shorter gap is the closure of the following consonant


class TurnError(NamedTuple):
    """The reason why one turn of a TextGrid is excluded."""

    speaker: str
    message: str


def read_annotations(
    utterance: Utterance, preset: Preset, encoding: str = "utf-8"
) -> tuple[list[Annotation], list[TurnError]]:
    """Return the annotation of `utterance`, or one for each turn if it has several speakers.

    A tier's speaker and attitude take precedence over the utterance's. The transcript's final
    punctuation is the fallback for the attitude of a single speaker.

    Returns:
        The annotations, and the error of each invalid turn.
    """
    path = utterance.annotation or utterance.audio.with_suffix(".TextGrid")
    require(path.is_file(), f"{path}: no such file.")
    attitude = utterance.attitude and preset.find_attitude_code(utterance.attitude)
    require(
        attitude or not utterance.attitude,
        f"{path}: the attitude '{utterance.attitude}' is not among the preset's attitudes: "
        f"{', '.join(preset.attitudes)}.",
    )
    is_fpro = path.suffix.lower() == ".fpro"
    tiers = [] if is_fpro else read_tiers(utterance, path, encoding)
    tiers = [tier if tier.has_points else _normalise_silences(tier, preset) for tier in tiers]
    if turns := split_turns(path, tiers, preset):
        end_s = max(tier.labels[-1].end_s for tier in tiers if tier.labels)
        return _parse_turns(path, turns, preset, attitude, end_s)
    if not attitude:
        text = utterance.text or _read_sibling_transcript([path, utterance.audio], encoding)
        attitude = ATTITUDE_BY_PUNCTUATION.get(text.strip().rstrip("\"'”’» ")[-1:])
    if is_fpro:
        annotation = read_fpro(path, preset, encoding, attitude)
    else:
        annotation = parse_tiers(path, tiers, preset, attitude)
    return [replace(annotation, speaker=annotation.speaker or utterance.speaker)], []


def _normalise_silences(tier: Tier, preset: Preset) -> Tier:
    """Return `tier` with an empty interval in each gap, and without silences of no duration.

    Praat writes neither, but aligners and TextGrid libraries do.
    """
    labels: list[Label] = []
    for label in tier.labels:
        if labels and label.start_s - labels[-1].end_s >= _MIN_GAP_S:
            labels.append(Label(labels[-1].end_s, label.start_s, ""))
        if label.end_s > label.start_s or not preset.is_silence(label.text.strip()):
            labels.append(label)
    return replace(tier, labels=labels)


def _parse_turns(
    path: Path, turns: Sequence[Turn], preset: Preset, attitude: str | None, end_s: float
) -> tuple[list[Annotation], list[TurnError]]:
    annotations, errors = [], []
    for speaker, span_s, tiers, overlaps_s in turns:
        try:
            annotation = parse_tiers(path, tiers, preset, attitude)
        except SpeechlabError as error:
            message = f"The turn of speaker {speaker} at {span_s[0]:.2f} s is excluded. {error}"
            errors.append(TurnError(speaker, message))
            continue
        annotations.append(
            replace(annotation, speaker=speaker, end_s=end_s, turn_s=span_s, overlaps_s=overlaps_s)
        )
    return annotations, errors


def read_speaker_annotations(
    utterance: Utterance, preset: Preset, encoding: str, speaker: str | None
) -> tuple[list[Annotation], list[str]]:
    """Return the annotation of `utterance`, or the turns of `speaker` if it has several speakers.

    Returns:
        At least one annotation, and a message for each invalid turn of `speaker`.
    """
    annotations, errors = read_annotations(utterance, preset, encoding)
    speakers = sorted({a.speaker or "" for a in annotations} | {e.speaker for e in errors})
    if len(speakers) > 1:
        require(
            speaker,
            f"{utterance.annotation} has {len(speakers)} speakers: {', '.join(speakers)}. "
            "Set `speaker` (--speaker) to one of them.",
        )
        if speaker not in speakers:
            raise build_choice_error(f"speaker in {utterance.annotation}", speaker or "", speakers)
        annotations = [annotation for annotation in annotations if annotation.speaker == speaker]
        errors = [error for error in errors if error.speaker == speaker]
    messages = [error.message for error in errors]
    require(annotations, "\n".join(messages))
    return annotations, messages


def _read_sibling_transcript(paths: Sequence[Path], encoding: str) -> str:
    """Return the text of the first .txt or .lab file with the stem of one of `paths`, or ""."""
    candidates = (path.with_suffix(suffix) for path in paths for suffix in (".txt", ".lab"))
    return next((read_text(path, encoding) for path in candidates if path.exists()), "")


def read_tiers(utterance: Utterance, path: Path, encoding: str) -> list[Tier]:
    """Return the tiers of a TextGrid, or of `utterance` in the demo corpus's JSONL alignments."""
    if path.suffix != ".jsonl":
        return read_textgrid(path, encoding)
    tiers = []
    for name, spans in _read_alignments(path)[utterance.id].items():
        labels: list[Label] = []
        for text, start_s, end_s in spans:
            is_closure = labels and start_s - labels[-1].end_s < _MAX_CLOSURE_S
            labels.append(Label(labels[-1].end_s if is_closure else start_s, end_s, text))
        tiers.append(Tier(name, False, [*fill_gaps(labels, labels[-1].end_s)]))
    return tiers


@lru_cache(maxsize=1)
def _read_alignments(path: Path) -> dict[str, dict[str, list]]:
    rows = (json.loads(line) for _, line in read_numbered_lines(path))
    return {row.pop("id"): row for row in rows}


def get_audio_path(utterance: Utterance) -> Path | None:
    """Return the audio file of `utterance`, or None if it has only an annotation."""
    return None if utterance.audio == utterance.annotation else utterance.audio


def get_pitch_path(utterance: Utterance) -> Path | None:
    """Return the pitch file of `utterance`, or else its audio file, or None."""
    return utterance.pitch or get_audio_path(utterance)


def infer_labels_from_directories(
    utterances: Sequence[Utterance], root: Path, preset: Preset, diagnostics: Diagnostics
) -> list[Utterance]:
    """Return `utterances` with missing speakers and attitudes taken from directory names.

    Sibling directories are attitudes if each has an attitude's name, and speakers otherwise.
    """
    paths = [_get_directory_names(utterance, root) for utterance in utterances]
    names_by_parent, names_by_depth = defaultdict(set), defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            names_by_parent[path[:depth]].add(name)
            names_by_depth[depth].add(name)
    labelled, speaker_paths = [], set()
    for utterance, path in zip(utterances, paths, strict=True):
        attitude, speaker_path = None, []
        for depth, name in enumerate(path):
            if all(map(preset.find_attitude_code, names_by_parent[path[:depth]])):
                attitude = name
            elif len(names_by_depth[depth]) > 1:
                speaker_path.append(name)
        if not utterance.speaker:
            speaker_paths.add(tuple(speaker_path))
        speaker = utterance.speaker or "/".join(speaker_path) or None
        labelled.append(
            replace(utterance, speaker=speaker, attitude=utterance.attitude or attitude)
        )
    leaf_counts = Counter(path[-1] for path in speaker_paths if len(path) > 1)
    if repeated := sorted(name for name, count in leaf_counts.items() if count > 1):
        diagnostics.notes.append(
            f"The directories {', '.join(repeated)} are treated as speakers, each with its own "
            "reference pitch. If they are attitudes, add them to a preset; if they are sessions, "
            "list the speakers in a metadata.csv."
        )
    return labelled


def _get_directory_names(utterance: Utterance, root: Path) -> tuple[str, ...]:
    """Return the directory names from `root` to the utterance's file, except split names."""
    parts = (utterance.annotation or utterance.audio).parent.relative_to(root).parts
    return root.absolute().name, *(name for name in parts if name.lower() not in SPLIT_NAMES)
