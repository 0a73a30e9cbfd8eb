"""The interface of a fit, which takes a `FitRequest` and returns a `FitResult`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Protocol

import numpy as np

from ..core.arrays import Array
from ..core.errors import ModelError
from ..core.expressions.expression import MAX_FORMULA_LENGTH, Expression
from ..core.json_types import JsonObject
from ..core.log_transform import LogMask, to_log_scale
from ..core.samples import AxisSide
from ..core.timer import Duration
from .binding import OutputNames, select_outputs
from .encoding import Encoder

type BackendName = str  # a key of `registry.BACKENDS`
type Device = Literal["cpu", "cuda"]
type Predictor = Callable[[Array], Any]
type FitFunction = Callable[[FitRequest], FitResult]

PREDICTION_BATCH_SIZE = 16_384  # rows; bounds the memory of a wide layer's activations


@dataclass(frozen=True)
class FitRequest:
    """The training data and options of one fit."""

    backend: BackendName
    x: Any  # (samples, inputs): an array, or a DataFrame for a model that accepts one
    y: Array  # (samples,), or (samples, outputs) for several outputs
    seed: int
    record_snapshots: bool = False  # whether to save the model at intermediate training steps
    device: Device = "cpu"  # where Torch networks train
    training_stack: list[Any] | None = None  # if set, it collects networks to train later
    groups: Any = None  # a group ID per sample; no validation split may divide a group
    variables: tuple[str, ...] = ()
    output_names: OutputNames = field(default_factory=OutputNames)
    log_mask: LogMask = ()  # which inputs span decades
    category_blocks: tuple[range, ...] = ()  # the indicator columns of each encoded category
    extrapolates: bool = False  # whether the task has an extrapolation region
    extrapolation_sides: tuple[AxisSide, ...] = ()  # its directions; its extent is withheld
    warm_start_models: Sequence[Any] = ()  # native models fitted to subsets of these rows
    full_fit: FitResult | None = None  # a fit to more rows, whose search result a refit may reuse

    @cached_property
    def encoded_input_count(self) -> int:
        """The number of inputs after one-hot encoding."""
        return (
            int(self.x.shape[1])
            if isinstance(self.x, np.ndarray)
            else Encoder.from_frame(self.x).encoded_input_count
        )

    def select_output(self, index: int) -> FitRequest:
        """Return the single-output request for the output at `index`."""
        names = replace(self.output_names, targets=self.output_names.targets[index : index + 1])
        y = np.ascontiguousarray(self.y[:, index])
        full_fit = self.full_fit and self.full_fit.select_output(index)
        return replace(self, y=y, output_names=names, full_fit=full_fit)

    def select_rows(self, indices: Any) -> FitRequest:
        """Return a request with only the rows at `indices`."""
        x = self.x.take(indices, axis=0)
        x = x if isinstance(x, np.ndarray) else x.reset_index(drop=True)
        groups = None if self.groups is None else self.groups[indices]
        return replace(self, x=x, y=self.y[indices], groups=groups)


@dataclass(frozen=True)
class FitMetadata:
    """What a run records about its fit, apart from the metrics."""

    choices: JsonObject = field(default_factory=dict)  # values that the fit chose, such as a degree
    chosen: str | JsonObject | None = None  # the model name or parameters that a search selected
    dtype: str | None = None  # the dtype that the model computes in, if known
    standardized: bool = False
    asks_for_threads: bool = False
    gpu: str | None = None  # the model of the GPU that it trained on


@dataclass(frozen=True)
class FitResult:
    """A trained model that predicts in the units of its training data. It can be pickled."""

    predictor: Predictor
    native: Any  # the framework's own object; for a network, `network` holds it
    duration: Duration | None  # training only; None for a pretrained model
    parameter_count: int | None = None
    metadata: FitMetadata = field(default_factory=FitMetadata)

    # Optional capabilities. Each takes the same inputs as `predictor`.
    formula_builder: Callable[[Sequence[str]], Expression | None] | None = None
    std_predictor: Predictor | None = None  # the standard deviation of a new measurement
    rival_predictor: Predictor | None = None  # (n, k): other models that the data do not rule out
    decomposition: UnitDecomposition | None = None
    network: TrainedNetwork | None = None

    # Fields that the wrappers and model selection set.
    output_shape: tuple[int, ...] = ()  # the shape of one row's prediction
    encoder: Encoder | None = None  # converts a table's columns to the inputs of `predictor`
    log_mask: LogMask = ()  # which encoded inputs `predictor` takes as logarithms
    per_output_fits: Sequence[FitResult] = ()  # set if each output was fitted separately
    member_fits: Sequence[FitResult] = ()  # set if the model is an ensemble
    selected_model: Any = None  # the model that a search selected
    fold_predictions: Array | None = None  # on `RegionalFolds` of its rows, if the search made them

    @property
    def is_law(self) -> bool:
        """Whether the model is a formula, and the data rule out its rivals."""
        return bool(self.metadata.choices.get("found_law"))

    def predict(self, x: Any) -> Array:
        """Return the predictions for `x` (n, inputs), with shape (n,) or (n, outputs)."""
        return predict_in_batches(self.predictor, self.transform_inputs(x), self.output_shape)

    def predict_std(self, x: Any) -> Array | None:
        """Return the predictive standard deviation, shaped like `predict`, or None if unknown."""
        if self.per_output_fits:
            stds = [self.select_output(i).predict_std(x) for i in range(len(self.per_output_fits))]
            columns = [std for std in stds if std is not None]
            return np.column_stack(columns) if len(columns) == len(stds) else None
        if self.std_predictor is None:
            return None
        return predict_in_batches(self.std_predictor, self.transform_inputs(x), self.output_shape)

    def transform_inputs(self, x: Any) -> Any:
        """Return `x` encoded and log-scaled, as `predictor` expects it."""
        return to_log_scale(self.encoder(x) if self.encoder else x, self.log_mask)

    def select_output(self, index: int) -> FitResult:
        """Return the single-output model for the output at `index`."""
        if self.per_output_fits:
            fit = self.per_output_fits[index]
            metadata = replace(fit.metadata, chosen=self.metadata.chosen or fit.metadata.chosen)
            return replace(fit, encoder=self.encoder or fit.encoder, metadata=metadata)
        if not self.output_shape:
            return self
        return FitResult(
            lambda x: self.predict(x)[:, index],
            self.native,
            None,
            self.parameter_count,
            self.metadata,
        )

    def format_formula(self, variables: Sequence[str]) -> str | None:
        """Return the model as text that can be a task's target, or None if it has no such form."""
        if not self.formula_builder or (self.encoder and self.encoder.category_frequencies):
            return None
        formula = self.formula_builder(variables)
        if formula and any(self.log_mask):
            formula = formula.substitute_variables(
                {
                    name: Expression.from_operation("log10", name)
                    if is_log
                    else Expression.from_value(name)
                    for name, is_log in zip(variables, self.log_mask, strict=True)
                }
            )
        text = str(formula)
        return text if formula and len(text) <= MAX_FORMULA_LENGTH else None


class UnitDecomposition(Protocol):
    """A model that is the sum of its hidden units' contributions and a bias."""

    @property
    def unit_count(self) -> int: ...

    @property
    def bias(self) -> float: ...

    def compute_contributions(self, x: Array) -> Array:
        """Return the (n, units) contributions at `x`. A row's sum plus `bias` is its prediction."""

    def find_kinks(self) -> Array | None:
        """Return the sorted breakpoints of a one-input ReLU network, or None for other networks."""


class TrainedNetwork(Protocol):
    """A network that one of the adapters trained."""

    @property
    def native(self) -> Any: ...

    @property
    def scaling(self) -> Any: ...

    def iter_snapshots(self) -> Iterator[tuple[int, Predictor]]:
        """Yield each snapshot's step count and predictor, which is valid until the next yield."""


def bind_outputs(predictor: Predictor, names: OutputNames) -> Predictor:
    """Wrap `predictor` so that its named outputs are matched to the task's `names`."""
    return partial(_predict_outputs, predictor, names)


def _predict_outputs(predictor: Predictor, names: OutputNames, x: Any) -> Any:
    return select_outputs(predictor(x), names)


def predict_in_batches(predictor: Predictor, x: Array, output_shape: tuple[int, ...] = ()) -> Array:
    """Call `predictor` on batches of `x`, and return float64 values of shape (n, *output_shape)."""
    predictions = np.empty((len(x), *output_shape))
    # Overflow far from the training data shows in the metrics, so it needs no warning.
    with np.errstate(all="ignore"):
        for start in range(0, len(x), PREDICTION_BATCH_SIZE):
            batch = x[start : start + PREDICTION_BATCH_SIZE].copy()  # a model may modify its input
            output = np.asarray(predictor(batch), dtype=np.float64)
            check_output_shape(output.shape, len(batch), output_shape)
            predictions[start : start + len(batch)] = output.reshape(-1, *output_shape)
    return predictions


def check_output_shape(
    shape: Sequence[int], row_count: int, output_shape: tuple[int, ...] = ()
) -> None:
    """Raise `ModelError` unless `shape` holds `row_count` predictions of `output_shape`."""
    allowed = [(row_count, *output_shape)] if output_shape else [(row_count,), (row_count, 1)]
    is_squeezed_row = row_count == 1 and tuple(shape) == output_shape
    if tuple(shape) not in allowed and not is_squeezed_row:
        raise ModelError(
            f"the model returned shape {tuple(shape)} for {row_count} rows; "
            f"it must be {' or '.join(map(str, allowed))}"
        )
