"""`Source`: the interface through which a run gets its samples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import isfinite
from typing import Any, ClassVar

import numpy as np

from ...backends.binding import OutputNames
from ...backends.interfaces import BackendName, FitRequest
from ...core.arrays import Points
from ...core.columns import to_float_array
from ...core.expressions.parser import make_variable_names
from ...core.json_types import JsonObject
from ...core.log_transform import LogMask, from_log_scale
from ...core.samples import AxisSide, Samples
from ...core.schema import ColumnSchema, Schema
from .regions import Region
from .targets import FormulaTarget


@dataclass(frozen=True)
class Source(ABC):
    """A provider of samples, which depend only on the task and the seed."""

    is_table: ClassVar[bool] = False

    train: Region
    extrapolate: Region | None
    sample_count: int
    # The `log` inputs. Except in a `TableSource`, regions and points hold their logarithms.
    log_mask: LogMask = field(default=(), kw_only=True)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The output names. A single output has the name `""`."""
        return ("",)

    @property
    def output_names(self) -> OutputNames:
        """The names that a model's outputs are matched to."""
        return OutputNames(tuple(filter(None, self.outputs)))

    def select_output(self, index: int) -> Source:
        """Return a source whose `formula` has only the output at `index`, for figures."""
        return self

    def to_original_scale(self, x: Any) -> Any:
        """Convert the sampled points `x` to the scale on which a model receives them."""
        return from_log_scale(x, self.log_mask)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.train.variables

    @property
    def log_variables(self) -> list[str]:
        """The names of the `log` inputs."""
        return [name for name, is_log in zip(self.variables, self.log_mask, strict=False) if is_log]

    @property
    def formula(self) -> FormulaTarget | None:
        """The target if it is a formula, which is cheap to evaluate anywhere; otherwise None."""
        return None

    @property
    def is_self_contained(self) -> bool:
        """Whether `get_identity` fully determines the samples. It is false for a Python target."""
        return True

    @cached_property
    def schema(self) -> Schema:
        """The name and type of each input."""
        return Schema(
            tuple(ColumnSchema(name, is_log=name in self.log_variables) for name in self.variables)
        )

    @property
    def formula_names(self) -> tuple[str, ...]:
        """The variable names as valid identifiers, for use in formulas."""
        return make_variable_names(self.variables)

    def require_encodable(self) -> None:  # noqa: B027 - only a table has non-numeric inputs
        """Raise `SpecError` if an input cannot be encoded as numbers."""

    @property
    def has_test_table(self) -> bool:
        return False

    @property
    def encoded_input_count(self) -> int:
        """The number of numeric input columns after one-hot encoding."""
        return len(self.variables)

    @property
    def content_digest(self) -> str:
        """A digest of all data that runs use. It is empty if the fingerprint covers that data."""
        return ""

    @abstractmethod
    def draw_samples(self, seed: int) -> Samples:
        """Return the training and scoring samples for `seed`."""

    def draw_for_trained_model(self, seed: int) -> Samples:
        """Return the samples for a pretrained model, which needs no holdout split."""
        return self.draw_samples(seed)

    def build_fit_request(
        self, backend: BackendName, train: Points, groups: Any, seed: int
    ) -> FitRequest:
        """Return the request to fit a model to `train` on `backend`."""
        return FitRequest(
            backend,
            self.to_original_scale(train.x),
            train.y,
            seed,
            groups=groups,
            variables=self.variables,
            output_names=self.output_names,
            log_mask=self.log_mask,
            extrapolates=bool(self.extrapolate),
            extrapolation_sides=tuple(self._iter_extrapolation_sides(train.x)),
        )

    def _iter_extrapolation_sides(self, x: Any) -> Iterator[AxisSide]:
        """Yield each side on which `extrapolate` extends beyond `train`.

        Where `train` is unbounded, the extreme value of the training points `x` is its bound.
        """
        outer = self.extrapolate or self.train
        for axis in range(len(self.variables)):
            for sign, train_bound, outer_bound in (
                (-1, self.train.intervals[axis][0][0], outer.intervals[axis][0][0]),
                (1, self.train.intervals[axis][-1][1], outer.intervals[axis][-1][1]),
            ):
                if outer_bound != train_bound and not isfinite(train_bound):
                    column = (
                        x[:, axis] if isinstance(x, np.ndarray) else to_float_array(x.iloc[:, axis])
                    )
                    train_bound = sign * np.fmax.reduce(sign * column)
                if sign * outer_bound > sign * train_bound:
                    yield axis, sign

    def to_config(self) -> JsonObject:
        """Return the task's definition as JSON values."""
        return {
            "variables": list(self.variables),
            "train": self.train.to_json_value(),
            "extrapolate": self.extrapolate.to_json_value() if self.extrapolate else None,
        } | ({"log": self.log_variables} if self.log_variables else {})

    def get_identity(self) -> JsonObject:
        """Return the canonical form of the definition, from which the fingerprint is computed."""
        return self.to_config()

    @property
    def target_name(self) -> str:
        return "y"

    @property
    def family(self) -> str:
        """The name that the tasks of one sweep share."""
        return self.target_name[:80]

    def format_definition(self) -> str:
        """Return the equation that reports show for the task."""
        return f"f({', '.join(self.variables)}) = {self.target_name}"

    def format_description(self) -> str:
        """Return the report's description of the regions and the samples."""
        return ""


@dataclass(frozen=True, eq=False)
class PrecomputedSource(Source):
    """One seed's samples of a Python target, which a worker receives instead of the function."""

    precomputed_samples: Samples
    target_outputs: tuple[str, ...]
    call_summary: str  # the report's note on the target's calls

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.target_outputs

    def draw_samples(self, seed: int) -> Samples:
        return self.precomputed_samples
