"""`Model`: the base class of every model kind."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from pydantic import ConfigDict

from ...core.errors import ModelError
from ...core.fingerprints import to_json_value
from ...core.imports import FunctionReference
from ...core.json_types import JsonObject
from ...core.labels import format_parameterized_name
from ...core.settings import Config, Name, RawConfig
from ..interfaces import BackendName, FitFunction, FitRequest, FitResult
from ..neural.training_config import MAX_MATRIX_ELEMENTS
from ..registry import BackendList
from ..tags import ModelTags
from ..wrappers.category_effects import fit_on_effects
from ..wrappers.encoding import fit_encoded
from ..wrappers.log_scale import fit_best_scale, fit_log_scale
from ..wrappers.multi_output import fit_each_output, try_joint_fit

MAX_TERM_COUNT = 2000

_PACKAGE = __name__.rpartition(".")[0]


class Model(Config):
    """The configuration of a model to fit. Subclass it to add a kind of your own.

    A subclass declares its keys as annotated attributes, and overrides `build_estimator`. It may
    assign a `ModelTags` to `tags`. In a spec file, its `kind` is "module:Class", or the name of its
    entry point in the group `approxbench.kinds`.

    Parameters
    ----------
    name : str, optional
        The name in tables. By default the kind, with the keys that were set.
    backends : list of {"sklearn", "torch", "keras"}, optional
        Run only on these backends.

    Examples
    --------
    >>> from approxbench import Model, fit
    >>> class Ridge(Model):
    ...     alpha: float = 1.0
    ...     def build_estimator(self, samples, inputs):
    ...         from sklearn import linear_model
    ...         return linear_model.Ridge(self.alpha)
    >>> Ridge(alpha=0.1).label
    'ridge(alpha=0.1)'
    >>> fit("line", Ridge(alpha=0.1)).parameters
    2
    """

    model_config = ConfigDict(ignored_types=(ModelTags,))

    kind: ClassVar[str] = "model"
    file_keys: ClassVar[tuple[str, ...]] = ()  # paths, relative to the spec file's directory
    function_keys: ClassVar[tuple[str, ...]] = ()  # functions, written as "module:function"
    # Omitted from the parameters at their defaults, so that older fingerprints stay valid.
    optional_keys: ClassVar[tuple[str, ...]] = ()
    search_space: ClassVar[Mapping[str, object]] = {}  # the space that `tune = true` searches

    name: Name | None = None
    backends: BackendList | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "kind" not in vars(cls):
            cls.kind = cls.__name__.lower()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "tags" in cls.model_fields:  # the property would hide the field's value
            raise TypeError(
                f"{cls.__name__}.tags cannot be a key; write `tags = ModelTags(...)` without an "
                "annotation, or rename the key"
            )

    @property
    def label(self) -> str:
        """The name in tables."""
        keys = [key for key in self.get_params() if key in self.model_fields_set]
        return self.name or format_parameterized_name(
            self.kind, {key: getattr(self, key) for key in keys}
        )

    @property
    def family(self) -> str:
        """The name that all models of one sweep share."""
        return self.kind

    @property
    def is_self_contained(self) -> bool:
        """Whether `to_config` fully determines the model, which is false for user code."""
        return type(self).__module__.startswith(_PACKAGE)

    @property
    def tags(self) -> ModelTags:
        """The capabilities and limits of the model."""
        return ModelTags()

    def build_estimator(self, samples: int, inputs: int) -> Any:
        """Return a new scikit-learn estimator for data of this size. Each run seeds a clone."""
        raise ModelError(f"{type(self).__name__} must override build_estimator")

    def fit(self, request: FitRequest) -> FitResult:
        """Fit the model to `request`. Override this only if `build_estimator` is insufficient."""
        from ..adapters.sklearn import fit_estimator

        if self.tags.is_trained or request.backend != "sklearn":
            raise ModelError(
                f"{type(self).__name__} must override fit for is_trained={self.tags.is_trained} on "
                f"backend {request.backend!r}: build_estimator trains a scikit-learn estimator"
            )
        return fit_estimator(self.build_estimator(*request.x.shape), request)

    def fit_with_wrappers(self, request: FitRequest) -> FitResult:
        """Call `fit` inside the wrappers that its tags require."""
        tags = self.tags
        fit: FitFunction = self.fit
        if tags.uses_category_effects:
            fit = partial(fit_on_effects, fit)
        if tags.input_scale == "best":  # a formula is easier to read without logarithms
            fit = partial(fit_best_scale, fit, prefer_raw=tags.finds_formula)
        elif tags.input_scale == "log" or (tags.input_scale is None and self.is_self_contained):
            fit = partial(fit_log_scale, fit)
        if not tags.multi_output:
            fit = partial(fit_each_output, fit)
        elif not (self.is_self_contained or tags.is_trained):
            fit = partial(try_joint_fit, fit)
        return fit(request) if tags.accepts_dataframe else fit_encoded(fit, request)

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        """Return the reason to skip a case of this size on `backend`, or None to run it."""
        tags = self.tags
        if sample_count > tags.max_samples:
            return (
                f"{self.kind} suits up to {tags.max_samples:,} samples; there are {sample_count:,}"
            )
        if input_count > tags.max_inputs:
            return f"{self.kind} suits up to {tags.max_inputs} inputs; there are {input_count}"
        return None

    def get_supported_backends(self) -> tuple[BackendName, ...]:
        """Return the backends in `tags` that the `backends` key allows."""
        return tuple(name for name in self.tags.backends if name in (self.backends or [name]))

    def get_worker_backend(self, backend: BackendName) -> BackendName:
        """Return the backend whose framework a worker initializes for a fit on `backend`."""
        return backend

    def can_stack_seeds(self, backend: BackendName) -> bool:
        """Return whether several seeds can be trained on `backend` as one computation."""
        return False

    def is_within_cost_limit(self, sample_count: int) -> bool:
        """Return whether `tune = true` may try these parameters on `sample_count` samples."""
        return True

    def copy_with_params(self, values: RawConfig) -> Model:
        """Return a copy with the parameter `values` that a search sampled."""
        return self.replace(**values)

    @classmethod
    def route_sweep_values(cls, config: RawConfig, values: RawConfig) -> RawConfig:
        """Return the keys to override in `config`, for one combination of a spec's sweep."""
        return values

    def load_code(self) -> None:
        """Import the functions in `function_keys`, before the fit is seeded and timed."""
        for function in (getattr(self, key) for key in self.function_keys):
            if isinstance(function, FunctionReference):
                function.import_function()

    def get_params(self) -> JsonObject:
        """Return the parameters that affect the fit, and that a sweep can vary, as JSON values."""
        return {
            key: to_json_value(value)
            for key, value in self.get_identifying_fields().items()
            if key in type(self).model_fields.keys() - {"name", "backends"}
        }

    def get_identifying_fields(self) -> dict[str, Any]:
        """Return the fields by name, without the `optional_keys` that have their defaults."""
        fields = type(self).model_fields
        return {
            key: value
            for key, value in self
            if not (key in self.optional_keys and value == fields[key].default)
        }

    def to_config(self) -> JsonObject:
        """Return the configuration that files store and that the fingerprint hashes."""
        return {"kind": self.kind} | self.get_params()


def get_least_squares_skip_reason(term_count: int, sample_count: int) -> str | None:
    """Return why a least-squares problem is underdetermined or too large, or None."""
    if term_count > sample_count:
        return (
            f"{term_count:,} coefficients need at least as many samples; there are {sample_count:,}"
        )
    if term_count > MAX_TERM_COUNT or term_count * sample_count > MAX_MATRIX_ELEMENTS:
        return (
            f"{term_count:,} coefficients x {sample_count:,} samples is past the limit of "
            f"{MAX_TERM_COUNT:,} coefficients and {MAX_MATRIX_ELEMENTS:,} for the product"
        )
    return None
