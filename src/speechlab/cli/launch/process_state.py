"""Context managers that restore process-wide state, which Hydra, Lightning and W&B modify."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ABSENT = object()


@contextmanager
def replace_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of `owner` for the duration of the block."""
    original = getattr(owner, name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Restore the environment, the signal handlers, and the logging and warnings configuration."""
    with (
        _preserve_environment(),
        _preserve_signal_handlers(),
        _preserve_loggers(),
        warnings.catch_warnings(),
    ):
        yield


@contextmanager
def _preserve_environment() -> Iterator[None]:
    original = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original.items() - os.environ.items())


@contextmanager
def _preserve_signal_handlers() -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = signal.valid_signals() if is_main_thread else set()
    original = {number: signal.getsignal(number) for number in numbers}
    try:
        yield
    finally:
        for number, handler in original.items():
            # None denotes a handler that was not installed from Python, and cannot be reinstalled.
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextmanager
def _preserve_loggers() -> Iterator[None]:
    """Restore the loggers that exist. A library that the block imports configures its own."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    original = [
        (logger, logger.level, logger.propagate, list(logger.handlers), list(logger.filters))
        for logger in loggers
        if isinstance(logger, logging.Logger)
    ]
    try:
        yield
    finally:
        for logger, level, propagate, handlers, filters in original:
            logger.propagate, logger.handlers, logger.filters = propagate, handlers, filters
            if logger.level != level:
                logger.setLevel(level)
