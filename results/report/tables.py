"""The comparison table of one task, with its heading and notes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median, quantiles
from textwrap import shorten

from ...core.labels import format_parameterized_name
from ...core.samples import HORIZON_TOLERANCE
from ..metrics.metric import NON_FINITE_THRESHOLD, Metric
from ..metrics.registry import ESTIMATED_HORIZON, FIT_SECONDS, HORIZON, METRICS
from ..records import CaseRecord, build_row_labels
from .document import BestCell, Block, BulletList, Code, Heading, Paragraph, Table, Text
from .highlighting import find_best_indices

_LEGEND = (
    "Values are medians over seeds, ± half the interquartile range. Marked: the best of a column, "
    "and each row within 1.5x of it that the seeds cannot tell from it. †: no better than "
    "predicting the training mean, and so never marked."
)
_HORIZON_LEGEND = (
    " The horizon is how far past the training edge the error stays under {} standard deviations "
    "of the target, in training widths."
)
_INTERVAL_LEGEND = (
    " Intervals and the estimated horizon come from the training rows alone, and cannot foresee a "
    "change that leaves no trace there. An infinite interval counts as covering."
)
MISSING_CELL = "-"


def build_legend(cases: Sequence[CaseRecord]) -> Paragraph:
    """Return a legend that explains only the columns that the tables of `cases` have."""
    tolerances = {
        f"{case.task_settings.get('horizon_tolerance', HORIZON_TOLERANCE):g}"
        for case in cases
        if case.get_values_by_seed(HORIZON) or case.get_values_by_seed(ESTIMATED_HORIZON)
    }
    tolerance = min(tolerances) if len(tolerances) == 1 else "the task's horizon_tolerance in"
    horizon_legend = _HORIZON_LEGEND.format(tolerance) if tolerances else ""
    has_estimates = any(case.get_values_by_seed(ESTIMATED_HORIZON) for case in cases)
    return Paragraph(_LEGEND + horizon_legend + (_INTERVAL_LEGEND if has_estimates else ""))


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, with an exponent outside [1e-3, 1e5)."""
    rounded = float(f"{value:.{digits}g}")
    if rounded == 0 or 1e-3 <= abs(rounded) < 1e5:
        return f"{rounded:g}"
    return re.sub(r"\.?0*e\+?(-?)0*", r"e\1", f"{value:.{digits - 1}e}")


def format_quantity(value: float, metric: Metric, plus_minus: float | None = None) -> str:
    """Format `value`, and optionally `plus_minus`, in the display unit of `metric`."""
    unit, scale = ("%", 100.0) if metric.unit == "share" else ("", 1.0)
    if metric.is_time:
        unit, scale = (" ms", 1e3) if value < 1 else (" s", 1.0)
    if metric.ceiling and value >= metric.ceiling:
        return metric.bound_labels[1]
    if not value and metric.bound_labels[0]:
        return metric.bound_labels[0]
    margin = (
        ""
        if plus_minus is None or (plus_minus > NON_FINITE_THRESHOLD and metric.ceiling)
        else f" ±{format_number(plus_minus * scale, 1)}"
    )
    return format_number(value * scale) + margin + unit


def format_cell(case: CaseRecord, metric: Metric) -> str:
    """Format the median of `metric` over the seeds of `case`, ± half the interquartile range."""
    if not (values := list(case.get_values_by_seed(metric).values())):
        return MISSING_CELL
    half_iqr = _compute_half_iqr(values) if len(values) > 1 else None
    prefix = ">" if is_lower_bound(case, metric) else ""
    dagger = " †" if case.is_no_better_than_mean(metric) else ""
    suffix = " (reused)" if metric is FIT_SECONDS and any(run.reused for run in case.runs) else ""
    return prefix + format_quantity(median(values), metric, half_iqr) + dagger + suffix


def is_lower_bound(case: CaseRecord, metric: Metric) -> bool:
    """Return whether `metric` is a nonzero estimated horizon that most runs only bound below."""
    return (
        metric is ESTIMATED_HORIZON
        and 2 * sum(run.estimate_is_lower_bound for run in case.runs) > len(case.runs)
        and bool(case.compute_median(metric))
    )


def _compute_half_iqr(values: Sequence[float]) -> float:
    low, _, high = quantiles(values, method="inclusive")
    return (high - low) / 2


def build_comparison_table(
    cases: Sequence[CaseRecord], metrics: Sequence[Metric], *, highlight_best: bool = True
) -> Table:
    """Return a table with one row per case, and one column per metric that any case has."""
    ranked_count = sum(case.status == "ok" and not case.is_reference for case in cases)
    best_indices = {
        metric: set(find_best_indices(cases, metric) if highlight_best and ranked_count > 1 else ())
        for metric in metrics
        if any(case.get_values_by_seed(metric) for case in cases)
    }
    rows = []
    for index, (name, case) in enumerate(zip(build_row_labels(cases), cases, strict=True)):
        size = MISSING_CELL if case.parameters is None else f"{case.parameters:,.0f}"
        cells = [
            (BestCell if index in indices else str)(format_cell(case, metric))
            for metric, indices in best_indices.items()
        ]
        rows.append([name, case.backend, size if case.status == "ok" else case.status, *cells])
    header = ["model", "backend", "params", *(metric.title for metric in best_indices)]
    return Table(header, rows, text_column_count=2)


def build_task_section(cases: Sequence[CaseRecord]) -> list[Block]:
    """Return the heading, description, tables and notes for the `cases` of one task."""
    first = next((case for case in cases if case.status == "ok"), cases[0])
    seed_counts = {
        len(case.runs) for case in cases if case.status == "ok" and not case.is_reference
    }
    seed_text = f" Seeds: {' or '.join(map(str, sorted(seed_counts)))}." if seed_counts else ""
    ellipsis = "..." if len(first.definition) > 177 else ""
    notes = _build_notes(cases)
    return [
        Heading((first.title, ": ", Code(first.definition[:177] + ellipsis))),
        Paragraph(first.description + seed_text),
        build_comparison_table(cases, first.list_main_metrics()),
        *([BulletList(notes)] if notes else []),
        *_build_interval_section(cases),
    ]


def _build_interval_section(cases: Sequence[CaseRecord]) -> list[Block]:
    metrics = [metric for metric in METRICS.values() if metric.table_group == "bars"]
    if not (scored := [case for case in cases if any(map(case.get_values_by_seed, metrics))]):
        return []
    title = f"{100 * scored[0].interval_level:g}% intervals"
    return [
        Paragraph(f"{title}:"),
        # Neither a small width nor a high coverage is good by itself, so nothing is highlighted.
        replace(build_comparison_table(scored, metrics, highlight_best=False), title=title),
    ]


def _build_notes(cases: Sequence[CaseRecord]) -> list[Text]:
    notes: list[Text] = []
    labels_by_outcome: dict[tuple[str, str], list[str]] = {}
    for name, case in zip(build_row_labels(cases), cases, strict=True):
        label = f"{name} on {case.backend}"
        if case.reason:
            reason = shorten(case.reason.partition("\n")[0], 200)
            labels_by_outcome.setdefault((case.status, reason), []).append(label)
        elif case.formula and (case.finds_formula or case.runs[0].chosen == "symbolic"):
            notes += _iter_expression_notes(name, case, case.formula)
        choice = _format_choice(case) if case.status == "ok" else ""
        if choice and f"{name} chose {choice}" not in notes:
            notes.append(f"{name} chose {choice}")
        if case.may_have_seen_rows:
            notes.append(
                f"{name} is scored on every in-range row, and may have seen them in training, "
                "so it is not ranked; give the task a test table"
            )
        if failure := next(filter(None, (run.refit_failure for run in case.runs)), None):
            notes.append(
                f"{label}: a refit failed, so some intervals are infinite: {shorten(failure, 200)}"
            )
        if any(run.is_parallel for run in case.runs):
            notes.append(f"{label} runs in parallel, which flatters its time")
        if count := max(map(case.count_non_finite_seeds, METRICS.values())):
            notes.append(f"{label} predicts NaN or overflows on {count} of {len(case.runs)} seeds")
    for (status, reason), labels in labels_by_outcome.items():
        remainder = f" and {len(labels) - 3} more" if len(labels) > 3 else ""
        notes.append(f"{status}, {', '.join(labels[:3])}{remainder}: {reason}")
    return [*notes, *build_sweep_warnings(cases)]


def _iter_expression_notes(name: str, case: CaseRecord, formula: str) -> Iterator[Text]:
    """Yield the first seed's expression with rounded constants, and count seeds without a law."""
    has_rivals = [bool(run.choices.get("rival_count")) for run in case.runs]
    is_clipped = [
        not (run.choices.get("found_law", True) or run.choices.get("rival_count"))
        for run in case.runs
    ]
    if not is_clipped[0]:
        rounded = re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda match: f"{float(match[0]):.4g}", formula)
        yield "best fit of " if has_rivals[0] else "found by ", name, ": ", Code(rounded)
    for flags, consequence in (
        (has_rivals, ": rival formulas fit the data as well, and differ outside"),
        (is_clipped, ", so outside it holds its value at the edge"),
    ):
        if any(flags):
            seeds = "" if all(flags) else f" on {sum(flags)} of {len(flags)} seeds"
            yield f"{name} found no law{seeds}{consequence}"


def _format_choice(case: CaseRecord) -> str:
    """Describe the hyperparameters or the models that the runs of `case` selected, if any."""
    first_choice = case.runs[0].chosen
    if isinstance(first_choice, dict):
        params = {
            key: format_number(value) if isinstance(value, float) else value
            for key, value in first_choice.items()
        }
        suffix = " on seed 0" if any(run.chosen != first_choice for run in case.runs) else ""
        return format_parameterized_name("", params)[1:-1] + suffix
    counts = Counter(str(run.chosen) for run in case.runs if run.chosen)
    if len(counts) < 2:
        return "".join(counts)
    return ", ".join(f"{name} on {count}" for name, count in counts.most_common()) + " of its seeds"


def build_sweep_warnings(cases: Sequence[CaseRecord]) -> list[str]:
    """Return a warning about selection bias if `cases` has several members of a model sweep."""
    members: dict[str, set[str]] = {}
    for case in cases:
        if case.model_sweep and case.status == "ok":
            members.setdefault(case.model_sweep.base, set()).add(case.model)
    sweep_names = " and ".join(base for base, names in members.items() if len(names) > 1)
    warning = (
        f"The best of the sweep of {sweep_names} is picked on the test points, which flatters it; "
        "only what tune searches is chosen without them."
    )
    return [warning] if sweep_names else []
