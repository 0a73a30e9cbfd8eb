"""Measuring wall time, and the CPU and waiting times that other processes do not affect."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter, process_time
from typing import Self

import psutil

# Child processes and exited threads have no scheduler statistics. If their CPU time exceeds this
# fraction of the wall time, waiting cannot be distinguished from time in the run queue.
_MAX_UNTRACKED_FRACTION = 0.1
_TICK_SECONDS = 0.01  # the interval at which the kernel updates a running thread's statistics


@dataclass(frozen=True)
class Duration:
    """Wall time, CPU time, and time blocked on anything other than a CPU, in seconds."""

    wall: float = 0.0
    cpu: float = 0.0  # of every thread and child process
    waiting: float | None = 0.0  # None if it cannot be measured

    def __add__(self, other: Duration) -> Duration:
        waiting = (
            None if self.waiting is None or other.waiting is None else self.waiting + other.waiting
        )
        return Duration(self.wall + other.wall, self.cpu + other.cpu, waiting)

    @classmethod
    def read_clocks(cls) -> Duration:
        """Return a start time for `measure_since`. It is fast, and omits children and waiting."""
        return cls(perf_counter(), process_time(), None)

    @classmethod
    def measure_since(cls, start: Duration) -> Duration:
        """Return the wall and CPU time since `start`, a result of `read_clocks`."""
        return cls(max(perf_counter() - start.wall, 0), max(process_time() - start.cpu, 0), None)


class Timer:
    """A context manager that adds the duration of each `with` block to `total`."""

    def __init__(self) -> None:
        self.total = Duration()

    def __enter__(self) -> Self:
        self._start_thread_seconds = _read_thread_seconds()
        self._start_children_cpu = _read_children_cpu_seconds()
        self._start_cpu, self._start_wall = process_time(), perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        wall, cpu = perf_counter() - self._start_wall, process_time() - self._start_cpu
        cpu += max(_read_children_cpu_seconds() - self._start_children_cpu, 0.0)
        self.total += Duration(wall, cpu, self._compute_waiting_seconds(wall, cpu))

    def _compute_waiting_seconds(self, wall: float, cpu: float) -> float | None:
        if cpu > 0.99 * wall:
            return 0.0
        running = queued = 0.0
        for thread_id, end in _read_thread_seconds().items():
            start = self._start_thread_seconds.get(thread_id, (0.0, 0.0))
            running, queued = running + end[0] - start[0], queued + end[1] - start[1]
        if (
            not self._start_thread_seconds
            or cpu - running > _MAX_UNTRACKED_FRACTION * wall + _TICK_SECONDS
        ):
            return None
        return max(wall - cpu - queued, 0.0)


def _read_thread_seconds() -> dict[str, tuple[float, float]]:
    """Return each thread's (running, run queue) seconds. The result is empty except on Linux."""
    seconds_by_thread = {}
    for thread_id in os.listdir("/proc/self/task") if sys.platform == "linux" else ():
        path = f"/proc/self/task/{thread_id}/schedstat"
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # the thread may have exited
            running, queued, _ = file.read(100).split()
            seconds_by_thread[thread_id] = int(running) / 1e9, int(queued) / 1e9
    return seconds_by_thread


def _read_children_cpu_seconds() -> float:
    """Return the CPU seconds of exited children and of running ones, such as joblib's workers."""
    seconds = sum(os.times()[2:4])
    if sys.platform == "linux":
        try:  # detects that there are no children 100 times faster than psutil
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return seconds
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds
