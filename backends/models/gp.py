"""The `gp` kind."""

from typing import Any, ClassVar, Literal, get_args

from ..tags import ModelTags
from .base import Model

KernelName = Literal["auto", "rbf", "multiquadric", "matern52", "matern32", "anova", "anova-matern"]


class GaussianProcess(Model):
    """A Gaussian process with a length scale for each input, a linear trend and noise.

    It warps an input towards its logarithm, and log-transforms a target of constant sign, if that
    lowers the leave-one-out error. `predict(x, return_std=True)` gives its standard deviation.
    Above 3,000 samples it approximates, with up to 1,200 inducing points and 20,000 to 200,000
    rows.

    Parameters
    ----------
    kernel : {"auto", "rbf", "multiquadric", "matern52", "matern32", "anova", "anova-matern"}
        The Matérn kernels suit rough targets, and the last two suit sums of simple effects. "auto"
        selects by leave-one-out error.

    Examples
    --------
    >>> from approxbench import GaussianProcess, Task, fit
    >>> fitted = fit(Task(target="sin(x)", train=(0, 3), samples=200), GaussianProcess())
    >>> print(fitted.predict([1.5]).round(1))
    [1.]
    """

    kind = "gp"
    tags: ClassVar = ModelTags(uses_category_effects=True)
    search_space: ClassVar = {"kernel": get_args(KernelName)[1:]}

    kernel: KernelName = "auto"

    def build_estimator(self, samples: int, inputs: int) -> Any:
        from ..estimators.gaussian_process import GaussianProcessRegressor

        return GaussianProcessRegressor(self.kernel)
