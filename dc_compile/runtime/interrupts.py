"""Ctrl-C waits from the start of an update until its step is counted. A second one does not."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _State(threading.local):
    held = False
    pending = False


_state = _State()


def _handle(*_: object) -> None:
    if _state.held and not _state.pending:
        _state.pending = True
        return
    _state.pending = False
    raise KeyboardInterrupt


def hold() -> None:
    _state.held = True


def release() -> None:
    _state.held = False
    if _state.pending:
        _state.pending = False
        raise KeyboardInterrupt


@contextmanager
def between_steps() -> Iterator[None]:
    """A handler of the user's own is left in place."""
    main = threading.current_thread() is threading.main_thread()
    ours = main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if ours:
            signal.signal(signal.SIGINT, _handle)
        yield
    finally:
        if ours and signal.getsignal(signal.SIGINT) is _handle:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        release()
