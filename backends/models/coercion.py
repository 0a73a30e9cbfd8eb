"""Converting each accepted form of a `model` argument to a `Model`."""

from typing import Any

from ...core.errors import SpecError
from ...core.imports import get_callable_name
from ..trained.predictors import get_network_backend
from .base import Model
from .custom import Custom
from .estimator import Estimator, is_estimator
from .presets import copy_builtin_config, load_builtin_models
from .registry import KINDS


def to_model(model: Any) -> Model:
    """Convert a `Model`, a built-in model's name, an estimator or a network class to a `Model`."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str):
        config = copy_builtin_config(model, load_builtin_models(), "model")
        return KINDS[config.pop("kind")](**config)
    if backend := get_network_backend(model if isinstance(model, type) else type(model)):
        return Custom(backend=backend, build=model)
    if is_estimator(model):
        return Estimator(estimator=model)
    raise SpecError(
        f"cannot fit {get_callable_name(model)}. Pass an estimator such as Ridge(), "
        'Custom(backend="torch", build=function), Custom(train=function) or Pretrained(model)',
        "model",
    )
