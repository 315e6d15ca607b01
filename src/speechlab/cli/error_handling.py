"""Termination of commands. An expected error is one line on stderr and a non-zero exit status."""

import atexit
import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from speechlab.errors import SpeechlabError

SIGINT_EXIT_STATUS = 130  # the shell convention, 128 + SIGINT
_DEVELOPER_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, ResourceWarning)


def disable_gc_at_exit() -> None:
    """Skip the garbage collection at exit. With PyTorch, it is a third of a short command."""
    atexit.register(_freeze_gc)


def _freeze_gc() -> None:
    # Triton, which training imports, would print a long list of leaked objects.
    if "triton" not in sys.modules:
        gc.freeze()


def print_error(error: object) -> None:
    """Print `error` as one line on stderr."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        error = f"{error.filename}: {error.strerror}."
    print(f"Error: {error}", file=sys.stderr)


@contextmanager
def exit_on_error(*extra_types: type[Exception]) -> Iterator[None]:
    """Exit without a traceback on `SpeechlabError`, `OSError`, `extra_types` or Ctrl-C."""
    expected_types: tuple[type[Exception], ...] = (SpeechlabError, OSError, *extra_types)
    try:
        yield
    except expected_types as error:
        print_error(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(SIGINT_EXIT_STATUS)


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print each warning of the block, from any thread, as one line on stderr when it occurs."""
    show_with_location = warnings.showwarning

    def show_warning(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, _DEVELOPER_WARNINGS):  # Python hides these by default
            show_with_location(message, category, *args, **kwargs)
            return
        line = " ".join(filter(None, map(str.strip, str(message).splitlines())))
        sys.stderr.write(f"Warning: {line}\n")  # one write, so that threads do not interleave

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        yield
