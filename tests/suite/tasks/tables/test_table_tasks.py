"""Table tasks: categories, missing values, groups, test tables and file formats."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from approxbench import Custom, Mlp, SpecError, Task, fit, run

INPUTS = ["area", "climate", "age"]
CLIMATE_EFFECTS = {"mild": 0, "dry": 5, "wet": -3, "polar": 20}


def make_buildings_table(row_count=240, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({
        "area": rng.uniform(1, 9, row_count),
        "climate": rng.choice(list(CLIMATE_EFFECTS), row_count),
        "age": rng.integers(0, 60, row_count),
        "built": pd.date_range("2020-01-01", periods=row_count),
        "site": rng.integers(0, 12, row_count),
    })  # fmt: skip
    table["heat"] = 2 * table.area + table.climate.map(CLIMATE_EFFECTS) + 0.1 * table.age
    table.loc[::40, "area"] = np.nan
    return table


def make_task(data=None, **config):
    return Task(
        data=make_buildings_table() if data is None else data,
        inputs=INPUTS,
        target="heat",
        **config,
    )


def run_case(task, model, **options):
    case = run(task, model, **{"seeds": 2, "workers": 0, "progress": False} | options).case()
    assert case.status == "ok"
    return case


def build_pipeline():
    imputer = SimpleImputer(), ["area", "age"]
    encoder = OneHotEncoder(handle_unknown="ignore"), ["climate"]
    return make_pipeline(make_column_transformer(imputer, encoder), LinearRegression())


def test_a_user_pipeline_receives_the_unmodified_dataframe():
    table = make_buildings_table().astype({"climate": "category", "age": "Int32"})
    x, y = make_task(table).source.draw_samples(0).train
    assert x.dtypes.equals(table[INPUTS].dtypes)
    assert x.area.isna().any()
    expected = build_pipeline().fit(x, y).predict(table)
    restored = pickle.loads(pickle.dumps(fit(make_task(table), build_pipeline())))
    assert np.array_equal(restored.predict(table), expected)


@pytest.mark.parametrize(
    "model", ["poly", "gp", "spline", "boosting", Mlp(backends="sklearn", steps=300)]
)
def test_a_builtin_model_receives_encoded_inputs(model):
    assert run_case(make_task(), model).interpolation_nrmse < 0.25


def test_encoding_is_fitted_on_the_training_rows_only():
    table = make_buildings_table().dropna()
    table.loc[table.age >= 40, "area"] *= 1000
    fitted = fit(
        make_task(table, train={"age": (0, 39)}, extrapolate={"age": (40, 60)}, holdout=0), "poly"
    )
    training_rows = table[table.age < 40]
    predictions = fitted.predict({"area": [np.nan, 1], "climate": ["mild", "lunar"], "age": [0, 0]})
    assert predictions == pytest.approx(
        [2 * training_rows.area.median(), 2 + training_rows.climate.map(CLIMATE_EFFECTS).mean()]
    )


def test_extrapolation_rows_are_selected_by_category_or_by_date():
    table = make_buildings_table()
    samples = make_task(extrapolate={"climate": ["polar"]}).source.draw_samples(0)
    assert (set(samples.outside.x.climate), set(samples.train.x.climate)) == (
        {"polar"},
        {"mild", "dry", "wet"},
    )
    date_task = make_task(
        train={"built": ("2020-01-01", "2020-03-31")},
        extrapolate={"built": ("2020-04-01", "2030-01-01")},
    )
    assert len(date_task.source.draw_samples(0).outside.y) == (table.built >= "2020-04-01").sum()
    with pytest.raises(SpecError, match="extrapolate.climate: no row has .*did you mean 'polar'"):
        make_task(extrapolate={"climate": ["pollar"]})


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv", "t.csv.gz", "t.tsv"])
def test_fingerprint_and_samples_do_not_depend_on_file_format_or_row_order(tmp_path, name):
    table = make_buildings_table().round({"area": 9, "heat": 9})
    path = tmp_path / name
    writer_name = {"parquet": "to_parquet", "xlsx": "to_excel"}.get(name[2:], "to_csv")
    getattr(table[::-1], writer_name)(path, **{"sep": "\t"} if name == "t.tsv" else {})
    config = {"train": {"built": ("2020-01-01", "2020-06-01")}, "groups": "site"}
    file_task, memory_task = make_task(path, **config), make_task(dict(table.items()), **config)
    assert file_task.fingerprint == memory_task.fingerprint
    pd.testing.assert_frame_equal(
        file_task.source.draw_samples(1).train.x, memory_task.source.draw_samples(1).train.x
    )


def test_floats_round_trip_through_text_exactly(tmp_path):
    values = np.random.default_rng(0).lognormal(0, 30, (500, 2))
    np.savetxt(tmp_path / "a.csv", values, "%.17g", ",", header="x,y")
    config = {"target": "y", "train": {"x": (0, np.inf)}}
    memory_task = Task(data={"x": values[:, 0], "y": values[:, 1]}, **config)
    assert Task(data=tmp_path / "a.csv", **config).fingerprint == memory_task.fingerprint


def test_columns_and_missing_options_parse_a_file_with_no_usable_header(tmp_path):
    (tmp_path / "a.txt").write_text(
        "# year  ppm\n# (air)\n1 310\n2 -99.99\n3 312\n4 gap\n5 315\n6 316\n"
    )
    config = {
        "data": tmp_path / "a.txt",
        "columns": ["t", "y"],
        "target": "y",
        "train": {"t": (0, 9)},
    }
    assert Task(missing=["gap", -99.99], **config).source.to_config()["rows"] == 4
    with pytest.raises(SpecError, match="line 6, column 'y': 'gap' is not a number"):
        Task(**config)


def test_no_split_divides_a_group():
    task = Task(
        data=make_buildings_table(), inputs=["age", "site"], target="heat", groups="site",
        train={"age": (0, 39)}, extrapolate={"age": (40, 60)},
    )  # fmt: skip
    for seed in range(5):
        samples = task.source.draw_samples(seed)
        assert not {*samples.inside.x.site, *samples.outside.x.site} & set(samples.train.x.site)
    sites = task.source.draw_samples(0).train.x.site.to_numpy()
    search = fit(task, GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=3)).native
    assert [set(sites[train]) & set(sites[test]) for train, test in search.cv] == [set()] * 3

    def train(x, y, seed, groups):
        assert len(set(zip(groups, x.site, strict=True))) == len(set(groups))
        return lambda z: z.age

    fit(task, Custom(train=train))


@pytest.mark.parametrize("model", ["poly", "spline", "rational"])
def test_builtin_model_selection_does_not_overfit_to_the_groups(model):
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(12), 20)
    table = {
        "x": site + rng.normal(0, 0.01, 240),
        "y": site + rng.normal(0, 1, 12)[site],
        "site": site,
    }
    task = Task(data=table, inputs="x", target="y", groups="site")
    assert run_case(task, model, seeds=5).interpolation_rmse < 1.5


def test_grouped_errors_match_scikit_learn(checkout):
    if not (path := checkout.parent / "shared/data/yacht.dat").exists():
        pytest.skip(f"the yacht data is not at {path}")
    table = pd.read_csv(path, sep="\t")
    forest = RandomForestRegressor(20, random_state=0)
    *inputs, target = table.columns
    task = Task(data=path, inputs=inputs, target=target, groups=inputs[:5])
    actual_rmses = [
        seed_run["interpolation_rmse"] for seed_run in run_case(task, forest, seeds=30).runs
    ]
    hulls = table.groupby(inputs[:5]).ngroup()
    splits = GroupShuffleSplit(30, test_size=4, random_state=0)
    expected_rmses = -cross_val_score(
        forest,
        table[inputs],
        table[target],
        groups=hulls,
        cv=splits,
        scoring="neg_root_mean_squared_error",
    )
    assert abs(np.median(actual_rmses) - np.median(expected_rmses)) < np.std(expected_rmses)


def test_a_test_table_is_never_trained_on():
    table = make_buildings_table()
    overlapping_source = make_task(table, test=table[:50]).source
    assert (
        len(overlapping_source.draw_samples(0).train.y),
        len(overlapping_source.draw_samples(0).inside.y),
    ) == (190, 50)
    assert "since the test table has their values: 50" in overlapping_source.format_description()
    grouped_source = make_task(table, test=table[table.site < 3][:20], groups="site").source
    assert len(grouped_source.draw_samples(0).train.y) == (table.site >= 3).sum()


@pytest.mark.no_workers
def test_with_a_test_table_the_gate_compares_as_the_training_data_grows(project):
    make_buildings_table(seed=1).to_csv("held.csv")
    spec = f'[task.t]\ndata = "rows.csv"\ntest = "held.csv"\ninputs = {INPUTS}\ntarget = "heat"\n'
    project.write_file("a.approx.toml", spec + '[use]\nmodels = ["poly"]\n[[gate]]\nseeds = 5')
    options = ("--approx-baseline=base.json", "--approx-out=out", "--approx-resume")
    table = make_buildings_table()
    table.to_csv("rows.csv")
    project.run_pytest(*options, "--approx-update").assert_outcomes(passed=1)
    pd.concat([table, table[1:2].assign(heat=1e3)]).to_csv("rows.csv")
    project.run_pytest(*options).stdout.fnmatch_lines(["*rmse got worse*", "*rows: 240 -> 241*"])
    pd.concat([table, make_buildings_table(3, seed=2)[1:]]).to_csv("rows.csv")
    project.run_pytest(*options).assert_outcomes(passed=1)


def test_a_table_is_pickled_once_per_worker(monkeypatch):
    task = make_task()
    pickle_calls = []

    def record_getstate(source):
        pickle_calls.append(1)
        return vars(source)

    monkeypatch.setattr(type(task.source), "__getstate__", record_getstate, raising=False)
    comparison = run(task, ["poly", "knn"], workers=1, progress=False)
    assert ([case.status for case in comparison], pickle_calls) == (["ok", "ok"], [1])


def test_figures_show_actual_values_and_predictions_include_category_labels(tmp_path):
    task = make_task(extrapolate={"climate": ["polar"]})
    comparison = run(
        task, ["poly", Mlp(backends="sklearn", steps=50)], seeds=1, workers=0, progress=False
    )
    comparison.save(tmp_path)
    assert {"actual", "inputs"} <= {path.name.split("-")[1] for path in tmp_path.glob("figures/*")}
    panel = comparison.plot_actual().axes[2]
    assert sorted(panel.lines[1].get_xdata()) == sorted(task.source.draw_samples(0).outside.y)
    assert [
        label.get_text() for label in comparison.plot_inputs().axes[1].get_xticklabels()
    ] == sorted(CLIMATE_EFFECTS)
    assert ",polar," in comparison.predictions_csv()


@pytest.mark.parametrize("title", ["", "Deliveries\n"])
def test_na_among_category_codes_is_ambiguous_until_missing_is_set(tmp_path, title):
    def read_regions(labels, **config):
        rows = "".join(f"{i},{labels[i % 4]},{i if i else 'NA'}\n" for i in range(21))
        (tmp_path / "t.csv").write_text(f"{title}km,region,y\n{rows}")
        task = Task(data=tmp_path / "t.csv", inputs=["km", "region"], target="y", **config)
        assert task.source.dropped_row_count == 1
        return set(task.source.frame.region.dropna())

    codes = ["EU", "NA", "APAC", ""]
    words = ["low", "None", "high", "NA"]
    with pytest.raises(SpecError, match=r"'NA' can be read in two ways; set missing = \[\]"):
        read_regions(codes)
    assert read_regions(codes, missing=[]) == {"EU", "NA", "APAC"}
    assert (
        read_regions(codes, missing=["NA"])
        == read_regions(["EU", "", "APAC", ""])
        == {"EU", "APAC"}
    )
    assert read_regions(words) == {"low", "high"}
    assert read_regions(words, missing=["NA"]) == {"low", "None", "high"}


def test_description_shows_date_bounds_in_their_original_form():
    text = make_task(
        extrapolate={"built": ("2020-07-01", "2020-12-31")}
    ).source.format_description()
    assert "Extrapolation: built in [2020-07-01, 2020-12-31]" in text
