from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

from approxbench.results.gate.baseline import BaselineEntry, load_baseline
from approxbench.results.gate.comparison import compare_entries
from approxbench.results.gate.thresholds import iter_threshold_violations
from approxbench.results.metrics.significance import compute_t_quantile
from approxbench.results.records import CaseGate
from approxbench.results.storage.result_set import ResultSet

ONES = np.ones(20)
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format-1"


@pytest.fixture(scope="module")
def compare_series(record):
    """Compare one case of a suite, given its old and new per-seed values."""

    def compare_case(old, new, suite_case_count=100, versions=(), **fields):
        old_entry = BaselineEntry.from_case(record(**old), {"numpy": "1"})
        new_entry = BaselineEntry.from_case(record(fields=fields, **new), dict(versions))
        return compare_entries("", old_entry, new_entry, suite_case_count)

    return compare_case


def make_errors(values):
    return {"interpolation_rmse": list(map(float, values))}


def draw_lognormal(seed, sigma=0.5, seed_count=20):
    return np.random.default_rng(seed).lognormal(0, sigma, seed_count)


def add_outliers(values, count, factor=1000):
    return np.concatenate([factor * values[:count], values[count:]])


def list_regressed_metrics(comparison):
    return [change.metric for change in comparison.filter_by_outcome("worse")]


@pytest.mark.parametrize("seed_count", [5, 6, 10, 20, 1000])
def test_15_percent_on_each_seed_fails_at_every_seed_count(compare_series, seed_count):
    old = draw_lognormal(0, 0.8, seed_count)
    assert compare_series(make_errors(old), make_errors(1.15 * old), suite_case_count=10_000).failed
    assert not compare_series(make_errors(old), make_errors(1.09 * old), suite_case_count=1).failed


def test_resampled_errors_pass_and_doubled_errors_fail(compare_series):
    def draw_bimodal(seed):
        return np.where(draw_lognormal(seed) > 1, 10, 1) * draw_lognormal(seed + 5000, 0.01)

    def count_failures(draw, factor):
        trials = (
            compare_series(make_errors(draw(seed)), make_errors(factor * draw(seed + 999)))
            for seed in range(200)
        )
        return sum(comparison.failed for comparison in trials)

    assert count_failures(lambda seed: draw_lognormal(seed, 0.8), 1) == 0
    assert count_failures(draw_bimodal, 1) == 0
    assert count_failures(lambda seed: draw_lognormal(seed, 0.24), 2) >= 190


@pytest.mark.parametrize("count", [5, 8, 10, 15])
def test_outlier_seeds_fail_when_all_seeds_are_resampled(compare_series, count):
    assert all(
        compare_series(
            make_errors(draw_lognormal(seed)),
            make_errors(add_outliers(draw_lognormal(seed + 99), count)),
        ).failed
        for seed in range(50)
    )


def test_one_baseline_outlier_does_not_mask_ten_new_outliers(compare_series):
    old = add_outliers(draw_lognormal(0), 1, 1e140)[::-1]
    assert compare_series(make_errors(old), make_errors(add_outliers(draw_lognormal(1), 10))).failed


@pytest.mark.parametrize("versions", [{}, {"numpy": "2"}])
def test_two_outliers_fail_if_the_other_seeds_are_unchanged(compare_series, versions):
    assert compare_series(
        make_errors(draw_lognormal(0, 3)),
        make_errors(add_outliers(draw_lognormal(0, 3), 2)),
        versions=versions,
    ).failed


def test_a_few_changed_seeds_pass_if_a_library_version_changed(compare_series):
    perturbed = make_errors(add_outliers(draw_lognormal(0), 4, 3))
    assert compare_series(make_errors(draw_lognormal(0)), perturbed).failed
    assert not compare_series(
        make_errors(draw_lognormal(0)), perturbed, versions={"numpy": "2"}
    ).failed


def test_a_changed_model_is_tested_without_bonferroni_correction(compare_series):
    old, new = make_errors(draw_lognormal(0, 1)), make_errors(3 * draw_lognormal(1, 1))
    assert not compare_series(old, new).failed
    assert compare_series(old, new, model_fingerprint="other").failed


LOG_RATIO_LISTS = st.lists(st.just(0.0) | st.floats(-1, 3), min_size=5, max_size=20)


@settings(max_examples=400)
@example([0.2, 0.25] * 9 + [0.05, 0.2], 0, 9, False)
@given(LOG_RATIO_LISTS, st.integers(0, 19), st.floats(0.001, 30), st.booleans())
def test_failure_is_monotone_in_a_regressed_seed(
    compare_series, log_ratios, shift, increase, is_changed
):
    old, log_ratios = draw_lognormal(0, 1, len(log_ratios)), np.array(log_ratios)
    fingerprint = "other" if is_changed else ""

    def is_failing():
        new = make_errors(old * np.exp(log_ratios))
        return compare_series(make_errors(old), new, 1, model_fingerprint=fingerprint).failed

    has_failed = is_failing()
    regressed_seeds = np.flatnonzero(log_ratios > np.log(1.1) + 1e-5)
    log_ratios[np.roll(regressed_seeds, shift)[:1]] += increase
    assert is_failing() >= has_failed


def test_errors_fail_only_above_the_precision_floor(compare_series):
    assert not compare_series(make_errors(1e-16 * ONES), make_errors(1e-13 * ONES)).failed
    assert compare_series(make_errors(0 * ONES), make_errors(1e-9 * ONES)).failed

    def make_exact_fit(outside_rmse):
        return make_errors(1e-15 * ONES) | {
            "extrapolation_rmse": outside_rmse * ONES,
            "outside_rms": ONES,
        }

    assert not compare_series(make_exact_fit(1e-11), make_exact_fit(1e-9)).failed
    assert compare_series(make_exact_fit(1e-11), make_exact_fit(1e-3)).failed


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 101_325), ("float64", 1e11)])
def test_standardized_precision_floor_ignores_the_target_offset(compare_series, dtype, offset):
    metadata = {"dtype": [dtype] * 20, "standardized": ONES, "target_spread": 0.07 * ONES}
    metadata["target_rms"] = offset * ONES
    assert compare_series(
        make_errors(0.002 * ONES) | metadata, make_errors(0.07 * ONES) | metadata
    ).failed


def test_horizon_fails_beyond_its_default_or_configured_tolerance(compare_series):
    def compare_horizons(old_horizon, new_horizon, **tolerance):
        old, new = (
            make_errors(ONES) | {"horizon": value * ONES} for value in (old_horizon, new_horizon)
        )
        return compare_series(old, new, gate=CaseGate(tolerance=tolerance)).metric_comparisons[1]

    assert (compare_horizons(10, 0.007).outcome, compare_horizons(10, 0.007).ratio) == (
        "worse",
        pytest.approx(0.001),
    )
    assert [compare_horizons(1, 0.5).outcome, compare_horizons(0.009, 0).outcome] == [
        "unchanged"
    ] * 2
    assert [compare_horizons(1, 0.4, horizon=0.5).outcome, compare_horizons(0, 1).outcome] == [
        "worse",
        "better",
    ]


@pytest.mark.parametrize("key", ["train_rmse", "extrapolation_max_error", "predict_seconds"])
def test_a_tolerance_gates_any_metric(compare_series, key):
    old, new = (make_errors(ONES) | {key: factor * ONES} for factor in (1, 2))
    assert list_regressed_metrics(compare_series(old, new)) == []
    assert list_regressed_metrics(
        compare_series(old, new, gate=CaseGate(tolerance={key: 0.5}))
    ) == [key]


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ([1, 1, 1, 1, 500], None),
        ([1, 1, 1, 1, 1e150], "is not finite on 1 of 5 seeds"),
        ([1, 1, 1, 500, 500], "is over 20 on 2 of 5 seeds"),
    ],
)
def test_limit_detects_outliers_that_the_median_masks(record, values, problem):
    case = record(
        fields={"gate": CaseGate(at_most={"interpolation_rmse": 2})}, **make_errors(values)
    )
    expected = [f"interpolation_rmse {problem}, and must be at most 2"] if problem else []
    assert list(iter_threshold_violations(case)) == expected


def make_timings(cpu, wall=None, waiting=0.0, calibration=1.0, **series):
    return make_errors(ONES) | {
        "fit_seconds": [wall or cpu + waiting] * 20,
        "cpu_seconds": [{"fit_seconds": cpu}] * 20,
        "waiting_seconds": [{} if waiting is None else {"fit_seconds": waiting}] * 20,
        "calibration_seconds": [calibration] * 20,
        **series,
    }


def test_compared_time_is_calibrated_cpu_time_plus_waiting_time(compare_series):
    def list_regressions(old, new):
        return list_regressed_metrics(compare_series(old, new))

    assert list_regressions(make_timings(1), make_timings(2, calibration=2)) == []
    assert list_regressions(make_timings(1), make_timings(1, wall=3)) == []  # run queue time
    assert list_regressions(make_timings(1, wall=3), make_timings(1.5)) == ["fit_seconds"]
    assert list_regressions(make_timings(1), make_timings(1, waiting=0.5)) == ["fit_seconds"]
    on_slow_machine = make_timings(0.01, waiting=1, calibration=2)
    assert list_regressions(on_slow_machine, make_timings(0.01, waiting=1)) == []


@pytest.mark.parametrize(
    ("timings", "is_worse"),
    [
        (make_timings(1.3), True),
        (make_timings(1.3, wall=2.6), False),  # a shared core
        (make_timings(1.3 * 1.5, calibration=1.5), False),  # a busy host
        (make_timings(1.3 * 0.6, calibration=0.6), True),  # less load than the baseline had
        (make_timings(1.42 * 2, wall=30, calibration=2), True),  # the allowance is at most 12%
    ],
)
def test_extra_load_widens_the_time_tolerance(compare_series, timings, is_worse):
    expected = ["fit_seconds"] if is_worse else []
    assert list_regressed_metrics(compare_series(make_timings(1), timings)) == expected


def test_waiting_that_cannot_be_measured_is_reported_and_not_gated(compare_series):
    comparison = compare_series(make_timings(1, 1, None), make_timings(1, 3, None))
    assert not comparison.failed
    assert "wall time grew 3x" in comparison.skip_reasons["Waiting"]


def test_slowdown_must_exceed_the_timing_resolution(compare_series):
    assert not compare_series(make_timings(0.0014), make_timings(0.003)).failed
    assert compare_series(make_timings(0.0014), make_timings(0.019)).failed


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [({"cpu": ["B"] * 20}, "no times for this CPU"), ({"reused": ONES}, "reused")],
)
def test_times_from_another_cpu_or_an_earlier_run_are_not_compared(
    compare_series, overrides, reason
):
    comparison = compare_series(make_timings(1), make_timings(9) | overrides)
    assert not comparison.failed
    assert reason in comparison.skip_reasons["fit_seconds"]


def test_format_1_baseline_gates_stored_metrics_and_reports_missing_ones():
    baseline = load_baseline(FORMAT_1_DIRECTORY / "baseline.json")
    (case,) = ResultSet.load(FORMAT_1_DIRECTORY).cases
    case.gate = CaseGate()
    comparison = compare_entries(case.id, baseline[case.id], BaselineEntry.from_case(case, {}), 1)
    assert [(change.metric, change.ratio) for change in comparison.metric_comparisons] == [
        ("interpolation_rmse", 1),
        ("extrapolation_rmse", 1),
        ("fit_seconds", pytest.approx(1, abs=0.3)),
    ]
    assert "does not hold it" in comparison.skip_reasons["horizon"]
    for run in case.runs:
        run.metrics["fit_seconds"] *= 3
    assert list_regressed_metrics(
        compare_entries(case.id, baseline[case.id], BaselineEntry.from_case(case, {}), 1)
    ) == ["fit_seconds"]


@pytest.mark.parametrize("degrees_of_freedom", [1, 4, 19, 999])
@pytest.mark.parametrize("alpha", [0.05, 1e-4, 1e-8])
def test_t_quantile_matches_scipy(degrees_of_freedom, alpha):
    assert compute_t_quantile(degrees_of_freedom, alpha) == pytest.approx(
        stats.t.isf(alpha, degrees_of_freedom), rel=1e-9
    )
