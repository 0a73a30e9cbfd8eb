"""Lazy calibration of a fitted model's prediction intervals."""

import pickle
import warnings
from contextlib import suppress
from typing import Any

from ...backends.interfaces import FitRequest, FitResult
from ...backends.models.base import Model
from ...backends.registry import limit_to_one_thread
from ...backends.uncertainty.calibration_residuals import collect_calibration_data
from ...backends.uncertainty.prediction_intervals import PredictionIntervals
from ...backends.uncertainty.trust import TrustModel
from ...core.errors import ModelError
from ..execution.pickling import pickle_object


class IntervalCache:
    """Runs the calibration refits on first use, and caches the resulting intervals."""

    def __init__(self, fit_result: FitResult, model: Model, request: FitRequest) -> None:
        self._fit_result = fit_result
        self._intervals: list[PredictionIntervals] = []
        self._trust_models: list[TrustModel] = []
        self._request = None if model.tags.is_trained else request
        self._model: Model | bytes | None = model if self._request else None
        # A pickled model cannot be mutated before the refits, and loading the cache does not
        # import its code.
        if self._request and not model.is_self_contained:
            with suppress(ModelError):
                self._model = pickle_object(model)

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self._model, Model) and not self._model.is_self_contained:
            self.get_intervals()  # the model is unpicklable, so it cannot be refitted after loading
        return vars(self)

    def get_intervals(self) -> list[PredictionIntervals]:
        """Return the prediction intervals of each output, calibrating them on the first call."""
        if request := self._request:
            model: Any = (
                pickle.loads(self._model) if isinstance(self._model, bytes) else self._model
            )
            model.load_code()
            with limit_to_one_thread(model.get_worker_backend(request.backend)):
                calibrations = collect_calibration_data(model, request, self._fit_result)
            self._intervals = [
                PredictionIntervals(self._fit_result.select_output(index), calibration)
                for index, calibration in enumerate(calibrations)
            ]
            self._model = self._request = None
            if error := next(filter(None, (data.refit_error for data in calibrations)), None):
                warnings.warn(
                    f"a refit failed, so some prediction intervals are infinite: {error}",
                    stacklevel=3,
                )
        if not self._intervals:
            raise ValueError(
                "prediction intervals require refits, and a pretrained model cannot be refitted"
            )
        return self._intervals

    def get_trust_models(self, tolerance: float) -> list[TrustModel]:
        """Return the trust model of each output. `tolerance` must be the same in every call."""
        if not self._trust_models:
            self._trust_models = [TrustModel(item, tolerance) for item in self.get_intervals()]
        return self._trust_models
