"""Mapping a function over items in a thread pool."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import torch
from rich.progress import track

from speechlab.console import console

_MAX_PENDING_ITEMS = 2048


def map_in_threads[T](
    function: Callable[[Any], T],
    items: Sequence[Any],
    label: str | None,
    flush_denormals: bool = False,
) -> list[T]:
    """Return `function` of each item in order.

    The pool has as many threads as torch. An exception or Ctrl-C cancels the pending items.

    Args:
        function, items: as in `map`.
        label: the title of a progress bar, or None for no bar.
        flush_denormals: whether these threads treat denormal numbers as 0. ONNX Runtime's own
            option for that would change the calling thread's arithmetic for good.
    """
    pool = ThreadPoolExecutor(
        torch.get_num_threads(), initializer=torch.set_flush_denormal, initargs=(flush_denormals,)
    )
    starts = range(0, len(items), _MAX_PENDING_ITEMS)
    results = chain.from_iterable(
        pool.map(function, items[start : start + _MAX_PENDING_ITEMS]) for start in starts
    )
    try:
        if label and console.is_terminal:
            return [*track(results, label, len(items), console=console, transient=True)]
        return list(results)
    finally:
        pool.shutdown(cancel_futures=True)
