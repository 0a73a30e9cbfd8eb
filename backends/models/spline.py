"""The `spline` kind."""

from math import isqrt
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from ...core.settings import PositiveInt
from ..interfaces import BackendName
from .base import Model, get_least_squares_skip_reason


class Spline(Model):
    """A sum of one cubic spline for each input, extrapolated linearly.

    The curvature penalty is chosen to minimize the leave-one-out error. It is skipped above 2,000
    terms.

    Parameters
    ----------
    knots : int or "auto"
        The number of knots per input, placed at its quantiles; up to 1,000. "auto" grows with the
        square root of the sample count, up to 64.
    scale : {"linear", "log"}
        "log" fits the logarithm of a positive target, and compresses the large values of each
        nonnegative input. It suits skewed data, and effects that multiply.

    Examples
    --------
    >>> from approxbench import Spline, Task, fit
    >>> fitted = fit(Task(target="sin(x)", train=(0, 3), samples=200), Spline(knots=8))
    >>> print(fitted.predict([1.5]).round(1))
    [1.]
    """

    optional_keys: ClassVar = ("scale",)
    search_space: ClassVar = {"knots": {"low": 3, "high": 200, "log": True}}

    knots: Annotated[PositiveInt, Field(ge=2, le=1000)] | Literal["auto"] = "auto"
    scale: Literal["linear", "log"] = "linear"

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        knot_count = (
            min(2 * isqrt(sample_count), 64 * input_count)
            if self.knots == "auto"
            else self.knots * input_count
        )
        # The penalty regularizes the nonlinear terms, but the linear terms need enough samples.
        return get_least_squares_skip_reason(
            max(input_count + 1, min(knot_count + input_count + 1, sample_count)), sample_count
        )

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from ..estimators.spline import LogSplineRegressor, SplineRegressor

        return (LogSplineRegressor if self.scale == "log" else SplineRegressor)(self.knots)
