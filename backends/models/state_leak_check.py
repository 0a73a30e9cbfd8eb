"""Detecting a `train` function that leaks fitted state from one call into the next.

Such a model was trained on other seeds' training rows, which for a table include this seed's
held-out rows. Reusing an object is harmless if each call resets it. So a function that modifies a
persistent model is called again, and is rejected only if its result depends on earlier calls.
"""

import gc
import pickle
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ...core.arrays import Array, compute_rms
from ...core.code_fingerprints import LIBRARY_DIRECTORIES, list_referenced_names
from ...core.errors import ModelError
from ...core.fingerprints import compute_fingerprint, to_json_value
from .. import registry
from ..interfaces import FitRequest, Predictor, predict_in_batches

_MAX_VISITED_OBJECT_COUNT = 2000

_verified_keys: set[object] = set()


class StateLeakDetector:
    """A snapshot of the models that `function` and `params` reference, taken before the call."""

    def __init__(self, function: Callable[..., Any], params: dict[str, Any]) -> None:
        self._roots = [function, params]
        self._cache_key = (
            getattr(function, "__code__", type(function)),
            compute_fingerprint(to_json_value(params)),
        )
        self._initial_states = self._capture_states()

    def has_state_changed(self) -> bool:
        """Return whether a model has changed since the snapshot, unless already verified."""
        return (
            self._cache_key not in _verified_keys and self._capture_states() != self._initial_states
        )

    def require_no_leak(
        self,
        train: Callable[[Array, Array], Predictor],
        first_predictor: Predictor,
        request: FitRequest,
    ) -> Predictor:
        """Call `train` on perturbed targets and then on the real ones, and return the last result.

        Raise `ModelError` unless that result reproduces `first_predictor`.
        """
        x, y = request.x, request.y
        # Used as a decorator, the context manager reseeds the frameworks for each call.
        seeded = registry.seed_frameworks(request.backend, request.seed, for_user_code=True)

        @seeded
        def predict_probe_rows(predictor: Predictor) -> Array:
            return predict_in_batches(predictor, x[:100], y.shape[1:])

        expected = predict_probe_rows(first_predictor)
        perturbed = predict_probe_rows(seeded(train)(x, y[::-1] + y.std()))
        predictor = seeded(train)(x, y)
        tolerance = 1e-6 * y.std() + 1e-12 * compute_rms(y)
        is_reproduced = np.allclose(
            predict_probe_rows(predictor), expected, rtol=0, atol=tolerance, equal_nan=True
        )
        # A warm start that adds no estimators keeps its first fit, which is a leak. A model that
        # is only loaded also ignores the targets, so `warm_start` distinguishes the two.
        has_warm_start = any(
            getattr(model, "warm_start", False) for model in _iter_reachable_models(self._roots)
        )
        if not is_reproduced or (has_warm_start and np.array_equal(perturbed, expected)):
            raise ModelError(
                "train reuses fitted state between calls, which leaks held-out rows into "
                "training; create or clone the model inside train"
            )
        _verified_keys.add(self._cache_key)
        return predictor

    def _capture_states(self) -> dict[int, object]:
        models = () if self._cache_key in _verified_keys else _iter_reachable_models(self._roots)
        return {id(model): _capture_model_state(model) for model in models}


def _capture_model_state(model: Any) -> object:
    if hasattr(type(model), "get_weights"):  # a Keras pickle contains a timestamp
        return [sha256(values.tobytes()).digest() for values in model.get_weights()]
    try:
        return sha256(pickle.dumps(model)).digest()
    except Exception:
        return [id(value) for value in gc.get_referents(*gc.get_referents(model))] + [
            float(weight.detach().sum()) for weight in getattr(model, "parameters", list)()
        ]


def _iter_reachable_models(roots: list[Any]) -> Iterator[Any]:
    """Yield the models reachable through user functions' names, containers, objects and caches."""
    visited_ids, queue = {id(root) for root in roots}, list(roots)
    for node in islice(queue, _MAX_VISITED_OBJECT_COUNT):
        if any(hasattr(type(node), method) for method in ("fit", "state_dict", "get_weights")):
            yield node
            continue
        list_referents = (
            _list_function_referents if type(node) is FunctionType else gc.get_referents
        )
        for referent in list_referents(node):
            if _is_traversable(referent) and id(referent) not in visited_ids:
                visited_ids.add(id(referent))
                queue.append(referent)


def _list_function_referents(function: FunctionType) -> list[Any]:
    referents = [
        function.__closure__,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
    ]
    if function.__code__.co_filename.startswith(LIBRARY_DIRECTORIES):
        return referents
    names = list_referenced_names(function.__code__)
    referents += [function.__globals__.get(name) for name in names]
    namespaces = [vars(value) for value in referents if isinstance(value, ModuleType | type)]
    return referents + [namespace.get(name) for namespace in namespaces for name in names]


def _is_traversable(value: object) -> bool:
    """Return whether `value` is anything but a class, a scalar, or a module or its globals."""
    return not (
        isinstance(value, type | ModuleType | str | float | int)
        or (type(value) is dict and "__builtins__" in value)
    )
