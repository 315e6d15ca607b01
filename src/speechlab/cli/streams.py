"""Standard streams that may be closed, a broken pipe, or in a legacy code page."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO


def configure_streams() -> None:
    """Replace each closed standard stream with the null device, and make stdout UTF-8."""
    # Otherwise the next opened file would get the descriptor, and libraries would print to it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None or getattr(stream, "closed", False):
            null_stream = open(os.devnull, mode, encoding="utf-8", errors="replace")  # noqa: SIM115, PTH123
            setattr(sys, name, null_stream)
    # Windows would encode a pipe in its legacy code page, which cannot represent most scripts.
    if isinstance(sys.stdout, io.TextIOWrapper):
        with suppress(OSError):  # it flushes first
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


class _BestEffortStream:
    """A proxy of a text stream, which discards all output after a write has failed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError:
            self._redirect_to_null_device()
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._redirect_to_null_device()

    def _redirect_to_null_device(self) -> None:
        """Replace the descriptor, so that child processes and the flush at exit succeed too."""
        with suppress(OSError), open(os.devnull, "wb") as null_file:  # noqa: PTH123
            os.dup2(null_file.fileno(), self._stream.fileno())


@contextmanager
def ignore_stream_errors() -> Iterator[None]:
    """Keep the block running if stdout or stderr fails. It suits commands whose result is files."""
    configure_streams()
    stdout: Any = _BestEffortStream(sys.stdout)
    stderr: Any = _BestEffortStream(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()
            stderr.flush()
