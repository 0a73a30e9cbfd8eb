"""Hashes of definitions and settings that are identical in every process."""

import json
from collections.abc import Set
from enum import Enum
from functools import partial
from hashlib import sha256
from inspect import isroutine
from pathlib import PurePath
from typing import Any

import numpy as np

from .imports import FunctionReference, get_callable_name


def compute_fingerprint(value: object) -> str:
    """Return 16 hexadecimal digits of the SHA-256 hash of the JSON-serializable `value`."""
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def to_json_value(value: Any, name_only_ids: Set[int] = frozenset()) -> Any:
    """Convert a user's setting to a JSON value that contains no memory addresses.

    An object becomes its name and a digest of its state. The digest is omitted if the object's id
    is in `name_only_ids`, which also ends the recursion at reference cycles.
    """
    convert_child = partial(to_json_value, name_only_ids=name_only_ids | {id(value)})
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return float(value) if abs(value) < float("inf") else str(value)
        case _ if id(value) in name_only_ids or isinstance(value, type | FunctionReference):
            return get_callable_name(value)
        case dict():
            return {str(key): convert_child(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [convert_child(item) for item in value]
        case set() | frozenset():
            return sorted(map(convert_child, value), key=str)
        case _ if getattr(value, "shape", None) == ():  # a NumPy scalar
            return convert_child(value.item())
    state = _extract_state(value)
    suffix = f"#{compute_fingerprint(convert_child(state))[:8]}" if state else ""
    return get_callable_name(value) + suffix


def _extract_state(value: Any) -> Any:
    if hasattr(value, "toarray"):  # a sparse matrix
        return [value.shape, *value.nonzero(), value.tocsr().data]
    if hasattr(value, "__array__"):
        array = np.asarray(value.detach() if hasattr(value, "detach") else value)
        if array.dtype.kind not in "fiub":
            return array.astype(str).tolist()
        # Round the mantissas, whose last bits differ between math libraries.
        mantissa, exponent = np.frexp(array.astype(np.float64))
        return [array.shape, sha256(np.ldexp(mantissa.round(11), exponent).tobytes()).hexdigest()]
    if isinstance(value, partial):
        return [value.args, value.keywords] if value.args or value.keywords else None
    if isinstance(value, PurePath | Enum):
        return value.name
    if isinstance(value, bytes | complex | slice):
        return repr(value)
    if isroutine(value):
        return None
    # By scikit-learn's convention, an object stores its constructor's arguments as attributes.
    names = getattr(getattr(type(value).__init__, "__code__", None), "co_varnames", ())
    return {name: item for name, item in getattr(value, "__dict__", {}).items() if name in names}
