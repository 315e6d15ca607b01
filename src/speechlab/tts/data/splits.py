"""Festvox's split by line number, which removing a line from the corpus does not change."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from speechlab.corpora.overlap import find_original_splits
from speechlab.corpora.record import SPLITS, Corpus, Split, Utterance
from speechlab.corpora.splits import Splits, compute_stable_hash
from speechlab.files import write_json
from speechlab.training.span_cache import build_span_index


def split_by_line_number(
    utterances: Sequence[Utterance], corpus: Corpus, cache_dir: Path
) -> tuple[Splits, list[str]]:
    """Return the splits and notes on them. A split that the corpus defines takes precedence.

    A run that resumes or has `init_from` takes each recording's split from that checkpoint. For
    a new run, `cache_dir` has the first assignment of each id, keyed by the corpus's directory.
    """
    directory = corpus.directory or (utterances[0].audio.parent if utterances else ".")
    key = compute_stable_hash(ascii(os.path.realpath(directory)))
    path = cache_dir / "voice_splits" / f"{key:012x}.json"
    stored: dict[str, Split] = {}
    with suppress(FileNotFoundError, ValueError):
        stored = json.loads(path.read_text(encoding="utf-8"))
    if corpus.initial_hashes:
        index = build_span_index(cache_dir)
        original_splits = find_original_splits(utterances, corpus.initial_hashes, index)
        stored |= {
            u.id: split for u, split in zip(utterances, original_splits, strict=True) if split
        }
    defaults = {
        utterance.id: _get_default_split(utterance.position or position)
        for position, utterance in enumerate(utterances, start=1)
    }
    notes = []
    if any(stored.get(utterance_id, split) != split for utterance_id, split in defaults.items()):
        notes.append("Line numbers have changed since the first run, whose split is kept.")
    if defaults.keys() - stored.keys():
        write_json(path, defaults | stored)

    predefined = {utterance.split for utterance in utterances}
    splits: Splits = {split: [] for split in SPLITS}
    for utterance in utterances:
        split = stored.get(utterance.id, defaults[utterance.id])
        if utterance.split in ("val", "test"):
            split = utterance.split
        elif split in predefined:
            split = "train"
        splits[split].append(utterance)
    return splits, notes


def _get_default_split(line_number: int) -> Split:
    if line_number % 10 == 9:
        return "test"
    return "val" if line_number % 20 == 4 else "train"
