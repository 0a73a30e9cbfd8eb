"""Plots of fits against their target: curves, slices, surfaces and hidden-unit contributions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.patches import Rectangle

from ....core.horizon_probes import HORIZON_LIMIT
from ...metrics.registry import HORIZON
from ..tables import format_number
from .date_axes import configure_date_axis, format_coordinate
from .style import (
    TRAINING_REGION_COLOR,
    PlotSeries,
    ReportFigure,
    compute_axis_limits,
    create_figure,
    create_subplot_grid,
    create_subplots,
    format_label,
    get_line_style,
)

MAX_SURFACES = 3


def plot_curves(all_series: Sequence[PlotSeries]) -> ReportFigure:
    """Plot the fits and the target along each input.

    A single input gets a view zoomed to the training region and a view of the full range.
    """
    first = all_series[0]
    variables = first.case.axis_labels
    views = [(axis, (x[0], x[-1]), False) for axis, x in enumerate(first.arrays["slice_x"])]
    if len(variables) == 1:
        zoomed_view = (0, tuple(first.arrays["near"]), True)
        views = [zoomed_view, *views] if "outside_x" in first.arrays else [zoomed_view]
        subject = "target and fits"
    else:
        subject = "slices through " + ", ".join(
            f"{name}={format_coordinate(first.case, name, value)}"
            for name, value in zip(variables, first.arrays["slice_through"], strict=True)
        )
    figure, axes = create_subplot_grid(first.format_title(subject), len(views))
    handle_lists = [
        _draw_slice(ax, all_series, *view) for ax, view in zip(axes, views, strict=True)
    ]
    # A slice on which the target is nowhere finite has one handle fewer.
    figure.add_legend(max(handle_lists, key=len))
    return figure


def _draw_slice(
    ax: Any, all_series: Sequence[PlotSeries], axis: int, x_limits: Any, is_zoomed: bool
) -> list[Any]:
    """Draw the target and the fits along the input `axis`, and return the legend handles."""
    first = all_series[0]
    arrays = first.arrays
    x, y_true = arrays["slice_x"][axis], arrays["slice_target"][axis]
    # The zoomed view is scaled to the training region, or a steep target would compress it.
    x_low, x_high = arrays["train_box"][:, axis] if is_zoomed else x_limits
    visible_y = y_true[(x >= x_low) & (x <= x_high)]
    handles = [draw_training_region(ax, first, axis)]
    if np.isfinite(y_true).any():
        handles += ax.plot(x, y_true, color="#BBBBBB", linewidth=5, label="target")
    is_univariate = len(first.case.axis_labels) == 1
    styles = {"train": ("samples", "#333333"), "outside": ("target outside", "#999999")}
    for region, (label, color) in styles.items() if is_univariate else ():
        if f"{region}_x" in arrays and (region == "train" or not np.isfinite(y_true).any()):
            sample_x, sample_y = arrays[f"{region}_x"][:, 0], arrays[f"{region}_y"]
            handles += ax.plot(sample_x, sample_y, ".", color=color, markersize=2, label=label)
            visible_y = np.append(visible_y, sample_y[(sample_x >= x_low) & (sample_x <= x_high)])
    # Only the target sets the y limits, so that a diverging fit does not compress the others.
    visible_y = visible_y if np.isfinite(visible_y).any() else arrays["train_y"]
    if not is_univariate:  # a nearly constant slice must not magnify every error
        center = np.median(visible_y[np.isfinite(visible_y)])
        min_half_range = np.ptp(arrays["train_y"]) / 20
        visible_y = np.append(visible_y, [center - min_half_range, center + min_half_range])
    low, high = compute_axis_limits(visible_y, 0.4 if is_zoomed else 0.15)
    for series in all_series:
        y_pred = series.arrays["slice_fit"][axis].clip(
            low - 50 * (high - low), high + 50 * (high - low)
        )
        handles += ax.plot(x, y_pred, linewidth=1.4, label=series.name, **series.line_style)
        if is_univariate and (position := _compute_horizon_position(series)) is not None:
            ax.axvline(position, color=series.line_style["color"], linestyle=":", linewidth=1.2)
    if is_univariate and any(
        _compute_horizon_position(series) is not None for series in all_series
    ):
        handles += ax.plot([], [], ":", color="#555555", label="horizon")
    ax.set(xlim=x_limits, ylim=(low, high), xlabel=format_label(first.case.axis_labels[axis]))
    configure_date_axis(ax.xaxis, first.case, axis)
    return handles


def _get_training_intervals(series: PlotSeries, axis: int) -> list[tuple[float, float]]:
    """Return the training intervals of the input `axis`, clipped to the data's bounding box."""
    low, high = series.arrays["train_box"][:, axis]
    return [
        (low if start is None else max(start, low), high if stop is None else min(stop, high))
        for start, stop in series.case.train[series.case.variables[axis]]
    ]


def draw_training_region(ax: Any, series: PlotSeries, axis: int) -> Any:
    """Shade the training intervals of the input `axis`, and return one legend handle."""
    spans = [
        ax.axvspan(*interval, color=TRAINING_REGION_COLOR, label="training region")
        for interval in _get_training_intervals(series, axis)
    ]
    return spans[0]


def _compute_horizon_position(series: PlotSeries) -> float | None:
    """Return the first input's value at the horizon, or None if no horizon was reached."""
    run = series.case.runs[0]
    if (horizon := run.get_metric_value(HORIZON)) is None or horizon >= HORIZON_LIMIT:
        return None
    low, high = series.arrays["train_box"][:, 0]
    distance = horizon * (high - low)
    return float(high + distance if str(run.horizon_direction).endswith("+") else low - distance)


def plot_surfaces(all_series: Sequence[PlotSeries]) -> ReportFigure:
    """Plot the target and each fit of a two-input task as surfaces, above their error maps."""
    first = all_series[0]
    column_count = len(all_series) + 1
    figure = create_figure(first.format_title("surfaces over the training region, and errors"), 6.2)
    train_grid, full_grid = (
        np.meshgrid(*coordinates, indexing="ij") for coordinates in first.arrays["surface_axes"]
    )
    train_target, full_target = first.arrays["surface_target"]
    has_formula = np.isfinite(train_target).any()
    low, high = compute_axis_limits(train_target if has_formula else first.arrays["train_y"], 0.05)

    fits = [(series.name, series.arrays["surface_fit"][0]) for series in all_series]
    for index, (name, z) in enumerate([("target", train_target), *fits]):
        ax: Any = figure.add_subplot(2, column_count, index + 1, projection="3d")
        if index or has_formula:
            z = np.clip(z, low, high)
            ax.plot_surface(
                *train_grid, z, cmap="viridis", vmin=low, vmax=high, rcount=20, ccount=20
            )
        else:
            ax.plot(*first.arrays["train_x"].T, first.arrays["train_y"], ".", markersize=2)
        ax.set_zlim(low, high)
        ax.set_title(format_label(name, 28), fontsize=10)
        ax.set_box_aspect(None, zoom=0.85)
        ax.tick_params(labelsize=7, pad=0)
        ax.locator_params(nbins=3)
        _configure_input_axes(ax, first)

    norm = LogNorm((high - low) * 1e-4, high - low, clip=True)
    for index, series in enumerate(all_series):
        ax = figure.add_subplot(2, column_count, column_count + index + 2)
        if has_formula:
            errors = abs(series.arrays["surface_fit"][1] - full_target).clip(norm.vmin, norm.vmax)
            image = ax.pcolormesh(*full_grid, errors, norm=norm, cmap="magma_r")
        else:
            regions = [
                name for name in ("train", "inside", "outside") if f"{name}_x" in series.arrays
            ]
            x, y_true, y_pred = (
                np.concatenate([series.arrays[f"{region}_{suffix}"] for region in regions])
                for suffix in ("x", "y", "fit")
            )
            errors = np.abs(y_pred - y_true).clip(norm.vmin, norm.vmax)
            image = ax.scatter(*x.T, c=errors, s=6, norm=norm, cmap="magma_r")
        for left, right in _get_training_intervals(first, 0):
            for bottom, top in _get_training_intervals(first, 1):
                size = right - left, top - bottom
                ax.add_patch(
                    Rectangle((left, bottom), *size, fill=False, color="#00B0F0", linewidth=1.5)
                )
        ax.tick_params(labelsize=8)
        _configure_input_axes(ax, first)
    colorbar_ax = figure.add_subplot(2, column_count, column_count + 1)
    colorbar_ax.set_axis_off()
    colorbar = figure.colorbar(image, cax=colorbar_ax.inset_axes((0.3, 0.05, 0.08, 0.9)))
    colorbar.ax.yaxis.set_major_formatter(lambda value, _: format_number(value))
    colorbar.set_label("absolute error\n(blue box: training region)")
    return figure


def _configure_input_axes(ax: Any, series: PlotSeries) -> None:
    for index, axis in enumerate((ax.xaxis, ax.yaxis)):
        axis.set_label_text(format_label(series.case.axis_labels[index], 20))
        configure_date_axis(axis, series.case, index)


def plot_unit_contributions(series: PlotSeries) -> ReportFigure:
    """Plot the contribution of each unit in a network's last hidden layer, next to their sum."""
    arrays = series.arrays
    variable = series.case.axis_labels[0]
    x, y_true = arrays["slice_x"][0], arrays["slice_target"][0]
    contributions, bias = arrays["units"], float(arrays["bias"])
    x_low, x_high = arrays["near"]
    visible = (x >= x_low) & (x <= x_high)
    figure, (units_ax, sum_ax) = create_subplots(
        series.format_title(f"{series.name}, unit by unit along {variable}"), 2
    )
    for ax in (units_ax, sum_ax):
        handles = [draw_training_region(ax, series, 0)]
        ax.set(xlim=(x_low, x_high), xlabel=format_label(variable))
        configure_date_axis(ax.xaxis, series.case, 0)
    for index, contribution in enumerate(contributions[visible].T):
        units_ax.plot(x[visible], contribution, linewidth=1.1, color=get_line_style(index)["color"])
    handles.append(units_ax.axhline(bias, color="black", linestyle="--", linewidth=1, label="bias"))
    units_ax.set_title(f"contributions of {contributions.shape[1]} unit(s)", fontsize=10)

    y_pred = contributions.sum(axis=1) + bias
    if np.isfinite(y_true).any():
        handles += sum_ax.plot(x[visible], y_true[visible], color="#BBBBBB", lw=5, label="target")
    handles += sum_ax.plot(x[visible], y_pred[visible], color="black", label="units + bias")
    if kinks := series.case.runs[0].kinks:
        handles += sum_ax.plot(
            kinks, np.interp(kinks, x, y_pred), "o", color="#D55E00", markersize=4, label="kinks"
        )
    sum_ax.set_ylim(compute_axis_limits(y_pred[visible], 0.2))
    sum_ax.set_title("their sum, which is the prediction", fontsize=10)
    figure.add_legend(handles)
    return figure
