"""The gate's text output: failure messages, and a summary table for pull requests."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, log
from typing import Literal, get_args

from ...core.errors import ResultsError
from ..metrics.registry import FIT_SECONDS, METRICS
from ..report.document import BestCell, Block, BulletList, Heading, Paragraph, Table
from ..report.render import render_markdown
from ..report.tables import MISSING_CELL, format_number, format_quantity
from .baseline import MAX_SEED_COUNT
from .classification import MetricComparison, Outcome
from .comparison import ComparisonResult
from .missing_cases import MissingCases

NOTHING_COMPARED_MESSAGE = "nothing was compared, so the gate cannot pass"

_UNDECIDED_MESSAGE = "undecided, since some metrics are too noisy to tell"
_OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
_HEADER = ("case", "metric", "verdict", "before", "after", "ratio (95%)", "visible", "seeds")
_MAX_ROW_COUNT = 300
_MAX_ID_LENGTH = 200  # every table row is padded to the longest id
_MAX_SUMMARY_BYTES = 2**20  # GitHub discards a larger step summary
_TRUNCATION_NOTICE = b"\nThe rest is left out: GitHub limits a step summary to 1 MiB.\n"


@dataclass(frozen=True)
class GateSummary:
    """The gate's outcome for a whole run."""

    comparisons: Sequence[ComparisonResult]
    missing_cases: MissingCases = field(default_factory=MissingCases)
    prune_command: str = ""  # the command that deletes the entries of removed cases
    is_finished: bool = True

    @property
    def errors(self) -> list[str]:
        """The reasons why the run fails, other than the failures in `comparisons`."""
        reasons = self.missing_cases.incomplete | self.missing_cases.removed
        errors = [
            f"{case_id}: was in the baseline, but {reason}" for case_id, reason in reasons.items()
        ]
        if len(errors) > _MAX_ROW_COUNT:
            errors[_MAX_ROW_COUNT:] = [f"{len(errors) - _MAX_ROW_COUNT} more entries have no case."]
        if self.missing_cases.removed:
            errors.append(
                "To drop the entries of cases that no longer exist, delete them from the baseline, "
                f"or run: {self.prune_command}"
            )
        has_metrics = any(comparison.metric_comparisons for comparison in self.comparisons)
        return errors if has_metrics else [*errors, NOTHING_COMPARED_MESSAGE]

    @property
    def state(self) -> Literal["passed", "failed", "did not finish", "undecided"]:
        """The overall outcome. An unfinished run fails only if one of its cases failed."""
        if any(result.failed for result in self.comparisons) or (self.is_finished and self.errors):
            return "failed"
        if not self.is_finished:
            return "did not finish"
        is_undecided = any(result.filter_by_outcome("undecided") for result in self.comparisons)
        return "undecided" if is_undecided else "passed"

    def build_blocks(self, *, brief: bool = False) -> list[Block]:
        """Return the summary document. If `brief` is true, omit unchanged metrics and `errors`."""
        rows = _collect_metric_comparisons(self.comparisons)
        outcome_counts = Counter(change.outcome for _, change in rows)
        totals = ", ".join(f"{outcome_counts[outcome]} {outcome}" for outcome in _OUTCOMES)
        problems = [
            f"{comparison.id}: {problem.splitlines()[0]}"
            for comparison in self.comparisons
            for problem in comparison.problems
        ]
        skip_counts = Counter(
            item for comparison in self.comparisons for item in comparison.skip_reasons.items()
        )
        skip_messages = [
            f"{'Time' if subject == FIT_SECONDS.key else subject} was not compared for "
            f"{count} case(s): {reason}."
            for (subject, reason), count in skip_counts.items()
        ]
        messages = [
            *problems[:_MAX_ROW_COUNT],
            *([] if brief else self.errors),
            *skip_messages[:_MAX_ROW_COUNT],
            *self.missing_cases.not_run_messages[:_MAX_ROW_COUNT],
        ]
        state = _UNDECIDED_MESSAGE if self.state == "undecided" else self.state
        return [
            Heading(f"approxbench gate: {state}"),
            Paragraph(f"Metrics: {totals}."),
            *_build_table([row for row in rows if not brief or row[1].outcome != "unchanged"]),
            *([BulletList(messages)] if messages else []),
        ]


def format_failure_message(
    comparison: ComparisonResult, hint: str, baseline_seed_count: int
) -> str:
    """Return the test failure message for a failed or undecided `comparison`, ending in `hint`."""
    changes = map(_format_change, comparison.filter_by_outcome("worse", "undecided"))
    lines = [f"{comparison.id}: {message}" for message in (*comparison.problems, *changes)]
    lines += dict.fromkeys(
        f"Evidence: {change.regression_reason}." for change in comparison.filter_by_outcome("worse")
    )
    if not comparison.failed:
        seed_count = max(
            _suggest_seed_count(change, baseline_seed_count)
            for change in comparison.filter_by_outcome("undecided")
        )
        lines.append(
            f"It is too noisy to tell with the baseline's {baseline_seed_count} seeds. To decide, "
            f"raise `seeds` in the case's gate to about {seed_count}, and record the baseline "
            "again from the earlier code. If a change of this size is acceptable, raise its "
            "`tolerance`."
        )
    if comparison.metric_comparisons:
        differences = comparison.differences or ["no library version or model setting"]
        separator = "\n  " if len(differences) > 3 else " "
        lines.append(f"Differs from the baseline:{separator}" + f";{separator}".join(differences))
    if comparison.metric_comparisons and comparison.is_after_upgrade:
        lines.append("approxbench was upgraded since, which can move figures: see its changelog.")
    return "\n".join([*lines, hint])


def _format_change(change: MetricComparison) -> str:
    return (
        f"{change.metric} {'got worse' if change.regression_reason else 'is undecided'}: "
        f"{' -> '.join(_format_medians(change))}, ratio {_format_ratio(change)}"
        + (" of its shortfall" if METRICS[change.metric].infinite_fraction_metric else "")
        + (f" over {change.seed_count} seeds" if change.seed_count > 1 else "")
        + (", after calibration" if METRICS[change.metric].is_time else "")
    )


def _suggest_seed_count(change: MetricComparison, baseline_seed_count: int) -> int:
    """Return the seed count at which the measured `change` would be four standard errors."""
    low, high = change.confidence_interval
    standard_error = log(high / max(low, 1e-300)) / 4
    factor = (4 * standard_error / max(abs(log(max(change.ratio, 1e-300))), 0.1)) ** 2
    return 10 * ceil(min(baseline_seed_count * max(factor, 2), MAX_SEED_COUNT) / 10)


def summarize_accepted_changes(comparisons: Sequence[ComparisonResult]) -> list[Block]:
    """Summarize an update: changed tasks, changed errors and significantly changed times."""
    rows = [
        (case_id, change)
        for case_id, change in _collect_metric_comparisons(comparisons)
        if change.outcome != "unchanged"
        or (change.ratio != 1 and not METRICS[change.metric].is_time)
    ]
    problems = [f"{result.id}: {problem}" for result in comparisons for problem in result.problems]
    blocks = [*_build_table(rows), *([BulletList(problems[:_MAX_ROW_COUNT])] if problems else [])]
    return [Heading("approxbench baseline: changes accepted"), *blocks] if blocks else []


def append_to_step_summary(blocks: Sequence[Block]) -> None:
    """Append `blocks` to the GitHub Actions step summary, if there is one, up to its size limit."""
    if (path := os.environ.get("GITHUB_STEP_SUMMARY")) and blocks:
        content = f"\n{render_markdown(blocks)}".encode()
        try:
            with open(path, "ab") as file:
                free_bytes = _MAX_SUMMARY_BYTES - file.tell() - len(_TRUNCATION_NOTICE) - 1
                if len(content) > free_bytes > 0:
                    content = content[:free_bytes].rpartition(b"\n")[0] + b"\n" + _TRUNCATION_NOTICE
                file.write(content if free_bytes > 0 else b"")
        except OSError as error:
            raise ResultsError(f"cannot write {path}: {error.strerror}") from None


def _truncate_case_id(case_id: str) -> str:
    half = _MAX_ID_LENGTH // 2
    return f"{case_id[:half]}…{case_id[-half:]}" if len(case_id) > _MAX_ID_LENGTH else case_id


def _collect_metric_comparisons(
    comparisons: Sequence[ComparisonResult],
) -> list[tuple[str, MetricComparison]]:
    """Return (case id, metric comparison) pairs, worst outcome first."""
    return sorted(
        ((result.id, change) for result in comparisons for change in result.metric_comparisons),
        key=lambda row: _OUTCOMES.index(row[1].outcome),
    )


def _build_table(rows: Sequence[tuple[str, MetricComparison]]) -> list[Block]:
    if not rows:
        return []
    omitted_count = len(rows) - _MAX_ROW_COUNT
    notice = f" {omitted_count} more rows are not shown." if omitted_count > 0 else ""
    return [
        Table(_HEADER, [_format_row(*row) for row in rows[:_MAX_ROW_COUNT]], 3),
        Paragraph(f"Visible: about the smallest change that could have been seen.{notice}"),
    ]


def _format_row(case_id: str, change: MetricComparison) -> list[str]:
    return [
        _truncate_case_id(case_id),
        change.metric,
        BestCell(change.outcome) if change.outcome == "worse" else change.outcome,
        *_format_medians(change),
        _format_ratio(change),
        MISSING_CELL
        if change.outcome in ("worse", "better")
        else f"{format_number(change.min_detectable_ratio)}x",
        str(change.seed_count),
    ]


def _format_medians(change: MetricComparison) -> list[str]:
    return [
        format_quantity(value, METRICS[change.metric])
        for value in (change.old_median, change.new_median)
    ]


def _format_ratio(change: MetricComparison) -> str:
    low, high = change.confidence_interval
    interval = (
        f" ({format_number(low)} to {format_number(high)})"
        if high < 1e299 and change.seed_count > 1
        else ""
    )
    return f"{format_number(change.ratio)}x{interval}"
