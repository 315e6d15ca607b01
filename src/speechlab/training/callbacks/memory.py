"""Release of free heap memory to the operating system."""

import ctypes
import os
import time
from typing import Any

from lightning.pytorch import Callback

_TRIM_INTERVAL_S = 5  # released memory is slow to allocate again


class HeapTrimmer(Callback):
    """Calls glibc's `malloc_trim` periodically, and between stages.

    Batches of varying shape fragment the heap, which doubles the memory use of a large model.
    """

    def __init__(self) -> None:
        libc = ctypes.CDLL(None) if os.name == "posix" else None
        self._malloc_trim = getattr(libc, "malloc_trim", None)
        self._last_trim_time = time.monotonic()

    def _trim_heap(self, *_: Any) -> None:
        if self._malloc_trim:
            self._malloc_trim(0)
        self._last_trim_time = time.monotonic()

    def _trim_heap_if_due(self, *_: Any) -> None:
        if time.monotonic() - self._last_trim_time > _TRIM_INTERVAL_S:
            self._trim_heap()

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _trim_heap_if_due  # type: ignore[assignment]
    on_validation_start = on_fit_end = on_test_start = on_test_end = _trim_heap  # type: ignore[assignment]
