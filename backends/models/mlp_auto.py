"""The `mlp-auto` kind."""

from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from ...core.json_types import JsonObject
from ...core.settings import PositiveFloat
from ...core.timer import Timer
from ..interfaces import FitRequest, FitResult
from ..neural.training import ScaledNetwork, Scaling, build_network_result
from ..selection.splitters import make_random_folds
from ..tags import ModelTags
from .base import Model


class MlpAuto(Model):
    """A small Torch network that selects its activation, depth, initial scale and width.

    It trains up to ten starts by Levenberg-Marquardt, and grows the best while its error on
    held-out training rows falls. Each run records the selection as `chosen`. It is skipped above
    120 inputs.

    Parameters
    ----------
    effort : float
        The training budget, counted in operations; 1 is at most about five seconds.

    Examples
    --------
    >>> from approxbench import Task, fit
    >>> fitted = fit(Task(target="sin(x)", train=(0, 3), samples=200), "mlp-auto")
    >>> print(fitted.predict([1.5]).round(6))
    [0.997495]
    """

    kind: ClassVar = "mlp-auto"
    tags: ClassVar = ModelTags(backends=("torch",), max_inputs=120, uses_category_effects=True)
    search_space: ClassVar = {"effort": [0.3, 3]}

    effort: Annotated[PositiveFloat, Field(le=1000)] = 1.0

    def fit(self, request: FitRequest) -> FitResult:
        from ..adapters.torch.mlp_search import MlpSearch

        scaling = Scaling.from_values(request.x), Scaling.from_values(request.y)
        x, y = scaling[0].apply(request.x), scaling[1].apply(request.y)
        with Timer() as timer:
            fold = next(iter(make_random_folds(request, min_validation_count=1)), None)
            network, architecture, scale = MlpSearch(
                x, y, fold, request.seed, self.effort
            ).find_network()
        predictor = ScaledNetwork(network, scaling, {})
        fitted = build_network_result(predictor, architecture, timer.total, is_standardized=True)
        chosen: JsonObject = {
            "activation": architecture.activation,
            "hidden": list(architecture.hidden_sizes),
            "scale": scale,
        }
        return replace(fitted, metadata=replace(fitted.metadata, chosen=chosen))
