"""The alignment of two token lists, by their longest common subsequence."""

from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import LCSseq, Prefix


class MatchingBlock(NamedTuple):
    """A run of `size` tokens that is equal in both lists, and its start index in each."""

    reference_start: int
    hypothesis_start: int
    size: int


def find_matching_blocks(reference: list[str], hypothesis: list[str]) -> list[MatchingBlock]:
    """Return the non-empty runs of matched tokens, in increasing order.

    Repeated tokens allow several alignments, as for `a a b c` and `a b c`. The longest run has
    the most context, so it is fixed first, and the tokens on each side of it are aligned again.
    """
    blocks, pending = [], [(0, len(reference), 0, len(hypothesis))]
    while pending:
        i_start, i_end, j_start, j_end = pending.pop()
        if block := _find_longest_block(reference[i_start:i_end], hypothesis[j_start:j_end]):
            i, j = i_start + block.reference_start, j_start + block.hypothesis_start
            blocks.append(MatchingBlock(i, j, block.size))
            pending += [(i_start, i, j_start, j), (i + block.size, i_end, j + block.size, j_end)]
    return sorted(blocks)


def diff_tokens(reference: list[str], hypothesis: list[str]) -> Iterator[tuple[str, slice, slice]]:
    """Yield the operation, reference span and hypothesis span of each part of the alignment.

    The operation is `equal`, `substituted`, `deleted` or `inserted`. All the tokens between two
    matching blocks form one part.
    """
    gap_i = gap_j = 0
    sentinel = MatchingBlock(len(reference), len(hypothesis), 0)
    for i, j, size in [*find_matching_blocks(reference, hypothesis), sentinel]:
        if i > gap_i or j > gap_j:
            operation = "inserted" if i == gap_i else "deleted" if j == gap_j else "substituted"
            yield operation, slice(gap_i, i), slice(gap_j, j)
        gap_i, gap_j = i + size, j + size
        if size:
            yield "equal", slice(i, gap_i), slice(j, gap_j)


def _find_longest_block(reference: list[str], hypothesis: list[str]) -> MatchingBlock | None:
    """Return the first occurrence of the longest run in the LCS, extended in both directions."""
    runs = []
    for i, j, _ in LCSseq.opcodes(reference, hypothesis).as_matching_blocks()[:-1]:
        while i and j and reference[i - 1] == hypothesis[j - 1]:
            i, j = i - 1, j - 1
        runs.append(reference[i : i + Prefix.similarity(reference[i:], hypothesis[j:])])
    if not runs:
        return None
    run = max(runs, key=len)
    return MatchingBlock(_find_sublist(reference, run), _find_sublist(hypothesis, run), len(run))


def _find_sublist(tokens: list[str], run: list[str]) -> int:
    return next(index for index in range(len(tokens)) if tokens[index : index + len(run)] == run)
