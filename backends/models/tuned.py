"""`Tuned`: a wrapper that searches a model's hyperparameters on the training rows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from ...core.errors import SpecError, prefix_error_key
from ...core.fingerprints import to_json_value
from ...core.json_types import JsonObject
from ...core.settings import PositiveInt
from ..interfaces import BackendName, FitRequest, FitResult
from ..selection.search_space import (
    SearchSpace,
    list_boundary_values,
    parse_search_space,
    sample_candidates,
)
from ..selection.successive_halving import Candidate, SelectionStrategy, SuccessiveHalving
from ..tags import ModelTags
from .base import Model
from .coercion import to_model


def _coerce_search_space(value: object) -> object:
    if value is not True and not (isinstance(value, Mapping) and value):
        raise SpecError(f"should be true, or a table of keys to search; got {value!r:.80}")
    return parse_search_space(value) if isinstance(value, Mapping) else True


class Tuned(Model):
    """A model whose hyperparameters are selected on the training rows, and then refitted to all.

    Each run records the selected values as `chosen`, and its time includes the search. A candidate
    that fails or diverges is discarded. In a spec file, put `tune` and the keys that follow it here
    in the model's own table.

    Parameters
    ----------
    model : Model, estimator or str
        The model to tune. `model` and `tune` may be positional arguments.
    tune : dict or True
        For each key or parameter: a list of values, a SciPy distribution, or a range such as
        `{"low": 0.1, "high": 100, "log": True}`. Integer bounds sample integers, unless the key's
        value is a float. True searches a built-in kind's default space, and tries `model` as given.
    trials : int
        The maximum number of candidates.
    select : {"edge", "inside"}, optional
        "edge" trains on the inner rows and validates on the outer ones; "inside" uses random 5-fold
        cross-validation. By default "edge" if the task has `extrapolate`.
    search_samples : int, optional
        The maximum number of training rows that the search uses; by default all.

    Examples
    --------
    >>> from approxbench import Polynomial, Task, Tuned, fit
    >>> model = Tuned(Polynomial(), {"degree": [1, 3, 30]})
    >>> fit(Task(target="x^3", train=(0, 1), extrapolate=(1, 2), noise=0.01), model).chosen
    {'degree': 3}
    """

    model: Annotated[SerializeAsAny[Model], BeforeValidator(to_model)]
    tune: Annotated[Any, BeforeValidator(_coerce_search_space)] = True
    trials: Annotated[PositiveInt, Field(le=10_000)] = 20
    select: SelectionStrategy | None = None
    search_samples: Annotated[PositiveInt, Field(ge=10)] | None = None

    def __init__(self, model: Any = None, tune: Any = None, /, **kwargs: Any) -> None:
        positional = {"model": model, "tune": tune}
        super().__init__(
            **{key: value for key, value in positional.items() if value is not None} | kwargs
        )

    @model_validator(mode="after")
    def _validate_search_space(self) -> Self:
        if self.model.tags.is_trained:
            raise SpecError("a pretrained model cannot be tuned, since it is not refitted", "tune")
        if not (space := self._resolved_space):
            raise SpecError(f"name the keys to search; {self.family} has no default space", "tune")
        if self.tune is not True:
            base_values = {key: list_boundary_values(values)[0] for key, values in space.items()}
            with prefix_error_key("tune"):
                for key, values in space.items():
                    for value in list_boundary_values(values)[:100]:
                        self.model.copy_with_params(base_values | {key: value})
        return self

    @cached_property
    def _resolved_space(self) -> SearchSpace:
        """`tune`, or else the kind's default space without the keys that the user set."""
        if self.tune is not True:
            return dict(self.tune)
        return parse_search_space(
            {
                key: values
                for key, values in self.model.search_space.items()
                if key not in self.model.model_fields_set
            }
        )

    def _is_integer_range(self, key: str) -> bool:
        """Return whether `key` has a range that samples integers.

        The types of the bounds are not enough: users write 1e3 for an integer, and 1 for 1.0.
        """
        values = self._resolved_space[key]
        if not isinstance(values, dict) or any(end % 1 for end in list_boundary_values(values)):
            return False
        try:
            self.model.copy_with_params({key: values["low"] + 0.5})
        except SpecError:
            return True
        default = self.model.get_params().get(key.removeprefix("params."))
        return not any(
            isinstance(value, float) for value in (default, *list_boundary_values(values))
        )

    def _iter_candidates(self, seed: int, sample_count: int) -> Iterator[tuple[Model, JsonObject]]:
        """Yield up to `trials` valid models, each with its values of the searched keys."""
        space, is_default_space = self._resolved_space, self.tune is True

        def iter_valid_candidates() -> Iterator[tuple[Model, JsonObject]]:
            if is_default_space:
                yield self.model, {key: self.model.get_params()[key] for key in space}
            integer_keys = set(filter(self._is_integer_range, space))
            # A default space is oversampled, since candidates above the cost limit are discarded.
            trial_count = self.trials * (10 if is_default_space else 1)
            for values in sample_candidates(space, integer_keys, trial_count, seed):
                with suppress(SpecError):  # individually valid values may be invalid together
                    model = self.model.copy_with_params(values)
                    if model.is_within_cost_limit(sample_count) or not is_default_space:
                        yield model, to_json_value(values)

        return islice(iter_valid_candidates(), self.trials)

    def fit(self, request: FitRequest) -> FitResult:
        candidates = [
            Candidate(model, {key.removeprefix("params."): value for key, value in values.items()})
            for model, values in self._iter_candidates(request.seed, len(request.y))
            if not model.get_skip_reason(
                request.backend, len(request.y), request.encoded_input_count
            )
        ]
        return SuccessiveHalving(request, self.select, self.search_samples).fit_best_candidate(
            candidates
        )

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        reason = self.model.get_skip_reason(backend, sample_count, input_count)
        are_all_skipped = reason and all(
            model.get_skip_reason(backend, sample_count, input_count)
            for model, _ in self._iter_candidates(0, sample_count)
        )
        return reason if are_all_skipped else None

    def get_params(self) -> JsonObject:
        return self.model.get_params() | self._search_config

    def to_config(self) -> JsonObject:
        return self.model.to_config() | self._search_config

    @property
    def _search_config(self) -> JsonObject:
        space = {
            f"tune.{key}": to_json_value(values) for key, values in self._resolved_space.items()
        }
        return space | {key: getattr(self, key) for key in ("trials", "select", "search_samples")}

    # The remaining members delegate to the wrapped model.

    @property
    def label(self) -> str:
        return self.name or f"tuned {self.model.label}"

    @property
    def family(self) -> str:
        return f"tuned {self.model.family}"

    @property
    def is_self_contained(self) -> bool:
        return self.model.is_self_contained

    @property
    def tags(self) -> ModelTags:
        return replace(
            self.model.tags,
            backends=self.model.get_supported_backends(),
            is_search=True,
            # Each candidate is fitted inside its own input wrappers.
            accepts_dataframe=True,
            input_scale="raw",
            uses_category_effects=False,
        )

    def get_worker_backend(self, backend: BackendName) -> BackendName:
        return self.model.get_worker_backend(backend)

    def load_code(self) -> None:
        self.model.load_code()
