"""LJ Speech's `metadata.csv`: an id, a text, and optionally a normalised text and a speaker."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import regex

from speechlab.corpora.readers import columns, common, festvox, split_assignment
from speechlab.corpora.record import Corpus, Prompt
from speechlab.corpora.tables import read_cells
from speechlab.errors import SpeechlabError, require

_NORMALISED_TEXT_COLUMN = re.compile("norm|spoken|said", re.IGNORECASE)
_TEXT_COLUMN = re.compile("text|transcript|sentence", re.IGNORECASE)
# Several words, final punctuation, or a long run in a script without spaces.
_SENTENCE = regex.compile(r"\s|\p{Terminal_Punctuation}$|\p{Lo}{5}")
_MIN_NORMALISED_SIMILARITY = 60  # in percent, of a text to its normalised form
_MIN_ONE_TO_ONE_RATIO = 0.8  # of a column's distinct values to the distinct pairs


class _Layout(NamedTuple):
    """The meaning of the cells of a line, by index. The id is cell 0."""

    width: int  # the maximum number of cells
    text_indices: list[int]  # the last non-empty one is used
    speaker_index: int | None = None
    is_sparse: bool = False  # most lines have no third cell, so it may be a remark


def read_ljspeech(root: Path, encoding: str, path_root: Path | None = None) -> Corpus:
    """Return the corpus of a metadata file, using the normalised text where a line has one.

    `root` is the file, or a directory that contains `metadata.csv`. If `path_root` is given, the
    recordings are read from there.
    """
    path = root
    if not root.is_file():
        path = common.find_corpus_directory(root, "metadata.csv") / "metadata.csv"
    corpus = Corpus(directory=path.absolute().parent)
    diagnostics = corpus.diagnostics
    speakers = _add_prompts(corpus, path, encoding)
    audio_paths = festvox.index_recordings(diagnostics, path_root or path.parent)
    utterances = common.pair_prompts_with_audio(
        diagnostics, corpus.prompts, audio_paths, speakers=speakers
    )
    utterances = split_assignment.assign_directory_splits(diagnostics, utterances)
    corpus.utterances = split_assignment.finalise_test_lists(utterances)
    # Corpora in many languages use this layout; only the original is known to be English.
    if all(re.fullmatch(r"LJ\d{3}-\d{4}", prompt.id) for prompt in corpus.prompts):
        corpus.language = "English"
    return corpus


def _add_prompts(corpus: Corpus, path: Path, encoding: str) -> dict[str, str]:
    """Add the file's prompts to `corpus`, and return their speakers by location."""
    # The file is not CSV, despite its suffix: quotes are part of the text, and may be unbalanced.
    rows = list(read_cells(path, encoding, "|"))
    header = rows[0][1] if rows else []
    if columns.find_columns(header[:1], (*columns.ID_COLUMNS, *columns.AUDIO_COLUMNS)):
        rows, layout = rows[1:], _parse_header(header)
    else:
        layout = _infer_layout(path, [cells for _, cells in rows])
        header = [f"column {index + 1}" for index in range(layout.width)]
        if layout.speaker_index:
            corpus.notes.append(f"{path}: {header[layout.speaker_index]} is read as the speaker.")
    read_indices = {0, layout.speaker_index, *layout.text_indices}
    columns.report_unread_columns(
        corpus, (name for index, name in enumerate(header) if index not in read_indices)
    )
    speakers = {}
    for position, (line_number, cells) in enumerate(rows, start=1):
        location = f"{path}, line {line_number}"
        texts = [cells[i] for i in layout.text_indices if i < len(cells) and cells[i]]
        if not texts or len(cells) > layout.width:
            corpus.diagnostics.add_problem("Unreadable line", f"{location}: expected id|text")
            continue
        if layout.is_sparse and len(texts) > 1 and not _is_normalised_form(*texts):
            corpus.diagnostics.add_problem(
                "Unreadable line",
                f"{location}: '{texts[1]}' is not a normalised form of the text. "
                "Add a header line that names the columns",
            )
            continue
        prompt_id = common.parse_recording_id(cells[0])
        corpus.prompts.append(Prompt(prompt_id, texts[-1], location, position))
        if layout.speaker_index and layout.speaker_index < len(cells):
            speakers[location] = cells[layout.speaker_index]
    require(
        corpus.prompts, f"{path} has no line of the form id|text. For a table, use data=manifest."
    )
    return speakers


def _parse_header(header: list[str]) -> _Layout:
    speaker_names = columns.find_columns(header, columns.SPEAKER_COLUMNS)
    speaker_index = header.index(speaker_names[0]) if speaker_names else None
    indices = [index for index, name in enumerate(header) if index and name not in speaker_names]
    text_indices = [index for index in indices if _TEXT_COLUMN.search(header[index])][:2]
    text_indices = text_indices or indices[:1]
    text_indices += [index for index in indices if _NORMALISED_TEXT_COLUMN.search(header[index])]
    return _Layout(len(header), text_indices, speaker_index)


def _infer_layout(path: Path, rows: list[list[str]]) -> _Layout:
    """Return the layout of a file without a header, from the lines of the most common width."""
    width = max(Counter(map(len, rows)).most_common(1), default=(0, 0))[0]
    values = list(zip(*(cells for cells in rows if len(cells) == width), strict=True))
    if width == 3 and (position := _find_speaker_column(path, values[1], values[2])) is not None:
        return _Layout(3, [2 - position], 1 + position)
    if width == 4:
        if _find_speaker_column(path, values[1], values[2]) == 0:
            return _Layout(4, [2, 3] if _are_forms_of_one_text(values[2], values[3]) else [2], 1)
        if _find_speaker_column(path, values[2], values[3]) == 1:
            return _Layout(4, [1, 2], 3)
    return _Layout(3, [1, 2], is_sparse=width < 3)


def _is_normalised_form(text: str, candidate: str) -> bool:
    has_symbols = bool(regex.search(r"[\p{N}\p{S}%&]|\p{Lu}{2}", text))  # which are spelled out
    return has_symbols or _are_forms_of_one_text([text], [candidate])


def _are_forms_of_one_text(*pair: Sequence[str]) -> bool:
    """Return whether two non-empty columns are on average as similar as a normalised text is."""
    from rapidfuzz import fuzz, utils

    rows = zip(*pair, strict=True)
    similarity = fmean(fuzz.ratio(*row, processor=utils.default_process) for row in rows)
    return similarity >= _MIN_NORMALISED_SIMILARITY


def _find_speaker_column(path: Path, *pair: Sequence[str]) -> int | None:
    """Return which of two columns is the speaker, or None if they are two forms of one text.

    Raises:
        SpeechlabError: if either could be the speaker.
    """
    rows = [row for row in zip(*pair, strict=True) if all(row)]
    if not rows or _are_forms_of_one_text(*zip(*rows, strict=True)):
        return None
    values = list(zip(*rows, strict=True))
    counts = [len(set(column)) for column in values]
    sentence_ratios = [
        fmean(bool(_SENTENCE.search(value)) for value in column) for column in values
    ]
    label_index = sentence_ratios.index(min(sentence_ratios))
    has_one_sentence_column = abs(sentence_ratios[0] - sentence_ratios[1]) > 0.5
    if min(counts) >= _MIN_ONE_TO_ONE_RATIO * len(set(rows)):
        # Each speaker has one line, unless the labels are numerals or words with a pronunciation.
        has_speakers = has_one_sentence_column and all(
            not _SENTENCE.search(row[label_index])
            and (label_index == 1 or regex.search(r"\p{Terminal_Punctuation}$", row[1]))
            for row in rows
        )
        return label_index if has_speakers else None
    if has_one_sentence_column:
        return label_index
    if min(counts) == 1 or 2 * max(counts) >= len(rows):
        return counts.index(min(counts))
    raise SpeechlabError(
        f"{path}: cannot tell the speaker from the text in '{'|'.join(rows[0])}'. "
        "Add a header line: id|speaker|text or id|text|speaker."
    )
