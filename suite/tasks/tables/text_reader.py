"""Reading a text table: pandas parses the rows, and the types of its text columns are inferred."""

import io
import re
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from ....core.columns import Column, Frame
from ....core.errors import SpecError
from ....core.name_matching import find_columns
from ....core.text_files import decode_text
from ....core.type_inference import ReadOptions, infer_text_types
from .table import Table
from .text_layout import TextLayout, find_layout, is_value_cell, split_row
from .text_rows import SUMMARY_PATTERN, RowFilter

MAX_TEXT_BYTES = 1_000_000_000

_HEAD_BYTES = 200_000

type _CsvSource = Path | bytes


def read_text_file(path: Path, options: ReadOptions) -> Table:
    """Return the task's columns from a text file, which may be compressed."""
    size = path.stat().st_size
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        content = file.handle.read(_HEAD_BYTES)
        if _HEAD_BYTES < size <= MAX_TEXT_BYTES and not file.compression["method"]:
            with suppress(ValueError):  # the line-by-line reader below handles it or reports why
                return _read_regular_rows(path, content, options)
        content += file.handle.read(
            MAX_TEXT_BYTES + 1 - len(content) if size <= MAX_TEXT_BYTES else 0
        )
    if max(size, len(content)) > MAX_TEXT_BYTES:
        raise SpecError(f"has more than the limit of {MAX_TEXT_BYTES:,} bytes; use Parquet")
    if (text := decode_text(content)) is None or "\0" in text:
        raise SpecError("is not a text file; save it as CSV in UTF-8, or name it .xlsx or .parquet")
    if size != len(content) > _HEAD_BYTES:
        with suppress(ValueError):
            return _read_regular_rows(content, content[:_HEAD_BYTES], options)
    return read_text(text, options)


def read_text(text: str, options: ReadOptions, text_indices: Collection[int] = ()) -> Table:
    """Return the task's columns. Fields at `text_indices` are text, even if they are digits."""
    lines = _split_lines(text)
    layout = find_layout(lines, options)
    row_filter = RowFilter(layout, find_columns(options.requested_columns, layout.header))
    row_filter.read_lines(lines)
    if not row_filter.rows:
        raise SpecError(
            f"has no row with a value for each of {', '.join(options.requested_columns)}"
        )
    parse = partial(_parse_block, "\n".join(row_filter.rows).encode(), layout, options)
    frame = parse().set_axis(row_filter.line_numbers)
    return _infer_types(frame, parse, layout, options, text_indices)._replace(
        warnings=row_filter.warnings
    )


def _split_lines(text: str) -> list[str]:
    return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")


def _read_regular_rows(source: _CsvSource, head: bytes, options: ReadOptions) -> Table:
    """Parse a large file directly with pandas. Raise `ValueError` if any line is irregular."""
    lines = _split_lines(head.rpartition(b"\n")[0].decode("utf-8-sig"))
    layout = find_layout(lines, options)
    first_row = split_row(lines[layout.start_index :][:1], layout.delimiter)[0]
    # Skip a line without values, such as one of units.
    start = layout.start_index + (0 if any(map(is_value_cell, first_row)) else 1)
    parse = partial(_parse_block, source, layout, options, skiprows=start, skip_blank_lines=False)
    frame = parse()
    while frame.iloc[-1].isna().all():  # blank lines at the end
        frame = frame[:-1]
    if frame.shape[1] != len(layout.header):
        raise ValueError("the rows are not as wide as the header")
    if frame.iloc[:, -1].hasnans:  # pandas pads short rows with NaN, so count the delimiters
        content = source.read_bytes() if isinstance(source, Path) else source
        preamble = "".join(lines[:start])
        delimiter_count = content.count(layout.delimiter.encode()) - preamble.count(
            layout.delimiter
        )
        if layout.delimiter == " " or delimiter_count != len(frame) * (len(layout.header) - 1):
            raise ValueError("some rows are too short")
    if any(
        _has_possible_non_data_rows(column, is_first=index == 0)
        for index, column in frame.select_dtypes(exclude="number").items()
    ):
        raise ValueError("some lines may be comments or summaries")
    frame.index += start + 1
    return _infer_types(frame, partial(parse, nrows=len(frame)), layout, options)


def _has_possible_non_data_rows(column: Column, *, is_first: bool) -> bool:
    """Return whether a text column has a summary label, a comment marker or a line break."""
    head = column[:1000].astype(str).dropna()
    if any(SUMMARY_PATTERN.fullmatch(str(cell).strip()) for cell in column[-15:]):
        return True
    texts = (pd.Series(column.unique()) if head.nunique() < 500 else column).astype(str)
    if is_first and texts.str.match(r"[^\w\s]").any():
        return True
    has_dates = len(head) == 1000 and head.map(is_value_cell).all()
    return not has_dates and bool(texts.str.contains(r"otal|OTAL|\n").any())


def _parse_block(
    source: _CsvSource, layout: TextLayout, options: ReadOptions, **overrides: Any
) -> Frame:
    defaults = {
        "sep": r"\s+" if layout.delimiter == " " else layout.delimiter,
        "decimal": _infer_decimal_separator(layout, options),
        "na_values": ["", "NA", "NaN", *map(str, options.missing or ())],
        "skipinitialspace": True,
    }
    file = source if isinstance(source, Path) else io.BytesIO(source)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(file, header=None, keep_default_na=False, **defaults | overrides)


def _infer_types(
    frame: Frame,
    parse: Callable[..., Frame],
    layout: TextLayout,
    options: ReadOptions,
    text_indices: Collection[int] = (),
) -> Table:
    """Select the requested columns of `frame`, and infer the types that pandas cannot decide."""
    names = options.requested_columns
    indices = dict(zip(names, find_columns(names, layout.header), strict=True))
    frame = frame[list(indices.values())].set_axis(names, axis=1).rename_axis("line")
    label_names = [name for name in frame if indices[name] in text_indices]
    ambiguous_names = [
        name
        for name in frame
        if name in (*options.date_columns, *label_names)
        or not _is_unambiguous_numeric(frame[name], indices[name], layout, options)
    ]
    # Parse these again as raw text: pandas may have converted cells to numbers or to NaN.
    if converted_names := [
        name for name in ambiguous_names if frame[name].dtype != "str" or frame[name].hasnans
    ]:
        texts = parse(
            usecols=[indices[name] for name in converted_names], dtype=str, na_values=None
        )
        for name in converted_names:
            frame[name] = texts[indices[name]].array
    formats = infer_text_types(
        frame,
        ambiguous_names,
        options,
        layout.delimiter,
        label_names,
        decimal=_infer_decimal_separator(layout, options),
    )
    return Table(frame, layout.header, formats, [])


def _infer_decimal_separator(layout: TextLayout, options: ReadOptions) -> str:
    """Return `options.decimal`, or "," if the first rows hold commas that cannot group thousands.

    In a comma-delimited file it is always ".".
    """
    has_decimal_commas = any(
        re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", cell) for row in layout.sample_rows for cell in row
    )
    separator = options.decimal or ("," if has_decimal_commas else ".")
    return "." if layout.delimiter == "," else separator


def _is_unambiguous_numeric(
    column: Column, index: int, layout: TextLayout, options: ReadOptions
) -> bool:
    """Return whether pandas parsed `column` as numbers without a possible thousands separator."""
    if column.dtype.kind not in "fi" or np.isinf(column).any():
        return False
    if column.dtype.kind == "i" or (layout.delimiter == "," and not options.decimal):
        return True
    separator = _infer_decimal_separator(layout, options)
    if options.decimal:
        return options.decimal == separator
    # 1.234 could mean 1234, unless some cell starts with 0 or has another number of decimals.
    pattern = rf"-?(0[{separator}]\d+|\d+[{separator}](\d\d?|\d{{4,}}))"
    cells = (row[index] for row in layout.sample_rows if index < len(row))
    return any(re.fullmatch(pattern, cell) for cell in cells) or not column.round(3).equals(column)
