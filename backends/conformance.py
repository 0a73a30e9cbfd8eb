"""`check_model`: conformance checks for the model interface that fitting relies on."""

import json
import pickle
from collections.abc import Iterator
from dataclasses import replace

import cloudpickle
import numpy as np

from ..core.errors import ModelError
from ..core.expressions.parser import parse_formula
from ..core.seeding import make_rng
from .fitting import fit_model
from .interfaces import FitRequest
from .models.base import Model
from .models.coercion import to_model
from .registry import get_unavailable_reason, limit_to_one_thread

_SAMPLE_COUNT = 60


def check_model(model: object, *, input_count: int = 1) -> None:
    """Raise `ModelError` unless the model behaves as its tags declare, on each installed backend.

    The model must have settings that survive JSON and pickling, leave its training data unchanged,
    be deterministic for a given seed, predict each row independently, and be picklable once fitted.
    Unless it is already trained, it must also fit several outputs, a table with categories and
    missing values, and a `log` input.

    Parameters
    ----------
    model : Model, estimator or str
        An instance of the kind to check. Small settings make the check quicker.
    input_count : int
        The number of numeric inputs in the test data.

    Examples
    --------
    >>> from approxbench import Model, ModelTags, check_model
    >>> class Ridge(Model):
    ...     tags = ModelTags(multi_output=True)
    ...     def build_estimator(self, samples, inputs):
    ...         from sklearn import linear_model
    ...         return linear_model.Ridge()
    >>> check_model(Ridge())
    """
    config = to_model(model)
    backends = [
        backend
        for backend in config.get_supported_backends()
        if not (
            get_unavailable_reason(backend)
            or config.get_skip_reason(backend, _SAMPLE_COUNT, input_count)
        )
    ]
    if not backends:
        raise ModelError(
            f"{config.label} has no installed backend that supports {_SAMPLE_COUNT} samples "
            f"and input_count={input_count}"
        )
    for backend in backends:
        for description, request in _make_requests(config, backend, input_count):
            try:
                with limit_to_one_thread(config.get_worker_backend(backend)):
                    _check_fit(config, request)
            except Exception as error:
                raise ModelError(f"{config.label} on {backend}, {description}: {error}") from error


def _make_requests(
    model: Model, backend: str, input_count: int
) -> Iterator[tuple[str, FitRequest]]:
    import pandas as pd

    x = make_rng(0, "conformance").uniform(1, 3, (_SAMPLE_COUNT, input_count))
    y = (x**2).sum(axis=1)
    request = FitRequest(
        backend, x, y, seed=0, variables=tuple(f"x{i}" for i in range(input_count))
    )
    yield "one output", request
    if model.tags.is_trained:
        return
    yield "two outputs", replace(request, y=np.column_stack([y, 50 / y]))
    yield "a log input", replace(request, x=10**x, log_mask=(True,) * input_count)
    if not model.get_skip_reason(backend, _SAMPLE_COUNT, input_count + 2):
        table = pd.DataFrame(x, columns=request.variables).assign(
            category=["a", "b"] * (len(x) // 2)
        )
        table.iloc[::10, 0] = np.nan
        yield "a table", replace(request, x=table, variables=tuple(table))


def _check_fit(model: Model, request: FitRequest) -> None:
    restored: Model = pickle.loads(cloudpickle.dumps(model))
    if json.dumps(restored.to_config()) != json.dumps(model.to_config()):
        raise ModelError("its settings change when it is pickled, and so would its fingerprint")
    x, y = request.x.copy(), request.y.copy()
    with fit_model(model, request) as fit:
        fitted, predictions = fit.model, fit.model.predict(x)
    is_x_unchanged = (
        np.array_equal(x, request.x) if isinstance(x, np.ndarray) else x.equals(request.x)
    )
    if not (is_x_unchanged and np.array_equal(y, request.y)):
        raise ModelError("the fit modified its training data")
    if not np.isfinite(predictions).all():
        raise ModelError("its predictions on the training rows are not all finite")
    if model.tags.multi_output and fitted.per_output_fits:
        raise ModelError("its tags declare multi_output=True, but the joint fit failed")
    if y.ndim > 1 and np.allclose(*predictions.T):
        raise ModelError("it predicts the same values for two different outputs")
    with fit_model(model, replace(request, y=2 * y[::-1], seed=1)) as fit:
        if model.tags.is_trained:
            _require_close(fit.model.predict(x), predictions, "is_trained=True, but other data")
    with fit_model(model, request) as fit:
        _require_close(fit.model.predict(x), predictions, "a second fit with the same seed")
    _require_close(fitted.predict(x[-1:]), predictions[-1:], "a batch of one row")
    _require_close(pickle.loads(cloudpickle.dumps(fitted)).predict(x), predictions, "a pickled fit")
    if model.tags.finds_formula and isinstance(x, np.ndarray) and y.ndim == 1:
        if not (text := fitted.format_formula(request.variables)):
            raise ModelError("its tags declare finds_formula=True, but the fit has no formula")
        values = parse_formula(text)(dict(zip(request.variables, x.T, strict=True)))
        _require_close(values, predictions, "its formula")


def _require_close(actual: object, expected: np.ndarray, description: str) -> None:
    difference = np.abs(actual - expected).max()
    if not difference <= 1e-5 * np.abs(expected).max():  # the tolerance allows for float32
        raise ModelError(f"{description} changes the predictions by {difference:.3g}")
