"""The `boosting` kind."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from ...core.settings import PositiveFloat, PositiveInt
from ..tags import ModelTags
from .base import Model


class Boosting(Model):
    """Histogram gradient boosting.

    Parameters
    ----------
    trees : int
        The number of trees, up to 10,000.
    learning_rate : float
        The shrinkage factor that multiplies each tree's prediction.
    leaves : int
        The maximum number of leaves per tree.

    Examples
    --------
    >>> from approxbench import Boosting, Task, fit
    >>> fitted = fit(Task(target="sin(x)", train=(0, 3), samples=200), Boosting(trees=50))
    >>> print(fitted.predict([1.5]).round(1))
    [1.]
    """

    tags: ClassVar = ModelTags(uses_category_effects=True)
    search_space: ClassVar = {
        "trees": {"low": 50, "high": 500, "log": True},
        "learning_rate": {"low": 0.03, "high": 0.4, "log": True},
        "leaves": {"low": 3, "high": 40, "log": True},
    }

    trees: Annotated[PositiveInt, Field(le=10_000)] = 200
    learning_rate: PositiveFloat = 0.1
    leaves: Annotated[PositiveInt, Field(ge=2, le=10_000)] = 31

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor

        return HistGradientBoostingRegressor(
            max_iter=self.trees,
            learning_rate=self.learning_rate,
            max_leaf_nodes=self.leaves,
            # With the default of 20, a task of 20 samples would allow no split.
            min_samples_leaf=min(max(samples // 50, 1), 20),
            early_stopping=False,
        )


# As accurate as the default on up to about 1,000 rows, and six times as fast.
SMALL_BOOSTING = Boosting(trees=50, learning_rate=0.25, leaves=12)
