"""The training and test points of one run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import Array, Points
from .horizon_probes import HorizonProbes

AxisSide = tuple[int, int]  # an input's index, and -1 for its lower bound or 1 for its upper bound

HORIZON_TOLERANCE = 0.1


class ScoringOptions(NamedTuple):
    """The task options that affect scoring but not sampling."""

    interval: float | None = None
    horizon_tolerance: float = HORIZON_TOLERANCE  # in in-range standard deviations of the target

    def to_config(self) -> dict[str, float]:
        """Return the options that differ from their defaults."""
        return {
            name: value
            for name, value in self._asdict().items()
            if value != self._field_defaults[name]
        }


@dataclass(frozen=True)
class Samples:
    """All the points of a run, which are drawn before the model is fitted."""

    train: Points  # with noise
    inside: Points | None  # in-range test points, without noise
    holdout_y: Array | None  # the targets of `inside`, with independent noise
    outside: Points | None  # extrapolation test points
    horizon_probes: HorizonProbes | None
    groups: NDArray[np.intp] | None = None  # per training row; a split keeps each group intact
    outside_y: Array | None = None  # the targets of `outside` with noise, if the task adds any

    def select_output(self, index: int) -> Samples:
        """Return the samples with only the output at `index`."""
        if self.train.y.ndim == 1:
            return self
        train, inside, outside = (
            points and Points(points.x, np.ascontiguousarray(points.y[:, index]))
            for points in (self.train, self.inside, self.outside)
        )
        assert train
        holdout_y, outside_y = (
            y if y is None else y[:, index] for y in (self.holdout_y, self.outside_y)
        )
        probes = self.horizon_probes and replace(
            self.horizon_probes, y_true=self.horizon_probes.y_true[..., index]
        )
        return Samples(train, inside, holdout_y, outside, probes, self.groups, outside_y)

    @cached_property
    def target_std(self) -> float:
        """The target's in-range standard deviation; for a constant, its magnitude, or else 1."""
        values = (self.inside if self.horizon_probes and self.inside else self.train).y
        return float(values.std()) if np.ptp(values) else abs(float(values[0])) or 1.0
