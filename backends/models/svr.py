"""The `svr` kind."""

from typing import Any, ClassVar

from ...core.settings import NonNegativeFloat, PositiveFloat
from ..interfaces import FitRequest, FitResult
from ..tags import ModelTags
from .base import Model


class Svr(Model):
    """Support-vector regression with an RBF kernel, on standardized data.

    It is skipped above 20,000 samples.

    Parameters
    ----------
    c : float
        The penalty on errors; a higher value fits more closely.
    epsilon : float
        Errors below this many standard deviations of the target are not penalized.
    gamma : float, optional
        The RBF kernel coefficient. By default 1 / inputs. On a grid of up to four levels the
        default is lower, and `c` is multiplied by the inverse factor.

    Examples
    --------
    >>> from approxbench import Svr, Task, fit
    >>> fitted = fit(Task(target="sin(x)", train=(0, 3), samples=200), Svr(c=100))
    >>> print(fitted.predict([1.5]).round(1))
    [1.]
    """

    tags: ClassVar = ModelTags(max_samples=20_000, uses_category_effects=True)
    search_space: ClassVar = {
        "c": {"low": 3.0, "high": 1000.0, "log": True},
        "epsilon": {"low": 0.001, "high": 0.1, "log": True},
        "gamma": {"low": 0.03, "high": 10.0, "log": True},
    }

    c: PositiveFloat = 10.0
    epsilon: NonNegativeFloat = 0.04
    gamma: PositiveFloat | None = None

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from sklearn.svm import SVR

        from ..estimators.preprocessing import wrap_with_scalers

        svr = SVR(C=self.c, epsilon=self.epsilon, gamma=self.gamma or "scale")
        return wrap_with_scalers(svr, scale_target=True)

    def is_within_cost_limit(self, sample_count: int) -> bool:
        """Limit `c`, since a high value makes a fit of 10,000 samples take ten minutes."""
        return self.c * sample_count**2 <= 4e9

    def fit(self, request: FitRequest) -> FitResult:
        """Widen the default kernel on a coarse grid, where it would decay between the levels."""
        from ..estimators.design_matrix import MAX_DISCRETE_LEVELS, count_levels

        level_counts = count_levels(request.x)
        if self.gamma or not 1 < level_counts.max() <= MAX_DISCRETE_LEVELS:
            return super().fit(request)
        factor = ((level_counts.max() - 1) / 8) ** 2
        return self.replace(gamma=factor / (level_counts > 1).sum(), c=self.c / factor).fit(request)
