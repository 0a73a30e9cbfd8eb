"""The execution of a job: draw the samples, fit the model and score each output."""

import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import isfinite
from typing import Any, NamedTuple, TypedDict

import numpy as np

from ...backends.fitting import FitOutcome, fit_model, fit_stack
from ...backends.interfaces import FitRequest, FitResult
from ...backends.models.base import Model
from ...backends.registry import require_device
from ...backends.uncertainty.calibration_residuals import CalibrationData, collect_calibration_data
from ...backends.uncertainty.prediction_intervals import PredictionIntervals
from ...backends.uncertainty.trust import TrustModel
from ...core.arrays import Array, infer_dtype
from ...core.code_fingerprints import compute_code_digests
from ...core.dates import format_decimal_years
from ...core.errors import Diverged
from ...core.fingerprints import compute_fingerprint
from ...core.samples import Samples, ScoringOptions
from ...core.timer import Duration
from ...core.tracebacks import format_user_traceback
from ...results.metrics.evaluation import Evaluation, UncertaintyEstimates
from ...results.run_record import RunRecord
from ...results.storage.result_set import pack_figure_data
from ..simulators.calls import call_target
from ..tasks.sources import Source
from .calibration import SpeedCalibrator
from .figure_data import capture_figure_data
from .job import Job, JobResult, SimulatorCall, WorkItem
from .library_settings import apply_library_settings

_speed_calibrator = SpeedCalibrator()
# Unpickle a target once, or a random generator that it captures would restart on every call.
_load_target = lru_cache(1)(pickle.loads)


class _RunFields(TypedDict, total=False):
    """The fields of `RunRecord` that neither `Evaluation` nor `FitMetadata` provides."""

    calibration_seconds: float
    parameters: int | None
    dtype: str | None  # inferred from the predictions, if user code declares none
    refit_failure: str | None

    # Only seed 0 has these.
    code_fingerprint: str | None
    formula: str | None
    kinks: list[float] | None
    worst_error: float | None
    worst_inputs: dict[str, float | str]


def execute_job(job: WorkItem, startup_duration: Duration | None = None) -> JobResult:
    """Execute `job` in this process, and convert any exception into a failed result.

    `startup_duration` is the worker's startup time, which its first job counts as setup time.
    """
    if job.worker_key.code_directory and job.worker_key.code_directory not in sys.path:
        sys.path.insert(0, job.worker_key.code_directory)

    def execute() -> JobResult:
        with apply_library_settings(job.library_settings):
            if isinstance(job, SimulatorCall):
                return JobResult(
                    "ok", call_result=call_target(_load_target(job.pickled_target), job.request)
                )
            return _fit_and_score_stack(job) if job.stack else fit_and_score(job, startup_duration)

    return _convert_exceptions(execute)


def _convert_exceptions(execute: Callable[[], JobResult]) -> JobResult:
    try:
        return execute()
    except Diverged as error:
        return JobResult(
            "diverged", reason=f"{error}; try a lower learning_rate, or standardize = true"
        )
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # such as sys.exit() or pytest.skip() in a model
        return JobResult("error", reason=format_user_traceback(error))


class _FitInputs(NamedTuple):
    model: Model
    source: Source
    samples: Samples
    request: FitRequest


def fit_and_score(job: Job, startup_duration: Duration | None = None) -> JobResult:
    """Fit the job's model, and return a run for each output. Exceptions propagate."""
    start = Duration.read_clocks()
    model = _load_model(job)
    load_duration = Duration.measure_since(start) + (startup_duration or Duration())
    return _score_fit(job, _prepare_inputs(job, model), load_duration)


def _fit_and_score_stack(stack_job: Job) -> JobResult:
    """Train all seeds of `stack_job` together, and score each separately."""
    model, jobs = _load_model(stack_job), list(map(stack_job.select_seed, stack_job.seeds))
    all_inputs = [_prepare_inputs(job, model) for job in jobs]
    fits = fit_stack(model, [inputs.request for inputs in all_inputs])
    seed_results = [
        _convert_exceptions(partial(_score_fit, job, inputs, Duration(), fit))
        for job, inputs, fit in zip(jobs, all_inputs, fits, strict=True)
    ]
    return JobResult("ok", seed_results=seed_results)


def _load_model(job: Job) -> Model:
    require_device(job.worker_key.device, initialize=True)
    return pickle.loads(job.model) if isinstance(job.model, bytes) else job.model


def _prepare_inputs(job: Job, model: Model) -> _FitInputs:
    source = job.source
    assert not isinstance(source, str)
    draw_samples = source.draw_for_trained_model if model.tags.is_trained else source.draw_samples
    samples = draw_samples(job.seed)
    request = source.build_fit_request(job.backend, samples.train, samples.groups, job.seed)
    request = replace(request, record_snapshots=job.with_figure_data, device=job.worker_key.device)
    return _FitInputs(model, source, samples, request)


def _score_fit(
    job: Job, inputs: _FitInputs, load_duration: Duration, stacked_fit: FitResult | None = None
) -> JobResult:
    """Fit the model unless `stacked_fit` is given, and score it."""
    model, source, samples, request = inputs
    fields = _RunFields(code_fingerprint=_fingerprint_model_code(model)) if job.seed == 0 else {}
    start = Duration.read_clocks()
    with fit_model(model, request, stacked_fit) as outcome:
        if not stacked_fit:
            fit_seconds = Duration.measure_since(start).wall
            fields["calibration_seconds"] = _speed_calibrator.measure_around_fit(fit_seconds)
        has_intervals = job.scoring.interval and not model.tags.is_trained
        calibrations = (
            collect_calibration_data(model, request, outcome.model) if has_intervals else []
        )
        outcome = outcome._replace(setup_duration=load_duration + outcome.setup_duration)
        return _score_outputs(job, model, source, samples, outcome, calibrations, fields)


def _score_outputs(
    job: Job,
    model: Model,
    source: Source,
    samples: Samples,
    outcome: FitOutcome,
    calibrations: Sequence[CalibrationData],
    shared_fields: _RunFields,
) -> JobResult:
    """Score each output. `calibrations` is empty if the job has no prediction intervals."""
    runs, figure_data = [], []
    predictions = outcome.train_predictions
    for index in range(len(source.outputs)):
        fitted = outcome.model.select_output(index)
        evaluation = Evaluation(
            partial(_predict_from_source_scale, fitted, source),
            samples.select_output(index),
            None if predictions is None else predictions.reshape(len(predictions), -1)[:, index],
            outcome.model.duration,
            outcome.setup_duration,
            job.scoring.horizon_tolerance,
        )
        fields: _RunFields = {**shared_fields, "parameters": fitted.parameter_count}
        if not (model.is_self_contained or fitted.metadata.dtype):
            fields["dtype"] = infer_dtype(evaluation.train.predictions)
        if calibrations:
            intervals = PredictionIntervals(fitted, calibrations[index])
            evaluation.score_intervals(_build_uncertainty_estimates(intervals, source, job.scoring))
            fields["refit_failure"] = calibrations[index].refit_error
        if job.seed == 0:
            fields |= _extract_formula_and_kinks(fitted, source)
            fields |= _find_worst_point(evaluation, source)
        runs.append(
            RunRecord.from_evaluation(
                job.seed,
                evaluation,
                **{**fitted.metadata.choices, **vars(fitted.metadata), **fields},
            )
        )
        if job.with_figure_data:
            arrays = capture_figure_data(
                _wrap_for_source_scale(source, fitted),
                source.select_output(index),
                evaluation,
                job.seed,
            )
            figure_data.append(pack_figure_data(arrays))
    return JobResult("ok", runs, figure_data=figure_data)


def _fingerprint_model_code(model: Model) -> str | None:
    if model.is_self_contained:
        return None
    model.load_code()
    return compute_fingerprint(compute_code_digests([type(model), model.get_identifying_fields()]))


def _predict_from_source_scale(fitted: FitResult, source: Source, x: Any) -> Array:
    return fitted.predict(source.to_original_scale(x))


def _build_uncertainty_estimates(
    intervals: PredictionIntervals, source: Source, scoring: ScoringOptions
) -> UncertaintyEstimates:
    assert scoring.interval
    level = scoring.interval
    return UncertaintyEstimates(
        level,
        lambda x: intervals.compute_bounds(source.to_original_scale(x), level),
        lambda x: intervals.locate_rows(source.to_original_scale(x)).distances,
        *TrustModel(intervals, scoring.horizon_tolerance).estimate_horizon(),
    )


def _find_worst_point(evaluation: Evaluation, source: Source) -> _RunFields:
    """Return the maximum error in range, and its inputs as JSON values on their original scale."""
    row, error = evaluation.find_max_error_in_range()
    row = source.to_original_scale(row)
    values = row[0].tolist() if isinstance(row, np.ndarray) else row.iloc[0].tolist()
    inputs = {
        name: value if isinstance(value, float) and isfinite(value) else str(value)
        for name, value in zip(source.variables, values, strict=True)
    }
    for name, time_zone in source.schema.time_zones.items() if isinstance(row, np.ndarray) else ():
        inputs[name] = format_decimal_years(np.array([inputs[name]]), time_zone)[0]
    return {"worst_error": error, "worst_inputs": inputs}


def _wrap_for_source_scale(source: Source, fitted: FitResult) -> FitResult:
    """Return a version of `fitted` that takes `log` inputs on the scale that `source` stores."""
    if source.is_table or not source.log_mask:
        return fitted
    if fitted.log_mask:
        return replace(fitted, log_mask=())
    return FitResult(partial(_predict_from_source_scale, fitted, source), fitted.native, None)


def _extract_formula_and_kinks(fitted: FitResult, source: Source) -> _RunFields:
    decomposition = fitted.decomposition
    can_find_kinks = (fitted.parameter_count or 0) <= 20_000 and not fitted.log_mask
    kinks = decomposition.find_kinks() if decomposition and can_find_kinks else None
    return {
        "formula": fitted.format_formula(source.formula_names),
        "kinks": None if kinks is None else kinks.tolist(),
    }
