"""Aborting a run early if a simulator's first calls predict that it will exceed `max_minutes`."""

from time import perf_counter

import numpy as np

from ...core.arrays import Array
from ...core.errors import FatalSpecError
from ...core.seeding import seed_global_rngs
from ..tasks.python_target import PythonTarget

_MIN_SAMPLE_SECONDS, _MIN_SAMPLE_CALLS = 1.0, 3  # measured before extrapolating


class RuntimeEstimator:
    """An estimator of a task's total call time that raises if it exceeds `max_minutes`."""

    def __init__(self, label: str, planned_call_count: int, max_minutes: float) -> None:
        self._label, self.planned_call_count = label, planned_call_count
        self._max_seconds = 60 * max_minutes
        self._call_count, self._elapsed_seconds, self._resume_time = 0, 0.0, 0.0
        # The first batch's (calls, seconds), which include imports and are left out of the rate.
        self._warmup: tuple[int, float] | None = None

    def resume_timer(self) -> None:
        """Start timing the next calls."""
        self._resume_time = perf_counter()

    def record_calls(self, call_count: int) -> None:
        """Record the calls made since the last record or `resume_timer`, and check the estimate."""
        self._call_count += call_count
        self._elapsed_seconds = self._elapsed_seconds + perf_counter() - self._resume_time
        self.resume_timer()
        self._warmup = self._warmup or (self._call_count, self._elapsed_seconds)
        calls, seconds = self._call_count - self._warmup[0], self._elapsed_seconds - self._warmup[1]
        if calls >= _MIN_SAMPLE_CALLS and seconds > min(_MIN_SAMPLE_SECONDS, self._max_seconds / 2):
            self._check_runtime(seconds / calls)

    def time_vectorized_calls(self, target: PythonTarget, x: Array) -> None:
        """Time small batches of `x`, since a function that accepts arrays may loop over them."""
        batch_seconds = []
        for batch_size in (2, 2, 8):
            start = perf_counter()
            with seed_global_rngs(0):
                if target.call_vectorized(np.resize(x, (batch_size, x.shape[1]))) is None:
                    return
            batch_seconds.append(perf_counter() - start)
            if batch_seconds[-1] / batch_size * self.planned_call_count < self._max_seconds:
                return
        self._check_runtime((batch_seconds[2] - batch_seconds[1]) / 6)

    def _check_runtime(self, seconds_per_call: float) -> None:
        remaining_calls = self.planned_call_count - self._call_count
        total_seconds = self._elapsed_seconds + seconds_per_call * remaining_calls
        if remaining_calls > 0 and total_seconds > self._max_seconds:
            minutes = total_seconds / 60
            duration = f"{minutes / 60:.3g} hours" if minutes > 120 else f"{minutes:.3g} minutes"
            raise FatalSpecError(
                f"{self.planned_call_count:,} calls of its target would take {duration}, at "
                f"{seconds_per_call:.2g} s each. Set `budget` to the calls that you can afford and "
                f"`cache` to keep them, or raise `max_minutes` from {self._max_seconds / 60:g}",
                self._label,
            )
