"""`Comparison`: the return type of `run`."""

# `inspect.signature` evaluates annotations, but `ReportFigure` is imported only for type checking.
from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ...core.errors import format_suggestion
from ...core.labels import matches_name_pattern
from ...results.metrics.registry import FIT_SECONDS, INTERPOLATION_RMSE, METRICS
from ...results.records import CaseRecord, group_by_task
from ...results.report.csv_files import format_predictions_csv
from ...results.report.leaderboard import (
    build_leaderboard_section,
    build_leaderboards,
    build_models_by_tasks_section,
)
from ...results.report.render import render_markdown, render_text
from ...results.report.render_latex import render_latex_tables
from ...results.report.sections import build_summary_blocks
from ...results.report.sweeps import Pivot, build_pivots
from ...results.report.writer import save_results_and_report
from ...results.storage.result_set import ResultSet
from .case_result import CaseResult

if TYPE_CHECKING:
    from ...results.report.figures.style import PlotSeries, ReportFigure

_MAX_PLOT_SERIES = 24


class Comparison:
    """The results of `run`. They display as tables, in a terminal or a notebook.

    The parameters `task`, `model`, `backend` and `sweep` are name patterns, with the wildcards
    `*` and `?`. The `plot_` methods return a matplotlib figure of one task's first seed. One
    output of a multi-output task is named `task[output]`.

    Examples
    --------
    >>> from approxbench import Polynomial, run
    >>> models = [Polynomial(degree=degree) for degree in (1, 4)]
    >>> comparison = run("quartic", models, seeds=2, workers=0, progress=False)
    >>> [case.model for case in comparison if case.interpolation_rmse < 1e-9]
    ['polynomial(degree=4)']
    >>> figure = comparison.plot_sweep("degree")
    """

    def __init__(self, results: ResultSet) -> None:
        self._results = results

    @classmethod
    def load(cls, folder: str | Path) -> Comparison:
        """Load the results that `save` or a run wrote to the directory `folder`."""
        return cls(ResultSet.load(Path(folder)))

    def save(
        self, folder: str | Path, *, plots: bool = True, vector: Literal["pdf", "svg"] | None = None
    ) -> None:
        """Write the results and report. `plots` adds HTML and figures, as PNG and `vector`."""
        if vector not in (None, "pdf", "svg"):
            raise ValueError(f'vector should be "pdf" or "svg"; got {vector!r}')
        save_results_and_report(self._results, Path(folder), plots=plots, vector=vector)

    @property
    def cases(self) -> list[CaseResult]:
        """All cases, with one entry per output. Iteration yields the same entries."""
        return [CaseResult(case) for case in self._results.cases]

    def __iter__(self) -> Iterator[CaseResult]:
        return iter(self.cases)

    def case(
        self, task: str = "*", model: str = "*", backend: str = "*", output: str = "*"
    ) -> CaseResult:
        """Return the one case that matches, or raise `LookupError`."""
        first, *others = self._select_cases(task, model, backend, output)
        if any(not other.fit_id or other.fit_id != first.fit_id for other in others):
            raise LookupError(
                f"{len(others) + 1} cases match, such as {first.id} and {others[0].id}"
            )
        return CaseResult(first, *others)

    def __repr__(self) -> str:
        return render_text(build_summary_blocks(self._results))

    def _repr_html_(self) -> str:
        from ...results.report.render_html import render_html_fragment

        return render_html_fragment(build_summary_blocks(self._results))

    def to_markdown(self) -> str:
        """Return the tables as Markdown."""
        return render_markdown(build_summary_blocks(self._results))

    def to_latex(self) -> str:
        """Return the tables as LaTeX, for `booktabs`."""
        return render_latex_tables(build_summary_blocks(self._results))

    def leaderboard(self) -> str:
        """Return the leaderboards as Markdown, or "" with fewer than two tasks or two models."""
        return render_markdown(
            build_leaderboard_section(build_leaderboards(self._results.cases))
        ).strip()

    def models_by_tasks(self, *, latex: bool = False) -> str:
        """Return each model's NRMSE on each task, in range and outside, as Markdown or LaTeX."""
        blocks = build_models_by_tasks_section(build_leaderboards(self._results.cases))
        return render_latex_tables(blocks) if latex else render_markdown(blocks)

    def pivot(self, key: str, metric: str = INTERPOLATION_RMSE.key, sweep: str = "*") -> str:
        """Return a Markdown table of `metric` against the values of the swept `key`."""
        if metric not in METRICS:
            raise LookupError(f"unknown metric {metric!r}; {format_suggestion(metric, METRICS)}")
        return render_markdown([self._find_pivot(key, sweep).build_table(METRICS[metric])])

    def predictions_csv(self, task: str = "*") -> str:
        """Return one task's evaluation points, with each case's predictions, as CSV text."""
        return format_predictions_csv(
            self._select_task_cases(task, "*", "*"), self._results.figure_data
        )

    def plot_fits(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot the target, samples and fits, or slices. A task with `inputs` gets `plot_actual`."""
        from ...results.report.figures import fit_plots

        series = self._load_plot_series("train_fit", task, model, backend)
        has_slice = "slice_fit" in series[0].arrays
        return (
            fit_plots.plot_curves(series) if has_slice else self.plot_actual(task, model, backend)
        )

    def plot_actual(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot predicted against actual values, in range and outside, for the first four models."""
        from ...results.report.figures import parity_plots

        series = self._load_plot_series("train_fit", task, model, backend)
        return parity_plots.plot_predicted_vs_actual(series[: parity_plots.MAX_MODELS])

    def plot_inputs(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot the binned RMSE along each input."""
        from ...results.report.figures import parity_plots

        return parity_plots.plot_error_by_input(
            self._load_plot_series("train_fit", task, model, backend)
        )

    def plot_surfaces(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot surfaces and error maps of the first three models, for a task with two inputs."""
        from ...results.report.figures import fit_plots

        return fit_plots.plot_surfaces(
            self._load_plot_series("surface_fit", task, model, backend)[: fit_plots.MAX_SURFACES]
        )

    def plot_units(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot the contribution of each last-layer hidden unit of the first `mlp` that matches."""
        from ...results.report.figures import fit_plots

        return fit_plots.plot_unit_contributions(
            self._load_plot_series("units", task, model, backend)[0]
        )

    def plot_distance(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot the largest error at each distance from the training region."""
        from ...results.report.figures import error_plots

        return error_plots.plot_error_by_distance(
            self._load_plot_series("distance", task, model, backend)
        )

    def plot_bands(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot the prediction intervals of the first six models, for a task with `interval`."""
        from ...results.report.figures import interval_plots

        return interval_plots.plot_prediction_intervals(
            self._load_plot_series("train_bar", task, model, backend)[: interval_plots.MAX_BANDS]
        )

    def plot_coverage(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot coverage and the infinite fraction by distance, for a task with `interval`."""
        from ...results.report.figures import interval_plots

        return interval_plots.plot_coverage_by_distance(
            self._load_plot_series("coverage", task, model, backend)
        )

    def plot_learning(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot the learning curves of the networks."""
        from ...results.report.figures import error_plots

        return error_plots.plot_learning_curves(
            self._load_plot_series("curve_steps", task, model, backend)
        )

    def plot_time(self, task: str = "*", model: str = "*", backend: str = "*") -> ReportFigure:
        """Plot median errors against training time."""
        from ...results.report.figures import error_plots

        cases = self._select_task_cases(task, model, backend)
        timed_cases = [case for case in cases if case.get_values_by_seed(FIT_SECONDS)]
        if not timed_cases:
            raise LookupError(f"no case matching task={task!r}, model={model!r} has a fit time")
        return error_plots.plot_error_by_time(timed_cases)

    def plot_sweep(self, key: str, sweep: str = "*") -> ReportFigure:
        """Plot median errors against the values of the swept `key`."""
        from ...results.report.figures import error_plots

        return error_plots.plot_error_by_swept_value(self._find_pivot(key, sweep))

    def plot_leaderboard(self, board: str = "interpolation") -> ReportFigure:
        """Plot the heatmap of `board`: "interpolation", "extrapolation" or "training time"."""
        from ...results.report.figures import error_plots

        leaderboards = {
            leaderboard.title.lower(): leaderboard
            for leaderboard in build_leaderboards(self._results.cases)
        }
        if board not in leaderboards:
            raise LookupError(
                f"there is no board {board!r}; these results have {list(leaderboards)}"
            )
        return error_plots.plot_leaderboard_heatmap(leaderboards[board])

    def _select_cases(
        self, task: str, model: str, backend: str, output: str = "*"
    ) -> list[CaseRecord]:
        matches = [
            case
            for case in self._results.records
            if (matches_name_pattern(case.task, task) or matches_name_pattern(case.title, task))
            and matches_name_pattern(case.model, model)
            and matches_name_pattern(case.backend, backend)
            and matches_name_pattern(case.output, output)
        ]
        if not matches:
            raise LookupError(
                f"no case matches task={task!r}, model={model!r}, backend={backend!r}"
                + ("" if output == "*" else f", output={output!r}")
            )
        return matches

    def _select_task_cases(self, task: str, model: str, backend: str) -> list[CaseRecord]:
        """Return the matching cases, which must all belong to one task."""
        tasks = group_by_task(self._select_cases(task, model, backend))
        if len(tasks) > 1:
            raise LookupError(
                f"task={task!r} should match one task; "
                f"it matches {', '.join(cases[0].title for cases in tasks)}"
            )
        return tasks[0]

    def _load_plot_series(
        self, required_key: str, task: str, model: str, backend: str
    ) -> Sequence[PlotSeries]:
        """Return a series for each matching model whose figure data has `required_key`."""
        from ...results.report.figures.report_figures import load_plot_series

        cases = self._select_task_cases(task, model, backend)
        matches = [
            series
            for series in load_plot_series(cases, self._results.figure_data, _MAX_PLOT_SERIES)
            if required_key in series.arrays
        ]
        if not matches:
            raise LookupError(
                f"no case matching task={task!r}, model={model!r}, backend={backend!r} "
                f"has the figure data {required_key!r} that this plot requires"
            )
        return matches

    def _find_pivot(self, key: str, sweep: str) -> Pivot:
        pivots = build_pivots(self._results.cases)
        matches = [
            pivot
            for pivot in pivots
            if pivot.key == key and matches_name_pattern(pivot.title, sweep)
        ]
        if len(matches) != 1:
            choices = ", ".join(f"{pivot.key!r} with sweep={pivot.title!r}" for pivot in pivots)
            raise LookupError(
                f"key={key!r}, sweep={sweep!r} should match one sweep, not {len(matches)}; "
                f"these results have {choices or 'none'}"
            )
        return matches[0]
