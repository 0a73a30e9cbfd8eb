"""The size, colors, label escaping and axis styles that all figures share."""

import io
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from ...records import CaseRecord
from ...storage.result_set import NamedArrays
from ..document import sanitize_text
from ..tables import format_number

# Based on the colorblind-safe Okabe-Ito palette, without its black and yellow.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7B3294", "#8C510A")
TRAINING_REGION_COLOR = "#E9EEF3"


@dataclass(frozen=True)
class PlotSeries:
    """A case, with the figure data of its first seed."""

    name: str
    case: CaseRecord
    arrays: NamedArrays
    color_index: int  # in `COLORS`; the same in every figure

    @property
    def line_style(self) -> dict[str, Any]:
        """The keyword arguments of `Axes.plot` that identify this series."""
        return get_line_style(self.color_index)

    def format_title(self, subject: str) -> str:
        """Return a figure title that names the task, the seed and `subject`."""
        return f"{self.case.title}, seed {int(self.arrays['seed'])}: {subject}"


class ReportFigure(Figure):
    """A figure that is independent of pyplot and displays itself in a notebook."""

    def draw(self, renderer: Any) -> None:
        """Draw without TeX, whatever matplotlibrc sets, because labels are plain text."""
        with rc_context({"text.usetex": False}):
            for text in self.findobj(Text):
                text.set_usetex(False)
            super().draw(renderer)

    def render_png(self) -> bytes:
        """Return the figure as a PNG file's content."""
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            # `savefig` would draw everything twice, the first time only to compute the layout.
            FigureCanvasAgg(self).print_png(buffer, metadata={"Software": None})
        return buffer.getvalue()

    def render_vector(self, file_format: str) -> bytes:
        """Return the figure as "pdf" or "svg", reproducibly: with no date and no random ids."""
        buffer = io.BytesIO()
        date_key = "CreationDate" if file_format == "pdf" else "Date"
        with warnings.catch_warnings(), rc_context({"pdf.fonttype": 42, "svg.hashsalt": "ours"}):
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer, format=file_format, metadata={date_key: None})
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.render_png()

    def add_legend(self, handles: Sequence[Any]) -> None:
        """Add a legend to the right of the axes, and make the figure tall enough for it."""
        labels = [format_label(handle.get_label(), 32) for handle in handles]
        line_count = sum(text.count("\n") + 1.5 for text in labels)  # including the spacing
        self.set_figheight(max(self.get_figheight(), 0.16 * line_count + 0.7))
        self.legend(handles, labels, loc="outside right center", frameon=False, fontsize=9)


def format_label(text: str, width: int = 100) -> str:
    """Wrap `text` at `width`, and escape each `$`, which would otherwise start mathtext."""
    if len(text) > width:  # so that it wraps between a sweep's settings, or a pipeline's steps
        text = re.sub(r",(?=[\w.]+=)|\+(?=[A-Z])", r"\g<0> ", text)
    return fill(sanitize_text(text), width, max_lines=3).replace("$", r"\$")


def create_figure(title: str, height: float = 3.8) -> ReportFigure:
    """Return an empty figure of the report's width. `height` is in inches."""
    figure = ReportFigure(figsize=(10.5, height), dpi=100, layout="constrained")
    figure.suptitle(format_label(title), x=0.01, ha="left", fontsize=12)
    return figure


def create_subplots(
    title: str, count: int, height: float = 3.8, column_count: int | None = None
) -> tuple[ReportFigure, list[Any]]:
    """Return a figure and its `count` axes, which are in one row unless `column_count` is given."""
    figure = create_figure(title, height)
    column_count = column_count or count
    axes = [
        figure.add_subplot(-(-count // column_count), column_count, i + 1) for i in range(count)
    ]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    return figure, axes


def create_subplot_grid(
    title: str, count: int, row_height: float = 2.8
) -> tuple[ReportFigure, list[Any]]:
    """Return a figure and its `count` axes, in rows of at most three."""
    column_count = 2 if count == 4 else min(count, 3)
    return create_subplots(title, count, 1 + row_height * -(-count // column_count), column_count)


def get_line_style(index: int) -> dict[str, Any]:
    """Return the color and line style for the series at `index`, as keyword arguments."""
    linestyle = ("-", "--", "-.")[index // len(COLORS) % 3]
    return {"color": COLORS[index % len(COLORS)], "linestyle": linestyle}


def configure_log_axis(ax: Any, axis_name: str, values: Iterable[Any]) -> None:
    """Make the "x" or "y" axis logarithmic around `values`, up to 1e24 times their minimum."""
    flat = np.concatenate([np.ravel(np.asarray(array, dtype=np.float64)) for array in values])
    flat = flat[np.isfinite(flat) & (flat > 0)]
    low, high = (flat.min(), min(flat.max(), flat.min() * 1e24)) if flat.size else (0.1, 10)
    margin = max((high / low) ** 0.05, 1.3)
    ax.set(**{f"{axis_name}lim": (low / margin, high * margin)})
    ax.set(**{f"{axis_name}scale": "log"})
    axis = getattr(ax, f"{axis_name}axis")
    axis.set_major_locator(
        ticker.LogLocator(subs=(1, 2, 5) if high / low < 50 else (1,), numticks=7)
    )
    axis.set_major_formatter(lambda value, _: format_number(value))
    axis.set_minor_locator(ticker.NullLocator())
    ax.grid(axis=axis_name, color="#EEEEEE")
    ax.set_axisbelow(True)


def compute_axis_limits(values: Any, margin: float) -> tuple[float, float]:
    """Return the range of the finite `values`, padded on each side by the fraction `margin`."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    padding = margin * ((high - low) or abs(high) or 1.0)
    return low - padding, high + padding
