"""A user's Python function as a target: its calling convention and its results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import MAX_ERROR, Array
from ...core.errors import SpecError
from ...core.imports import FunctionReference, get_callable_name, get_parameters, resolve_function
from ...core.timeouts import TimeLimit
from ...core.tracebacks import format_user_traceback
from ...core.working_directory import preserve_working_directory
from .regions import Region
from .serial_numbers import allocate_serial_number

# This excludes the last bits of a float64, which may differ between machines that share a cache.
_DEFAULT_SIGNIFICANT_DIGITS = 12

NON_FINITE_MESSAGE = "the value is not finite, or is too large to square"

PointKey = tuple[str, ...]


class CallResult(NamedTuple):
    """The result of calling a target at one point."""

    values: dict[str, float]  # by output name ("" for a single output); empty if the call failed
    failure: str = ""  # a one-line summary, followed by any traceback
    used_arrays: bool = False  # the function was given arrays of one element


@dataclass(frozen=True)
class PythonTarget:
    """A function with one argument per variable, which returns a number or a dict of them."""

    function: Callable[..., Any]
    variables: tuple[str, ...]  # all of the task's inputs
    positional_names: tuple[str, ...]
    keyword_names: tuple[str, ...]
    directory: str | None = None  # from which a worker imports the function's module
    significant_digits: int = _DEFAULT_SIGNIFICANT_DIGITS  # that distinguish two points
    train_widths: tuple[float, ...] = ()  # of the training region
    time_limit: TimeLimit | None = field(default=None, compare=False)  # for calls in this process
    serial_number: int = field(default_factory=allocate_serial_number, compare=False)

    @classmethod
    def from_callable(
        cls, target: Callable[..., Any], declared_variables: Sequence[str]
    ) -> PythonTarget:
        """Wrap `target`. Its variables are `declared_variables` and its required parameters."""
        function = resolve_function(target)
        try:
            parameters = list(get_parameters(function).values())
        except ValueError:  # some built-in functions have no signature
            parameters = []
        positional: list[str] = []
        keywords: list[str] = []
        for index, parameter in enumerate(parameters):
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if not is_variadic and (
                parameter.default is parameter.empty or parameter.name in declared_variables
            ):
                is_positional = (
                    index == len(positional) and parameter.kind != parameter.KEYWORD_ONLY
                )
                (positional if is_positional else keywords).append(parameter.name)
        if not (positional or keywords):
            positional = list(declared_variables or ["x"])
        return cls(
            function,
            variables=tuple(dict.fromkeys([*declared_variables, *positional, *keywords])),
            positional_names=tuple(positional),
            keyword_names=tuple(keywords),
            directory=target.directory if isinstance(target, FunctionReference) else None,
        )

    def calibrate_precision(self, region: Region) -> PythonTarget:
        """Return a copy whose `significant_digits` resolve the training `region`.

        A region that is narrow relative to its offset, such as one of timestamps, needs more.
        """
        widths = region.high - region.low
        relative_offsets = np.maximum(np.abs(region.low), np.abs(region.high)) / widths
        digits = np.clip(10 + np.log10(relative_offsets.max()), _DEFAULT_SIGNIFICANT_DIGITS, 17)
        return replace(self, significant_digits=int(digits), train_widths=tuple(widths.tolist()))

    def make_point_key(self, point: Iterable[float]) -> PointKey:
        """Return the rounded coordinates of `point`. Points with equal keys share one call."""
        return tuple(f"{value:.{self.significant_digits}g}" for value in point)

    def call_vectorized(self, x: Array) -> dict[str, Array] | None:
        """Evaluate all rows of `x` in one call, and return the values by output name.

        Return None if the function does not accept arrays, as when it uses `math` or `if`.
        """
        with suppress(Exception, SystemExit):  # a real error recurs in `call_at_point`
            outputs = self._call_function(x.T.copy())
            if all(values.shape in ((len(x),), (len(x), 1)) for values in outputs.values()):
                return {name: values.ravel() for name, values in outputs.items()}
        return None

    def is_pointwise(self, x: Array, outputs: dict[str, Array]) -> bool:
        """Return whether single-point calls reproduce the vectorized `outputs` at rows of `x`.

        A scalar function such as `x / norm([x, y])` accepts arrays, but returns wrong values.
        """
        y = np.column_stack(list(outputs.values()))
        finite_rows = np.flatnonzero(np.isfinite(y).all(axis=1))
        ranked_rows = finite_rows[y[finite_rows, 0].argsort()]
        # Test three quantiles, because `np.max([x, y])` is correct at one extreme.
        rows = {
            ranked_rows[len(ranked_rows) * decile // 10] for decile in (1, 5, 9) if len(ranked_rows)
        }
        tolerance = 1e-6 * np.median(np.abs(y[finite_rows]), axis=0) if rows else 0
        return all(self._matches_single_call(x[row], y[row], tolerance) for row in rows)

    def call_at_point(self, point: Iterable[Any]) -> CallResult:
        """Evaluate one `point`, whose coordinates are numbers or one-element arrays."""
        try:
            outputs = self._call_function(point)
            if invalid_shapes := [array.shape for array in outputs.values() if array.size != 1]:
                raise SpecError(
                    f"returned shape {invalid_shapes[0]} for one point, not a number, or a dict "
                    "of named numbers",
                    "target",
                )
        except (Exception, SystemExit) as error:  # a wrapped script may call `sys.exit`
            return CallResult({}, format_user_traceback(error))
        values = {name: float(array.item()) for name, array in outputs.items()}
        if values and all(abs(value) < MAX_ERROR for value in values.values()):
            return CallResult(values)
        return CallResult({}, NON_FINITE_MESSAGE)

    def _matches_single_call(self, point: Array, expected: Array, tolerance: Any) -> bool:
        def evaluate_point() -> Array:
            return np.ravel(list(self._call_function(point[:, None].copy()).values()))

        with suppress(Exception):  # a function that rejects a single point is vectorized
            actual = evaluate_point()
            if (np.abs(actual - expected) > tolerance + 1e-4 * np.abs(expected)).any():
                # The mismatch proves nothing if the function is stochastic.
                return not np.array_equal(actual, evaluate_point())
        return True

    def _call_function(self, columns: Iterable[Any]) -> dict[str, Array]:
        arguments = dict(zip(self.variables, columns, strict=True))
        time_limit = self.time_limit.enforce() if self.time_limit else nullcontext()
        with preserve_working_directory(), np.errstate(all="ignore"), time_limit:
            result = self.function(
                *(arguments[name] for name in self.positional_names),
                **{name: arguments[name] for name in self.keyword_names},
            )
        outputs = result if isinstance(result, Mapping) else {"": result}
        return {str(name): _to_real_array(values) for name, values in outputs.items()}

    def __str__(self) -> str:
        return get_callable_name(self.function)


def _to_real_array(raw_values: Any) -> Array:
    values = np.asarray(raw_values)
    if np.iscomplexobj(values):
        values = np.where(values.imag == 0, values.real, np.nan)
    return values.astype(np.float64)
