"""`FittedModel`: the return type of `fit`."""

import pickle
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from ...backends.binding import bind_targets
from ...backends.interfaces import FitRequest, FitResult, UnitDecomposition
from ...backends.models.base import Model
from ...backends.neural.training import Scaling
from ...backends.uncertainty.training_support import FailureRegion
from ...backends.uncertainty.trust import TrustModel
from ...core.arrays import Array
from ...core.log_transform import from_log_scale
from ...core.schema import Inputs
from ..execution.pickling import pickle_object
from ..tasks.task import Task
from .interval_cache import IntervalCache


class FittedModel:
    """A trained model that takes and returns values in the task's own units. `fit` makes one.

    It can be saved with `pickle` or `joblib`, and loaded under the same library versions. Loading
    needs neither the task's files nor its simulator. It stores its training rows, which
    prediction intervals require.

    Attributes
    ----------
    variables : tuple of str
        The inputs, in the order of `predict`'s columns.
    outputs : tuple of str
        The output names of a multi-output task, in the order of the predictions' columns.

    Examples
    --------
    >>> import pickle
    >>> from approxbench import Task, fit
    >>> fitted = fit(Task(target="a*b", train=(0, 1)), "poly")
    >>> print(pickle.loads(pickle.dumps(fitted)).predict({"a": [2, 3], "b": 5}).round(6))
    [10. 15.]
    """

    def __init__(
        self,
        fit_result: FitResult,
        task: Task,
        outputs: tuple[str, ...],
        model: Model,
        request: FitRequest,
        failure_region: FailureRegion | None,
    ) -> None:
        self.variables = task.variables
        self.outputs = tuple(filter(None, outputs))
        self._fit_result = fit_result
        self._formula_names = task.source.formula_names
        self._schema = task.source.schema
        self._target_names = request.output_names.targets
        self._interval_cache = IntervalCache(fit_result, model, request)
        self._horizon_tolerance = task.horizon_tolerance
        self._failure_region = failure_region
        self._title = f"{model.label} fitted to {task.label}"

    def __repr__(self) -> str:
        return f"<{self._title}, of {', '.join(self.variables)}>"

    def __getstate__(self) -> bytes:
        # Unlike `pickle.dumps`, this supports lambdas and closures in user code.
        return pickle_object(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    @property
    def native(self) -> Any:
        """The underlying framework object, or a list with one per output or per combined model.

        A network works in the units that `scaling` gives, and a built-in model on the logarithms
        of `log` inputs.
        """
        fits = self._fit_result.per_output_fits or [self._fit_result]
        natives = [(fit.network or fit).native for fit in fits]
        return natives if self._fit_result.per_output_fits else natives[0]

    @property
    def scaling(self) -> tuple[Scaling, Scaling] | None:
        """For a network, the scalings of its inputs and its target, with `apply` and `undo`."""
        return self._fit_result.network.scaling if self._fit_result.network else None

    @property
    def parameters(self) -> int | None:
        """The number of fitted parameters, or None if the model has no such count."""
        return self._fit_result.parameter_count

    @property
    def chosen(self) -> Any:
        """The choice of `auto` or `Tuned`, or a list of choices for separately fitted outputs."""
        choices = [
            fit.metadata.chosen for fit in self._fit_result.per_output_fits if fit.metadata.chosen
        ]
        return self._fit_result.metadata.chosen or choices or None

    @property
    def bias(self) -> float:
        """The constant that an `mlp` adds to the sum of its `contributions`."""
        return self._decomposition.bias

    @overload
    def predict(self, x: Inputs, return_std: Literal[False] = False) -> Array: ...

    @overload
    def predict(self, x: Inputs, return_std: Literal[True]) -> tuple[Array, Array]: ...

    def predict(self, x: Inputs, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict the target.

        Parameters
        ----------
        x : array, dict or DataFrame
            Of shape (n, variables), or (n,) for one variable, or columns by name. Each is converted
            to its training column's type. A row outside the inputs' domains gives NaN.
        return_std : bool
            Also return a `gp`'s predictive standard deviation for a new measurement.

        Returns
        -------
        ndarray of shape (n,), or (n, outputs)
        """
        rows, is_valid = self._convert_inputs(x)
        predictions = _fill_invalid_rows(self._fit_result.predict(rows), is_valid)
        if not return_std:
            return predictions
        if (std := self._fit_result.predict_std(rows)) is None:
            raise ValueError(
                f"return_std=True is unsupported for {self._title}: "
                "only a gp has a predictive standard deviation"
            )
        return predictions, _fill_invalid_rows(std, is_valid)

    def _convert_inputs(self, x: Inputs) -> tuple[Any, NDArray[np.bool_]]:
        """Return the rows that are in the inputs' domains, and their mask over `x`."""
        rows = self._schema.convert_inputs(x)
        is_valid = self._schema.find_valid_rows(rows)
        return rows if is_valid.all() else rows[is_valid], is_valid

    def _predict_columns(self, columns: dict[str, Any], targets: Sequence[str]) -> Array:
        """Predict for `Pretrained`, selecting `targets` by name if both sides have names."""
        predictions = self.predict(columns)
        if not (targets and self._target_names):
            return predictions
        indices = bind_targets(targets, self._target_names)
        return predictions.reshape(len(predictions), -1)[:, indices]

    def predict_interval(self, x: Inputs, level: float = 0.9) -> tuple[Array, Array]:
        """Return the lower and upper bounds of a prediction interval at each row of `x`.

        An interval contains the prediction, and outside the data need not be centered on it. It
        follows uneven noise, widens away from the training rows, and is infinite where those rows
        carry no information. The first call, of this or of `trusted`, makes 5 to 17 refits on
        subsets of the training rows.

        Parameters
        ----------
        x : array, dict or DataFrame
            As for `predict`.
        level : float
            The nominal coverage: the fraction of new measurements inside their intervals.
        """
        if not 0 < level < 1:
            raise ValueError(f"level should be between 0 and 1, such as 0.9; got {level!r}")
        rows, is_valid = self._convert_inputs(x)
        bounds = np.stack([
            intervals.compute_bounds(rows, level)
            for intervals in self._interval_cache.get_intervals()
        ], axis=-1).reshape(2, len(rows), *self._fit_result.output_shape)  # fmt: skip
        return _fill_invalid_rows(bounds[0], is_valid), _fill_invalid_rows(bounds[1], is_valid)

    def trusted(self, x: Inputs) -> NDArray[np.bool_]:
        """Return whether the training rows support the prediction at each row of `x`.

        A row is trusted if it follows the joint distribution of the training inputs, and the
        model's error there is within the task's `horizon_tolerance`, for every output. Error that
        may be noise does not count, so a trusted row can still have a wide interval.
        """
        return np.array([not reason for reason in self.explain_trust(x)], bool)

    def explain_trust(self, x: Inputs) -> list[str]:
        """Return the reason that `trusted` is false for each row of `x`, or an empty string."""
        rows, is_valid = self._convert_inputs(x)
        reasons = np.full(len(rows), "", object)
        if self._failure_region:
            reasons[self._failure_region.contains_points(rows)] = (
                "the nearest simulator call failed"
            )
        for trust_model, output in zip_longest(self._get_trust_models(), self.outputs):
            prefix = f"{output}: " if self._fit_result.output_shape else ""
            new_reasons = trust_model.explain_rows(rows, self.variables)
            is_new = (reasons == "") & (new_reasons != "")
            reasons[is_new] = prefix + new_reasons[is_new]
        all_reasons = np.full(len(is_valid), "an input is outside its domain", object)
        all_reasons[is_valid] = reasons
        return list(all_reasons)

    @property
    def estimated_horizon(self) -> float | None:
        """The trusted distance past the data, in training widths, in every direction and output."""
        horizons = [trust_model.estimate_horizon()[0] for trust_model in self._get_trust_models()]
        return min((horizon for horizon in horizons if horizon is not None), default=None)

    def _get_trust_models(self) -> list[TrustModel]:
        return self._interval_cache.get_trust_models(self._horizon_tolerance)

    def formula(self, output: str | None = None) -> str:
        """Return the model, or its `output`, as a formula with full-precision constants."""
        allowed = self.outputs if self._fit_result.output_shape else (None, *self.outputs)
        if output not in allowed:
            raise ValueError(f"output should be one of {list(allowed)}; got {output!r}")
        fit_result = self._fit_result.select_output(self.outputs.index(output) if output else 0)
        if not (text := fit_result.format_formula(self._formula_names)):
            raise ValueError(
                f"formula() is unsupported for {self._title}: "
                "the model has no closed form, or its formula exceeds the maximum length"
            )
        return text

    def contributions(self, x: Inputs) -> Array:
        """Return the contributions of an `mlp`'s last hidden layer at `x`, of shape (n, units)."""
        rows, is_valid = self._convert_inputs(x)
        return _fill_invalid_rows(
            self._decomposition.compute_contributions(self._fit_result.transform_inputs(rows)),
            is_valid,
        )

    def kinks(self) -> Array:
        """Return the sorted input values at which a one-input ReLU network changes slope."""
        if (kinks := self._decomposition.find_kinks()) is None:
            raise ValueError(f"kinks() requires a ReLU network with one input; got {self._title}")
        return from_log_scale(kinks[:, None], self._fit_result.log_mask)[:, 0]

    @property
    def _decomposition(self) -> UnitDecomposition:
        if not self._fit_result.decomposition:
            raise ValueError(
                f"contributions, bias and kinks require a single-output Mlp; got {self._title}"
            )
        return self._fit_result.decomposition


def _fill_invalid_rows(values: Array, is_valid: NDArray[np.bool_]) -> Array:
    """Expand `values` to one row per element of `is_valid`, with NaN where that is false."""
    if is_valid.all():
        return values
    expanded = np.full((len(is_valid), *values.shape[1:]), np.nan)
    expanded[is_valid] = values
    return expanded
