"""The `custom` kind: a user's function that builds a model, or that trains one."""

from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from ...core.arrays import Array
from ...core.errors import ModelError, SpecError
from ...core.fingerprints import to_json_value
from ...core.imports import FunctionReference, get_callable_name, get_parameters, resolve_function
from ...core.json_types import JsonObject
from ...core.labels import format_parameterized_name
from ...core.settings import RawConfig
from ...core.timer import Timer
from .. import registry
from ..interfaces import BackendName, FitRequest, FitResult, Predictor, bind_outputs
from ..neural.training import fit_network
from ..neural.training_config import TrainingConfig
from ..tags import ModelTags
from ..trained.predictors import get_network_backend
from .base import Model
from .estimator import ALREADY_FITTED_MESSAGE, is_estimator, is_fitted
from .state_leak_check import StateLeakDetector


def _coerce_function(value: object) -> object:
    if isinstance(value, str):
        return FunctionReference.from_string(value, Path.cwd())
    if get_network_backend(type(value)):
        raise SpecError(
            "is a model that is already built. Pass a function of the number of inputs that "
            "builds it, so that every seed gets new initial weights, or pass Pretrained(model)"
        )
    return value


UserFunction = Annotated[Callable[..., Any], BeforeValidator(_coerce_function)]


class Custom(TrainingConfig, Model):
    """Your own model, from a function that builds it or one that trains it.

    The training keys apply only to a Torch module or Keras model from `build`.

    Parameters
    ----------
    backend : {"sklearn", "torch", "keras", "python"}, optional
        The framework of what `build` returns. With `train`, the framework that the worker loads
        and seeds; the default, "python", loads none.
    build : callable or "module:function", optional
        `build(inputs, **params)` returns a new estimator, Torch module or Keras model. For a
        task with several outputs, a network builder also receives `outputs`, if it accepts it.
    train : callable or "module:function", optional
        `train(x, y, seed, **params)` returns a function that predicts, or an object with
        `predict`. `x` has shape (n, inputs). If it accepts `groups`, it receives the task's groups.
    params : dict
        Keyword arguments for either function.

    Examples
    --------
    >>> import numpy as np
    >>> from approxbench import Custom, Task, fit
    >>> def train(x, y, seed, degree):
    ...     return np.polynomial.Polynomial.fit(x[:, 0], y, degree)
    >>> fitted = fit(Task(target="x^2", train=(0, 1)), Custom(train=train, params={"degree": 2}))
    >>> print(fitted.predict([3]).round(6))
    [9.]
    """

    function_keys = ("build", "train", "optimizer")
    optional_keys = ("optimizer_options",)
    is_self_contained: ClassVar = False

    backend: registry.RegisteredBackend | None = None
    build: UserFunction | None = None
    train: UserFunction | None = None
    params: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_build_or_train(self) -> Self:
        if (self.build is None) == (self.train is None):
            raise SpecError("a custom model takes either build or train", "build")
        if self.backends:
            raise SpecError("a custom model runs on one backend; use backend instead", "backends")
        if self.build and self.backend in (None, "python"):
            raise SpecError(
                "should be 'sklearn', 'torch' or 'keras', the framework of the model that build "
                f"returns; got {self.backend!r}",
                "backend",
            )
        training_keys = TrainingConfig.model_fields.keys() & self.model_fields_set
        if training_keys and not self._uses_builtin_loop:
            raise SpecError(
                "applies only to Torch and Keras models from build; pass it in params",
                min(training_keys),
            )
        return self

    @property
    def _uses_builtin_loop(self) -> bool:
        return self.build is not None and self.backend != "sklearn"

    @property
    def label(self) -> str:
        return self.name or format_parameterized_name(self.family, to_json_value(self.params))

    @property
    def family(self) -> str:
        return get_callable_name(self.build or self.train)

    @property
    def tags(self) -> ModelTags:
        return ModelTags(
            backends=(self.backend or "python",),
            multi_output=True,
            accepts_dataframe=not self._uses_builtin_loop,  # a network takes only numbers
        )

    def get_worker_backend(self, backend: BackendName) -> BackendName:
        # Keras reads KERAS_BACKEND once, and a custom training loop may set it.
        return "python" if self.train and backend == "keras" else backend

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        return "; ".join(self.list_skip_reasons(backend)) or None

    def can_stack_seeds(self, backend: BackendName) -> bool:
        return backend == "torch" and self._uses_builtin_loop and self.is_stackable

    def build_estimator(self, samples: int, inputs: int) -> Any:
        assert self.build is not None
        estimator = self.build(inputs, **self.params)
        if not is_estimator(estimator):
            raise ModelError(
                f"build must return an estimator; it returned {type(estimator).__name__}"
            )
        if is_fitted(estimator):
            raise ModelError(f"the estimator that build returns {ALREADY_FITTED_MESSAGE}")
        return estimator

    def fit(self, request: FitRequest) -> FitResult:
        if self.train:
            request = replace(request, backend=self.get_worker_backend(request.backend))
            return _fit_with_custom_loop(resolve_function(self.train), self.params, request)
        if self.build and self._uses_builtin_loop:
            parameter = get_parameters(resolve_function(self.build)).get("outputs")
            output_count = request.y[0].size
            needs_count = parameter and (output_count > 1 or parameter.default is Parameter.empty)
            kwargs = {"outputs": output_count} if needs_count else {}
            return fit_network(self, partial(self.build, **kwargs | self.params), request)
        return super().fit(request)

    def copy_with_params(self, values: RawConfig) -> Model:
        training_keys = self._training_keys - self.params.keys()
        fields = {key: value for key, value in values.items() if key in training_keys}
        params = {
            key.removeprefix("params."): value for key, value in values.items() if key not in fields
        }
        return self.replace(**fields, params=self.params | params)

    @classmethod
    def route_sweep_values(cls, config: RawConfig, values: RawConfig) -> RawConfig:
        """Move each swept key that is not a field of this class into `params`."""
        params = values.get("params", config.get("params", {}))
        if not isinstance(params, dict):
            return values  # validation rejects it
        fields, swept_params = {}, {}
        for key, value in values.items():
            resembles_field = get_close_matches(key, cls.model_fields, cutoff=0.85)
            if key in params or not resembles_field or key.startswith("params."):
                swept_params[key.removeprefix("params.")] = value
            else:
                fields[key] = value
        return fields | {"params": params | swept_params}

    def get_params(self) -> JsonObject:
        return self._training_params | {
            key: to_json_value(value) for key, value in self.params.items()
        }

    def to_config(self) -> JsonObject:
        params = {f"params.{key}": to_json_value(value) for key, value in self.params.items()}
        function = {"build" if self.build else "train": self.family}
        return {"kind": self.kind} | function | self._training_params | params

    @property
    def _training_keys(self) -> set[str]:
        return set(TrainingConfig.model_fields if self._uses_builtin_loop else ())

    @property
    def _training_params(self) -> JsonObject:
        fields = self.get_identifying_fields()
        return {key: to_json_value(fields[key]) for key in fields if key in self._training_keys}


def _fit_with_custom_loop(
    train: Callable[..., Any], params: RawConfig, request: FitRequest
) -> FitResult:
    detector = StateLeakDetector(train, params)
    if request.groups is not None and "groups" in get_parameters(train):
        params = {"groups": request.groups} | params
    trained_models = []

    def call_train(x: Array, y: Array) -> Predictor:
        model = train(x.copy(), y.copy(), request.seed, **params)  # other runs share x and y
        trained_models.append(model)
        if not callable(predictor := getattr(model, "predict", model)):
            raise ModelError(
                "train must return a function that predicts, or an object with a predict method; "
                f"it returned {type(model).__name__}"
            )
        return bind_outputs(
            registry.load_adapter(request.backend).wrap_predictor(predictor), request.output_names
        )

    frameworks = registry.get_loaded_frameworks()
    with Timer() as timer:
        predictor = call_train(request.x, request.y)
    if frameworks == registry.get_loaded_frameworks() and detector.has_state_changed():
        predictor = detector.require_no_leak(call_train, predictor, request)
    return FitResult(predictor, trained_models[-1], timer.total)
