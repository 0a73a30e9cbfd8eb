"""Column types are consistent from the data file to `predict`."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV

from approxbench import Custom, ModelError, Polynomial, Pretrained, SpecError, Task, fit, run
from approxbench.core.expressions.parser import parse_formula


def compute_interpolation_rmse(task, model="poly"):
    return run(task, model, seeds=1, workers=0, progress=False).case().interpolation_rmse


def make_table(seed, row_count=60):
    """Return a table with every type of column, and missing values in each."""
    rng = np.random.default_rng(seed)

    def draw_integers(high):
        return rng.integers(0, high, row_count)

    start = pd.Timestamp("2021-02-01")
    zone = ["Asia/Tokyo", "Europe/Berlin", "UTC", "America/New_York"][seed % 4]
    table = pd.DataFrame({
        "number": rng.normal(size=row_count).round(6),
        "count": draw_integers(9),
        "size": (10 ** rng.uniform(-3, 3, row_count)).round(6),
        "kind": rng.choice(["a b", "c,d", 'e"f', "é"], row_count),
        "flag": pd.array(draw_integers(2), "boolean"),
        "day": start + pd.to_timedelta(draw_integers(400), "D"),
        "moment": (start + pd.to_timedelta(draw_integers(10**7), "s"))
        .tz_localize("UTC")
        .tz_convert(zone),
        "elapsed": pd.to_timedelta(draw_integers(200_000), "s"),
    })  # fmt: skip
    y = table.number + table.kind.str.len() + table.elapsed.dt.total_seconds() / 1e5
    table = table.mask(rng.random(table.shape) < 0.04)
    return table.assign(y=(y + rng.normal(0, 0.1, row_count)).round(6))


def save_workbook(table, path):
    import openpyxl

    workbook = openpyxl.Workbook()
    cells = table.assign(moment=table.moment.astype(str)).astype(object)  # Excel has no time zones
    for row in [list(table), *cells.where(cells.notna(), None).to_numpy().tolist()]:
        workbook.active.append(row)
    workbook.save(path)


@pytest.mark.parametrize("seed", range(6))
def test_every_format_gives_the_same_scores_and_predictions(tmp_path, seed):
    table = make_table(seed)
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_csv(tmp_path / "german.csv", index=False, sep=";", decimal=",")
    table.to_parquet(tmp_path / "t.parquet")
    save_workbook(table, tmp_path / "t.xlsx")
    csv_table = pd.read_csv(tmp_path / "t.csv")
    arrow_table = pd.read_parquet(tmp_path / "t.parquet", dtype_backend="pyarrow")
    task_options = {"inputs": list(table)[:-1], "target": "y", "log": "size"}
    model = [Polynomial(degree=1), "knn", "forest"][seed % 3]
    reference = Task(data=table, **task_options)
    expected = fit(reference, model).predict(table)
    expected_score = compute_interpolation_rmse(reference, model)
    for data in (*tmp_path.iterdir(), csv_table, arrow_table):
        task = Task(data=data, **task_options)
        assert task.fingerprint == reference.fingerprint
        assert compute_interpolation_rmse(task, model) == expected_score
        fitted = pickle.loads(pickle.dumps(fit(task, model)))
        for inputs in (
            table,
            csv_table,
            arrow_table,
            table.to_dict("list"),
            table.to_numpy()[:, :-1],
        ):
            np.testing.assert_array_equal(fitted.predict(inputs), expected)
    row_predictions = [fitted.predict(row.to_dict())[0] for _, row in csv_table[:25].iterrows()]
    # The tolerance covers round-off in scikit-learn's distances.
    np.testing.assert_allclose(row_predictions, expected[:25], atol=1e-6)


def test_a_category_matches_as_an_integer_a_float_or_a_string():
    table = pd.DataFrame({"zone": pd.Categorical([1, 2, 3] * 5), "y": [10, 20, 30] * 5})
    task = Task(data=table, inputs="zone", target="y", test=pd.DataFrame({"zone": [3.0], "y": 30}))
    fitted = fit(task, Polynomial(degree=1))
    for zones in ([3], [3, None], np.array([3.0]), ["3"], pd.Categorical([3.0, 7.0])):
        assert fitted.predict({"zone": zones})[0] == pytest.approx(30)
    assert compute_interpolation_rmse(task, Polynomial(degree=1)) < 1e-9


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin"])
def test_dates_keep_their_local_time_in_a_file_and_in_bounds(tmp_path, zone):
    timestamps = pd.date_range("2024-03-20", periods=480, freq="h", tz=zone)
    pd.DataFrame({"t": timestamps, "y": timestamps.hour}).to_csv(tmp_path / "t.csv")
    task = Task(data=tmp_path / "t.csv", inputs="t", target="y")
    model = Pretrained(lambda x: x.t.dt.hour)
    assert compute_interpolation_rmse(task, model) == 0
    query_times = ["2024-04-01 05:00", "2024-03-25 06:00+00:00"]
    expected = [5, pd.Timestamp(query_times[1]).tz_convert(zone).hour]
    assert fit(task, model).predict({"t": query_times}).tolist() == expected
    bounded_task = task.replace(train={"t": ("2024-03-21", date(2024, 3, 22))})
    assert bounded_task.source.draw_for_trained_model(0).train.y.tolist() == [*range(24), 0]


@pytest.mark.parametrize("task_options", [{"inputs": "x"}, {"train": {"x": (-np.inf, np.inf)}}])
@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020", periods=30),
        pd.timedelta_range("1min", periods=30, freq="min"),
        pd.period_range("2020-01-01", periods=30, freq="D"),
        pd.date_range("2020", periods=30, freq="min").time,
        [f"00:{minute:02}:30" for minute in range(30)],
        [f"{hour % 12 or 12}:15 {'AP'[hour // 12]}M" for hour in range(24)],
        [f"{force}.5 kN" for force in range(30)],
        [f"${amount},000.00" for amount in range(1, 31)],
    ],
    ids=lambda values: str(values[1]),
)
def test_predict_converts_a_column_as_training_did(values, task_options):
    table = pd.DataFrame({"x": values, "y": np.arange(len(values))})
    fitted = fit(Task(data=table, target="y", **task_options), Polynomial(degree=1))
    assert fitted.predict(table) == pytest.approx(table.y, abs=1e-6)
    assert fitted.predict(table.x[10:11]) == pytest.approx([10])


def test_arrow_dates_with_a_null_and_a_parquet_index_are_read(tmp_path):
    days = pd.array([date(2020, 1, day) for day in range(1, 9)] + [None], "date32[pyarrow]")
    table = pd.DataFrame({"day": days, "y": range(9)}, index=pd.Index(range(0, 90, 10), name="X"))
    table.to_parquet(tmp_path / "t.parquet")
    for data in (table, tmp_path / "t.parquet"):
        assert compute_interpolation_rmse(Task(data=data, inputs=["x", "day"], target="y")) < 1e-6


@pytest.mark.parametrize("model", ["poly", "gp", "symbolic", "forest"])
def test_an_input_outside_its_domain_gives_nan(model):
    train = {"k": (1e-3, 1e3), "x": (0, 1)}
    fitted = fit(Task(target="log(k) + x", train=train, log="k", samples=40), model)
    rows = [[-1, 0.5], [0, 0.5], [1, np.nan], [1, np.inf], [1, 0.5]]
    assert np.isnan(fitted.predict(rows)).tolist() == [True] * 4 + [False]
    assert np.isnan(fitted.predict(rows[:1])).all()
    if model == "poly":
        assert np.isnan(fitted.predict_interval(rows)[0]).tolist() == [True] * 4 + [False]
        assert fitted.trusted(rows).tolist() == [False] * 4 + [True]
        assert np.isnan(fitted.predict_interval(rows[:1])).all()
        assert not fitted.trusted(rows[:1]).any()


@pytest.mark.parametrize(
    ("name", "value"),
    [("number", "tall"), ("number", pd.Timestamp("2020")), ("day", "soon"), ("day", 1.7e9)],
)
def test_a_value_of_another_type_is_an_error_that_names_the_column(name, value):
    fitted = fit(Task(data=make_table(0), inputs=["number", "day"], target="y"), "knn")
    with pytest.raises(ValueError, match=f"column '{name}' holds .*; got .*({str(value)[:2]})"):
        fitted.predict({"number": 1, "day": "2021-03-01"} | {name: value})


def test_nearly_unique_text_requires_a_model_that_accepts_text():
    table = pd.DataFrame({"note": [f"run {'x' * n}" for n in range(20)], "y": range(4, 24)})
    task = Task(data=table, inputs="note", target="y")
    with pytest.raises(SpecError, match="'note' holds text that is nearly all distinct"):
        compute_interpolation_rmse(task)
    text_model = Custom(train=lambda x, y, seed: lambda z: z.note.str.len())
    assert compute_interpolation_rmse(task, text_model) == 0


def test_an_exact_column_match_has_priority_and_an_ambiguous_match_raises():
    table = pd.DataFrame({"T": range(5), "t": range(5, 10), "p (bar)": 1, "p (Pa)": 2, "y": 0})
    task = Task(data=table, inputs=["t", "T"], target="y")
    assert task.source.draw_for_trained_model(0).train.x.iloc[0].tolist() == [5, 0]
    with pytest.raises(SpecError, match=r"2 columns named 'p': \['p \(bar\)', 'p \(Pa\)'\]"):
        task.replace(inputs="p")


def test_a_single_output_named_after_a_non_target_column_raises():
    task = Task(data={"a": range(9), "lift": 1, "drag": 2}, inputs="a", target="drag")
    model = Pretrained(lambda x: pd.DataFrame({"prediction": x.a * 0 + 2}))
    assert compute_interpolation_rmse(task, model) == 0
    with pytest.raises(ModelError, match=r"outputs are \['lift'\].*\['drag'\]"):
        fit(task, Pretrained(lambda x: pd.DataFrame({"lift": x.a})))


@pytest.mark.parametrize("storage", ["float32", "xlsx", "%.6g", "%.4f", "float32 csv"])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_rounded_test_rows_do_not_leak_into_training(tmp_path, storage, is_swapped):
    table = pd.DataFrame(np.random.default_rng(0).uniform(0, 3, (900, 3)), columns=["a", "b", "y"])
    stored = table if is_swapped else table[:100]
    path = tmp_path / ("t.xlsx" if storage == "xlsx" else "t.csv")
    stored = stored.astype("float32") if "float32" in storage else stored
    if storage != "float32":
        write_table = stored.to_excel if storage == "xlsx" else stored.to_csv
        write_table(path, float_format=storage if "%" in storage else None)
        stored = path
    data, test = (stored, table[:100]) if is_swapped else (table, stored)
    task = Task(data=data, test=test, inputs=["a", "b"], target="y")
    assert len(task.source.row_indices[0]) == 800


def test_a_formula_uses_sanitized_column_names():
    names = ["T (K)", "x1", "T_K", "2nd", "pi"]
    table = pd.DataFrame(np.random.default_rng(0).random((30, 5)), columns=names)
    table["y"] = table.to_numpy() @ [1, 2, 3, 4, 5]
    formula = parse_formula(fit(Task(data=table, inputs=names, target="y"), "poly").formula())
    values = {"T_K_": 1, "x1": 10, "T_K": 100, "_2nd": 1000, "pi_": 10_000}
    assert formula(values) == pytest.approx(54_321)


@pytest.mark.parametrize(
    "task_options", [{"inputs": "day"}, {"train": {"day": ("2020-01-01", "2021-01-01")}}]
)
def test_figures_and_predictions_show_dates(task_options):
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200), "y": range(200)})
    comparison = run(
        Task(data=table, target="y", **task_options), "knn", seeds=1, workers=0, progress=False
    )
    figure = comparison.plot_inputs() if "inputs" in task_options else comparison.plot_fits()
    figure.render_png()
    assert "Apr" in [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert ",2020-02-29," in comparison.predictions_csv()


def test_prediction_intervals_support_multiple_targets_with_categorical_inputs():
    table = make_table(0).assign(z=lambda rows: 2 * rows.y)
    fitted = fit(Task(data=table, inputs=["number", "kind"], target=["y", "z"]), "knn")
    low, high = fitted.predict_interval(table.dropna()[:1])
    assert (high - low)[0, 1] == pytest.approx(2 * (high - low)[0, 0])


def test_leave_one_out_results_can_be_stored_with_groups():
    task = Task(data=make_table(0).dropna(), inputs="number", target="y", groups="count")
    assert fit(task, RidgeCV(store_cv_results=True)).native.cv_results_.shape[1] == 3


@pytest.mark.parametrize("model", ["gp", "boosting"])
def test_high_cardinality_categories_are_target_encoded_without_leakage(model):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 50, (800, 3))
    table = pd.DataFrame(np.char.add("k", codes.astype(str)), columns=["a", "b", "c"])
    table["noise"] = rng.normal(size=800)
    table["y"] = np.sin(codes[:, 0]) + np.cos(codes[:, 1])
    task = Task(data=table, inputs=["a", "b", "c"], target="y")
    assert compute_interpolation_rmse(task, model) < 0.2
    assert compute_interpolation_rmse(task.replace(target="noise"), model) < 1.3


def test_named_inputs_may_be_column_vectors_or_scalars():
    fitted = fit(Task(target="a - b", train=(0, 1), samples=20), Polynomial(degree=1))
    assert fitted.predict({"B": np.array([[1], [2]]), "a": 5}) == pytest.approx([4, 3])
