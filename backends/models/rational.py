"""The `rational` kind."""

from math import comb
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from ...core.settings import PositiveInt
from ..interfaces import BackendName
from ..tags import ModelTags
from .base import Model, get_least_squares_skip_reason


class Rational(Model):
    """A ratio of two polynomials of equal total degree, with no pole at a sample.

    It is skipped above 2,000 terms.

    Parameters
    ----------
    degree : int or "auto"
        Up to 30. "auto" cross-validates up to 10.

    Examples
    --------
    >>> from approxbench import Rational, Task, fit
    >>> fitted = fit(Task(target="10/(1 + x)", train=(0, 3), samples=200), Rational(degree=1))
    >>> print(fitted.predict([19]).round(1))
    [0.5]
    """

    tags: ClassVar = ModelTags(input_scale="best", uses_category_effects=True)
    search_space: ClassVar = {"degree": {"low": 1, "high": 10}}

    degree: Annotated[PositiveInt, Field(le=30)] | Literal["auto"] = "auto"

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        term_count = (
            max(input_count + 1, min(140, 2 * sample_count // 3))
            if self.degree == "auto"
            else 2 * comb(self.degree + input_count, input_count)
        )
        return get_least_squares_skip_reason(term_count, sample_count)

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from ..estimators.rational import RationalRegressor

        return RationalRegressor(self.degree)
