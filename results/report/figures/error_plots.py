"""Plots of error against distance, training steps, training time, a swept value or the task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.colors import LogNorm

from ...metrics.metric import Metric
from ...metrics.registry import FIT_SECONDS, HORIZON
from ...records import CaseRecord, build_row_labels
from ..leaderboard import Leaderboard
from ..sweeps import Pivot, select_error_metrics
from ..tables import format_number
from .style import (
    COLORS,
    PlotSeries,
    ReportFigure,
    configure_log_axis,
    create_subplots,
    format_label,
    get_line_style,
)

_BACKEND_MARKERS = {"sklearn": "o", "torch": "^", "keras": "s", "python": "D"}
_MAX_LEGEND_ENTRIES = 16  # the number of distinguishable color and line style pairs


def plot_error_by_distance(all_series: Sequence[PlotSeries]) -> ReportFigure:
    """Plot each model's largest error against the distance from the training region."""
    first = all_series[0]
    figure, (ax,) = create_subplots(first.format_title("error with distance"), 1)
    target_std = first.case.runs[0].target_spread
    errors = [
        series.arrays["distance_error"].clip(1e-15 * target_std, 1e30 * target_std)
        for series in all_series
    ]
    handles = [
        ax.plot(series.arrays["distance"], error, label=series.name, **series.line_style)[0]
        for series, error in zip(all_series, errors, strict=True)
    ]
    # Overflowing errors must not set the axis limits, or they would compress all other curves.
    visible_values = [error.clip(max=1e6 * target_std) for error in errors]
    if first.case.get_values_by_seed(HORIZON):
        threshold = first.arrays["horizon_error"]
        visible_values.append(threshold)
        handles.append(
            ax.axhline(float(threshold), color="#555555", linestyle=":", label="horizon's limit")
        )
    configure_log_axis(ax, "x", [first.arrays["distance"]])
    configure_log_axis(ax, "y", visible_values)
    ax.set(xlabel="distance from the training region, in training widths", ylabel="largest error")
    figure.add_legend(handles)
    return figure


def plot_learning_curves(all_series: Sequence[PlotSeries]) -> ReportFigure:
    """Plot each network's training and extrapolation RMSE against the training step."""
    y_labels = {"curve_train": "train RMSE", "curve_outside": "extrapolation RMSE"}
    keys = [key for key in y_labels if key in all_series[0].arrays]
    figure, axes = create_subplots(all_series[0].format_title("learning curves"), len(keys))
    for ax, key in zip(axes, keys, strict=True):
        handles = [
            ax.plot(
                series.arrays["curve_steps"],
                series.arrays[key],
                label=series.name,
                **series.line_style,
            )[0]
            for series in all_series
        ]
        configure_log_axis(ax, "x", [series.arrays["curve_steps"] for series in all_series])
        configure_log_axis(ax, "y", [series.arrays[key] for series in all_series])
        ax.set(xlabel="training steps", ylabel=y_labels[key])
    figure.add_legend(handles)
    return figure


def plot_error_by_time(cases: Sequence[CaseRecord]) -> ReportFigure:
    """Plot median error against median fit time, colored by model and marked by backend."""
    figure, axes = _create_error_subplots(
        f"{cases[0].title}, medians over seeds: error against training time", cases
    )
    names = build_row_labels(cases)
    fits_legend = len(set(names)) <= _MAX_LEGEND_ENTRIES
    styles = {
        name: _get_marker_style(index if fits_legend else 0)
        for index, name in enumerate(dict.fromkeys(names))
    }
    times = [case.compute_median(FIT_SECONDS) for case in cases]
    for metric, ax in axes.items():
        for name, case, seconds in zip(names, cases, times, strict=True):
            error = max(case.compute_median(metric) or 0, 1e-17)
            ax.plot(seconds, error, _BACKEND_MARKERS[case.backend], **styles[name])
        configure_log_axis(ax, "x", [times])
        ax.set_xlabel("training time, s")
    handles = [
        ax.plot([], [], "o", label=name, **styles[name])[0] for name in styles if fits_legend
    ]
    for backend in dict.fromkeys(case.backend for case in cases):
        handles += ax.plot(
            [], [], _BACKEND_MARKERS[backend], color="#777777", label=f"on {backend}"
        )
    figure.add_legend(handles)
    return figure


def _get_marker_style(index: int) -> dict[str, Any]:
    """Return a marker style that is hollow where the line style at `index` is dashed."""
    color = get_line_style(index)["color"]
    return {"color": color} if index < len(COLORS) else {"color": color, "markerfacecolor": "none"}


def plot_error_by_swept_value(pivot: Pivot) -> ReportFigure:
    """Plot the median and range of each series' error over seeds against the swept value."""
    best_series = _select_best_series(pivot)
    is_truncated = len(pivot.series) > _MAX_LEGEND_ENTRIES
    suffix = f" (best {len(best_series)} of {len(pivot.series)})" if is_truncated else ""
    figure, axes = _create_error_subplots(
        f"{pivot.title}, median and range over seeds: error against {pivot.key}{suffix}",
        pivot.cases,
    )
    values = list(pivot.values.values())
    is_numeric = all(type(value) in (int, float) for value in values)
    positions = dict(zip(pivot.values, values if is_numeric else range(len(values)), strict=True))
    for metric, ax in axes.items():
        handles = []
        for index, (name, cases) in enumerate(best_series.items()):
            labels = sorted(
                (label for label, case in cases.items() if case.get_values_by_seed(metric)),
                key=positions.__getitem__,
            )
            x = [positions[label] for label in labels]
            errors = [list(cases[label].get_values_by_seed(metric).values()) for label in labels]
            style = get_line_style(index)
            handles += ax.plot(x, list(map(np.median, errors)), marker=".", label=name, **style)
            bounds = list(map(min, errors)), list(map(max, errors))
            ax.fill_between(x, *bounds, color=style["color"], alpha=0.15, linewidth=0)
        if not is_numeric:
            labels = list(pivot.values)[:: 1 + len(values) // 12]
            ax.set_xticks(
                [positions[label] for label in labels],
                [format_label(label, 16) for label in labels],
                rotation=30,
                ha="right",
            )
        elif min(values) > 0 and max(values) > 20 * min(values):
            configure_log_axis(ax, "x", [values])
        else:
            is_integer = all(isinstance(value, int) for value in values)
            ax.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=is_integer))
        ax.set_xlabel(format_label(pivot.key))
    figure.add_legend(handles)
    return figure


def _select_best_series(pivot: Pivot) -> dict[str, dict[str, CaseRecord]]:
    """Return as many series as a legend holds: those of lowest error, in their original order."""

    def compute_min_error(name: str) -> float:
        errors = (case.compute_median(case.primary_metric) for case in pivot.series[name].values())
        return min((error for error in errors if error is not None), default=np.inf)

    best_names = set(sorted(pivot.series, key=compute_min_error)[:_MAX_LEGEND_ENTRIES])
    return {name: cases for name, cases in pivot.series.items() if name in best_names}


def _create_error_subplots(
    title: str, cases: Sequence[CaseRecord]
) -> tuple[ReportFigure, dict[Metric, Any]]:
    """Return a figure, and axes with a logarithmic y axis for each error metric of `cases`."""
    metrics = select_error_metrics(cases)
    figure, axes = create_subplots(title, len(metrics))
    for ax, metric in zip(axes, metrics, strict=True):
        errors = [
            np.maximum(list(case.get_values_by_seed(metric).values()), 1e-17) for case in cases
        ]
        configure_log_axis(ax, "y", errors)
        ax.set_ylabel(metric.title)
    return figure, dict(zip(metrics, axes, strict=True))


def plot_leaderboard_heatmap(leaderboard: Leaderboard) -> ReportFigure:
    """Plot the values of `leaderboard` as a heatmap, with a row per task and a column per model."""
    values = np.array([entry.values for entry in leaderboard.entries], np.float64).T
    unit = "NRMSE" if leaderboard.error_metric else "seconds"
    figure, (ax,) = create_subplots(
        f"{leaderboard.title}: median {unit}, best model first", 1, 2 + 0.27 * len(values)
    )
    limits = 1e-4 if leaderboard.error_metric else 1e-3, 100
    norm = LogNorm(*limits)
    clipped = values.clip(*limits)
    image = ax.imshow(clipped, norm=norm, cmap="YlOrRd", aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        text = "no fit" if np.isnan(value) else format_number(value, 2)
        color = "white" if value > 0 and norm(clipped[row, column]) > 0.7 else "black"
        ax.text(
            column, row, text, ha="center", va="center", fontsize=7, color=color, in_layout=False
        )
    model_labels = [format_label(entry.name, 30) for entry in leaderboard.entries]
    ax.set_xticks(range(len(model_labels)), model_labels, rotation=35, ha="right")
    ax.set_yticks(
        range(len(values)), [format_label(title, 40) for title in leaderboard.task_titles]
    )
    colorbar = figure.colorbar(image, ax=ax, extend="both", label=unit, fraction=0.03)
    colorbar.ax.yaxis.set_major_formatter(lambda value, _: format_number(value))
    return figure
