"""Parity and binned-error plots, for tasks whose target is known only at measured points."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from ....core.arrays import compute_absolute_errors, compute_rms
from ...storage.result_set import NamedArrays
from .date_axes import configure_date_axis
from .style import (
    PlotSeries,
    ReportFigure,
    compute_axis_limits,
    configure_log_axis,
    create_subplot_grid,
    create_subplots,
    format_label,
)

MAX_MODELS = 4

_REGION_LABELS = {
    "train": "fitted rows",
    "inside": "in range, held out",
    "outside": "outside the range",
}
_MAX_INPUTS = 12
_MAX_BINS = 12


def plot_predicted_vs_actual(all_series: Sequence[PlotSeries]) -> ReportFigure:
    """Plot predictions against measurements, with a column per model and a row per region."""
    regions = _select_region_labels(all_series)
    figure, axes = create_subplots(
        all_series[0].format_title("predicted against actual"),
        len(regions) * len(all_series),
        height=0.8 + 2.7 * len(regions),
        column_count=len(all_series),
    )
    style = {"markersize": 3, "alpha": 0.6, "clip_on": False, "in_layout": False}
    for ax, (region, series) in zip(axes, product(regions, all_series), strict=True):
        # The measurements set the limits, and a prediction outside them is drawn on the border.
        limits = compute_axis_limits(
            np.concatenate([other.arrays[f"{region}_y"] for other in all_series]), 0.3
        )
        y_true, y_pred = series.arrays[f"{region}_y"], series.arrays[f"{region}_fit"]
        ax.axline((limits[0], limits[0]), slope=1, color="#999999", linewidth=1)
        ax.plot(y_true, y_pred.clip(*limits), ".", color=series.line_style["color"], **style)
        ax.set(xlim=limits, ylim=limits, xlabel=f"actual, {regions[region]}", box_aspect=1)
        ax.set_ylabel("predicted" if series is all_series[0] else "")
        ax.set_title(format_label(series.name, 28), fontsize=10)
        ax.locator_params(nbins=4)
    return figure


def plot_error_by_input(all_series: Sequence[PlotSeries]) -> ReportFigure:
    """Plot each model's RMSE in quantile bins of each input, or for each of its categories."""
    first = all_series[0]
    regions = _select_region_labels(all_series)
    variables = first.case.axis_labels[:_MAX_INPUTS]
    figure, axes = create_subplot_grid(
        first.format_title("RMSE along each input"), len(variables), row_height=2.4
    )
    for axis, ax in enumerate(axes):
        categories = first.arrays.get(f"labels_{axis}")
        all_errors = []
        for series, region in product(all_series, regions):
            positions, errors = _compute_binned_rmse(series.arrays, region, axis, categories)
            style = series.line_style | {"marker": "o", "markersize": 4, "linewidth": 1}
            style |= {"markerfacecolor": "white", "linestyle": ":"} if region == "outside" else {}
            style |= {} if categories is None else {"linestyle": "none"}
            ax.plot(positions, errors, **style)
            all_errors.append(errors)
        if categories is not None:
            labels = [format_label(category or "(empty)", 12) for category in categories]
            ax.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
        configure_log_axis(ax, "y", all_errors)
        ax.set_xlabel(format_label(variables[axis], 36))
        configure_date_axis(ax.xaxis, first.case, axis)
    handles = [
        ax.plot([], [], "o", label=series.name, **series.line_style)[0] for series in all_series
    ]
    if "outside" in regions:
        handles += ax.plot([], [], "o:", color="#555555", mfc="white", label=regions["outside"])
    figure.add_legend(handles)
    return figure


def _select_region_labels(all_series: Sequence[PlotSeries]) -> dict[str, str]:
    """Return the label of each region to plot. Without held-out rows, training rows are used."""
    has_holdout = all("inside_y" in series.arrays for series in all_series)
    return {
        region: _REGION_LABELS[region]
        for region in ("inside" if has_holdout else "train", "outside")
        if f"{region}_y" in all_series[0].arrays
    }


def _compute_binned_rmse(
    arrays: NamedArrays, region: str, axis: int, categories: Any
) -> tuple[list[Any], list[float]]:
    """Return the position and the RMSE of each non-empty bin or category of the input `axis`."""
    x = arrays[f"{region}_x"][:, axis]
    errors = compute_absolute_errors(arrays[f"{region}_fit"], arrays[f"{region}_y"])
    if categories is not None:
        row_categories = arrays[f"labels_{axis}"][x.astype(int)]
        masks = [row_categories == category for category in categories]
        indices = [index for index, mask in enumerate(masks) if mask.any()]
        return indices, [compute_rms(errors[masks[index]]) for index in indices]
    x, errors = x[np.isfinite(x)], errors[np.isfinite(x)]
    bin_count = min(_MAX_BINS, 1 + len(x) // 8)
    edges = np.quantile(x, np.linspace(0, 1, bin_count + 1)[1:-1]) if len(x) else []
    bin_indices = np.searchsorted(edges, x)
    masks = [bin_indices == index for index in np.unique(bin_indices)]
    return [x[mask].mean() for mask in masks], [compute_rms(errors[mask]) for mask in masks]
