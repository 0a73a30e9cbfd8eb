"""The metric registry, which scoring, reports, storage, the gate and the CLI all read."""

from .metric import NON_FINITE_THRESHOLD, Metric
from .precision_floors import compute_inside_floor, compute_outside_floor

METRICS: dict[str, Metric] = {}


def register_metric(metric: Metric) -> Metric:
    """Add `metric` to `METRICS`, so that it is computed, stored and available to gates."""
    METRICS[metric.key] = metric
    return metric


# fmt: off

TRAIN_RMSE = register_metric(Metric(
    "train_rmse", "train RMSE", "target", "the RMSE against the noisy training targets",
    lambda fit: fit.train.rmse, compute_inside_floor, table_group="further",
    mean_predictor_error=lambda fit: fit.train.mean_predictor_rmse,
))
register_metric(Metric(
    "holdout_rmse", "holdout RMSE", "target",
    "the RMSE on held-out in-range points against noisy targets; the noise is its lower bound",
    lambda fit: fit.holdout and fit.holdout.rmse, compute_inside_floor, table_group="further",
))
INTERPOLATION_RMSE = register_metric(Metric(
    "interpolation_rmse", "interp. RMSE", "target",
    "the RMSE on held-out in-range points against the noise-free target; the primary metric",
    lambda fit: fit.inside and fit.inside.rmse, compute_inside_floor,
    tolerance=0.1, table_group="main",
    mean_predictor_error=lambda fit: fit.inside and fit.inside.mean_predictor_rmse,
))
EXTRAPOLATION_RMSE = register_metric(Metric(
    "extrapolation_rmse", "extrap. RMSE", "target",
    "the RMSE outside the training region against the noise-free target",
    lambda fit: fit.outside and fit.outside.rmse, compute_outside_floor,
    tolerance=0.1, table_group="main",
    mean_predictor_error=lambda fit: fit.outside and fit.outside.mean_predictor_rmse,
))
INTERPOLATION_NRMSE = register_metric(Metric(
    "interpolation_nrmse", "interp. NRMSE", "ratio",
    "the interpolation RMSE over the target's in-range standard deviation; comparable across tasks",
    lambda fit: fit.inside and fit.inside.normalize_rmse(fit.target_std),
    lambda context: compute_inside_floor(context) / context.target_std,
))
EXTRAPOLATION_NRMSE = register_metric(Metric(
    "extrapolation_nrmse", "extrap. NRMSE", "ratio",
    "the extrapolation RMSE over the target's in-range standard deviation",
    lambda fit: fit.outside and fit.outside.normalize_rmse(fit.target_std),
    lambda context: compute_outside_floor(context) / context.target_std,
))
register_metric(Metric(
    "extrapolation_relative_error", "extrap. relative", "ratio",
    "the extrapolation RMSE over the target's RMS at the same points",
    lambda fit: fit.outside and fit.outside.normalize_rmse(fit.outside.target_rms),
    lambda context: compute_outside_floor(context) / (context.outside_rms or 1),
    table_group="further",
))
register_metric(Metric(
    "interpolation_max_error", "interp. max", "target", "the maximum absolute error in range",
    lambda fit: fit.inside and fit.inside.max_error, compute_inside_floor, table_group="further",
))
register_metric(Metric(
    "extrapolation_max_error", "extrap. max", "target",
    "the maximum absolute error outside the training region",
    lambda fit: fit.outside and fit.outside.max_error, compute_outside_floor,
))
HORIZON = register_metric(Metric(
    "horizon", "horizon", "widths",
    "the distance outside the training region up to which the error is within `horizon_tolerance`",
    lambda fit: fit.horizon and fit.horizon.distance, lambda _: 0.01, higher_is_better=True,
    table_group="main", ceiling=10.0, bound_labels=("fails at edge", ">10"),
    tolerance=2.0,  # the horizon is noisy, so only a drop to under a third is a regression
))
FIT_SECONDS = register_metric(Metric(
    "fit_seconds", "fit time", "seconds", "the wall time of training, excluding setup",
    lambda fit: fit.fit_duration, tolerance=0.25, table_group="main",
))
register_metric(Metric(
    "setup_seconds", "set-up", "seconds",
    "the wall time of building and compiling the model, plus imports in a worker's first run",
    lambda fit: fit.fit_duration and fit.setup_duration, table_group="further",
))
register_metric(Metric(
    "predict_seconds", "predict time", "seconds", "the wall time of predicting the in-range points",
    lambda fit: fit.predict_duration, table_group="further",
))

# The remaining metrics apply only to tasks that set `interval`.

_INFINITE_FRACTION = Metric(
    "infinite_share", "infinite", "share",
    "the fraction of in-range prediction intervals that are infinite",
    lambda fit: fit.intervals_inside and fit.intervals_inside.infinite_share, table_group="bars",
)
_INFINITE_FRACTION_OUTSIDE = Metric(
    "extrapolation_infinite_share", "extrap. infinite", "share",
    "the fraction of prediction intervals outside the training region that are infinite",
    lambda fit: fit.intervals_outside and fit.intervals_outside.infinite_share, table_group="bars",
)
register_metric(Metric(
    "coverage", "coverage", "share",
    "the fraction of noisy in-range targets that lie in their prediction interval",
    lambda fit: fit.intervals_inside and fit.intervals_inside.coverage, higher_is_better=True,
    tolerance=0.5, table_group="bars", infinite_fraction_metric=_INFINITE_FRACTION,
))
register_metric(Metric(
    "interval_width", "width", "target", "the median width of the in-range prediction intervals",
    lambda fit: fit.intervals_inside and fit.intervals_inside.median_width, compute_inside_floor,
    table_group="bars", ceiling=NON_FINITE_THRESHOLD, bound_labels=("", "infinite"),
))
register_metric(Metric(
    "interval_score", "score", "target",
    "the mean Winkler score in range: an interval's width, plus 2 / (1 - level) times any miss",
    lambda fit: fit.intervals_inside and fit.intervals_inside.score, compute_inside_floor,
    table_group="bars", ceiling=NON_FINITE_THRESHOLD, bound_labels=("", "infinite"),
))
register_metric(_INFINITE_FRACTION)
register_metric(Metric(
    "extrapolation_coverage", "extrap. coverage", "share",
    "the coverage outside the training region",
    lambda fit: fit.intervals_outside and fit.intervals_outside.coverage, higher_is_better=True,
    tolerance=0.5, table_group="bars", infinite_fraction_metric=_INFINITE_FRACTION_OUTSIDE,
))
register_metric(Metric(
    "extrapolation_interval_width", "extrap. width", "target",
    "the median width of the prediction intervals outside the training region",
    lambda fit: fit.intervals_outside and fit.intervals_outside.median_width, compute_outside_floor,
    table_group="bars", ceiling=NON_FINITE_THRESHOLD, bound_labels=("", "infinite"),
))
register_metric(Metric(
    "extrapolation_interval_score", "extrap. score", "target",
    "the mean Winkler score outside the training region",
    lambda fit: fit.intervals_outside and fit.intervals_outside.score, compute_outside_floor,
    table_group="bars", ceiling=NON_FINITE_THRESHOLD, bound_labels=("", "infinite"),
))
register_metric(_INFINITE_FRACTION_OUTSIDE)
ESTIMATED_HORIZON = register_metric(Metric(
    "estimated_horizon", "est. horizon", "widths",
    "the horizon estimated from the training rows alone; a lower bound if they show no failure",
    lambda fit: fit.uncertainty and fit.uncertainty.horizon, lambda _: 0.01, higher_is_better=True,
    table_group="bars", bound_labels=("fails at edge", ""),
))
