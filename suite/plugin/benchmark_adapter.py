"""Passing times measured in workers to pytest-benchmark, through its public interface."""

from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import pytest

from ...core.labels import format_task_label
from ...results.metrics.registry import FIT_SECONDS

if TYPE_CHECKING:
    from ...results.records import CaseRecord


class _ReplayClock:
    """A benchmark timer that reads `perf_counter`, except during `replay_durations`."""

    def __init__(self) -> None:
        self._replayed_time: float | None = None

    def get_worker_time(self) -> float:
        return perf_counter() if self._replayed_time is None else self._replayed_time

    def replay_durations(self, benchmark: Any, durations: Sequence[float]) -> None:
        """Make `benchmark` record one round for each of `durations`."""
        remaining = iter(durations)

        def reset_clock() -> None:
            self._replayed_time = 0.0

        def advance_clock() -> None:
            self._replayed_time = next(remaining, 0.0)  # --benchmark-cprofile calls once more

        try:
            benchmark.pedantic(advance_clock, setup=reset_clock, rounds=len(durations))
        finally:
            self._replayed_time = None


_CLOCK_KEY = pytest.StashKey[_ReplayClock]()


def get_benchmark_fixture(request: pytest.FixtureRequest) -> Any | None:
    """Return pytest-benchmark's fixture, or None if that plugin is off or would skip the test."""
    is_enabled = is_benchmark_plugin_loaded(request.config) and not are_benchmarks_skipped(
        request.config
    )
    return request.getfixturevalue("benchmark") if is_enabled else None


def is_benchmark_plugin_loaded(config: pytest.Config) -> bool:
    """Return False under `-p no:benchmark`, or when plugins are not loaded automatically."""
    return hasattr(config.option, "benchmark_skip")


def are_benchmarks_skipped(config: pytest.Config) -> bool:
    """Return whether `--benchmark-skip` is set and not overridden by `--benchmark-only`."""
    return bool(config.getoption("benchmark_skip", False) and not config.option.benchmark_only)


def attach_clock(item: pytest.Item) -> None:
    """Make `item` a benchmark that is timed by a `_ReplayClock`.

    Under `--benchmark-skip` it gets no `benchmark` fixture, so that its limits are still checked.
    """
    if not is_benchmark_plugin_loaded(item.config):
        return
    fixture_names = getattr(item, "fixturenames", [])
    if "benchmark" not in fixture_names and not are_benchmarks_skipped(item.config):
        fixture_names.append("benchmark")
    item.stash[_CLOCK_KEY] = clock = _ReplayClock()
    # Only the closest marker applies, so the new one is prepended and copies the user's settings.
    user_marker = item.get_closest_marker("benchmark")
    settings = {**(user_marker.kwargs if user_marker else {}), "timer": clock.get_worker_time}
    item.add_marker(pytest.mark.benchmark(**settings), append=False)


def record_benchmark(
    item: pytest.Item, benchmark: Any | None, records: Sequence[CaseRecord]
) -> None:
    """Record a case's fit times and median metrics, unless the test has used `benchmark` itself.

    `records` has one record for each output. The medians also become the test's user properties.
    """
    case = records[0]
    properties = {
        format_task_label(metric, record.output): median
        for record in records
        for metric, median in record.compute_medians().items()
    }
    if reused_count := sum(run.reused for run in case.runs):
        properties["reused_seeds"] = reused_count
    item.user_properties += [(key, value) for key, value in properties.items() if value is not None]
    if benchmark is None or _CLOCK_KEY not in item.stash or benchmark.stats is not None:
        return
    # Exclude reused runs, whose times would be mistaken for new measurements.
    seconds = [run.get_metric_value(FIT_SECONDS) for run in case.runs if not run.reused]
    if not (durations := [value or 1e-9 for value in seconds if value is not None]):
        benchmark.disabled = True
        benchmark.pedantic(lambda: None)  # records nothing, but avoids an unused-fixture warning
        return
    benchmark.group = benchmark.group or case.task
    benchmark.params = {
        "task": case.task,
        "model": case.model,
        "backend": case.backend,
        **(benchmark.params or {}),
    }
    benchmark.param = benchmark.param or f"{case.model}/{case.backend}"
    benchmark.extra_info.update(properties)
    item.stash[_CLOCK_KEY].replay_durations(benchmark, durations)
