"""Signals that would end or freeze the process wait until the valves are closed."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_HARMLESS = ("SIGCHLD", "SIGCONT", "SIGINFO", "SIGURG", "SIGWINCH")
_UNCATCHABLE = ("SIGKILL", "SIGSTOP", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP")
_ENDING = [one for one in signal.valid_signals() if getattr(one, "name", "") not in _HARMLESS + _UNCATCHABLE]
_GRACE_S = 4.0

pending: list[BaseException] = []
"""What the signals so far would have raised. Every loop that drives valves stops once there is one."""
_handlers: dict[Any, Any] = {}  # those that `deferred` has replaced


def _note(number: int, frame: FrameType | None) -> None:
    """This can run between any two steps of the main thread, so it raises nothing and takes no lock."""
    try:
        handler = _handlers.get(number)
        if not callable(handler):
            raise SystemExit(128 + number)
        handler(number, frame)
    except BaseException as error:
        pending.append(error)


@contextmanager
def deferred(*, ends_process: bool = False) -> Iterator[None]:
    """Let no signal interrupt the block, and raise the first one's exception after it.

    With `ends_process`, later signals are ignored, and a block that is stuck, as on a full pipe, is cut short.
    """
    if _handlers or threading.current_thread() is not threading.main_thread():
        yield
        return
    done = threading.Event()
    try:
        for number in _ENDING:
            if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                _handlers[number] = handler
                signal.signal(number, _note)
        if ends_process:
            threading.Thread(target=_exit_if_stuck, args=(done,), daemon=True).start()
        yield
    finally:
        done.set()
        try:
            for number, handler in _handlers.items():
                signal.signal(number, signal.SIG_IGN if ends_process and pending else handler)
            if pending:
                raise pending[0]
        finally:
            _handlers.clear()
            pending.clear()


def _exit_if_stuck(done: threading.Event) -> None:
    while not done.wait(0.2):
        if pending and not done.wait(_GRACE_S):
            os._exit(1)
