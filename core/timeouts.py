"""In-process timeouts for user code, which also kill the child processes that it started."""

import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

import psutil

from .errors import TimeLimitError

_REPEAT_SECONDS = 0.5  # the alarm repeats, in case user code catches the interrupt


class _TimeoutInterrupt(BaseException):
    """A `BaseException`, so that `except Exception` in a retry loop does not catch it."""


def can_limit_time() -> bool:
    """Return whether `TimeLimit` is supported: SIGALRM requires the main thread on Unix."""
    return hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()


def kill_descendants(except_for: Collection[psutil.Process] = ()) -> None:
    """Kill this process's children, other than `except_for`, and their descendants."""
    children = [child for child in psutil.Process().children() if child not in except_for]
    for child in children:
        with suppress(psutil.Error):
            for process in [child, *child.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()


class TimeLimit:
    """A timeout for each `enforce` block. Child processes that already exist are not killed."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds if can_limit_time() else None
        self._existing_children = psutil.Process().children() if self._seconds else []

    @contextmanager
    def enforce(self) -> Iterator[None]:
        """Raise `TimeLimitError` if the block is still running when the timeout expires."""
        if not self._seconds:
            yield
            return
        is_expired, is_running = False, True
        start = monotonic()

        def handle_alarm(*_: object) -> None:
            nonlocal is_expired
            if is_running:
                is_expired = True
                kill_descendants(except_for=self._existing_children)
                raise _TimeoutInterrupt

        previous_handler = signal.signal(signal.SIGALRM, handle_alarm)
        previous_delay, _ = signal.setitimer(signal.ITIMER_REAL, self._seconds, _REPEAT_SECONDS)
        try:
            yield
        except _TimeoutInterrupt, Exception:
            if not is_expired:
                raise
        finally:
            is_running = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous_handler)
            if previous_delay:  # resume an enclosing timer, such as pytest-timeout's
                signal.setitimer(
                    signal.ITIMER_REAL, max(previous_delay + start - monotonic(), 1e-3)
                )
        if is_expired:
            raise TimeLimitError(f"took longer than {self._seconds:g} s")
