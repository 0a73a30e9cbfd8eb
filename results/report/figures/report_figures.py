"""Selecting, captioning and rendering the figures of a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...metrics.registry import FIT_SECONDS
from ...records import CaseRecord, deduplicate_backends
from ...storage.io import make_file_stem
from ...storage.result_set import FigureDataStore
from ..document import Image, split_evenly
from ..leaderboard import Leaderboard
from ..sweeps import Pivot
from . import error_plots, fit_plots, interval_plots, parity_plots
from .style import COLORS, PlotSeries, ReportFigure

_MAX_GROUPS = 4
_MAX_UNIT_FIGURES = 2
_MAX_HEATMAP_CELLS = 1000

_CAPTIONS = {
    "surfaces": "Above, the fits. Below, where they err.",
    "fits": "Fits against the target, which sets the scale: a fit may leave the frame.",
    "actual": "A good fit lies on the line.",
    "inputs": "Where each model errs.",
    "bands": "Each fit, with its prediction intervals.",
    "coverage": "How often the bars hold, and how often they say nothing.",
    "distance": "The largest error at each distance outside the training region.",
    "learning": "Errors during training.",
    "time": "What accuracy costs: lower left is better.",
}


def load_plot_series(
    cases: Sequence[CaseRecord], figure_data: FigureDataStore, max_count: int
) -> list[PlotSeries]:
    """Return a series for each of the first `max_count` models in `cases` that has figure data."""
    selected = list(deduplicate_backends(cases).items())[:max_count]
    return [
        PlotSeries(name, case, arrays, color_index)
        for color_index, (name, case) in enumerate(selected)
        if (arrays := figure_data.load_arrays(case))
    ]


class FigureRenderer:
    """Renders figures as `Image` blocks, in PNG and optionally also in `vector_format`."""

    def __init__(self, figure_data: FigureDataStore, vector_format: str | None = None) -> None:
        self._figure_data = figure_data
        self._vector_format = vector_format

    def render_task_images(self, cases: Sequence[CaseRecord]) -> list[Image]:
        """Return every figure that applies to the `cases` of one task."""
        title, fingerprint = cases[0].title, cases[0].task_fingerprint
        all_series = load_plot_series(cases, self._figure_data, _MAX_GROUPS * len(COLORS))
        return [
            self._render_image(
                figure, f"{title[:30]} {kind}", f"{title} {fingerprint} {index}", caption
            )
            for index, (kind, figure, caption) in enumerate(_iter_task_figures(cases, all_series))
        ]

    def render_sweep_image(self, pivot: Pivot) -> Image:
        """Return the figure of error against the swept key of `pivot`."""
        name = f"{pivot.title} by {pivot.key}"
        caption = f"Error against {pivot.key}. Bands run from the best seed to the worst."
        return self._render_image(error_plots.plot_error_by_swept_value(pivot), name, name, caption)

    def render_leaderboard_images(self, leaderboards: Sequence[Leaderboard]) -> list[Image]:
        """Return a heatmap for each of `leaderboards` that is small enough to be legible."""
        return [
            self._render_image(
                error_plots.plot_leaderboard_heatmap(leaderboard),
                leaderboard.title,
                "",
                f"{leaderboard.title}, task by task.",
            )
            for leaderboard in leaderboards
            if len(leaderboard.task_titles) * len(leaderboard.entries) <= _MAX_HEATMAP_CELLS
            and len(leaderboard.task_titles) <= 100
        ]

    def _render_image(self, figure: ReportFigure, name: str, identity: str, caption: str) -> Image:
        stem = f"figures/{make_file_stem(name, identity)}"
        vector_files = (
            {f"{stem}.{self._vector_format}": figure.render_vector(self._vector_format)}
            if self._vector_format
            else {}
        )
        return Image(f"{stem}.png", figure.render_png(), caption, vector_files)


def _iter_task_figures(
    cases: Sequence[CaseRecord], all_series: list[PlotSeries]
) -> Iterator[tuple[str, ReportFigure, str]]:
    """Yield (kind, figure, caption) for each figure of one task. The kind enters the file name."""
    for members in _group_series(all_series)[:_MAX_GROUPS]:
        group = [replace(series, color_index=index) for index, series in enumerate(members)]
        yield from ((kind, figure, _CAPTIONS[kind]) for kind, figure in _iter_group_figures(group))
    networks = [series for series in all_series if "units" in series.arrays]
    # Networks with 3 to 16 units go first, because their figures are the most legible.
    networks.sort(key=lambda series: not 3 <= series.arrays["units"].shape[1] <= 16)
    for series in networks[:_MAX_UNIT_FIGURES]:
        caption = f"The network {series.name}, taken apart."
        yield "units", fit_plots.plot_unit_contributions(series), caption
    timed_cases = [case for case in cases if case.get_values_by_seed(FIT_SECONDS)]
    if len(timed_cases) > 1:
        yield "time", error_plots.plot_error_by_time(timed_cases), _CAPTIONS["time"]


def _iter_group_figures(group: list[PlotSeries]) -> Iterator[tuple[str, ReportFigure]]:
    """Yield (kind, figure) for each figure that compares the series in `group`."""
    if "surface_fit" in group[0].arrays:
        for chunk in split_evenly(group, fit_plots.MAX_SURFACES):
            yield "surfaces", fit_plots.plot_surfaces(chunk)
    # With several inputs, slices are useful only if the target is known along them.
    y_true = group[0].arrays.get("slice_target")
    if y_true is not None and (len(group[0].case.axis_labels) == 1 or np.isfinite(y_true).any()):
        yield "fits", fit_plots.plot_curves(group)
    else:
        for chunk in split_evenly(group, parity_plots.MAX_MODELS):
            yield "actual", parity_plots.plot_predicted_vs_actual(chunk)
        yield "inputs", parity_plots.plot_error_by_input(group)
    if selected := [series for series in group if "train_bar" in series.arrays]:
        for chunk in split_evenly(selected, interval_plots.MAX_BANDS):
            yield "bands", interval_plots.plot_prediction_intervals(chunk)
        if "outside_bar" in selected[0].arrays and "coverage" in selected[0].arrays:
            yield "coverage", interval_plots.plot_coverage_by_distance(selected)
    if selected := [series for series in group if "distance" in series.arrays]:
        yield "distance", error_plots.plot_error_by_distance(selected)
    if selected := [series for series in group if "curve_steps" in series.arrays]:
        yield "learning", error_plots.plot_learning_curves(selected)


def _group_series(all_series: list[PlotSeries]) -> list[Sequence[PlotSeries]]:
    """Split `all_series` into groups that fit the palette, keeping each sweep together."""
    if len(all_series) <= len(COLORS):
        return [all_series] if all_series else []
    by_sweep: dict[str, list[PlotSeries]] = {}
    for series in all_series:
        sweep = series.case.model_sweep
        by_sweep.setdefault(sweep.base if sweep else "", []).append(series)
    return [group for members in by_sweep.values() for group in split_evenly(members, len(COLORS))]
