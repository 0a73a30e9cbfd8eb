"""A user's scikit-learn estimator as a model."""

from typing import Any, ClassVar, Self

from pydantic import model_validator

from ...core.errors import SpecError, format_suggestion
from ...core.fingerprints import to_json_value
from ...core.imports import get_parameters
from ...core.json_types import JsonObject
from ...core.settings import RawConfig
from ..tags import ModelTags
from .base import Model

ALREADY_FITTED_MESSAGE = (
    "is already fitted, but each run would refit a clone of it. To score it without refitting, "
    "pass Pretrained(model); to refit it, pass sklearn.base.clone(model)"
)


class Estimator(Model):
    """An estimator or pipeline, which each run clones and seeds."""

    tags: ClassVar = ModelTags(multi_output=True, accepts_dataframe=True)
    is_self_contained: ClassVar = False

    estimator: Any

    @model_validator(mode="after")
    def _require_unfitted(self) -> Self:
        if is_fitted(self.estimator):
            raise SpecError(f"this {self.family} {ALREADY_FITTED_MESSAGE}", "model")
        return self

    @property
    def label(self) -> str:
        steps = getattr(self.estimator, "named_steps", {"": self.estimator}).values()
        return self.name or "+".join(type(step).__name__ for step in steps)

    @property
    def family(self) -> str:
        return type(self.estimator).__name__

    def build_estimator(self, samples: int, inputs: int) -> Any:
        return self.estimator

    def copy_with_params(self, values: RawConfig) -> Model:
        from sklearn.base import clone

        values = {key.removeprefix("params."): value for key, value in values.items()}
        if unknown_keys := values.keys() - self.get_params().keys():
            suggestion = format_suggestion(min(unknown_keys), self.get_params())
            raise SpecError(f"unknown parameter; {suggestion}", min(unknown_keys))
        # A value may itself be an estimator, which nested keys would otherwise modify.
        cloned = {key: clone(value, safe=False) for key, value in values.items()}
        return self.replace(estimator=clone(self.estimator).set_params(**cloned))

    def get_params(self) -> JsonObject:
        params: RawConfig = getattr(self.estimator, "get_params", dict)()
        # A nested estimator's parameters have their own keys, so it is not expanded again.
        prefixes = params.keys() & {key.rpartition("__")[0] for key in params}
        nested_ids = {id(params[prefix]) for prefix in prefixes}
        return {key: to_json_value(value, nested_ids) for key, value in params.items()}

    def to_config(self) -> JsonObject:
        params = {f"params.{key}": value for key, value in self.get_params().items()}
        return {"kind": self.kind, "estimator": self.family} | params


def is_fitted(estimator: Any) -> bool:
    """Return whether `estimator` has fitted attributes, whose names end in an underscore."""
    if hasattr(type(estimator), "named_steps"):
        return is_fitted(estimator.steps[-1][1])
    if type(estimator).__name__ == "FrozenEstimator":  # cloning and fitting leave it unchanged
        return False
    return getattr(estimator, "n_features_in_", None) is not None or any(
        name not in get_parameters(type(estimator).__init__)
        for name, value in getattr(estimator, "__dict__", {}).items()
        if name.endswith("_") and not _is_empty(value)
    )


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, int | dict | list) and not value)


def is_estimator(candidate: object) -> bool:
    """Return whether `candidate` is an instance with `fit` and `predict` methods."""
    # The class is checked too, since a `StackingRegressor` hides `predict` until it is fitted.
    return not isinstance(candidate, type) and all(
        hasattr(type(candidate), method) or hasattr(candidate, method)
        for method in ("fit", "predict")
    )
