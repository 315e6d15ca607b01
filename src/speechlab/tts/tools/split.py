"""Splitting a take into a corpus's recordings. Only confident matches are written to `wav/`."""

from dataclasses import dataclass
from pathlib import Path

from speechlab.audio.io import as_samples, to_recording
from speechlab.audio.output import write_audio
from speechlab.corpora.readers.festvox import (
    PROMPT_FILE,
    UNVERIFIED_DIRECTORY,
    format_prompt_lines,
    index_recordings,
    to_file_name,
)
from speechlab.corpora.record import Prompt
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.files import require_existing_path, write_text
from speechlab.tts.tools.corpus import CorpusSource, load_corpus
from speechlab.tts.tools.take_segmentation import SAMPLE_RATE, segment_take


@dataclass(frozen=True)
class TakeSegment:
    """One row of `voice split --json`: a segment with its prompt, or either one alone."""

    path: str | None
    id: str | None
    text: str | None
    start_s: float | None
    end_s: float | None
    doubt: str | None  # the warning, or None for a confident match

    def format_warning(self) -> str:
        """Return one line with the prompt, the time span and the warning."""
        times = [
            f"{t // 60:.0f}:{t % 60:04.1f}" for t in (self.start_s, self.end_s) if t is not None
        ]
        parts = [self.id and f'{self.id} "{self.text}"', " to ".join(times)]
        return f"{', '.join(filter(None, parts))}: {self.doubt}"


def split_take(
    take: Path,
    source: CorpusSource,
    output_directory: Path,
    first: str | None = None,
    last: str | None = None,
    min_pause_s: float = 0.25,
    has_cues: bool | None = None,
) -> tuple[list[TakeSegment], int]:
    """Write the take's segments at its own sample rate, without overwriting any file.

    Args:
        source: the Festvox corpus that has the prompts.
        first, last: the ids of the prompts at which the take begins and ends.
        has_cues: whether a cue is spoken before each prompt, or None to detect that.

    Returns:
        The segments in time order, and the number of prompts from `first` to `last`.
    """
    corpus, normaliser = load_corpus(source)
    parse_errors = [p.detail for p in corpus.diagnostics.problems if p.kind == "Unreadable line"]
    require(not parse_errors, "\n".join(parse_errors))
    prompts = _select_prompt_range(corpus.prompts, first, last)
    take = require_existing_path(take, "The take")
    _require_unrecorded_prompts(prompts, output_directory)

    samples, sample_rate, _ = to_recording(take, SAMPLE_RATE)
    matches = segment_take(samples, [normaliser(p.text) for p in prompts], min_pause_s, has_cues)
    samples = samples if sample_rate == SAMPLE_RATE else as_samples(take, sample_rate)
    segments = []
    for match in matches:
        prompt = None if match.prompt_index is None else prompts[match.prompt_index]
        path = None
        if match.times_s:
            name = to_file_name(prompt.id) if prompt else f"{take.stem}_at_{match.times_s[0]:07.1f}"
            directory = output_directory / (UNVERIFIED_DIRECTORY if match.warning else "wav")
            path = str(_find_unused_path(directory, name))
            start, end = (round(time_s * sample_rate) for time_s in match.times_s)
            chunks = [samples[start:end].clip(-1, 1)]
            write_audio(path, chunks, sample_rate, "PCM_24", is_recording=True)
        start_s, end_s = match.times_s or (None, None)
        prompt_id, text = (prompt.id, prompt.text) if prompt else (None, None)
        segments.append(TakeSegment(path, prompt_id, text, start_s, end_s, match.warning))
    prompts_path = output_directory / "etc" / PROMPT_FILE
    if not (prompts_path.exists() or (output_directory / PROMPT_FILE).exists()):
        lines = format_prompt_lines((prompt.id, prompt.text) for prompt in corpus.prompts)
        write_text(prompts_path, "".join(lines))
    return segments, len(prompts)


def _select_prompt_range(
    prompts: list[Prompt], first: str | None, last: str | None
) -> list[Prompt]:
    indices: dict[str, int] = {}
    for index, prompt in enumerate(prompts):
        require(prompt.id not in indices, f"{prompt.location}: duplicate id '{prompt.id}'.")
        indices[prompt.id] = index
    first, last = first or prompts[0].id, last or prompts[-1].id
    for name, prompt_id in (("first", first), ("last", last)):
        require(
            prompt_id in indices,
            f"`{name}` must be a prompt id from {prompts[0].id} to {prompts[-1].id}, "
            f"got '{prompt_id}'.",
        )
    require(indices[first] <= indices[last], f"`first` ({first}) comes after `last` ({last}).")
    return prompts[indices[first] : indices[last] + 1]


def _require_unrecorded_prompts(prompts: list[Prompt], output_directory: Path) -> None:
    recordings = index_recordings(Diagnostics(), output_directory)
    recorded_ids = [prompt.id for prompt in prompts if to_file_name(prompt.id) in recordings]
    require(
        not recorded_ids,
        f"{output_directory} already has recordings of {len(recorded_ids):,} of these prompts, "
        f"beginning with {''.join(recorded_ids[:1])}. Set `first` and `last` to the take's range, "
        "or change `output_directory`.",
    )


def _find_unused_path(directory: Path, name: str) -> Path:
    while (directory / f"{name}.wav").exists():
        name += "_again"
    return directory / f"{name}.wav"
