"""Reading an Excel sheet by converting it to CSV, since it too has titles, units and totals."""

import csv
import io
import re
from pathlib import Path
from typing import Any

from ....core.errors import SpecError, format_suggestion
from ....core.name_matching import find_columns
from ....core.type_inference import ReadOptions
from .table import Table
from .text_layout import HEADER_SEARCH_LINE_COUNT, find_layout
from .text_reader import read_text


def read_workbook(path: Path, options: ReadOptions) -> Table:
    """Read `options.sheet`, or else the first sheet, or else the only one with the columns."""
    import openpyxl

    workbook = openpyxl.load_workbook(path, data_only=True)
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    title = options.sheet or _select_sheet(sheets, options)
    if title not in sheets:
        raise SpecError(f"has no sheet {title!r}; {format_suggestion(title, sheets)}")
    rows = _read_cells(sheets[title])
    layout = find_layout(_format_csv(rows[:HEADER_SEARCH_LINE_COUNT], options).split("\n"), options)
    column_indices = find_columns(options.requested_columns, layout.header)
    if any(
        row[i] is None for row in rows[layout.start_index :] for i in column_indices if i < len(row)
    ):
        _require_formula_values(
            openpyxl.load_workbook(path, read_only=True)[title], rows, column_indices
        )
    # Digits with a leading zero, stored as text, are labels.
    text_indices = {
        index
        for row in rows
        for index, cell in enumerate(row)
        if isinstance(cell, str) and re.fullmatch(r"0\d+", cell)
    }
    return read_text(_format_csv(rows, options), options, text_indices)


def _select_sheet(sheets: dict[str, Any], options: ReadOptions) -> str:
    matches, errors = [], []
    for title, sheet in sheets.items():
        rows = sheet.iter_rows(
            max_row=min(sheet.max_row, HEADER_SEARCH_LINE_COUNT), values_only=True
        )
        try:
            find_layout(_format_csv(rows, options).split("\n"), options)
        except SpecError as error:
            errors.append(error)
        else:
            matches.append(title)
            if not errors:
                break
    if len(matches) > 1:
        raise SpecError(f"the sheets {matches} all have these columns; set sheet to one of them")
    if not matches and len(sheets) > 1:
        raise SpecError(
            f"none of the sheets {list(sheets)} has these columns. The first {errors[0]}"
        )
    return matches[0] if matches else next(iter(sheets))


def _read_cells(sheet: Any) -> list[list[Any]]:
    """Return the values of `sheet`, with each vertically merged cell filled from its top row."""
    rows = [list(row) for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)]
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    # An error such as #DIV/0! is a missing value, as it is for pandas.
    return [
        [
            "" if isinstance(cell, str) and re.fullmatch(r"#[A-Z/0]+[!?]", cell) else cell
            for cell in row
        ]
        for row in rows
    ]


def _require_formula_values(
    formula_sheet: Any, rows: list[list[Any]], column_indices: list[int]
) -> None:
    """Raise `SpecError` for a formula without a stored value, as libraries write them."""
    for values, cells in zip(rows, formula_sheet.iter_rows(min_row=1, min_col=1), strict=False):
        for index in column_indices:
            if index < len(cells) and values[index] is None and cells[index].data_type == "f":
                raise SpecError(
                    f"cell {cells[index].coordinate} holds a formula with no stored value; open "
                    "the workbook in a spreadsheet program, and save it again"
                )


def _format_csv(rows: Any, options: ReadOptions) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [_format_cell(cell, options.decimal or ".") for cell in row] for row in rows
    )
    return buffer.getvalue()


def _format_cell(cell: object, decimal: str) -> object:
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    return " ".join(cell.splitlines()) if isinstance(cell, str) and "\n" in cell else cell
