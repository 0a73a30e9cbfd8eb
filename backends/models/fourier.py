"""The `fourier` kind."""

from math import comb
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from ...core.expressions.parser import evaluate_constant
from ...core.settings import PositiveFloat, PositiveInt
from ..interfaces import BackendName
from .base import Model, get_least_squares_skip_reason


class Fourier(Model):
    """A truncated Fourier series.

    It is skipped above 2,000 terms.

    Parameters
    ----------
    harmonics : int
        The highest order, summed over the inputs. Up to 500.
    period : float or str, optional
        A number, or a constant such as "2*pi". By default the span of the training data.

    Examples
    --------
    >>> from approxbench import Fourier, Task, fit
    >>> fitted = fit(Task(target="cos(2*pi*x)", train=(0, 3), samples=200), Fourier(period=1))
    >>> print(fitted.predict([10]).round(1))
    [1.]
    """

    search_space: ClassVar = {"harmonics": {"low": 1, "high": 64, "log": True}}

    harmonics: Annotated[PositiveInt, Field(le=500)] = 8
    period: Annotated[PositiveFloat, BeforeValidator(evaluate_constant)] | None = None

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        # Count the integer frequency vectors with an L1 norm of at most `harmonics`.
        term_count = sum(
            2**k * comb(input_count, k) * comb(self.harmonics, k) for k in range(input_count + 1)
        )
        return get_least_squares_skip_reason(term_count, sample_count)

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from ..estimators.fourier import FourierRegressor

        return FourierRegressor(self.harmonics, self.period)
