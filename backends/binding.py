"""Binding a model's inputs and outputs to a task's, by name or else by position."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ..core.errors import ModelError
from ..core.name_matching import MODEL_RULES, AmbiguousNameError, match_names

# Default names that libraries generate for unnamed inputs and outputs.
_PLACEHOLDER_PATTERN = re.compile(r"(Column|dense|input_layer|keras_tensor|output)?[_\d]*")


@dataclass(frozen=True)
class OutputNames:
    """The names of a task's outputs, and of the table columns that it does not use."""

    targets: tuple[str, ...] = ()  # empty for a function with one output
    other_columns: tuple[str, ...] = ()  # table columns that are neither input nor target


def are_placeholders(names: Sequence[str]) -> bool:
    """Return whether every name is a library's default, and so identifies nothing."""
    return all(map(_PLACEHOLDER_PATTERN.fullmatch, names))


def bind_inputs(model_inputs: Sequence[str], variables: Sequence[str]) -> list[int]:
    """Return the index among the task's `variables` of each of the model's inputs."""
    return _bind_names(
        model_inputs,
        variables,
        f"the model's inputs are {list(model_inputs)}, and the task's are {list(variables)}",
    )


def bind_targets(targets: Sequence[str], model_outputs: Sequence[str]) -> list[int]:
    """Return the index among the model's outputs of each of the task's `targets`."""
    return _bind_names(
        targets,
        model_outputs,
        f"the model's outputs are {list(model_outputs)}, and the task's are {list(targets)}",
    )


def select_outputs(prediction: Any, names: OutputNames) -> Any:
    """Select the task's outputs from a DataFrame, dict or named tuple. Pass other types through."""
    if hasattr(prediction, "_asdict"):
        prediction = prediction._asdict()
    if isinstance(prediction, Mapping):
        keys = list(prediction)
    elif names.targets and hasattr(prediction, "columns"):
        keys = list(prediction.columns)
    else:
        return prediction
    indices = _bind_outputs(tuple(map(str, keys)), names)
    columns = [np.asarray(prediction[keys[index]]) for index in indices]
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


@lru_cache(64)
def _bind_outputs(model_outputs: tuple[str, ...], names: OutputNames) -> list[int]:
    # Exporters name a single output arbitrarily, so only another column's name is a mismatch.
    if len(model_outputs) == 1 and model_outputs[0] not in set(names.other_columns) - {"y", "Y"}:
        return [0]
    if not names.targets:
        return list(range(len(model_outputs))) if are_placeholders(model_outputs) else [0]
    return bind_targets(names.targets, model_outputs)


def _bind_names(names: Sequence[str], available: Sequence[str], context: str) -> list[int]:
    try:
        indices = match_names(names, available, MODEL_RULES)
    except AmbiguousNameError as error:
        raise ModelError(f"there is no unique match ({error}): {context}") from None
    if (
        not indices
        and len(names) == len(available)
        and (are_placeholders(names) or are_placeholders(available))
    ):
        return list(range(len(names)))
    if unmatched := [name for name in names if name not in indices]:
        raise ModelError(
            f"{unmatched[0]!r} has no match: {context}. Rename one side, or wrap the model in "
            "a function"
        )
    return [indices[name] for name in names]
