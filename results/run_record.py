"""The record of one case fitted with one seed."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from ..core.json_types import JsonObject
from ..core.timer import Duration
from .metrics.evaluation import Evaluation
from .metrics.metric import Metric, PrecisionContext
from .metrics.registry import FIT_SECONDS, INTERPOLATION_RMSE, METRICS

NonNegativeFloat = Annotated[float, Field(ge=0, lt=1e300)]


class Record(BaseModel):
    """The base class of serialized records. It rejects NaN and infinity, which JSON lacks."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class RunRecord(Record):
    """The metrics and metadata of one case fitted with one seed.

    Its serialized form is flat: each item of `metrics` and `choices` is a top-level key.
    """

    model_config = ConfigDict(frozen=True)

    seed: int
    metrics: dict[str, NonNegativeFloat | None]
    choices: JsonObject  # hyperparameters that the fit selected, such as a degree
    chosen: str | JsonObject | None = None  # the model name or parameters that a search selected
    horizon_direction: str | None = None
    horizons: dict[str, float] = Field(default_factory=dict)  # by direction, such as "x+"
    estimate_is_lower_bound: bool = False  # refers to the metric `estimated_horizon`
    refit_failure: str | None = None  # why some prediction intervals are infinite
    worst_error: NonNegativeFloat | None = None  # the maximum in range, including the corners
    worst_inputs: dict[str, float | str] = Field(default_factory=dict)
    parameters: int | None = None
    formula: str | None = None
    kinks: list[float] | None = None
    views: str | None = None  # the figure data's name in a `FigureDataStore`

    # Reference values for interpreting the metrics.
    errors_of_mean: dict[str, float] = Field(default_factory=dict)  # of the mean predictor
    target_rms: float = 0.0
    target_spread: float = 1.0
    outside_rms: float = 0.0
    dtype: str | None = None
    standardized: bool = False
    code_fingerprint: str | None = None  # of a user-defined model; set on the first seed only

    # Timing details for the gate. The times in `metrics` are wall times.
    cpu: str | None = None
    gpu: str | None = None  # set if the model trained on one
    calibration_seconds: NonNegativeFloat | None = None
    cpu_seconds: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    waiting_seconds: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    reused: bool = False
    asks_for_threads: bool = False

    @classmethod
    def from_evaluation(cls, seed: int, evaluation: Evaluation, **metadata: Any) -> Self:
        """Compute every metric from `evaluation`. `metadata` holds other fields and choices."""
        values = {key: metric.compute(evaluation) for key, metric in METRICS.items()}
        durations = {key: value for key, value in values.items() if isinstance(value, Duration)}
        horizon, uncertainty = evaluation.horizon, evaluation.uncertainty
        fields = {
            "seed": seed,
            "horizon_direction": horizon and horizon.direction,
            "horizons": horizon.distance_by_direction if horizon else {},
            "estimate_is_lower_bound": bool(uncertainty and uncertainty.horizon_is_lower_bound),
            "errors_of_mean": {
                key: error
                for key, metric in METRICS.items()
                if metric.mean_predictor_error
                if (error := metric.mean_predictor_error(evaluation)) is not None
            },
            "target_rms": evaluation.train.target_rms,
            "target_spread": evaluation.target_std,
            "outside_rms": evaluation.outside.target_rms if evaluation.outside else 0.0,
            "cpu_seconds": {key: duration.cpu for key, duration in durations.items()},
            "waiting_seconds": {
                key: duration.waiting
                for key, duration in durations.items()
                if duration.waiting is not None
            },
        }
        wall_seconds = {key: duration.wall for key, duration in durations.items()}
        return cls.model_validate(metadata | values | wall_seconds | fields)

    def get_metric_value(self, metric: Metric) -> float | None:
        """Return the value of `metric`, or None if it does not apply to this run."""
        return self.metrics.get(metric.key)

    @property
    def hardware(self) -> str | None:
        """The CPU model, and any GPU model. Times are comparable only if this is equal."""
        return f"{self.cpu} with {self.gpu}" if self.gpu else self.cpu

    def remove_times(self) -> RunRecord:
        """Return a copy without times, for a fit that shared its computation with others."""
        metrics = {
            key: None if METRICS[key].is_time else value for key, value in self.metrics.items()
        }
        times: dict[str, Any] = {
            "calibration_seconds": None,
            "cpu_seconds": {},
            "waiting_seconds": {},
        }
        return self.model_copy(update={"metrics": metrics, **times})

    @property
    def is_parallel(self) -> bool:
        """Whether the model requested multiple threads, or its CPU time shows that it used them."""
        cpu_seconds = self.cpu_seconds.get(FIT_SECONDS.key, 0)
        wall_seconds = self.get_metric_value(FIT_SECONDS) or 0
        return self.asks_for_threads or cpu_seconds > 1.2 * wall_seconds + 0.02

    def compute_precision_floor(self, metric: Metric) -> float:
        """Return the value below which `metric` is round-off error."""
        context = PrecisionContext(
            target_rms=self.target_rms,
            target_std=self.target_spread,
            outside_rms=self.outside_rms,
            inside_rmse=self.get_metric_value(INTERPOLATION_RMSE),
            dtype=self.dtype,
            is_standardized=self.standardized,
        )
        return metric.precision_floor(context)

    @model_validator(mode="before")
    @classmethod
    def _from_flat_dict(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        return {key: value for key, value in data.items() if key in fields} | {
            "metrics": {key: data.get(key) for key in METRICS},
            "choices": {key: data[key] for key in data if key not in fields and key not in METRICS},
        }

    @model_serializer
    def to_flat_dict(self) -> dict[str, Any]:
        """Return the serialized form, which omits most fields that are None, false or empty."""
        fields = {
            key: value
            for key, value in self
            if key != "metrics" and value not in (None, {}) and value is not False
        }
        return {
            "seed": self.seed,
            **self.metrics,
            "horizon_direction": None,
            "parameters": None,
            **fields.pop("choices", {}),
            **fields,
        }
