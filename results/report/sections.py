"""Assembling the sections of the summary and of the full report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..metrics.registry import METRICS
from ..records import CaseRecord, deduplicate_backends, group_by_task
from ..storage.result_set import ResultSet
from .document import Block, BulletList, Code, Heading, Paragraph, Text
from .leaderboard import (
    build_leaderboard_section,
    build_leaderboards,
    build_models_by_tasks_section,
)
from .sweeps import build_pivots, select_error_metrics
from .tables import build_comparison_table, build_legend, build_task_section, format_number
from .text_summary import build_error_analysis_section, build_task_summary

if TYPE_CHECKING:
    from .figures.report_figures import FigureRenderer

MAX_PLOTTED_TASKS = 12

_MIN_LEADERBOARD_TASKS = 5  # for the summary; the full report needs only two tasks
_MAX_FORMULA_LENGTH = 1200


def build_summary_blocks(results: ResultSet) -> list[Block]:
    """Return the short form of the report, for a terminal or a notebook."""
    tasks = group_by_task(results.records)
    blocks = [block for cases in tasks for block in build_task_section(cases)]
    if len(tasks) >= _MIN_LEADERBOARD_TASKS:
        blocks += build_leaderboard_section(build_leaderboards(results.cases))
    return [*blocks, build_legend(results.records)]


def build_report_blocks(results: ResultSet, renderer: FigureRenderer | None = None) -> list[Block]:
    """Return the full report, with figures if `renderer` is given."""
    tasks = group_by_task(results.records)
    further_metrics = [metric for metric in METRICS.values() if metric.table_group == "further"]
    blocks: list[Block] = [Heading("approxbench report", 1), build_legend(results.records)]
    if renderer and len(tasks) > MAX_PLOTTED_TASKS:
        command = Code("approxbench report DIR --task NAME --out OTHER")
        blocks.append(Paragraph(("With this many tasks, ", command, " draws each one's figures.")))
    for cases in tasks:
        heading, *section = build_task_section(cases)
        blocks += [heading, *build_task_summary(cases), *section]
        if renderer and len(tasks) <= MAX_PLOTTED_TASKS:
            blocks += renderer.render_task_images(cases)
        if any(case.status == "ok" for case in cases):
            blocks += [
                Heading("Further metrics", 3),
                build_comparison_table(cases, further_metrics, highlight_best=False),
                *build_error_analysis_section(cases),
                *_build_formula_section(cases),
            ]
    leaderboards = build_leaderboards(results.cases)
    return [
        *blocks,
        *_build_sweep_section(results.cases, renderer),
        *build_leaderboard_section(leaderboards),
        *(renderer.render_leaderboard_images(leaderboards) if renderer else []),
        *build_models_by_tasks_section(leaderboards),
        *_build_environment_section(results),
    ]


def _build_environment_section(results: ResultSet) -> list[Block]:
    environment = results.environment
    versions = ", ".join(" ".join(pair) for pair in environment.get("versions", {}).items())
    hardware = f"{environment.get('cpu')}, {environment.get('cores')} cores"
    threads = (
        "Some models ran in parallel, as noted under their tables"
        if any(run.is_parallel for case in results.cases for run in case.runs)
        else "Numerical libraries were held to a single thread"
    )
    text = f"{hardware}, {environment.get('system')}. {threads}. {versions}."
    if environment.get("time"):
        commit = f", commit {sha[:12]}" if (sha := environment.get("commit")) else ""
        text += f" {environment['time']}{commit}."
    return [Heading("Measured on"), Paragraph(text)]


def _build_formula_section(cases: Sequence[CaseRecord]) -> list[Block]:
    items: list[Text] = []
    for name, case in deduplicate_backends(cases).items():
        if case.formula and len(case.formula) <= _MAX_FORMULA_LENGTH:
            items.append((name, ": ", Code(case.formula)))
        if (kinks := case.runs[0].kinks) is not None:
            pieces = f"{len(kinks) + 1} linear pieces" if kinks else "1 linear piece"
            positions = f", with kinks at {', '.join(format_number(kink, 4) for kink in kinks)}"
            items.append(f"{name}: {pieces}{positions if 0 < len(kinks) <= 20 else ''}")
    return [Heading("Fitted models, seed 0", 3), BulletList(items)] if items else []


def _build_sweep_section(
    cases: Sequence[CaseRecord], renderer: FigureRenderer | None
) -> list[Block]:
    blocks: list[Block] = []
    for index, pivot in enumerate(build_pivots(cases)):
        blocks.append(Heading(f"{pivot.title}, by {pivot.key}", 3))
        for metric in select_error_metrics(pivot.cases):
            blocks += [Paragraph((Code(metric.key), ":")), pivot.build_table(metric)]
        if renderer and index < MAX_PLOTTED_TASKS:
            blocks.append(renderer.render_sweep_image(pivot))
    return [Heading("Sweeps"), *blocks] if blocks else []
