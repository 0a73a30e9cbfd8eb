"""Plots of prediction intervals, and of their coverage against distance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from .date_axes import configure_date_axis
from .fit_plots import draw_training_region
from .style import (
    PlotSeries,
    ReportFigure,
    compute_axis_limits,
    create_subplot_grid,
    create_subplots,
    format_label,
)

MAX_BANDS = 6

_INFINITE_BAND_STYLE = {"facecolor": "none", "edgecolor": "#CCCCCC", "hatch": "//", "linewidth": 0}
_REGION_STYLES = {"inside": ("held out, in range", "#333333"), "outside": ("outside", "#D55E00")}


def plot_prediction_intervals(all_series: Sequence[PlotSeries]) -> ReportFigure:
    """Plot each model's intervals along one input, or row by row if there is no usable slice."""
    first = all_series[0]
    has_slice = "slice_bar" in first.arrays and (
        len(first.case.axis_labels) == 1 or np.isfinite(first.arrays["slice_target"]).any()
    )
    figure, axes = create_subplot_grid(
        first.format_title(f"{100 * first.case.interval_level:g}% intervals"), len(all_series)
    )
    for series, ax in zip(all_series, axes, strict=True):
        handles = (_draw_slice_intervals if has_slice else _draw_row_intervals)(ax, series)
        ax.set_title(format_label(series.name, 36), fontsize=10)
    handles += ax.plot([], [], color="#555555", linewidth=1.3, label="prediction")
    handles.append(ax.fill_between([], [], [], color="#555555", alpha=0.25, label="interval"))
    if any(
        key.endswith("_bar") and np.isinf(array).any()
        for series in all_series
        for key, array in series.arrays.items()
    ):
        handles.append(
            ax.fill_between([], [], [], label="interval is infinite", **_INFINITE_BAND_STYLE)
        )
    figure.add_legend(handles)
    return figure


def _draw_slice_intervals(ax: Any, series: PlotSeries) -> list[Any]:
    """Draw the slice that has the widest finite interval, and return the legend handles."""
    arrays = series.arrays
    axis = int(np.nan_to_num(arrays["slice_bar"], posinf=0).max(axis=1).argmax())
    x, y_true = arrays["slice_x"][axis], arrays["slice_target"][axis]
    low, high = arrays["train_box"][:, axis]
    center, width = (low + high) / 2, high - low
    visible = np.abs(x - center) <= 1.15 * width
    visible_y = np.append(y_true[np.abs(x - center) <= 0.75 * width], arrays["train_y"])
    handles = [draw_training_region(ax, series, axis)]
    if np.isfinite(y_true).any():
        handles += ax.plot(x, y_true, color="#999999", linewidth=3, label="target")
    else:
        regions = [region for region in ("train", "outside") if f"{region}_y" in arrays]
        sample_x = np.concatenate([arrays[f"{region}_x"][:, 0] for region in regions])
        sample_y = np.concatenate([arrays[f"{region}_y"] for region in regions])
        handles += ax.plot(sample_x, sample_y, ".", color="#555555", markersize=2, label="measured")
        visible_y = np.append(visible_y, sample_y[np.abs(sample_x - center) <= 1.15 * width])
    _draw_band(ax, series, x[visible], _read_band(arrays, "slice")[:, axis, visible], visible_y)
    ax.set(xlim=x[visible][[0, -1]], xlabel=format_label(series.case.axis_labels[axis]))
    configure_date_axis(ax.xaxis, series.case, axis)
    return handles


def _draw_row_intervals(ax: Any, series: PlotSeries) -> list[Any]:
    """Draw up to 120 rows per region, sorted by prediction, and return the legend handles."""
    arrays = series.arrays
    styles = {
        region: style for region, style in _REGION_STYLES.items() if f"{region}_y" in arrays
    } or {"train": ("fitted rows", "#333333")}
    visible_y = np.concatenate([arrays[f"{region}_y"] for region in styles])
    handles = []
    offset = 0
    for region, (label, color) in styles.items():
        order = arrays[f"{region}_fit"].argsort()[:: 1 + len(arrays[f"{region}_y"]) // 120]
        y_true = arrays[f"{region}_y"][order]
        positions = offset + np.arange(len(order))
        offset += len(order) + 4
        edges = positions.repeat(2) + np.tile([-0.5, 0.5], len(order))
        _draw_band(ax, series, edges, _read_band(arrays, region)[:, order.repeat(2)], visible_y)
        handles += ax.plot(positions, y_true, ".", color=color, markersize=2.5, label=label)
    ax.set(xticks=[], xlabel="rows, in order of their prediction")
    return handles


def _read_band(arrays: Any, prefix: str) -> Any:
    """Return the stacked predictions, half-widths and centers of the intervals at `prefix`."""
    y_pred = arrays[f"{prefix}_fit"]
    # Older results have no offsets, since their intervals are centered on the prediction.
    offsets = arrays.get(f"{prefix}_bar_offset", 0)
    return np.array([y_pred, arrays[f"{prefix}_bar"], y_pred + offsets])


def _draw_band(ax: Any, series: PlotSeries, x: Any, band: Any, visible_y: Any) -> None:
    """Draw a result of `_read_band`. Only `visible_y` sets the y limits, which may clip it."""
    y_pred, half_width, center = band
    low, high = compute_axis_limits(visible_y, 0.25)
    clip_limits = 2 * low - high, 2 * high - low
    color = series.line_style["color"]
    with np.errstate(all="ignore"):
        bounds = np.clip([center - half_width, center + half_width], *clip_limits)
    ax.fill_between(x, *bounds, np.isfinite(half_width), color=color, alpha=0.25, linewidth=0)
    ax.fill_between(x, *clip_limits, np.isinf(half_width), **_INFINITE_BAND_STYLE)
    ax.plot(x, y_pred.clip(*clip_limits), color=color, linewidth=1.3)
    ax.set_ylim(low, high)


def plot_coverage_by_distance(all_series: Sequence[PlotSeries]) -> ReportFigure:
    """Plot the coverage of finite intervals, and the fraction of infinite ones, by distance."""
    first = all_series[0]
    figure, (coverage_ax, infinite_ax) = create_subplots(
        first.format_title("coverage with distance"), 2
    )
    handles = []
    for series in all_series:
        distance, coverage, infinite_fraction = series.arrays["coverage"].T
        style = series.line_style | {"marker": "o", "markersize": 3, "clip_on": False}
        # An infinite interval always covers, so it says nothing about calibration.
        with np.errstate(all="ignore"):
            finite_coverage = np.where(
                infinite_fraction < 0.9,
                (coverage - infinite_fraction) / (1 - infinite_fraction),
                np.nan,
            )
        handles += coverage_ax.plot(distance, finite_coverage, label=series.name, **style)
        infinite_ax.plot(distance, infinite_fraction, **style)
    handles.append(
        coverage_ax.axhline(first.case.interval_level, color="#555555", ls=":", label="level")
    )
    for ax, label in ((coverage_ax, "covered, of the finite intervals"), (infinite_ax, "infinite")):
        ax.set(ylim=(0, 1), xlim=(0, None), ylabel=label)
        ax.set_xlabel("distance from the data, in training widths")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    figure.add_legend(handles)
    return figure
