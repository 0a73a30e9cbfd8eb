"""Metric-by-metric comparison of two baseline entries of one case, without side effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log1p
from statistics import median
from typing import Any

import numpy as np
from pydantic import Field

from ...core.arrays import Array
from ...core.json_types import Json
from ..metrics.metric import Metric
from ..metrics.precision_floors import get_round_off
from ..metrics.registry import FIT_SECONDS, METRICS
from ..metrics.significance import LOG_RATIO_EPSILON, TINY
from ..run_record import Record
from .baseline import BaselineEntry
from .classification import MetricComparison, Outcome, classify_change
from .regression import PairedSample
from .timings import (
    RESOLUTION_SECONDS,
    compute_comparable_seconds,
    compute_unexplained_slowdown,
    estimate_load_allowance,
    list_unpaired_seconds,
    match_timings_by_seed,
)

# The t-test's significance level for a whole suite, divided among its cases (Bonferroni
# correction). Each case has about three noisy metrics, and maximizing t over caps triples the false
# positive rate, so random variation fails about 0.3% of suites.
_SUITE_ALPHA = 0.003 / 9
# If a model's settings changed, a change in its metrics is likely, so the test is more sensitive.
_CHANGED_MODEL_ALPHA = 0.05
_MIN_OUTLIER_COUNT, _CHANGED_MODEL_MIN_OUTLIER_COUNT = 5, 3

_FRACTION_OFFSET = 0.05  # added to a fraction or coverage shortfall, so that zero has a logarithm
_DEFAULT_PRECISION_FLOOR = 1e-12  # for format 1 entries in a history, which have no floors
_NOT_IN_BASELINE_MESSAGE = "the baseline does not hold it; record it again"


class ComparisonResult(Record):
    """The result of comparing the case `id` with its baseline entry."""

    id: str
    problems: list[str] = Field(default_factory=list)  # failures other than metric regressions
    metric_comparisons: list[MetricComparison] = Field(default_factory=list)
    differences: list[str] = Field(default_factory=list)  # in versions and model settings
    task_change: str | None = None  # how the task differs from the baseline's, if it does
    is_after_upgrade: bool = False  # the approxbench version differs from the baseline's
    skip_reasons: dict[str, str] = Field(default_factory=dict)  # for each item not compared

    @property
    def failed(self) -> bool:
        """Whether there is a problem or a worse metric. Undecided metrics do not count."""
        return bool(self.problems or self.filter_by_outcome("worse"))

    def filter_by_outcome(self, *outcomes: Outcome) -> list[MetricComparison]:
        """Return the metric comparisons whose outcome is one of `outcomes`."""
        return [change for change in self.metric_comparisons if change.outcome in outcomes]


def compare_entries(
    case_id: str,
    old: BaselineEntry,
    new: BaselineEntry,
    suite_case_count: int,
    *,
    is_nondeterministic: bool = False,
) -> ComparisonResult:
    """Compare each gated metric of `new` with `old`.

    `suite_case_count` is the number of entries in the baseline, so that the result does not depend
    on which tests were selected. Seeds that only `new` has are used if the paired seeds leave a
    metric undecided.
    """
    libraries = old.versions.keys() & new.versions.keys()
    version_changes = list_differences(
        {name: old.versions[name] for name in libraries},
        {name: new.versions[name] for name in libraries},
    )
    result = ComparisonResult(
        id=case_id,
        differences=version_changes + list_differences(old.model_settings, new.model_settings),
        is_after_upgrade=old.versions.get("approxbench") != new.versions.get("approxbench"),
    )
    task_changes = list_differences(old.task_settings, new.task_settings)
    if _has_task_changed(old, new):
        result.task_change = "; ".join(task_changes) or "the target's values differ"
    elif old.task_settings.get("values") != new.task_settings.get("values"):
        result.differences += task_changes
    model_changed = old.model_fingerprint != new.model_fingerprint
    is_same_cpu = set(new.cpus) <= set(old.cpus)
    is_unchanged = has_same_code(old, new) and not (result.differences or result.task_change)
    comparator = _EntryComparator(
        old,
        new,
        alpha=_CHANGED_MODEL_ALPHA if model_changed else _SUITE_ALPHA / suite_case_count,
        min_outlier_count=_CHANGED_MODEL_MIN_OUTLIER_COUNT if model_changed else _MIN_OUTLIER_COUNT,
        is_same_machine=is_same_cpu and not version_changes,
        errors_vary_randomly=is_unchanged and (is_nondeterministic or not is_same_cpu),
        times_vary_randomly=has_same_code(old, new) and not model_changed,
    )
    for key, tolerance in new.resolve_tolerances().items():
        metric = METRICS[key]
        if metric.is_time and not new.times:
            result.skip_reasons[key] = (
                "timed_seeds is 0, or the times are reused from an earlier run"
            )
        elif key not in new.metric_keys:
            if key in new.tolerance:
                result.skip_reasons[key] = "it does not apply to this case"
        elif metric.is_time:
            comparator.add_time_comparison(result, metric, tolerance)
        elif key in old.errors:
            result.metric_comparisons.append(comparator.compare_errors(metric, tolerance))
        else:
            result.skip_reasons[key] = _NOT_IN_BASELINE_MESSAGE
    if new.seed_count < old.seed_count:
        missing_seeds = f"The range of seeds {new.seed_count} to {old.seed_count - 1}"
        result.skip_reasons[missing_seeds] = "the results do not hold them"
    return result


def has_same_code(old: BaselineEntry, new: BaselineEntry) -> bool:
    """Return False if the model's code is known to differ. `old` may have no code fingerprint."""
    return old.code_fingerprint in (None, new.code_fingerprint)


def _has_task_changed(old: BaselineEntry, new: BaselineEntry) -> bool:
    # Adding `interval` to a task changes none of the metrics that its entry already has.
    keys = ["horizon_tolerance", *(["interval"] if "interval" in old.task_settings else [])]
    return old.task_fingerprint != new.task_fingerprint or any(
        old.task_settings.get(key) != new.task_settings.get(key) for key in keys
    )


@dataclass(frozen=True)
class _EntryComparator:
    old: BaselineEntry
    new: BaselineEntry
    alpha: float
    min_outlier_count: int
    is_same_machine: bool
    # The code is unchanged, and there is a known reason for one seed to give different values.
    errors_vary_randomly: bool
    times_vary_randomly: bool

    def compare_errors(self, metric: Metric, tolerance: float) -> MetricComparison:
        """Compare `metric`, which is not a time, allowing the relative change `tolerance`."""
        old_values, new_values = self._get_paired_values(metric.key)
        # Two horizons at the ceiling may be equal by chance, so the primary metric must match too.
        is_equal = [
            np.isclose(*self._get_paired_values(key), rtol=LOG_RATIO_EPSILON, atol=0)
            for key in {metric.key, self.new.primary_metric.key} & self.old.errors.keys()
        ]
        sample = self._build_paired_sample(
            self._to_log_scale(metric, np.array([old_values, new_values])),
            tolerance,
            unchanged_seed_count=int(np.all(is_equal, axis=0).sum()),
        )
        all_new_logs = self._to_log_scale(metric, np.array(self.new.errors[metric.key]))
        medians = median(old_values), median(new_values)
        return classify_change(metric, medians, sample, all_new_logs, self.errors_vary_randomly)

    def add_time_comparison(
        self, result: ComparisonResult, metric: Metric, tolerance: float
    ) -> None:
        """Add to `result` the comparison of the time `metric`, or the reason for skipping it."""
        if not (pairs := match_timings_by_seed(self.old, self.new, metric.key)):
            result.skip_reasons[metric.key] = (
                _NOT_IN_BASELINE_MESSAGE
                if any(map(self.old.get_timings, self.new.times))
                else f"the baseline has no times for this CPU, {' or '.join(self.new.cpus)}"
            )
            return
        seconds = np.array([compute_comparable_seconds(*pair) for pair in pairs]).T.clip(1e-6)
        medians = tuple(np.median(seconds, axis=1).tolist())
        tolerance_under_load = (1 + tolerance) * estimate_load_allowance(pairs, seconds) - 1
        sample = self._build_paired_sample(
            np.log(seconds), max(tolerance_under_load, RESOLUTION_SECONDS / min(medians))
        )
        unpaired_seconds = list_unpaired_seconds(self.old, self.new, metric.key)
        all_new_logs = np.log(np.append(seconds[1], unpaired_seconds).clip(1e-6))
        result.metric_comparisons.append(
            classify_change(metric, medians, sample, all_new_logs, self.times_vary_randomly)
        )
        slowdown = compute_unexplained_slowdown(pairs)
        if metric is FIT_SECONDS and slowdown > 1 + tolerance:
            result.skip_reasons["Waiting"] = (
                f"it cannot be measured for this fit, whose wall time grew {slowdown:.2g}x"
            )

    def _to_log_scale(self, metric: Metric, values: Any) -> Any:
        """Return the logarithms of `values`, signed so that higher is worse."""
        if metric.unit == "share":
            if metric.infinite_fraction_metric:  # a coverage: compare its shortfall
                values = self.new.task_settings["interval"] - values
            return np.log(values.clip(0) + _FRACTION_OFFSET)
        # A model that changed to a lower precision is still compared with the baseline's floor.
        old_dtype = self.old.dtype
        has_lost_precision = old_dtype and get_round_off(self.new.dtype) > get_round_off(old_dtype)
        floors = self.old.floors if has_lost_precision else self.new.floors
        floor = floors.get(metric.key, _DEFAULT_PRECISION_FLOOR)
        return metric.sign * np.log(np.maximum(values, floor).clip(TINY))

    def _get_paired_values(self, key: str) -> tuple[Sequence[float], Sequence[float]]:
        seed_count = min(self.old.seed_count, self.new.seed_count)
        return self.old.errors[key][:seed_count], self.new.errors[key][:seed_count]

    def _build_paired_sample(
        self, log_values: Array, tolerance: float, unchanged_seed_count: int = 0
    ) -> PairedSample:
        return PairedSample(
            old=log_values[0],
            new=log_values[1],
            log_tolerance=log1p(tolerance),
            alpha=self.alpha,
            min_outlier_count=self.min_outlier_count,
            unchanged_seed_count=unchanged_seed_count,
            is_same_machine=self.is_same_machine,
        )


def list_differences(old: Mapping[str, Json], new: Mapping[str, Json]) -> list[str]:
    """Return "key: old -> new" for each key whose value differs, in sorted order."""
    return [
        f"{key}: {old.get(key)} -> {new.get(key)}"
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
    ]
