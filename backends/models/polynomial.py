"""The `polynomial` kind."""

from math import comb
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from ...core.settings import NonNegativeInt
from ..interfaces import BackendName
from ..tags import ModelTags
from .base import Model, get_least_squares_skip_reason


class Polynomial(Model):
    """Least squares over all monomials up to a total degree, in a Legendre basis.

    It is skipped above 2,000 terms.

    Parameters
    ----------
    degree : int or "auto"
        Up to 100. "auto" selects the lowest degree, up to 20 and 500 terms, whose leave-one-out
        error ties with the best. The selection uses at least 20,000 rows, if available.

    Examples
    --------
    >>> from approxbench import Polynomial, Task, fit
    >>> fitted = fit(Task(target="x^2", train=(0, 3), samples=200), Polynomial())
    >>> print(fitted.predict([10]).round(1))
    [100.]
    """

    tags: ClassVar = ModelTags(input_scale="best")  # it may be exact in either scale
    search_space: ClassVar = {"degree": {"low": 1, "high": 19}}

    degree: Annotated[NonNegativeInt, Field(le=100)] | Literal["auto"] = "auto"

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        degree = 0 if self.degree == "auto" else self.degree
        return get_least_squares_skip_reason(comb(degree + input_count, input_count), sample_count)

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from ..estimators.polynomial import PolynomialRegressor

        return PolynomialRegressor(self.degree)
