"""The `knn` kind."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from ...core.settings import PositiveInt
from ..interfaces import BackendName, FitRequest, FitResult
from .base import Model


class Knn(Model):
    """The distance-weighted mean of the nearest samples, on standardized inputs.

    Parameters
    ----------
    neighbors : int
        The number of neighbors, up to 1,000.

    Examples
    --------
    >>> from approxbench import Knn, Task, fit
    >>> fitted = fit(Task(target="sin(x)", train=(0, 3), samples=200), Knn(neighbors=3))
    >>> print(fitted.predict([1.5]).round(1))
    [1.]
    """

    search_space: ClassVar = {"neighbors": {"low": 1, "high": 50, "log": True}}

    neighbors: Annotated[PositiveInt, Field(le=1000)] = 5

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        if self.neighbors > sample_count:
            return f"{self.neighbors} neighbors need as many samples; there are {sample_count}"
        return None

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from sklearn.neighbors import KNeighborsRegressor

        from ..estimators.preprocessing import wrap_with_scalers

        regressor = KNeighborsRegressor(
            min(self.neighbors, samples),
            weights="distance",
            algorithm="brute" if inputs > 8 else "auto",  # trees are slower in high dimensions
        )
        return wrap_with_scalers(regressor)

    def fit(self, request: FitRequest) -> FitResult:
        """Merge rows with identical inputs first, so that the neighbors are distinct points."""
        from ..estimators.design_matrix import merge_duplicate_rows

        x, y, _ = merge_duplicate_rows(request.x, request.y)
        return super().fit(replace(request, x=x, y=y, groups=None))
