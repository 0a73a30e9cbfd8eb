from datetime import date

import numpy as np
import pytest

from approxbench import Polynomial, Rational, SpecError, Task, run

ROWS = [("0.5", "1.25"), ("1.5", "2.5"), ("2.5", "1234.75"), ("3.5", "-4e-3"), ("9", "7")]
CLEAN_CSV = "temp °C,load\n" + "".join(f"{x},{y}\n" for x, y in ROWS)
DECIMAL_COMMA_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
NOTE_COLUMN_CSV = CLEAN_CSV.replace("\n", ",ok\n").replace("ok", "note", 1)


@pytest.fixture
def load_task(tmp_path):
    def write_and_load(content, **config):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Task(**{"data": path, "target": "load", "train": {"temp °C": (0, 10)}} | config)

    return write_and_load


def get_in_range_points(task):
    return task.source.draw_for_trained_model(0).train


FILE_VARIANTS = {
    "decimal commas": DECIMAL_COMMA_CSV,
    "thousands": DECIMAL_COMMA_CSV.replace("1234", "1.234"),
    "quoted thousands": CLEAN_CSV.replace("1234.75", '"1,234.75"'),
    "minus sign": CLEAN_CSV.replace("-4e", "\N{MINUS SIGN}4e"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "windows": DECIMAL_COMMA_CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "header spelling": CLEAN_CSV.replace("temp °C,load", " Temp  °c , LOAD "),
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,\n"),
    "title": "Load test, 3 May; rig 2\n\n" + DECIMAL_COMMA_CSV,
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN_CSV.splitlines())),
    "ids and a comment": "".join(f"#1,{line}\n" for line in CLEAN_CSV.splitlines()) + "# the end",
    "trailing delimiter": CLEAN_CSV.replace("\n", ",\n"),
    "numpy.savetxt": "# temp_°C load\n" + CLEAN_CSV.partition("\n")[2].replace(",", " "),
    "title of both names": "load, temp °C, on rig 2\n" + CLEAN_CSV,
    "comment like a row": CLEAN_CSV + "# 4,4\n#checked, twice, today\n",
    "notes of two lines": NOTE_COLUMN_CSV.replace("ok", '"rig 2,\nbays 3, 4"'),
    "units under the header": CLEAN_CSV.replace("load\n", "load\n°C,kN/m^2\n"),
    "units in the header": CLEAN_CSV.replace("load", "load (kN)"),
    "a label before the header": "Data:  temp_°C  load\n"
    + CLEAN_CSV.partition("\n")[2].replace(",", " "),
    "a spaced header over tabs": "# temp_°C load\n"
    + CLEAN_CSV.partition("\n")[2].replace(",", "\t"),
    "R's write.table": '"temp °C" "load" "z"\n'
    + "".join(f'"{i}" {x} {y} NA\n' for i, (x, y) in enumerate(ROWS)),
    "R's empty last column": '"temp °C"\t"load"\t"z"\n'
    + "".join(f'"{i}"\t{x}\t{y}\t\n' for i, (x, y) in enumerate(ROWS)),
    "percentages": "temp °C,load\n0.5,125%\n1.5,250%\n2.5,123475%\n3.5,-0.4%\n9,700 %\n",
    "stars": CLEAN_CSV + "4,***\n",
    "totals": NOTE_COLUMN_CSV + "4,55,Total\n3,11,Average\n",
    "other order": "load,temp °C\n" + "".join(f"{y},{x}\n" for x, y in reversed(ROWS)),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_each_file_variant_parses_to_the_same_values(load_task, variant):
    task = load_task(FILE_VARIANTS[variant])
    assert get_in_range_points(task).y.tolist() == [1.25, 2.5, 1234.75, -0.004, 7]
    assert (
        task.fingerprint
        == load_task(CLEAN_CSV).fingerprint
        != load_task(CLEAN_CSV + "4,4\n").fingerprint
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_CSV + "1,2,3\n", "line 7 has 3 fields but the header names 2"),
        (CLEAN_CSV.replace("load", "load,extra"), "line 2 has 2 fields but the header names 3"),
        (CLEAN_CSV.replace("load", "lode"), "no column 'load'.*'lode'"),
        (CLEAN_CSV.replace("load", "load,load"), "2 columns named 'load'"),
        (CLEAN_CSV + "#DIV/0!,9\n", "line 7, column 'temp °C': '#DIV/0!' is not a number"),
        (CLEAN_CSV + "about 4,9\n", "line 7, column 'temp °C': 'about 4' is not a number"),
        (CLEAN_CSV + "4,5%\n", "line 7.*mixes percentages"),
        (CLEAN_CSV + "4,-9999\n", r"holds -9999, far from .* missing = \[-9999\]"),
        ("temp °C\tload\tz\n1\t0.5\t5\t\n2\t1\t6\t\n3\t2\t7\t\n", "R's row names"),
        ("temp °C;load\n1;1.234\n2;2.345\n3;3.456\n", "line 2.*two ways; set decimal"),
        ("temp °C,load\n01/02/2024,1\n03/04/2024,2\n", "line 2.*two ways; set date_format"),
        ("temp °C,load\n03/29/58,1\n03/29/99,2\n", "line 2.*century"),
        ("temp °C\tload\n1\t850\n2\t1.200\n3\t3.456\n", "line 3.*two ways; set decimal"),
        (NOTE_COLUMN_CSV.replace("2.5,ok", '2.5,"ok'), "line 3 opens a quote"),
        (NOTE_COLUMN_CSV.replace("ok", '"', 2), "line 2 opens a quote"),
        ('temp °C,load\n1,5\n2,"\n3,"\n4,6\n', "line 3 opens a quote"),
        ("id,temp °C,load\na,1,1\n#b,2,9\nc,3,3\n", "line 3 may be a row or a comment"),
        ("id,temp °C,load\n#1,1,1\n#2,2\n#3,3,3\n", "line 3 has 2 fields"),
        ("", "no column"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
)
def test_an_ambiguous_or_malformed_file_is_rejected(load_task, content, message):
    with pytest.raises(SpecError, match=f"data: data.csv: .*{message}"):
        load_task(content)


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("", None),
        ("# the end", None),
        ("1,2,Total", None),
        ("1,2", "has 2 fields"),
        ("1,x,a", "'x'"),
    ],
)
def test_a_large_file_is_validated_like_a_small_one(load_task, last_line, message):
    content = "temp °C,load,note\n" + "".join(f"{i / 4000},{i}.5,ok\n" for i in range(30_000))
    if message:
        with pytest.raises(SpecError, match=f"line 30002.*{message}"):
            load_task(content + last_line)
    else:
        assert get_in_range_points(load_task(content + last_line)).y.tolist() == list(
            np.arange(30_000) + 0.5
        )


def test_two_names_that_match_one_column_are_rejected(load_task):
    with pytest.raises(SpecError, match="has one column, 't', for"):
        load_task("t,u\n1,5\n2,6\n3,7\n", target="T", train={"t": (0, 9)})


@pytest.mark.parametrize("holdout", [0, 0.2])
def test_training_rows_are_shuffled_for_models_that_cross_validate(load_task, holdout):
    content = "temp °C,load\n" + "".join(f"{i / 10},{i}\n" for i in range(100))
    x, y = load_task(content, holdout=holdout).source.draw_samples(0).train
    assert np.ptp(x[:20]) > 7
    np.testing.assert_allclose(y, 10 * x[:, 0])


def test_the_decimal_option_resolves_an_ambiguous_number(load_task):
    content = "temp °C;load\n1;1.234\n2;2.345\n3;3.456\n"
    assert get_in_range_points(load_task(content, decimal=",")).y.tolist() == [1234, 2345, 3456]


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
def test_dates_are_decimal_years(load_task, date_format):
    dates = [date(2020, 1, 1), date(2020, 7, 2), date(2021, 1, 1), date(2022, 3, 15)]
    content = "day,load\n" + "".join(f"{day.strftime(date_format)},1\n" for day in dates)
    task = load_task(content, train={"day": (date(2020, 1, 1), "2021-12")})
    assert get_in_range_points(task).x[:, 0].tolist() == [2020, 2020.5, 2021]


def test_rows_with_a_missing_value_are_dropped_and_counted(load_task):
    task = load_task(CLEAN_CSV + "4,\n,5\n6,NA\n")
    report = run(task, Polynomial(degree=0), workers=0, progress=False).to_markdown()
    assert "Rows left out for an empty value: 3." in report
    assert "Held-out rows stand in for the clean target" in report


def test_the_holdout_split_never_separates_rows_with_equal_inputs(load_task):
    content = "temp °C,load\n" + "".join(f"{i % 20 / 2},{i}\n" for i in range(100)) + "11,0\n"
    source = load_task(content, extrapolate={"temp °C": (0, np.inf)}).source
    splits = [source.draw_samples(seed) for seed in range(5)]
    for samples in splits:
        assert len(samples.inside.y) == 20
        assert not np.isin(samples.inside.x, samples.train.x).any()
        assert samples.outside.x.tolist() == [[11]]
    assert len({tuple(samples.inside.y) for samples in splits}) == 5


@pytest.mark.parametrize(
    ("name", "inputs", "model", "certified"),
    [
        ("filip", ["x"], Polynomial(degree=10), 0.795851382172941e-3),
        ("pontius", ["x"], Polynomial(degree=2), 0.155761768796992e-5),
        ("longley", [f"x{i}" for i in range(1, 7)], Polynomial(degree=1), 836424.055505915),
        ("hahn1", ["x"], Rational(degree=3), 1.5324382854),
    ],
)
def test_residual_sum_of_squares_matches_the_nist_certified_value(
    checkout, name, inputs, model, certified
):
    path = checkout.parent / "shared" / "data" / f"{name}.csv"
    if not path.exists():
        pytest.skip(f"NIST's {name} data is not at {path}")
    task = Task(data=path, target="y", train=dict.fromkeys(inputs, (-np.inf, np.inf)), holdout=0)
    case = run(task, model, seeds=1, workers=0, progress=False).case()
    assert case.train_rmse**2 * case.task_settings["rows"] == pytest.approx(certified, rel=1e-9)
    assert case.interpolation_rmse is None
