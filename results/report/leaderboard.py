"""Ranking models across tasks, separately for interpolation, extrapolation and training time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import exp, fsum, log, log10
from statistics import median

from ..metrics.metric import Metric
from ..metrics.registry import (
    EXTRAPOLATION_NRMSE,
    EXTRAPOLATION_RMSE,
    FIT_SECONDS,
    INTERPOLATION_NRMSE,
    INTERPOLATION_RMSE,
)
from ..metrics.significance import TINY
from ..records import CaseRecord, build_row_labels, group_by_task
from .document import BestCell, Block, Heading, Paragraph, Table
from .highlighting import find_best_indices
from .tables import MISSING_CELL, build_sweep_warnings, format_number, format_quantity

_MAX_DIGITS = 6
_MAX_COLUMNS = 30
_BLOW_UP_RATIO = 10  # times the error of predicting the training mean

_RANKING_DESCRIPTION = (
    "Models are ranked by the tasks that they solve, then by digits. NRMSE is the error over the "
    "target's in-range standard deviation, and a task is solved at under 0.01 in range, or 0.1 "
    f"outside. Digits add up -log10(NRMSE) over the tasks, at most {_MAX_DIGITS} from each. A fit "
    "that is no better than predicting the training mean earns neither. A blow-up has an NRMSE "
    f"over 1, and over {_BLOW_UP_RATIO} times that mean's error. A task that a model did not fit "
    "earns nothing, and is left out of its median. A sweep, or a task's outputs, count as one task."
)


@dataclass(frozen=True)
class LeaderboardEntry:
    """One model's results on a leaderboard. Each list has one item per task."""

    name: str
    cases: list[CaseRecord | None]  # None where it was not run, was skipped, or failed
    values: list[float | None]


@dataclass(frozen=True)
class Leaderboard:
    """A ranking of models over several tasks."""

    title: str
    task_titles: list[str]
    entries: list[LeaderboardEntry]  # best first
    table: Table
    error_metric: Metric | None = None  # the unnormalized form of the values; None for times


def build_leaderboards(cases: Sequence[CaseRecord]) -> list[Leaderboard]:
    """Return each of the three leaderboards that has at least two tasks and two entries."""
    tasks = group_by_task(_deduplicate_model_names(cases))
    leaderboards = [
        _build_accuracy_leaderboard(
            "Interpolation", tasks, INTERPOLATION_RMSE, INTERPOLATION_NRMSE, 0.01
        ),
        _build_accuracy_leaderboard(
            "Extrapolation", tasks, EXTRAPOLATION_RMSE, EXTRAPOLATION_NRMSE, 0.1
        ),
        _build_time_leaderboard(tasks),
    ]
    return [
        leaderboard
        for leaderboard in leaderboards
        if len(leaderboard.task_titles) > 1 and len(leaderboard.entries) > 1
    ]


def build_leaderboard_section(leaderboards: Sequence[Leaderboard]) -> list[Block]:
    """Return the "Leaderboard" section, which is empty if `leaderboards` is."""
    cases = [
        case
        for leaderboard in leaderboards
        for entry in leaderboard.entries
        for case in entry.cases
        if case
    ]
    blocks: list[Block] = [Paragraph(warning) for warning in build_sweep_warnings(cases)]
    for leaderboard in leaderboards:
        blocks += [Heading(leaderboard.title, 3), leaderboard.table]
    return (
        [Heading("Leaderboard"), Paragraph(_RANKING_DESCRIPTION), *blocks] if leaderboards else []
    )


def build_models_by_tasks_section(leaderboards: Sequence[Leaderboard]) -> list[Block]:
    """Return a task-by-model table of median NRMSE for each accuracy leaderboard."""
    blocks: list[Block] = []
    for leaderboard in leaderboards:
        if leaderboard.error_metric and len(leaderboard.entries) <= _MAX_COLUMNS:
            header = ["task", *(entry.name for entry in leaderboard.entries)]
            rows = [
                [
                    title,
                    *_iter_task_cells(leaderboard.entries, task_index, leaderboard.error_metric),
                ]
                for task_index, title in enumerate(leaderboard.task_titles)
            ]
            blocks += [Heading(f"{leaderboard.title} NRMSE", 3), Table(header, rows)]
    return [Heading("Models by tasks"), *blocks] if blocks else []


def _iter_task_cells(
    entries: Sequence[LeaderboardEntry], task_index: int, metric: Metric
) -> Iterator[str]:
    """Yield each entry's cell for one task, highlighted as in that task's comparison table."""
    cases = [case for entry in entries if (case := entry.cases[task_index])]
    best_ids = {cases[index].id for index in find_best_indices(cases, metric)}
    for entry in entries:
        if case := entry.cases[task_index]:
            text = format_number(entry.values[task_index] or 0, 2)
            text += " †" if case.is_no_better_than_mean(metric) else ""
            yield BestCell(text) if case.id in best_ids else text
        else:
            yield MISSING_CELL


class _ScoreMatrix:
    """The median of one metric for each model and task.

    The members of a task sweep, and the outputs of a task, form a group with a total weight of 1.
    """

    def __init__(self, tasks: list[list[CaseRecord]], metric: Metric, *, per_backend: bool) -> None:
        tasks = [cases for cases in tasks if any(case.get_values_by_seed(metric) for case in cases)]
        self.task_titles = [cases[0].title for cases in tasks]
        self._task_groups = [
            case.task_sweep.base if case.task_sweep else case.task if case.output else index
            for index, (case, *_) in enumerate(tasks)
        ]
        self._group_sizes = Counter(self._task_groups)
        columns = [_select_ranked_cases(cases, metric, per_backend) for cases in tasks]
        rows = {
            name: [column.get(name) for column in columns]
            for name in dict.fromkeys(name for column in columns for name in column)
        }
        self.entries = [
            LeaderboardEntry(
                name, cases, [case.compute_median(metric) if case else None for case in cases]
            )
            for name, cases in rows.items()
        ]

    def compute_weighted_sum(
        self, entry: LeaderboardEntry, score: Callable[[int, CaseRecord, float], float]
    ) -> float:
        """Return the weighted sum of `score(task_index, case, value)` over the fitted tasks."""
        cells = zip(entry.cases, entry.values, self._task_groups, strict=True)
        return fsum(
            score(task_index, case, value) / self._group_sizes[group]
            for task_index, (case, value, group) in enumerate(cells)
            if case and value is not None
        )

    def count_fitted_tasks(self, entry: LeaderboardEntry) -> float:
        """Return the total weight of the tasks that `entry` fitted."""
        return round(self.compute_weighted_sum(entry, lambda *_: 1), 9)

    def compute_median(self, entry: LeaderboardEntry) -> float:
        """Return the median over task groups of each group's median value."""
        values_by_group: dict[object, list[float]] = {}
        for group, value in zip(self._task_groups, entry.values, strict=True):
            if value is not None:
                values_by_group.setdefault(group, []).append(value)
        return median(map(median, values_by_group.values()))

    def format_task_coverage(self, entry: LeaderboardEntry) -> str:
        """Return the fitted and total task counts, as in "2 of 3"."""
        return f"{format_number(self.count_fitted_tasks(entry), 4)} of {len(self._group_sizes)}"


def _build_accuracy_leaderboard(
    title: str, tasks: list[list[CaseRecord]], rmse: Metric, nrmse: Metric, solved_threshold: float
) -> Leaderboard:
    """Rank models as `_RANKING_DESCRIPTION` states."""
    matrix = _ScoreMatrix(tasks, nrmse, per_backend=False)

    def is_solved(_: int, case: CaseRecord, value: float) -> bool:
        return value < solved_threshold and not case.is_no_better_than_mean(rmse)

    def count_digits(_: int, case: CaseRecord, value: float) -> float:
        digits = min(max(-log10(value + TINY), 0), _MAX_DIGITS)
        return 0 if case.is_no_better_than_mean(rmse) else digits

    def is_blow_up(_: int, case: CaseRecord, value: float) -> bool:
        return value > 1 and (case.compute_error_ratio_to_mean(rmse) or 0) > _BLOW_UP_RATIO

    sort_keys = {
        entry.name: (
            round(matrix.compute_weighted_sum(entry, is_solved), 9),
            round(matrix.compute_weighted_sum(entry, count_digits), 9),
            matrix.count_fitted_tasks(entry),
            -matrix.compute_weighted_sum(entry, lambda _, __, value: log(value + TINY)),
        )
        for entry in matrix.entries
    }
    ranked = sorted(matrix.entries, key=lambda entry: sort_keys[entry.name], reverse=True)
    rows = []
    for entry in ranked:
        solved_count, digits, *_ = sort_keys[entry.name]
        is_best = solved_count > 0 and (solved_count, digits) == sort_keys[ranked[0].name][:2]
        rows.append([
            entry.name,
            (BestCell if is_best else str)(format_number(solved_count, 4)),
            f"{digits:.1f}",
            format_number(matrix.compute_weighted_sum(entry, is_blow_up), 4),
            format_number(matrix.compute_median(entry)),
            matrix.format_task_coverage(entry),
        ])  # fmt: skip
    header = ["model", "tasks solved", "digits", "blow-ups", "median NRMSE", "tasks fitted"]
    return Leaderboard(title, matrix.task_titles, ranked, Table(header, rows), rmse)


def _build_time_leaderboard(tasks: list[list[CaseRecord]]) -> Leaderboard:
    """Rank models by the geometric mean of their fit times relative to each task's fastest.

    Relative times keep a model from gaining by skipping large tasks.
    """
    matrix = _ScoreMatrix(tasks, FIT_SECONDS, per_backend=True)
    min_times = [
        min(value for value in values if value is not None)
        for values in zip(*(entry.values for entry in matrix.entries), strict=True)
    ]

    def compute_slowdown(entry: LeaderboardEntry) -> float:
        log_ratio_sum = matrix.compute_weighted_sum(
            entry, lambda i, _, value: log((value + TINY) / (min_times[i] + TINY))
        )
        return exp(log_ratio_sum / matrix.count_fitted_tasks(entry))

    ranked = sorted(matrix.entries, key=compute_slowdown)
    rows = [
        [
            entry.name,
            f"{format_number(compute_slowdown(entry))}x",
            format_quantity(matrix.compute_median(entry), FIT_SECONDS),
            matrix.format_task_coverage(entry),
        ]
        for entry in ranked
    ]
    header = ["model", "against each task's fastest", "median time", "tasks fitted"]
    return Leaderboard("Training time", matrix.task_titles, ranked, Table(header, rows))


def _select_ranked_cases(
    cases: list[CaseRecord], metric: Metric, per_backend: bool
) -> dict[str, CaseRecord]:
    """Return one task's rankable cases by entry name.

    Unless `per_backend` is true, a model is represented by its first backend that ran. Taking its
    best backend would reward random variation.
    """
    selected: dict[str, CaseRecord] = {}
    for name, case in zip(build_row_labels(cases), cases, strict=True):
        if case.status != "skipped" and not case.may_have_seen_rows:
            selected.setdefault(f"{name} on {case.backend}" if per_backend else name, case)
    return {name: case for name, case in selected.items() if case.get_values_by_seed(metric)}


def _deduplicate_model_names(cases: Sequence[CaseRecord]) -> Iterator[CaseRecord]:
    """Yield `cases`, appending to each model name the settings that vary under that name."""
    first_cases: dict[str, CaseRecord] = {}
    varying_keys: dict[str, set[str]] = {}
    for case in cases:
        settings = case.model_settings
        first = first_cases.setdefault(case.model, case).model_settings
        varying_keys.setdefault(case.model, set()).update(
            key for key in settings | first if settings.get(key) != first.get(key)
        )
    for case in cases:
        suffix = ", ".join(
            f"{key}={value}"
            for key, value in case.model_settings.items()
            if key in varying_keys[case.model]
        )
        yield case.model_copy(update={"model": f"{case.model} ({suffix})"}) if suffix else case
