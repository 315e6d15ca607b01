"""Deferral of SIGINT and SIGTERM until the current training step ends."""

import signal
import threading
from typing import Any


class DeferredSignals:
    """Records the first SIGINT or SIGTERM instead of terminating. A second one is not deferred.

    Attributes:
        received_signal: the signal's number, or 0 if none has arrived.
    """

    def __init__(self) -> None:
        self.received_signal = 0
        self._previous_handlers: dict[int, Any] = {}

    def install_handlers(self) -> None:
        """Start deferring signals. It has no effect outside the main thread."""
        if threading.current_thread() is threading.main_thread():
            self._previous_handlers = {
                signal_number: signal.signal(signal_number, self._record_signal)
                for signal_number in (signal.SIGINT, signal.SIGTERM)
            }

    def restore_handlers(self) -> None:
        """Reinstall the handlers that `install_handlers` replaced."""
        while self._previous_handlers:
            signal.signal(*self._previous_handlers.popitem())

    def _record_signal(self, signal_number: int, _frame: Any) -> None:
        self.received_signal = signal_number
        self.restore_handlers()
