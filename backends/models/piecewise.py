"""The `piecewise` kind."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from ...core.settings import PositiveInt
from .base import Model


class Piecewise(Model):
    """A constant on each cell of a uniform grid.

    Parameters
    ----------
    pieces : int
        The number of cells along each input, up to 1,000,000.

    Examples
    --------
    >>> from approxbench import Piecewise, Task, fit
    >>> fitted = fit(Task(target="floor(x)", train=(0, 3), samples=200), Piecewise(pieces=3))
    >>> print(fitted.predict([1.5]).round(1))
    [1.]
    """

    search_space: ClassVar = {"pieces": {"low": 2, "high": 300, "log": True}}

    pieces: Annotated[PositiveInt, Field(le=1_000_000)] = 10

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from ..estimators.piecewise import PiecewiseRegressor

        return PiecewiseRegressor(self.pieces)
