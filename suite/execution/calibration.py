"""A short fixed workload, timed around each fit to measure the machine's current speed."""

import sys
from statistics import median
from time import perf_counter, thread_time

import numpy as np

_MAX_AGE_SECONDS = 0.25
# The machine's speed changes within a tenth of a second. If all of a case's seeds shared one
# measurement, its error would look like a consistent change. Only shorter fits share one.
_SHORT_FIT_SECONDS = 0.002
# Windows counts CPU time in ticks that are longer than the workload.
_read_clock = perf_counter if sys.platform == "win32" else thread_time
_WEIGHTS = np.linspace(-0.3, 0.3, 256).reshape(16, 16)
_INPUTS = np.linspace(-1, 1, 1024).reshape(64, 16)


def _time_workload() -> float:
    """Return the CPU time of small array operations driven from Python, as in a training loop.

    Baselines store times in units of this workload. Changing it requires a new baseline format.
    """
    start = _read_clock()
    for _ in range(120):
        hidden = np.tanh(_INPUTS @ _WEIGHTS)
        float(np.mean(hidden * hidden))
        sorted({index: -index for index in range(24)}.values())
    return _read_clock() - start


class SpeedCalibrator:
    """Times the workload, and caches the latest measurement."""

    def __init__(self) -> None:
        self._workload_seconds, self._measured_at = 0.0, -np.inf

    def measure_around_fit(self, fit_seconds: float) -> float:
        """Return the workload's time around a fit that took `fit_seconds` and has just ended.

        The measurement after one fit is also the measurement before the next, if that starts
        within `_MAX_AGE_SECONDS`.
        """
        previous_seconds = self._workload_seconds
        is_recent = perf_counter() - fit_seconds - self._measured_at < _MAX_AGE_SECONDS
        if fit_seconds < _SHORT_FIT_SECONDS and is_recent:
            return previous_seconds
        self._workload_seconds = seconds = median(_time_workload() for _ in range(3))
        self._measured_at = perf_counter()
        return (previous_seconds + seconds) / 2 if is_recent else seconds
