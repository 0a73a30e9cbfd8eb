"""Formulas as a target, and probing them for points where they are not finite."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Array
from ...core.errors import SpecError
from ...core.expressions.expression import Expression
from ...core.log_transform import LogMask, from_log_scale
from .regions import Region
from .sampling import build_unit_grid, sample_scoring_points


@dataclass(frozen=True)
class FormulaTarget:
    """A target with one formula per output."""

    formulas: tuple[Expression, ...]
    variables: tuple[str, ...]  # all of the task's inputs; a formula may use a subset
    outputs: tuple[str, ...] = ("",)
    log_mask: LogMask = ()  # the inputs that `__call__` receives as logarithms

    def __call__(self, x: Array) -> Array:
        """Return the values at the rows of `x`, with shape (n,), or (n, outputs) for several."""
        columns = dict(zip(self.variables, from_log_scale(x, self.log_mask).T, strict=True))
        values = [
            np.broadcast_to(formula(columns), len(x)).astype(np.float64)
            for formula in self.formulas
        ]
        return np.column_stack(values) if len(values) > 1 else values[0]

    def select_output(self, index: int) -> FormulaTarget:
        """Return the single-output target of the formula at `index`."""
        return replace(self, formulas=(self.formulas[index],), outputs=("",))

    def __str__(self) -> str:
        return ", ".join(
            f"{name}: {formula}" if name else str(formula)
            for name, formula in zip(self.outputs, self.formulas, strict=True)
        )


def require_finite(x: Array, values: Array, variables: Sequence[str], region_key: str) -> None:
    """Raise `SpecError` if any of the target's `values` at `x` is NaN or too large to square."""
    magnitudes = np.abs(values).reshape(len(x), -1).max(axis=1)
    if not (is_valid := magnitudes < 1e150).all():  # false for NaN too
        point = _format_point(x[is_valid.argmin()], variables)
        problem = (
            "too large to square" if np.isfinite(magnitudes[is_valid.argmin()]) else "not finite"
        )
        raise SpecError(f"is {problem} at {point}, which is in {region_key}", "target")


def check_singularities(target: FormulaTarget, region: Region, region_key: str) -> None:
    """Raise `SpecError` if `target` is not finite on the boundary, at zero or near its maximum."""
    rng = np.random.default_rng(0)
    input_count = len(region.variables)

    def find_peak(x: Array) -> tuple[Array, float]:
        x = x[region.contains_points(x)]
        magnitudes = np.abs(target(x))
        require_finite(from_log_scale(x, target.log_mask), magnitudes, region.variables, region_key)
        return x[magnitudes.argmax()], magnitudes.max()

    lattice = (
        build_unit_grid(3, input_count)
        if input_count <= 5
        else rng.integers(3, size=(99, input_count)) / 2
    )
    random_points = sample_scoring_points([region], 512, rng)
    peak, height = find_peak(
        np.vstack([region.map_from_unit_cube(lattice), np.zeros(input_count), random_points])
    )

    # Random search in a shrinking radius: a finite maximum converges, whereas a pole diverges.
    heights = [height]
    for iteration in range(13):
        radius = (region.high - region.low) / 64 / 10**iteration
        neighbors = peak + radius * rng.uniform(-1, 1, (256, input_count))
        peak, height = find_peak(np.vstack([peak, neighbors]))
        heights.append(height)
        if iteration >= 2 and height <= 1.1 * heights[-4]:
            return
    if height > 1e6 * heights[0]:
        point = _format_point(from_log_scale(peak, target.log_mask), region.variables)
        raise SpecError(f"is not finite at {point}, a pole in {region_key}", "target")


def _format_point(point: Array, variables: Sequence[str]) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in zip(variables, point, strict=True))
