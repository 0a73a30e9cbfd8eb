"""Calling a simulator at one point, and the executor interface for batches of calls."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...core.fingerprints import compute_fingerprint
from ...core.seeding import seed_global_rngs
from ..tasks.python_target import NON_FINITE_MESSAGE, CallResult, PythonTarget

type Point = list[float]

# The errors that Python and NumPy raise when code that expects arrays receives a float.
_SCALAR_INPUT_ERROR_PATTERN = re.compile(
    r"(TypeError|IndexError|AttributeError): .*"
    r"(\bfloat(64)?\b(?!\()|0-d|scalar|unsized|too many indices|tuple index)"
)


class CallRequest(NamedTuple):
    """A point to evaluate, and whether to pass its coordinates as arrays."""

    point: Point
    as_arrays: bool | None  # one-element arrays or floats; None until a call has determined which


type ResultCallback = Callable[[CallRequest, CallResult], None]
# An executor consumes a request only when it can start the call, and reports each result at once.
type CallExecutor = Callable[[PythonTarget, Iterable[CallRequest], ResultCallback], None]


def call_target(target: PythonTarget, request: CallRequest) -> CallResult:
    """Call `target`, seeded by the point so that the result is identical in every process."""
    point, as_arrays = request
    with seed_global_rngs(int(compute_fingerprint(target.make_point_key(point))[:8], 16)):
        result = target.call_at_point(np.array(point)[:, None] if as_arrays else point)
    if as_arrays is None and _SCALAR_INPUT_ERROR_PATTERN.match(result.failure):
        array_result = call_target(target, CallRequest(point, as_arrays=True))
        return (
            array_result
            if array_result.values or array_result.failure == NON_FINITE_MESSAGE
            else result
        )
    return result._replace(used_arrays=bool(as_arrays))


def call_in_process(
    target: PythonTarget, requests: Iterable[CallRequest], on_result: ResultCallback
) -> None:
    """Execute `requests` sequentially in this process. This is the default `CallExecutor`."""
    for request in requests:
        on_result(request, call_target(target, request))
