"""File layouts of instruments, solvers and spreadsheets, and the fixes that errors suggest."""

import re
import tomllib
from datetime import time

import numpy as np
import pytest

from approxbench import SpecError, Task

ROWS = [[1, 1.5], [2, -3], [4, 4.25], [7, 600]]
CSV = "x,y\n1,1.5\n2,-3\n4,4.25\n7,600\n"
CSV_BODY = CSV.partition("\n")[2]
SPACE_DELIMITED_BODY = CSV_BODY.replace(",", "   ")


@pytest.fixture
def read_rows(tmp_path):
    def write_and_read(content, name="data.txt", **config):
        if isinstance(content, str):
            (tmp_path / name).write_text(content)
        else:
            name = "data.xlsx"
            content.save(tmp_path / name)
        task = Task(**{"data": tmp_path / name, "inputs": ["x"], "target": "y"} | config)
        x, y = task.source.draw_for_trained_model(0).train
        return [[*row, value] for row, value in zip(x.to_numpy().tolist(), y, strict=True)]

    return write_and_read


def format_rows(template):
    return "".join(template.format(x=x, y=y) + "\n" for x, y in ROWS)


LAYOUTS = {
    "percent comments": "% Model: a.mph\n% Nodes: 4\n% x      y (K)\n" + SPACE_DELIMITED_BODY,
    "exclamation comments": "! made 2 May\nx,y\n! 9,9\n" + CSV_BODY + "! end\n",
    "slash comments": "// y against x\nx y\n// 9 9\n" + SPACE_DELIMITED_BODY,
    "semicolon comments": "; run 3\nx y\n; checked 2 times\n" + SPACE_DELIMITED_BODY,
    "inline comments": "x y\n" + SPACE_DELIMITED_BODY.replace("-3", "-3 # doubtful, 2 readings"),
    "key-value preamble": "Points,4\nGain,2.5\ny range,10\n\n" + CSV,
    "long preamble": "setting,1\n" * 500 + CSV,
    "key-value footer": CSV + "\n[Details]\nTemperature,25.0\nScans,16\n",
    "prose footer": "x y\n" + SPACE_DELIMITED_BODY + "Elapsed time: 12.5 s\nEND\n",
    "another table below": CSV + "\nstatistic,value\nslope,3\n",
    "repeated header and units": "x,y\ns,m\n1,1.5\n2,-3\n\nx,y\ns,m\n4,4.25\n7,600\n",
    "section titles": "x\ty\nStep: R=2K (Run: 1/2)\n1\t1.5\n2\t-3\nStep: R=1K\n4\t4.25\n7\t600\n",
    "padded section titles": "x,y\nSeries A,\n1,1.5\n2,-3\nSeries B,\n4,4.25\n7,600\n",
    "rules": "x   y\n--- ---\n" + SPACE_DELIMITED_BODY + "=======\n",
    "trailing tabs": "x\ty\n" + format_rows("{x}\t{y}\t"),
    "omitted comment field": "t\tx\ty\tComment\n" + format_rows("\t{x}\t{y}").replace(".", ","),
    "some omitted fields": "x,y,flag\n1,1.5\n2,-3,1\n4,4.25\n7,600\n",
    "vectors": "# x  \t(y y2 y3)\n" + format_rows("{x}  \t({y:e} 2.5e+00 0)"),
    "nested vectors": "# x ((a b) (y c))\n" + format_rows("{x} ((1 2) ({y} 0))"),
    "vectors with commas": "x,[a,y,b]\n" + format_rows("{x},[0, {y}, 0]"),
    "named variables": 'VARIABLES = "x", "y"\nZONE I=4, F=POINT\n' + SPACE_DELIMITED_BODY,
    "fortran exponents": "x y\n1.0D+00 .15d1\n2.0 -0.3+001\n4D+0 42.5D-01\n7. 6.0E+002\n",
    "exponents with a space": "x,y\n0.1E 01,1.5\n2,-3\n4,42.5*^-1\n7,6x10^2\n",
    "fields that touch": "x y\n" + format_rows(" {x:.4E}{y: .4E}"),
    "summary rows": "n,label,x,y\n"
    + format_rows("1,a.tif,{x},{y}")
    + "5,Mean,3,9\n6,SD,2,8\n7,Min,1,-3\n8,Max,7,600\n",
    "unknown statistic": "k,x,y\n" + format_rows("s{x},{x},{y}") + "Mean,3,9\nS.D.,2,8\nSkew,1,1\n",
    "footer longer than the block": "x y\n"
    + SPACE_DELIMITED_BODY
    + "Loop of 4 steps\n\n"
    + "99% on 1 of 2 cores\n" * 9,
    "summary after a gap": CSV + "\nMean,150\nStd. Dev.,299\n",
    "subtotals": "k,x,y\na,1,1.5\na,2,-3\na Total,,-1.5\nb,4,4.25\nb,7,600\nGrand Total,,602.75\n",
    "unlabelled total": CSV + ",602.75\n",
    "currency": 'x,y\n1,$1.50\n2,($3.00)\n4,$4.25\n7,"$600.00"\n',
    "units in cells": "x,y\n" + format_rows("{x} mm,{y} kN"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_parses_to_the_same_rows(read_rows, name):
    assert read_rows(LAYOUTS[name]) == ROWS


@pytest.mark.parametrize("delimiter", ";\t ")
def test_a_file_with_no_header_is_not_split_at_its_decimal_commas(read_rows, delimiter):
    content = format_rows("{x}" + delimiter + "{y:.2f}").replace(".", ",")
    assert read_rows("Gain 2,5\n" + content, columns=["x", "y"]) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        CSV + "8,9.9E+37\n9,-9.91e37\n",
        CSV + "8,-9999\n9,99999\n",
        CSV + "8,OVLD\n9,+OVER\n",
        CSV + "8,inf\n",
        CSV + "8,1.797e308\n",
        CSV + "8,-32768\n",
    ],
)
def test_the_suggested_missing_option_drops_every_sentinel(read_rows, content):
    with pytest.raises(SpecError, match="column 'y'") as error:
        read_rows(content)
    suggestion = re.search(r"set (missing = \[.*?\])", str(error.value))[1]
    assert read_rows(content, **tomllib.loads(suggestion)) == ROWS


@pytest.mark.parametrize(
    ("content", "message", "overrides"),
    [
        ("x,y,z\n" + CSV_BODY, "line 2 has 2 .*name all 2 in `columns`", {"columns": ["x", "y"]}),
        ("x y\n" + format_rows("{x} 0 {y}"), "name all 3 in `columns`", {"columns": list("xzy")}),
        (CSV_BODY, "no header needs `columns`", {"columns": ["x", "y"]}),
        (
            "x\ty\tz\n" + "".join(f"{i}\t{x}\t{y}\t\n" for i, (x, y) in enumerate(ROWS, 1)),
            "line 2.*R's row names; name all 4 in `columns`",
            {"columns": ["row", "x", "y", "z"]},
        ),
        ("x;y\n1;1,500\n2;-3\n4;4,250\n7;600\n", "line 2.*set decimal", {"decimal": ","}),
        (CSV + "\nu,v\n8,9\n", "line 7 may start another table; delete", {"content": CSV}),
        (CSV + "x,z,y\n8,9,9\n", "line 6 may start another table", {"content": CSV}),
        (CSV + "8\n9,9\n", "line 6 has 1 fields.*correct the line", {"content": CSV}),
    ],
)
def test_an_ambiguous_file_raises_an_error_whose_suggestion_resolves_it(
    read_rows, content, message, overrides
):
    with pytest.raises(SpecError, match=message):
        read_rows(content)
    assert read_rows(**{"content": content} | overrides) == ROWS


@pytest.mark.parametrize(
    ("dates", "year"), [(["01/02/2024", "03/04/2024"], 2024), (["13/02/24", "01/03/24"], 2024)]
)
def test_each_suggested_date_format_parses(read_rows, dates, year):
    content = "x,y\n" + "".join(f"{day},{n}\n" for n, day in enumerate(dates))
    with pytest.raises(SpecError, match="line 2.*set date_format") as error:
        read_rows(content, holdout=0)
    for date_format in re.findall(r'"(%.*?)"', str(error.value)):
        assert {
            str(day.year) for day, _ in read_rows(content, holdout=0, date_format=date_format)
        } == {str(year)}


@pytest.mark.parametrize("name", ["section titles", "vectors", "summary rows", "key-value footer"])
def test_a_large_file_is_parsed_like_a_small_one(read_rows, name):
    lines = LAYOUTS[name].splitlines(keepends=True)
    index = next(i for i, line in enumerate(lines) if "4.25" in line)
    rows = read_rows("".join([*lines[:index], lines[index] * 60_000, *lines[index + 1 :]]))
    assert (len(rows), np.unique(rows, axis=0).tolist()) == (60_003, ROWS)


def make_workbook(**sheets):
    import openpyxl

    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


def test_the_sheet_with_the_columns_is_selected_unless_it_is_ambiguous(read_rows):
    table, cover = [["x", "y"], *ROWS], [["Test summary"]]
    assert read_rows(make_workbook(cover=cover, data=table)) == ROWS
    workbook = make_workbook(cover=cover, old=table[:3], new=table)
    with pytest.raises(SpecError, match=r"\['old', 'new'\].*set sheet"):
        read_rows(workbook)
    assert read_rows(workbook, sheet="new") == ROWS
    with pytest.raises(SpecError, match="no sheet 'neww'; did you mean 'new'"):
        read_rows(workbook, sheet="neww")


def test_excel_text_time_and_merged_cells_keep_their_values(read_rows):
    rows = [[None, "code", "k", "x", "Load\n(kN)"]]
    rows += [[None, f"0{n}", "a" if n == 0 else None, time(0, n), str(n + 0.5)] for n in range(3)]
    workbook = make_workbook(data=[["Title"], [], *rows])
    workbook["data"].merge_cells("C4:C6")
    rows = read_rows(workbook, inputs=["code", "k", "x"], target="load")
    assert sorted([code, k, x.seconds, y] for code, k, x, y in rows) == [
        [f"0{n}", "a", 60 * n, n + 0.5] for n in range(3)
    ]


def test_a_formula_without_a_stored_value_is_reported_by_cell(read_rows):
    with pytest.raises(SpecError, match="cell B3 holds a formula with no stored value"):
        read_rows(make_workbook(data=[["x", "y"], [1, 2], [2, "=2*A3"], [3, 6], [4, 8]]))
