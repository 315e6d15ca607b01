"""Combination of several corpora into one, in which no two of them share a speaker or an id."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from speechlab.corpora.checks import select_consistent_utterances
from speechlab.corpora.record import Corpus
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require


def name_corpora(roots: Sequence[Path]) -> list[str]:
    """Return a distinct name for each root: the shortest path suffix that no other root has."""
    paths = [root.absolute().parts for root in roots]
    require(
        len({root.resolve() for root in roots}) == len(roots),
        f"data.root lists a corpus twice: {', '.join(map(str, roots))}.",
    )

    def find_unique_suffix(path: tuple[str, ...]) -> str:
        suffixes = (path[-length:] for length in range(1, len(path) + 1))
        return next(
            "/".join(suffix)
            for suffix in suffixes
            if [other[-len(suffix) :] for other in paths].count(suffix) == 1
        )

    return list(map(find_unique_suffix, paths))


def qualify_labels(labels: Mapping[str, Iterable[str | None]]) -> dict[str, dict[str, str]]:
    """Return, for each corpus name, the replacement `NAME/LABEL` of each label that it shares."""
    label_sets = {name: set(filter(None, values)) for name, values in labels.items()}
    counts = Counter(label for values in label_sets.values() for label in values)
    return {
        name: {label: f"{name}/{label}" for label in values if counts[label] > 1}
        for name, values in label_sets.items()
    }


def combine_corpora(corpora: Mapping[str, Corpus]) -> Corpus:
    """Return the union of `corpora`, which are keyed by name. Each utterance keeps its split."""
    require(
        not any(corpus.trials for corpus in corpora.values()),
        "data=extraction_lists takes a single data.root. Put the lists below one directory.",
    )
    ids = qualify_labels({name: (u.id for u in c.utterances) for name, c in corpora.items()})
    parts = {
        name: replace(
            corpus, utterances=[replace(u, id=ids[name].get(u.id, u.id)) for u in corpus.utterances]
        )
        for name, corpus in corpora.items()
    }
    speakers = qualify_labels({n: (u.speaker for u in c.utterances) for n, c in parts.items()})
    utterances = [
        replace(u, speaker=u.speaker and speakers[name].get(u.speaker, u.speaker))
        for name, corpus in parts.items()
        for u in corpus.utterances
    ]
    diagnostics = _combine_diagnostics(parts)
    if renamed := sorted(name for labels in speakers.values() for name in labels.values()):
        diagnostics.notes.append(
            f"{len(renamed):,} speakers have a label that another corpus also uses, and are "
            f"kept apart under names such as {renamed[0]}."
        )
    languages = {corpus.language for corpus in parts.values()} - {None}
    first = next(iter(parts.values()))
    return replace(
        first,
        utterances=select_consistent_utterances(utterances, diagnostics),
        diagnostics=diagnostics,
        language=languages.pop() if len(languages) == 1 else None,
        prompts=[],
        unread_columns=[column for corpus in parts.values() for column in corpus.unread_columns],
        parts=parts,
    )


def _combine_diagnostics(corpora: Mapping[str, Corpus]) -> Diagnostics:
    diagnostics = Diagnostics()
    for name, corpus in corpora.items():
        diagnostics.problems += corpus.problems
        diagnostics.notes += [f"{name}: {note}" for note in corpus.notes]
    tested = [n for n, c in corpora.items() if any(u.split == "test" for u in c.utterances)]
    if 0 < len(tested) < len(corpora):
        diagnostics.notes.append(f"A test set is defined only by {', '.join(tested)}.")
    return diagnostics
