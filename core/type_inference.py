"""Inferring whether a text column holds numbers, dates, durations or categories.

Ambiguous text raises an error that names the cell and the option that resolves the ambiguity.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from .columns import Column, Frame, is_categorical, is_nearly_unique, standardize_dtype
from .dates import ISO_FORMAT, list_date_formats
from .errors import SpecError
from .schema import TextFormat
from .text_values import find_unit, parse_dates, parse_durations, parse_numbers

MISSING_VALUE_PATTERN = r"(?i)|na|n/a|#n/a|[-+]?nan(\(ind\))?|null|none|-|\*+|-?1\.#(ind|qnan)0*"

_ABBREVIATION_PATTERN = r"[A-Z]{2,5}"  # among such codes, NA may mean North America or Namibia
_MAX_CATEGORIES = 10  # up to this many distinct values such as "10 kN" or "1:20" are categories


@dataclass(frozen=True)
class ReadOptions:
    """A task's options for reading a table."""

    requested_columns: list[str]  # the target comes last
    numeric_columns: set[str]  # must hold numbers, dates or durations
    date_columns: set[str]  # have dates as bounds
    group_columns: set[str]  # are used only as group labels
    missing: Sequence[str | float] | None
    columns: Sequence[str] | None
    sheet: str | None
    decimal: str | None
    date_format: str | None


def infer_frame_types(frame: Frame, options: ReadOptions) -> dict[str, TextFormat]:
    """Convert the text and object columns of `frame` in place, and return their formats.

    Categorical columns are unchanged, and so are columns of repeated digit strings.
    """
    text_frame = pd.DataFrame(index=frame.index.rename("row"))
    label_columns = []
    for name in frame:
        frame[name] = column = standardize_dtype(frame[name])
        has_category_dtype = isinstance(column.dtype, pd.CategoricalDtype)
        if is_categorical(column) and (
            not has_category_dtype or name in options.numeric_columns | options.date_columns
        ):
            is_text = pd.api.types.infer_dtype(column) == "string"
            text_frame[name] = column if is_text else column.astype(object).map(str, "ignore")
            if is_text and not is_nearly_unique(column):
                label_columns.append(name)
    formats = infer_text_types(
        text_frame, list(text_frame), options, ",", label_columns, keeps_categories=True
    )
    for name in formats:
        frame[name] = text_frame[name].array
    return formats


def infer_text_types(
    frame: Frame,
    names: Sequence[str],
    options: ReadOptions,
    delimiter: str,
    label_columns: Collection[str] = (),
    *,
    decimal: str = ".",
    keeps_categories: bool = False,
) -> dict[str, TextFormat]:
    """Convert the text columns `names` in place, and return the non-categorical ones' formats.

    The other columns of `frame` are numbers that were parsed with the separator `decimal`.
    `delimiter` is the file's field delimiter. `label_columns` are text even if they contain only
    digits. If `keeps_categories` is true, categorical columns are left unchanged.
    """
    # Parse each distinct value once, at the index of its first occurrence.
    distinct = {name: _drop_duplicates(frame[name]).dropna().astype(str) for name in names}
    stripped = {name: column.str.strip() for name, column in distinct.items()}
    missing_markers = ["", *map(str, options.missing or ())]
    cells = {
        name: _drop_missing_cells(column, missing_markers) for name, column in stripped.items()
    }
    candidates = {
        name: _read_numbers(cells[name], options, row_count=len(frame))
        for name in names
        if name not in options.date_columns
        and (name not in label_columns or name in options.numeric_columns)
    }
    # An unambiguous column determines the decimal separator of the ambiguous ones.
    known_separators = {
        text_format.decimal
        for column_candidates in candidates.values()
        if len(column_candidates) == 1
        for text_format in column_candidates
    }
    if any(len(column_candidates) > 1 for column_candidates in candidates.values()):
        known_separators |= {
            decimal for name in frame if name not in names and (frame[name] % 1).any()
        }
    formats = {}
    for name, column in cells.items():
        if column_candidates := candidates.get(name):
            formats[name] = _choose_decimal_separator(
                column, column_candidates, known_separators, delimiter
            )
            values = column_candidates[formats[name]]
        elif parsed := _read_other_types(column, options, is_label=name in label_columns):
            formats[name], values = parsed
        elif keeps_categories:
            continue
        else:
            values = _read_categories(
                column, stripped[name][~stripped[name].isin(missing_markers)], options
            )
        if values.dtype == bool and (len(values) < len(distinct[name]) or frame[name].hasnans):
            values = values.astype("boolean")
        if len(distinct[name]) == len(frame):
            frame[name] = values
        elif not values.equals(distinct[name]):
            codes = frame[name].factorize()[0]
            frame[name] = values.reindex(distinct[name].index).array.take(codes, allow_fill=True)
    return formats


def _drop_duplicates(column: Column) -> Column:
    """Drop duplicates, unless they are so rare that parsing them is faster than finding them."""
    is_mostly_unique = len(column) > 10_000 and column[:1000].is_unique and not column.hasnans
    return column if is_mostly_unique else column.drop_duplicates()


def _drop_missing_cells(cells: Column, missing_markers: list[str]) -> Column:
    # The length filter avoids running the regex on long cells, such as dates.
    short = cells[cells.str.len() <= max(15, *map(len, missing_markers))]
    if short.empty:
        return cells
    return cells.drop(
        short.index[short.isin(missing_markers) | short.str.fullmatch(MISSING_VALUE_PATTERN)]
    )


def _read_numbers(cells: Column, options: ReadOptions, row_count: int) -> dict[TextFormat, Column]:
    """Return the parsed numbers for each decimal separator that parses all `cells`."""
    unit = find_unit(cells.iloc[0]) if len(cells) else ""
    if not cells[:1].str.fullmatch(r"[^:]*\d[^:]*").all():
        return {}
    is_percent = cells.str.endswith("%")
    has_many_values = (
        len(cells) > min(_MAX_CATEGORIES, row_count / 2) and cells.name not in options.group_columns
    )
    if is_percent.any():
        unit = "%"
    elif (
        not (has_many_values or cells.name in options.numeric_columns)
        or not cells.str.contains(unit, regex=False).all()
    ):
        unit = ""
    candidates = {}
    for decimal in options.decimal or ".,":
        for text_format in dict.fromkeys([TextFormat(decimal), TextFormat(decimal, unit)]):
            if parse_numbers(cells[:20], decimal, text_format.unit).notna().all():
                numbers = parse_numbers(cells, decimal, text_format.unit)
                if numbers.notna().all() and not (len(cells) and cells.str.startswith("(").all()):
                    candidates[text_format] = numbers
                    break
    if candidates and is_percent.any() and not is_percent.all():
        _reject_cell(
            cells[is_percent != is_percent.iloc[0]], "mixes percentages with plain numbers"
        )
    return candidates


def _choose_decimal_separator(
    cells: Column, candidates: dict[TextFormat, Column], known_separators: set[str], delimiter: str
) -> TextFormat:
    (point_format, point_values), *other_candidates = candidates.items()
    if not other_candidates:
        return point_format
    comma_format, comma_values = other_candidates[0]
    if len(known_separators) == 1:
        return point_format if known_separators == {"."} else comma_format
    # With tabs, `1.200` is a decimal if every cell has a point, but is ambiguous beside `850`.
    has_only_points = delimiter != ";" and not cells.str.contains(",").any()
    has_decimals = delimiter == "," or cells.str.contains(".", regex=False).all()
    if not (point_values.equals(comma_values) or (has_only_points and has_decimals)):
        _reject_cell(
            cells[point_values != comma_values], 'can be read in two ways; set decimal = "." or ","'
        )
    return point_format


def _read_other_types(
    cells: Column, options: ReadOptions, *, is_label: bool
) -> tuple[TextFormat, Column] | None:
    """Return the format and values of dates, durations or booleans, or None for categories."""
    if cells.name in options.date_columns:
        return _read_dates(cells, options)
    if cells.empty or cells.name in options.group_columns:
        return None
    first_cell = cells.iloc[0]
    must_be_numeric = cells.name in options.numeric_columns
    if not first_cell.isdigit() and list_date_formats(first_cell, options.date_format):
        return _read_dates(cells, options)
    may_be_ratio = (
        first_cell.count(":") == 1 and len(cells) <= _MAX_CATEGORIES and not must_be_numeric
    )
    if not may_be_ratio and parse_durations(cells[:1]).notna().all():
        if (durations := parse_durations(cells)).isna().any():
            _reject_unparsed_cells(cells[durations.isna()], "a duration", options.missing)
        return TextFormat(), durations
    if not is_label and cells.str.lower().isin(["true", "false"]).all():
        return TextFormat(), cells.str.lower().eq("true").astype(bool)
    if must_be_numeric or not is_label:
        _require_categories(cells, options)
    return None


def _require_categories(cells: Column, options: ReadOptions) -> None:
    """Raise if `cells` are numbers with a few invalid values. "0, 1, 2, 3+" are categories."""
    parsed_masks = [parse_numbers(cells, decimal).notna() for decimal in options.decimal or ".,"]
    unparsed_cells = cells[~max(parsed_masks, key=np.count_nonzero)]
    if unparsed_cells.empty:
        return
    if len(unparsed_cells) == len(cells) and cells.name in options.numeric_columns:
        _reject_cell(
            unparsed_cells, "is not a number; only a column named in `inputs` may hold categories"
        )
    if cells.name in options.numeric_columns or len(cells) - len(unparsed_cells) > 3 * len(
        unparsed_cells
    ):
        _reject_unparsed_cells(unparsed_cells, "a number", options.missing)


def _read_dates(cells: Column, options: ReadOptions) -> tuple[TextFormat, Column]:
    formats = list_date_formats(cells.iloc[0], options.date_format) if len(cells) else [ISO_FORMAT]
    candidates = {date_format: parse_dates(cells, date_format) for date_format in formats}
    valid_formats = [
        date_format for date_format in formats if candidates[date_format].notna().all()
    ]
    if not valid_formats:
        best_candidate = max(candidates.values(), key=pd.Series.count, default=None)
        unparsed_cells = cells if best_candidate is None else cells[best_candidate.isna()]
        if len(unparsed_cells) <= _MAX_CATEGORIES and not unparsed_cells.str.contains(r"\d").any():
            _reject_unparsed_cells(unparsed_cells, "a date", options.missing)
        _reject_cell(
            unparsed_cells, 'is not a date in a known form; set date_format, such as "%d/%m/%Y"'
        )
    dates = candidates[valid_formats[0]]
    choices = " or ".join(f'"{date_format}"' for date_format in valid_formats)
    if not options.date_format and "%y" in valid_formats[0]:
        _reject_cell(cells, f"has no century; for 1969 to 2068, set date_format = {choices}")
    for date_format in valid_formats[1:]:
        if not candidates[date_format].equals(dates):
            _reject_cell(
                cells[candidates[date_format] != dates],
                f"can be read in two ways; set date_format = {choices}",
            )
    return TextFormat(date_format=valid_formats[0]), dates


def _read_categories(cells: Column, cells_with_markers: Column, options: ReadOptions) -> Column:
    """Return the category cells. If `options.missing` is set, markers such as NA are categories."""
    if options.missing is not None:
        return cells_with_markers
    is_na = cells_with_markers == "NA"
    if is_na.any() and cells[:1000].str.fullmatch(_ABBREVIATION_PATTERN).all():
        _reject_cell(
            cells_with_markers[is_na],
            "can be read in two ways; set missing = [] if it is a category, "
            'or missing = ["NA"] if it is a missing value',
        )
    return cells


def _reject_unparsed_cells(
    unparsed_cells: Column, expected: str, missing: Sequence[object] | None
) -> NoReturn:
    missing_markers = json.dumps(
        [*(missing or ()), *unparsed_cells[:_MAX_CATEGORIES]], ensure_ascii=False
    )
    _reject_cell(
        unparsed_cells,
        f"is not {expected}; if it marks a missing value, set missing = {missing_markers}",
    )


def _reject_cell(cells: Column, problem: str) -> NoReturn:
    raise SpecError(
        f"{cells.index.name} {cells.index[0]}, column {cells.name!r}: "
        f"{cells.iloc[0]!r:.60} {problem}"
    )
