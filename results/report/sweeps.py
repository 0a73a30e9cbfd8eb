"""Pivot tables of sweeps: a metric against the values of a swept key."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.labels import format_task_label
from ..metrics.metric import Metric
from ..metrics.registry import EXTRAPOLATION_RMSE
from ..records import CaseRecord, Sweep, deduplicate_backends, group_by_task
from .document import Table
from .tables import MISSING_CELL, format_cell


@dataclass
class Pivot:
    """A sweep's cases, indexed by series name and then by `str(value)` of the swept `key`."""

    title: str  # what was swept: a task, or a model on a task
    key: str
    values: dict[str, Any] = field(default_factory=dict)  # by `str(value)`, in sweep order
    series: dict[str, dict[str, CaseRecord]] = field(default_factory=dict)

    @property
    def cases(self) -> list[CaseRecord]:
        return [case for series in self.series.values() for case in series.values()]

    def build_table(self, metric: Metric) -> Table:
        """Return a table of `metric` with one row per swept value and one column per series."""
        rows = [
            [
                value,
                *(
                    format_cell(series[value], metric) if value in series else MISSING_CELL
                    for series in self.series.values()
                ),
            ]
            for value in self.values
        ]
        return Table([self.key, *self.series], rows, title=metric.title)


def select_error_metrics(cases: Sequence[CaseRecord]) -> list[Metric]:
    """Return the primary and extrapolation error metrics, omitting one that no case has."""
    metrics = cases[0].primary_metric, EXTRAPOLATION_RMSE
    return [metric for metric in metrics if any(case.get_values_by_seed(metric) for case in cases)]


def build_pivots(cases: Iterable[CaseRecord]) -> list[Pivot]:
    """Return a pivot for each key of each sweep that takes more than one value.

    Each model contributes one backend, because its other backends would repeat the same series.
    """
    pivots: dict[tuple[str, str], Pivot] = {}
    for task_cases in group_by_task(cases):
        for model_name, case in deduplicate_backends(task_cases).items():
            for title, key, value, series_name in _iter_pivot_coordinates(model_name, case):
                pivot = pivots.setdefault((title, key), Pivot(title, key))
                pivot.values[str(value)] = value
                pivot.series.setdefault(series_name, {})[str(value)] = case
    return [pivot for pivot in pivots.values() if len(pivot.values) > 1]


def _iter_pivot_coordinates(
    model_name: str, case: CaseRecord
) -> Iterator[tuple[str, str, Any, str]]:
    """Yield (pivot title, key, value, series name) for each swept key of `case`."""
    if sweep := case.model_sweep:
        for key, value in sweep.values.items():
            yield f"{sweep.base} on {case.title}", key, value, _format_name_without_key(sweep, key)
    if sweep := case.task_sweep:
        for key, value in sweep.values.items():
            task_name = _format_name_without_key(sweep, key)
            yield format_task_label(task_name, case.output), key, value, model_name


def _format_name_without_key(sweep: Sweep, swept_key: str) -> str:
    params = ",".join(f"{key}={value}" for key, value in sweep.values.items() if key != swept_key)
    return f"{sweep.base}({params})" if params else sweep.base
