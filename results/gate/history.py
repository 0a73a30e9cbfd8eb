"""The history of each case across baseline versions, compared by the gate's rule."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import median
from textwrap import shorten

from ..metrics.metric import Metric
from ..metrics.registry import METRICS
from ..report.document import BestCell, Block, BulletList, Heading, Table
from ..report.tables import MISSING_CELL, format_number, format_quantity
from .baseline import BaselineEntry
from .comparison import ComparisonResult, compare_entries, list_differences


@dataclass(frozen=True)
class BaselineVersion:
    """The baseline at one git commit."""

    commit: str  # abbreviated, or "uncommitted"
    date: str
    subject: str
    entries: Mapping[str, BaselineEntry]


@dataclass(frozen=True)
class HistoryStep:
    """A version in which a case's entry is new or has changed."""

    version: BaselineVersion
    entry: BaselineEntry
    comparison: ComparisonResult | None  # with the previous step; None if the task is new
    changes: list[str]

    def compute_median(self, metric: Metric) -> float | None:
        """Return the median of `metric` over seeds. Times come from the entry's first timed CPU."""
        if metric.is_time:
            timings = next(filter(None, map(self.entry.get_timings, self.entry.cpus)), None)
            seconds = timings.wall.get(metric.key, []) if timings else []
            values = [value for value in seconds if value is not None]
        else:
            values = self.entry.errors.get(metric.key, [])
        return median(values) if values else None

    def get_outcome(self, metric: Metric) -> str | None:
        """Return the outcome of `metric` relative to the previous step, if it was compared."""
        changes = self.comparison.metric_comparisons if self.comparison else []
        return next((change.outcome for change in changes if change.metric == metric.key), None)


def build_case_histories(versions: Sequence[BaselineVersion]) -> dict[str, list[HistoryStep]]:
    """Return the steps of each case in the last of `versions`, which are ordered oldest first."""
    latest_entries = versions[-1].entries
    histories: dict[str, list[HistoryStep]] = {case_id: [] for case_id in sorted(latest_entries)}
    for version, (case_id, steps) in product(versions, histories.items()):
        old, new = steps[-1].entry if steps else None, version.entries.get(case_id)
        if not new or new == old:
            continue
        if not old:
            steps.append(HistoryStep(version, new, None, ["first recorded"]))
        elif old.task_fingerprint != new.task_fingerprint:
            changes = list_differences(old.task_settings, new.task_settings)
            steps.append(HistoryStep(version, new, None, ["another task", *changes]))
        else:
            new_with_floors = _fill_missing_floors(new, latest_entries[case_id])
            comparison = compare_entries(case_id, old, new_with_floors, len(version.entries))
            steps.append(HistoryStep(version, new, comparison, comparison.differences))
    return histories


def _fill_missing_floors(entry: BaselineEntry, latest: BaselineEntry) -> BaselineEntry:
    """Give a format 1 `entry`, which has no floors, those of `latest` if the task is the same."""
    floors = latest.floors if entry.task_fingerprint == latest.task_fingerprint else {}
    return entry.model_copy(update={"floors": entry.floors or floors})


def select_displayed_metrics(steps: Sequence[HistoryStep]) -> list[Metric]:
    """Return the gated and main-table metrics that have a value in any of `steps`."""
    tolerances = steps[-1].entry.resolve_tolerances()
    return [
        metric
        for metric in METRICS.values()
        if metric.key in tolerances or metric.table_group == "main"
        if any(step.compute_median(metric) is not None for step in steps)
    ]


def build_history_section(case_id: str, steps: Sequence[HistoryStep]) -> list[Block]:
    """Return the report section of one case: a table of `steps`, and any cumulative drift."""
    metrics = select_displayed_metrics(steps)
    header = ["commit", "date", "subject", "changed", *(metric.title for metric in metrics)]
    rows = [
        [
            step.version.commit,
            step.version.date,
            shorten(step.version.subject, 50),
            shorten("; ".join(step.changes), 160),
            *(_format_cell(step, metric) for metric in metrics),
        ]
        for step in steps
    ]
    drifts = list(_iter_drift_messages(case_id, steps, metrics))
    return [Heading(case_id), Table(header, rows, 4), *([BulletList(drifts)] if drifts else [])]


def _format_cell(step: HistoryStep, metric: Metric) -> str:
    if (value := step.compute_median(metric)) is None:
        return MISSING_CELL
    outcome = step.get_outcome(metric)
    text = format_quantity(value, metric) + (
        f" {outcome}" if outcome in ("worse", "better") else ""
    )
    return BestCell(text) if outcome == "worse" else text


def _iter_drift_messages(
    case_id: str, steps: Sequence[HistoryStep], metrics: Sequence[Metric]
) -> Iterator[str]:
    """Yield a message for each of `metrics` that is worse in the last step than in its best step.

    Changes that each pass the gate can add up to one that would not.
    """
    *earlier_steps, last = steps
    for metric in metrics:
        candidates = [
            (metric.sign * value, index)
            for index, step in enumerate(earlier_steps)
            if step.entry.task_fingerprint == last.entry.task_fingerprint
            if (value := step.compute_median(metric)) is not None
        ]
        if not candidates:
            continue
        best = earlier_steps[min(candidates)[1]]
        comparison = compare_entries(case_id, best.entry, last.entry, len(last.version.entries))
        for change in (item for item in comparison.metric_comparisons if item.metric == metric.key):
            is_regression = change.outcome == "worse"
            if is_regression or (not metric.is_time and change.ratio**metric.sign > 1.01):
                yield (
                    f"Drift: {metric.key} has gone to {format_number(change.ratio)}x "
                    f"since its best commit, {best.version.commit}"
                    + (", which would fail the gate in one step." if is_regression else ".")
                )
