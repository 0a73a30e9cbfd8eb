"""The `forest` kind."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from ...core.settings import PositiveFloat, PositiveInt
from ..tags import ModelTags
from .base import Model


class Forest(Model):
    """A random forest.

    It is skipped above 50,000 samples.

    Parameters
    ----------
    trees : int
        The number of trees, up to 5,000.
    leaf_samples : int
        The minimum number of samples per leaf.
    input_share : float
        The fraction of the inputs that each split considers.

    Examples
    --------
    >>> from approxbench import Forest, Task, fit
    >>> fitted = fit(Task(target="sin(x)", train=(0, 3), samples=200), Forest(trees=10))
    >>> print(fitted.predict([1.5]).round(1))
    [1.]
    """

    tags: ClassVar = ModelTags(max_samples=50_000, uses_category_effects=True)
    search_space: ClassVar = {
        "leaf_samples": {"low": 1, "high": 10, "log": True},
        "input_share": [0.4, 0.7, 1.0],
    }

    trees: Annotated[PositiveInt, Field(le=5000)] = 50
    leaf_samples: PositiveInt = 1
    input_share: Annotated[PositiveFloat, Field(le=1)] = 1.0

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from sklearn.ensemble import RandomForestRegressor

        from ..estimators.preprocessing import wrap_with_scalers

        forest = RandomForestRegressor(
            self.trees, min_samples_leaf=self.leaf_samples, max_features=self.input_share
        )
        # Trees cannot split unscaled inputs or targets such as timestamps or nanometers.
        return wrap_with_scalers(forest, scale_target=True)
