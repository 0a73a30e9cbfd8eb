import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from approxbench.results.metrics.registry import INTERPOLATION_RMSE, METRICS
from approxbench.results.records import Sweep
from approxbench.results.report.document import BestCell
from approxbench.results.report.leaderboard import build_leaderboards
from approxbench.results.report.sweeps import build_pivots
from approxbench.results.report.tables import (
    build_comparison_table,
    build_task_section,
    format_cell,
    format_number,
)

SEED_FACTORS = np.array([1.0, 1.3, 0.8, 1.1, 0.9])


def find_highlighted_models(cases, key="interpolation_rmse"):
    return [
        row[0]
        for row in build_comparison_table(cases, [METRICS[key]]).rows
        if isinstance(row[-1], BestCell)
    ]


def test_best_row_and_statistically_tied_rows_are_highlighted(record):
    series = {
        "best": SEED_FACTORS,
        "tied": 1.05 * SEED_FACTORS[::-1],
        "consistently_worse": 1.05 * SEED_FACTORS,
        "much_worse": 3 * SEED_FACTORS[::-1],
    }
    cases = [record(name, interpolation_rmse=list(values)) for name, values in series.items()]
    cases.append(record("high_variance", interpolation_rmse=[3, 3, 3, 3, 1e30]))
    assert find_highlighted_models(cases) == ["best", "tied"]


def test_errors_below_the_precision_floor_tie_and_the_longest_horizon_is_best(record):
    exact = [record(str(rmse), interpolation_rmse=[rmse] * 5) for rmse in (1e-16, 1e-14, 1e-9)]
    assert find_highlighted_models(exact) == ["1e-16", "1e-14"]
    horizon_cases = [record(str(horizon), horizon=[horizon] * 5) for horizon in (0, 10, 2)]
    assert find_highlighted_models(horizon_cases, "horizon") == ["10"]


def test_precision_floor_never_ranks_a_worse_model_first(record):
    def make_case(name, inside, outside):
        errors = {"interpolation_rmse": [inside] * 2, "extrapolation_rmse": [outside] * 2}
        return record(
            name, target_rms=[1e7] * 2, target_spread=[1e7] * 2, outside_rms=[1e7] * 2, **errors
        )

    cases = [make_case("inexact", 0.1, 0.6), make_case("exact", 1e-6, 0.02)]
    assert find_highlighted_models(cases, "extrapolation_rmse") == ["exact"]


def test_models_with_the_same_name_and_different_settings_are_ranked_separately(record):
    cases = [
        record(
            "p",
            task,
            fields={"model_settings": {"kind": "k", "degree": degree}, "model_fingerprint": task},
            interpolation_nrmse=[1],
        )
        for task, degree in (("a", 1), ("b", 12))
    ]
    assert [entry.name for entry in build_leaderboards(cases)[0].entries] == [
        "p (degree=1)",
        "p (degree=12)",
    ]


def test_cells_show_the_median_and_half_the_interquartile_range(record):
    case = record(interpolation_rmse=[1, 2, 3, 4, 50], horizon=[10] * 5, fit_seconds=[0.25] * 5)
    keys = ("interpolation_rmse", "horizon", "fit_seconds", "extrapolation_rmse")
    assert [format_cell(case, METRICS[key]) for key in keys] == ["3 ±1", ">10", "250 ±0 ms", "-"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (80812, "80800"),
        (99999, "1e5"),
        (1.5e-7, "1.5e-7"),
        (1e150, "1e150"),
        (-0.25, "-0.25"),
    ],
)
def test_format_number_rounds_to_three_significant_digits(value, text):
    assert format_number(value) == text


def test_high_variance_is_not_a_tie_and_a_zero_horizon_is_not_highlighted(record):
    exact = record("exact", interpolation_rmse=[1.1e-11, 1e-11, 40])
    high_variance = record("high_variance", interpolation_rmse=[33.3, 1e3, 1])
    assert find_highlighted_models([exact, high_variance]) == ["exact"]
    zero_horizons = [record(name, horizon=[0, 0, 0.3]) for name in "ab"]
    assert find_highlighted_models(zero_horizons, "horizon") == []
    short_horizons = [record("a", horizon=[0, 0, 0.3]), record("b", horizon=[0.002, 0.002, 0])]
    assert find_highlighted_models(short_horizons, "horizon") == ["b"]


ERROR_LISTS = st.lists(st.floats(-20, 20).map(lambda power: 10**power), min_size=3, max_size=3)


@given(st.lists(ERROR_LISTS, min_size=2, max_size=5))
def test_highlighted_error_is_at_most_twice_the_best(record, rows):
    medians = [max(np.median(errors), 1e-12) for errors in rows]
    names = find_highlighted_models(
        [record(str(i), interpolation_rmse=errors) for i, errors in enumerate(rows)]
    )
    assert str(np.argmin(medians)) in names
    assert all(medians[int(name)] <= 2 * min(medians) for name in names)


def make_scored_record(
    record, model, task, error, backend="sklearn", mean_predictor_rmse=1.0, **fields
):
    values = list(error * SEED_FACTORS)
    errors_of_mean = [{"interpolation_rmse": mean_predictor_rmse}] * len(SEED_FACTORS)
    series = {"interpolation_rmse": values, "interpolation_nrmse": values}
    return record(model, task, backend, fields=fields, errors_of_mean=errors_of_mean, **series)


def test_a_fit_no_better_than_the_mean_gets_a_dagger_and_is_not_highlighted(record):
    like_mean, worse, good = (
        make_scored_record(record, str(error), "t", error) for error in (0.999, 1.2, 0.5)
    )
    assert find_highlighted_models([like_mean, worse]) == []
    assert find_highlighted_models([like_mean, worse, good]) == ["0.5"]
    assert ["†" in format_cell(case, INTERPOLATION_RMSE) for case in (like_mean, good)] == [
        True,
        False,
    ]
    assert find_highlighted_models(
        [make_scored_record(record, "exact", "t", 1e-17, mean_predictor_rmse=0), like_mean]
    ) == ["exact"]


def test_seeds_that_predict_nan_are_not_hidden_by_the_median(record):
    cases = [
        record("nan", interpolation_rmse=[1, 1, 1e150]),
        record("b", interpolation_rmse=[1] * 3),
    ]
    assert find_highlighted_models(cases) == ["b"]
    assert build_task_section(cases)[-1].items == [
        "nan on sklearn predicts NaN or overflows on 1 of 3 seeds"
    ]


def test_leaderboard_ranks_by_solved_tasks_and_does_not_impute_missing_errors(record):
    errors = {"mediocre": [0.9, 0.9, 2], "accurate": [1e-15, 1e-3, 1e4], "partial": [1e-4]}
    cases = [
        make_scored_record(record, model, task, error, backend)
        for model, task_errors in errors.items()
        for task, error in zip("abc", task_errors, strict=False)
        for backend in ("torch", "keras")
    ]
    accuracy_leaderboard, time_leaderboard = build_leaderboards(
        [*cases, record("partial", "b", status="skipped")]
    )
    assert accuracy_leaderboard.table.rows == [
        ["accurate", "2", "9.0", "1", "0.001", "3 of 3"],
        ["partial", "1", "4.0", "0", "1e-4", "1 of 3"],
        ["mediocre", "0", "0.1", "0", "0.9", "3 of 3"],
    ]
    assert [isinstance(row[1], BestCell) for row in accuracy_leaderboard.table.rows] == [
        True,
        False,
        False,
    ]
    assert len(time_leaderboard.entries) == 6


def test_a_tasks_sweep_counts_as_one_task(record):
    cases = []
    for task in ("a", "b", *(f"s{i}" for i in range(10))):
        sweep = Sweep(base="s", values={"noise": task}) if task[0] == "s" else None
        for model, is_good in (("on-sweep", sweep), ("on-others", not sweep)):
            cases.append(
                make_scored_record(record, model, task, 1e-3 if is_good else 0.5, task_sweep=sweep)
            )
    first, second = build_leaderboards(cases)[0].table.rows
    assert (first[:2], first[4:], second[:2]) == (
        ["on-others", "2"],
        ["0.001", "3 of 3"],
        ["on-sweep", "1"],
    )


@given(ERROR_LISTS, st.lists(st.floats(1.01, 1e6), min_size=3, max_size=3), ERROR_LISTS)
def test_a_model_that_is_worse_on_every_task_ranks_below(record, errors, factors, other_errors):
    models = {"worse": np.multiply(errors, factors), "other": other_errors, "better": errors}
    cases = [
        make_scored_record(record, model, task, error)
        for model, task_errors in models.items()
        for task, error in zip("abc", task_errors, strict=True)
    ]
    order = [entry.name for entry in build_leaderboards(cases)[0].entries]
    assert order.index("better") < order.index("worse")


def test_a_sweep_becomes_a_pivot_table(record):
    cases = [
        record(
            f"p({degree})",
            fields={"model_sweep": Sweep(base="p", values={"degree": degree})},
            interpolation_rmse=[1 / degree],
        )
        for degree in (1, 2)
    ]
    table = build_pivots(cases)[0].build_table(INTERPOLATION_RMSE)
    assert [table.header, *table.rows] == [["degree", "p"], ["1", "1"], ["2", "0.5"]]
