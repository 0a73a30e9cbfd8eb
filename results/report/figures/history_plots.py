"""Plots of a case's metrics over the commits of its baseline."""

from collections.abc import Mapping, Sequence

import numpy as np

from .style import (
    COLORS,
    ReportFigure,
    configure_log_axis,
    create_subplots,
    format_label,
)


def plot_metric_history(
    title: str,
    commits: Sequence[str],
    histories: Mapping[str, Sequence[tuple[float | None, str | None]]],
) -> ReportFigure:
    """Plot each metric in `histories`, which holds one (value, gate outcome) per commit."""
    figure, axes = create_subplots(
        f"{title}: medians over the commits of its baseline", len(histories), 3.2
    )
    for ax, (metric_name, history) in zip(axes, histories.items(), strict=True):
        values = np.array([value for value, _ in history], dtype=np.float64)
        ax.plot(values, ".-", color=COLORS[0], linewidth=1)
        for label, marker, color in (("worse", "X", COLORS[1]), ("better", "o", COLORS[2])):
            indices = [index for index, (_, outcome) in enumerate(history) if outcome == label]
            ax.plot(indices, values[indices], marker, color=color, markersize=8, label=label)
        if np.nanmin(values) > 0:
            configure_log_axis(ax, "y", [values])
        ticks = range(len(commits))[::-1][:: 1 + len(commits) // 10]
        ax.set_xticks(
            ticks, [format_label(commits[i]) for i in ticks], rotation=60, ha="right", fontsize=8
        )
        ax.set_title(metric_name, fontsize=10)
    figure.add_legend(ax.get_legend_handles_labels()[0])
    return figure
