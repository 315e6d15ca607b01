"""Manifests: tables of recordings, with the column names of the common speech toolkits."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from speechlab.corpora.binary_tables import EMBEDDED_NAME_COLUMN
from speechlab.corpora.readers import common, split_assignment
from speechlab.corpora.readers.columns import (
    AUDIO_COLUMNS,
    ID_COLUMNS,
    SPEAKER_COLUMNS,
    TEXT_COLUMNS,
    find_columns,
    report_unread_columns,
)
from speechlab.corpora.readers.manifest_files import ManifestFile, find_manifests
from speechlab.corpora.readers.rebasing import rebase_paths
from speechlab.corpora.readers.recordings import DEFAULT_CACHE_DIRECTORY, read_audio_header
from speechlab.corpora.readers.segment_times import SegmentParser, is_time_column
from speechlab.corpora.record import Corpus, Utterance
from speechlab.corpora.tables import Row, Table, get_cell, read_tables
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, build_choice_error, require

_FIELD_ALIASES = {
    "audio": AUDIO_COLUMNS,
    "id": ID_COLUMNS,
    "text": TEXT_COLUMNS,
    "speaker": SPEAKER_COLUMNS,
    "split": ("split",),
    "session": ("sitting", "session", "session_id"),
    "sex": ("sex", "gender"),
    "pinyin": ("pinyin",),
    "phones": ("phones", "phn"),
    "attitude": ("attitude",),
}
# These denote the split only if their values do: GigaSpeech's `subset` is a size.
_POSSIBLE_SPLIT_COLUMNS = ("subset", "set", "partition", "dataset", "data_split", "fold")
_CHANNEL_LABEL = re.compile(r"\d|[ablr]|left|right", re.IGNORECASE)
_PROBE_ROW_COUNT = 20  # the rows that are used to find the audio directory


def read_manifest(
    root: Path,
    encoding: str,
    path_root: Path | None = None,
    cache_directory: Path = DEFAULT_CACHE_DIRECTORY,
) -> Corpus:
    """Return the corpus of a manifest, or of one manifest per split (`train.tsv` and so on).

    Args:
        root: the manifest, or a directory that contains the manifests.
        encoding: the encoding of text manifests.
        path_root: the directory onto which the listed audio paths are rebased.
        cache_directory: receives the audio that is embedded in Parquet files.
    """
    corpus, _ = _read_manifests(root, encoding, path_root, cache_directory)
    report_unread_columns(corpus, corpus.unread_columns)
    return corpus


def read_common_voice(
    root: Path,
    encoding: str,
    path_root: Path | None = None,
    cache_directory: Path = DEFAULT_CACHE_DIRECTORY,
) -> Corpus:
    """Return one language of Common Voice, as `read_manifest` does. Its locale is the language."""
    corpus, locales = _read_manifests(root, encoding, path_root, cache_directory)
    require(
        len(locales) < 2,
        f"data.root '{root}' mixes the locales {', '.join(sorted(locales))}. "
        "To train on all of them, use data=manifest.",
    )
    corpus.language = next(iter(locales), None)
    report_unread_columns(corpus, (name for name in corpus.unread_columns if name != "locale"))
    return corpus


def _read_manifests(
    root: Path, encoding: str, path_root: Path | None, cache_directory: Path
) -> tuple[Corpus, set[str]]:
    """Return the corpus, and the values of its `locale` columns."""
    corpus, locales = Corpus(), set()
    diagnostics = corpus.diagnostics
    audio_by_id: dict[tuple[object, ...], Path] = {}
    for manifest in find_manifests(root):
        tables = read_tables(diagnostics, manifest.path, encoding, AUDIO_COLUMNS, cache_directory)
        for table in tables:
            source = manifest if len(tables) == 1 else _describe_sheet(manifest, table, tables)
            utterances, unread = _read_table(diagnostics, table, source, path_root)
            for utterance in utterances:  # each table may number its rows from 1
                key = (utterance.split, utterance.test_list, utterance.id)
                if audio_by_id.get(key, utterance.audio) != utterance.audio:
                    prefix = f"{source.path.parent.name}/{source.path.stem}"
                    utterance = replace(utterance, id=f"{prefix}/{utterance.id}")
                corpus.utterances.append(utterance)
            audio_by_id |= {(u.split, u.test_list, u.id): u.audio for u in utterances}
            corpus.unread_columns += unread
            locales.update(table.get_values("locale"))
    utterances = split_assignment.assign_directory_splits(diagnostics, corpus.utterances)
    corpus.utterances = split_assignment.finalise_test_lists(utterances)
    return corpus, locales


def _describe_sheet(manifest: ManifestFile, table: Table, tables: list[Table]) -> ManifestFile:
    """Return `manifest` with the split and the name of one of its several worksheets."""
    split = common.parse_split_name(str(table.sheet))
    require(
        split,
        f"{manifest.path} lists recordings in several sheets: "
        f"{', '.join(repr(t.sheet) for t in tables)}. Merge them, hide all but one, or name each "
        "after its split (train, dev, test).",
    )
    return manifest._replace(split=split, name=str(table.sheet))


def _read_table(
    diagnostics: Diagnostics, table: Table, manifest: ManifestFile, path_root: Path | None
) -> tuple[list[Utterance], list[str]]:
    """Return the utterances of `table`, and the names of its columns that are not read."""
    columns = _map_columns(diagnostics, table)
    records = [
        {key: get_cell(row, *columns[key]) or "" for key in columns} for _, row in table.rows
    ]
    audio_paths = _locate_recordings(diagnostics, table, records, manifest.path, path_root)
    _reject_channel_column(table, audio_paths)
    segment_parser = SegmentParser(table, audio_paths)
    unread = _find_unread_columns(table, columns, segment_parser.columns)
    segment_parser.validate_columns(unread)
    _report_missing_columns(diagnostics, table, columns, unread)
    if EMBEDDED_NAME_COLUMN in table.columns:
        _assign_embedded_ids(table, records)
    utterances = []
    for (location, row), record, audio_path in zip(table.rows, records, audio_paths, strict=True):
        if audio_path is None:
            directory = (path_root or manifest.path.parent).absolute()
            diagnostics.add_problem(
                "Missing audio", f"{location}: '{record['audio']}', from {directory}"
            )
            continue
        try:
            segment = segment_parser.parse_segment(row, audio_path)
            utterances.append(_build_utterance(record, audio_path, segment, manifest, location))
        except SpeechlabError as error:
            diagnostics.add_problem("Unreadable line", f"{location}: {error}")
    return utterances, [table.columns[column] for column in unread]


def _map_columns(diagnostics: Diagnostics, table: Table) -> dict[str, list[str]]:
    """Return the columns of each field, in order of precedence."""
    columns = {key: find_columns(table.columns, names) for key, names in _FIELD_ALIASES.items()}
    if "words" in columns["text"] and is_time_column(table, "words"):  # a count
        columns["text"].remove("words")
    columns["split"] += [
        column
        for column in find_columns(table.columns, _POSSIBLE_SPLIT_COLUMNS)
        if any(map(common.parse_split_name, set(table.get_values(column))))
    ]
    # Beside a transcript, `label` is usually another class, such as an emotion, except in NeMo.
    is_speaker_task = not columns["text"] or "audio_filepath" in table.columns
    if "label" in table.columns and is_speaker_task and not columns["speaker"]:
        columns["speaker"] = ["label"]
        if (note := "The column 'label' is read as the speaker.") not in diagnostics.notes:
            diagnostics.notes.append(note)
    return columns


def _find_unread_columns(
    table: Table, columns: dict[str, list[str]], time_columns: list[str]
) -> list[str]:
    """Return the non-empty columns that supply no value, including superseded aliases."""
    read_columns = {*time_columns, EMBEDDED_NAME_COLUMN}
    for aliases in filter(None, columns.values()):
        read_columns.update(next(filter(row.get, aliases), "") for _, row in table.rows)
    return [c for c in table.columns if c not in read_columns and table.get_values(c)]


def _report_missing_columns(
    diagnostics: Diagnostics, table: Table, columns: dict[str, list[str]], unread: list[str]
) -> None:
    """Report the unread columns if one of them may be the missing transcript or speaker."""
    if columns["text"] or not unread:
        return
    detail = f"{table.source} has {', '.join(repr(table.columns[column]) for column in unread)}"
    has_sentences = any(" " in v or not v.isascii() for c in unread for v in table.get_values(c))
    if has_sentences or not columns["speaker"]:
        diagnostics.add_problem("No column named text", detail)
    if not columns["speaker"]:
        diagnostics.add_problem("No column named speaker", detail)


def _reject_channel_column(table: Table, audio_paths: list[Path | None]) -> None:
    """Raise SpeechlabError if rows select channels, which downmixing would merge."""
    labels = table.get_values("channel")
    if not labels or not all(map(_CHANNEL_LABEL.fullmatch, labels)):
        return
    for path in filter(None, dict.fromkeys(audio_paths)):
        header = read_audio_header(path)
        require(
            header is None or header.channel_count == 1,
            f"{table.source}: the column 'channel' is not read, and {path} has several channels. "
            "List one mono file per channel, or remove the column to downmix them.",
        )


def _assign_embedded_ids(table: Table, records: list[Row]) -> None:
    """Give each record a unique id: its own, else its embedded file's name, else its row number."""
    names = [
        record["id"] or row.get(EMBEDDED_NAME_COLUMN, "")
        for record, (_, row) in zip(records, table.rows, strict=True)
    ]
    name_counts = Counter(names)
    for number, (record, name) in enumerate(zip(records, names, strict=True), start=1):
        record["id"] = name if name_counts[name] == 1 else f"{name}_{number}"


def _locate_recordings(
    diagnostics: Diagnostics,
    table: Table,
    records: list[Row],
    manifest_path: Path,
    path_root: Path | None,
) -> list[Path | None]:
    """Return the audio file of each record, or None if it does not exist."""
    listed_paths = [record["audio"] for record in records]
    directory = manifest_path.parent
    rebased = {}
    if EMBEDDED_NAME_COLUMN not in table.columns:
        corpus_directories = [directory, directory / "clips", *directory.absolute().parents[:2]]
        rebased = rebase_paths(diagnostics, listed_paths, corpus_directories, path_root)
    listed_paths = [rebased.get(path, path) for path in listed_paths]
    directories = _find_audio_directories(directory, listed_paths[:_PROBE_ROW_COUNT])
    located = {path: common.locate_audio(path, directories) for path in set(listed_paths)}
    return [located[path] for path in listed_paths]


def _find_audio_directories(manifest_directory: Path, listed_paths: list[str]) -> list[Path]:
    """Return the directories that a manifest's audio paths are relative to.

    If the default directories contain none of `listed_paths`, a subdirectory or the parent of
    `manifest_directory` is added, provided that no other contains more than half of them.
    """

    def count_existing_files(*directories: Path) -> int:
        return sum(bool(common.locate_audio(path, directories)) for path in listed_paths)

    defaults = [manifest_directory, manifest_directory / "clips", Path()]
    if count_existing_files(*defaults):
        return defaults
    subdirectories = filter(Path.is_dir, common.glob_visible_paths(manifest_directory, "*"))
    candidates = [
        path
        for path in (*subdirectories, manifest_directory.absolute().parent)
        if 2 * count_existing_files(path) > len(listed_paths)
    ]
    return defaults + candidates if len(candidates) == 1 else defaults


def _build_utterance(
    record: Row,
    audio_path: Path,
    segment: tuple[float, float | None],
    manifest: ManifestFile,
    location: str,
) -> Utterance:
    split, set_name = manifest.split, manifest.name
    if split_name := record["split"]:
        split = common.parse_split_name(split_name)
        if split is None:
            raise build_choice_error("split", split_name, ["train", "dev", "test"])
        if split_name.lower() not in common.SPLIT_NAMES:  # such as `test-clean`
            set_name = split_name.lower()
        elif split != manifest.split:
            set_name = split
    start_s, end_s = segment
    default_id = record["audio"].replace("\\", "/").removesuffix(Path(record["audio"]).suffix)
    return Utterance(
        id=record["id"] or (f"{default_id}@{start_s:g}" if start_s else default_id),
        audio=audio_path,
        text=record["text"] or None,
        speaker=record["speaker"] or None,
        split=split,
        start_s=start_s,
        end_s=end_s,
        pinyin=record["pinyin"] or None,
        phones=record["phones"] or None,
        sitting=record["session"] or None,
        test_list=set_name if split == "test" else None,
        sex=common.parse_sex(record["sex"]),
        attitude=record["attitude"] or None,
        place=location,
    )
