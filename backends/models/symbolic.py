"""The `symbolic` kind."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from ...core.settings import NonNegativeFloat, PositiveInt
from ..interfaces import FitRequest, FitResult
from ..tags import ModelTags
from .base import Model


class Symbolic(Model):
    """A short formula of powers, quotients, roots, exponentials, logarithms and sinusoids.

    One information criterion selects among all candidate expressions, and the report prints the
    formula. A run's `found_law` is true if the data rule out rival formulas that differ outside
    their range. If no formula explains the data, the best one is clipped to that range. It is
    skipped above 10 inputs or 1,000,000 samples.

    Parameters
    ----------
    max_terms : int
        The maximum number of terms in the outermost sum, up to 30.
    effort : float
        The search budget for a formula that is hard to find; 1 is about five seconds.

    Examples
    --------
    >>> from approxbench import Symbolic, Task, fit
    >>> fitted = fit(Task(target="x + sin(pi*x)", train=(0, 3), samples=200), Symbolic())
    >>> print(fitted.predict([10.5]).round(1))
    [11.5]
    """

    tags: ClassVar = ModelTags(
        max_samples=1_000_000, max_inputs=10, input_scale="best", finds_formula=True
    )
    search_space: ClassVar = {"max_terms": [2, 4, 7, 20]}

    max_terms: Annotated[PositiveInt, Field(le=30)] = 12
    effort: Annotated[NonNegativeFloat, Field(le=1000)] = 1.0

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from ..estimators.symbolic import SymbolicRegressor

        return SymbolicRegressor(self.max_terms, self.effort)

    def fit(self, request: FitRequest) -> FitResult:
        from ..adapters.sklearn import fit_estimator

        warm_starts = [
            native.search_result_
            for native in request.warm_start_models
            if hasattr(native, "search_result_")
        ]
        return fit_estimator(
            self.build_estimator(*request.x.shape).set_params(warm_starts=warm_starts), request
        )
