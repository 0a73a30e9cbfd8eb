"""The `Metric` type. This module does not import NumPy, to keep `approxbench list` fast."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from ...core.timer import Duration
    from .evaluation import Evaluation

NON_FINITE_THRESHOLD = 1e100  # an error this large represents NaN or overflow


class PrecisionContext(NamedTuple):
    """The magnitudes and dtype of one run, which determine its round-off error."""

    target_rms: float  # the target's RMS in range
    target_std: float  # the target's standard deviation in range
    outside_rms: float
    inside_rmse: float | None
    dtype: str | None  # the model's computation dtype; None means float64
    is_standardized: bool


@dataclass(frozen=True, eq=False)
class Metric:
    """The definition of a metric: how it is computed, displayed and gated."""

    key: str
    title: str  # the column header
    unit: Literal["target", "ratio", "widths", "share", "seconds"]
    description: str
    compute: Callable[[Evaluation], float | Duration | None]  # returns None if not applicable
    # All values below the floor compare as equal.
    precision_floor: Callable[[PrecisionContext], float] = lambda _: 0.0
    higher_is_better: bool = False
    tolerance: float | None = None  # the allowed relative regression; None: not gated by default
    table_group: Literal["main", "bars", "further"] | None = None  # the report table that shows it
    # The metric's value for a model that predicts the training mean.
    mean_predictor_error: Callable[[Evaluation], float | None] | None = None
    ceiling: float | None = None  # the largest value that can be measured
    bound_labels: tuple[str, str] = ("", "")  # displayed instead of zero and of `ceiling`
    # For a coverage metric: the metric for the fraction of its intervals that are infinite.
    infinite_fraction_metric: Metric | None = None

    @property
    def is_time(self) -> bool:
        return self.unit == "seconds"

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that makes lower values better."""
        return -1 if self.higher_is_better else 1
