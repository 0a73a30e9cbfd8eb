"""Converting a task's columns to the input tensors that a network declares."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from ...core.columns import Column, factorize_column, is_categorical, to_float_array
from ...core.errors import ModelError
from ..binding import are_placeholders, bind_inputs


class TensorSpec(NamedTuple):
    """The name, dtype and shape of one network input."""

    name: str
    dtype: str  # NumPy's name, with "object" for text
    row_shape: tuple[int | None, ...]  # without the batch axis; None is any length

    @property
    def column_count(self) -> int | None:
        """The number of columns that the input takes, or None if that is not fixed."""
        return None if None in self.row_shape else prod(filter(None, self.row_shape))


def make_tensors(x: Any, variables: Sequence[str], specs: Sequence[TensorSpec]) -> list[Any]:
    """Return an array for each spec. One wide input takes every column; others bind by name."""
    columns = list(x.T) if isinstance(x, np.ndarray) else [x[name] for name in variables]
    tensors = []
    for spec, indices in zip(specs, _assign_columns(specs, variables), strict=True):
        values = np.column_stack([_convert_column(columns[i], variables[i], spec) for i in indices])
        tensors.append(values.reshape(len(x), *spec.row_shape) if spec.column_count else values)
    return tensors


def predict_in_fixed_batches(
    predict: Callable[[Any], dict[str, Any]], row_count: int, batch_size: int
) -> dict[str, Any]:
    """Call `predict` with row indices, for a model that was exported with one batch size."""
    batch_count = ceil(row_count / batch_size)
    batches = np.resize(np.arange(row_count), (batch_count, batch_size))  # pads the last batch
    results = [predict(indices) for indices in batches]
    padded_outputs = {
        name: np.concatenate([np.reshape(result[name], (batch_size, -1)) for result in results])
        for name in results[0]
    }
    return {name: values[:row_count] for name, values in padded_outputs.items()}


def _assign_columns(specs: Sequence[TensorSpec], variables: Sequence[str]) -> list[Sequence[int]]:
    """Return, for each of `specs`, the indices of the `variables` that it takes."""
    names, widths = [spec.name for spec in specs], [spec.column_count or 1 for spec in specs]
    if len(specs) == 1 and specs[0].column_count in (None, len(variables)):
        return [range(len(variables))]
    if max(widths) == 1:
        return [[index] for index in bind_inputs(names, variables)]
    if are_placeholders(names) and sum(widths) == len(variables):
        return [range(*bounds) for bounds in pairwise(accumulate(widths, initial=0))]
    raise ModelError(
        f"the model's inputs and their widths are {dict(zip(names, widths, strict=True))}, and the "
        f"task's inputs are {list(variables)}; wrap the model in a function"
    )


def _convert_column(column: Column, name: str, spec: TensorSpec) -> Any:
    prefix = f"the model's input {spec.name!r} is {spec.dtype}, but column {name!r} holds"
    if isinstance(column, np.ndarray):
        numbers = column
    elif spec.dtype == "object":
        codes, labels = factorize_column(column)
        return np.array(labels, object)[codes]
    elif column.dtype.kind in "Mm":
        raise ModelError(f"{prefix} dates or durations; convert it to the model's own unit")
    elif is_categorical(column) and any(isinstance(value, str) for value in column.unique()):
        raise ModelError(f"{prefix} categories; wrap the model in a function that encodes them")
    else:
        numbers = to_float_array(column)
    with np.errstate(all="ignore"):
        converted = numbers.astype(spec.dtype)
    if converted.dtype.kind in "iub" and (is_lossy := converted != numbers).any():
        raise ModelError(f"{prefix} {numbers[is_lossy][0]:g}")
    return converted
