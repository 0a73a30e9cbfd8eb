"""Draw the figures of docs/studies from a directory that holds each study's output directory.

For each NAME, run `approxbench run NAME --out DIRECTORY/NAME` first.
"""

import sys
from pathlib import Path

from approxbench import Comparison

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"

quintic, square, saddle, quartic, trust = (
    Comparison.load(Path(sys.argv[1], name))
    for name in ("quintic", "square", "saddle", "quartic", "trust")
)
figures = {
    "quintic-degrees": quintic.plot_fits(model="poly*"),
    "quintic-units": quintic.plot_units(model="relu(hidden=[3])"),
    "square-fits": square.plot_fits(model="relu*"),
    "saddle-surfaces": saddle.plot_surfaces(model="tanh*"),
    "saddle-slices": saddle.plot_fits(),
    "quartic-units": quartic.plot_units("quartic", "sigmoid-10"),
    "trust-quartic": trust.plot_bands("quartic-near"),
    "trust-quintic": trust.plot_bands("quintic-near"),
    "quartic-product": quartic.plot_distance("quartic"),
}
for name, figure in figures.items():
    (IMAGE_DIRECTORY / f"{name}.png").write_bytes(figure.render_png())
