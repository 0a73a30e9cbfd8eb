"""Locating a table in a text file: its header, its delimiter, and the shape of its rows.

Instruments and solvers write a preamble, a block of numbers and a footer. The header is the last
line before that block that holds the task's column names, split so that it is as wide as the block.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, takewhile
from typing import NamedTuple

from ....core.errors import SpecError
from ....core.name_matching import find_columns, has_column, normalize_name
from ....core.type_inference import MISSING_VALUE_PATTERN, ReadOptions

HEADER_SEARCH_LINE_COUNT = 1000  # lines from the top
COMMENT_PATTERN = re.compile(
    r"\s*(?!#N/A|#[A-Z/0]+[!?]|\*+([,;|\t ]|$))([#%!@*']|//|--\s|;\s*[^\W\d])"
)

_HEADER_DELIMITERS = ",;\t| "
_DELIMITERS = "\t;|, "  # without a header, a comma may be the decimal separator, so it ranks lower
_SAMPLE_ROW_COUNT = 50
# A number, a date or a time, with any currency sign or short unit.
_VALUE_PATTERN = re.compile(r"[-+\N{MINUS SIGN}.,($€£¥]*\d[-+\d.,:/'*^eEdDT)\s]*[^\s\d]{0,5}\d?")
_VECTOR_PATTERN = re.compile(
    r"(?<![^\s,;(\[])[(\[{]\s*[-+.\deE]+(,?\s+[-+.\deE]+|(,[-+.\deE]+){2})"
)
_HEADER_PREFIX_PATTERN = re.compile(r"\s*[#%!;/*@]*\s*(\w+\s*[:=]\s)?")
_BRACKET_REMOVAL_TABLE = str.maketrans("", "", "()[]{}")


@dataclass(frozen=True)
class TextLayout:
    """The position, delimiter and header of a table in a text file."""

    delimiter: str  # a space stands for any whitespace
    header: list[str]
    start_index: int  # the index of the first line below the header
    sample_rows: list[list[str]]  # the first rows of the most common width
    has_full_rows: bool = True  # some of the first rows are as wide as the header

    @property
    def numeric_mask(self) -> list[bool]:
        """For each field, whether most of the sample's rows hold a number there."""
        columns = [
            [row[index] for row in self.sample_rows if index < len(row) and row[index]]
            for index in range(len(self.header))
        ]
        return [2 * sum(map(is_value_cell, column)) > len(column) for column in columns]


class _HeaderCandidate(NamedTuple):
    layout: TextLayout
    first_row_index: int  # the line index of the first data row
    is_exact: bool  # the header is as wide as the rows
    is_realigned: bool  # the header is not split at the rows' delimiter


def is_value_cell(cell: str) -> bool:
    """Return whether a cell looks like a number, a quantity, a date or a time."""
    return _VALUE_PATTERN.fullmatch(cell) is not None


def is_text_cell(cell: str) -> bool:
    """Return whether a cell is neither a value nor a missing-value marker."""
    return not (is_value_cell(cell) or re.fullmatch(MISSING_VALUE_PATTERN, cell))


def split_row(lines: Iterable[str], delimiter: str) -> tuple[list[str], int]:
    """Return the first row's fields, and the number of lines that its quotes span."""
    reader = csv.reader(
        (_normalize_line(line, delimiter) + "\n" for line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    return [cell.strip() for cell in next(reader, [])], reader.line_num


def find_layout(lines: list[str], options: ReadOptions) -> TextLayout:
    """Return the layout of the table in `lines` that has `options.requested_columns`."""
    layout = (
        _find_block(lines, list(options.columns))
        if options.columns
        else _find_header(lines, options.requested_columns)
    )
    column_indices = find_columns(options.requested_columns, layout.header)
    width = len(layout.header)
    if (
        not options.columns
        and width - 1 not in column_indices
        and _has_possible_row_names(layout.sample_rows, width)
    ):
        raise SpecError(
            f"line {layout.start_index + 1}: each row has one more field than the header, so the "
            f"first may be R's row names; name all {width + 1} in `columns`"
        )
    return layout


def _normalize_line(line: str, delimiter: str) -> str:
    """Remove the brackets around vectors, and separate adjacent fixed-width numbers."""
    if '"' not in line and _VECTOR_PATTERN.search(line):
        line = line.translate(_BRACKET_REMOVAL_TABLE)
    if delimiter != " ":
        return line
    return re.sub(r"([eEdD][-+]\d\d)(?=-\d?\.)", r"\1 ", line.expandtabs(1).strip())


def _sample_rows(
    lines: list[str], start: int, delimiter: str, max_count: int
) -> dict[int, list[str]]:
    """Return the first rows with a value cell by line index, or else the first non-empty rows."""
    indices = range(start, min(start + max_count + HEADER_SEARCH_LINE_COUNT // 5, len(lines)))
    for needs_value in (True, False):
        rows = (
            (index, row)
            for index in indices
            if any(row := split_row([lines[index]], delimiter)[0])
            and not (
                needs_value
                and (COMMENT_PATTERN.match(lines[index]) or not any(map(is_value_cell, row)))
            )
        )
        if sample := dict(islice(rows, max_count)):
            return sample
    return {}


def _count_fields(row: Sequence[str]) -> int:
    """Return the number of fields, without empty ones at the end."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _iter_header_splits(lines: list[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Yield candidate (header, line count) pairs: two split at `delimiter`, then realigned."""
    stripped = lines[0][_HEADER_PREFIX_PATTERN.match(lines[0]).end() :]  # type: ignore[union-attr]
    yield split_row(lines, delimiter)
    yield split_row([stripped, *lines[1:]], delimiter)
    if delimiter != " " and delimiter in stripped:
        yield split_row([stripped.translate(_BRACKET_REMOVAL_TABLE)], delimiter)
        return
    yield re.split(r"\s{2,}|\t", stripped.strip()), 1
    yield re.findall(r"[^\s,\"]+(?:\s+[(\[][^\s()\[\]]*[)\]])?", stripped), 1  # `T (K)` is one name
    # `(x y z)` is three names.
    yield re.findall(r"[^\s,;\"]+", stripped.translate(_BRACKET_REMOVAL_TABLE)), 1


def _find_header(lines: list[str], names: Sequence[str]) -> TextLayout:
    best: _HeaderCandidate | None = None
    for index, line in enumerate(lines[:HEADER_SEARCH_LINE_COUNT]):
        if best and best.is_exact and index > best.first_row_index:
            break
        text = "".join(lines[index : index + 5]) if line.count('"') % 2 else line
        if normalize_name(names[-1]) not in normalize_name(text):
            continue
        candidate = min(
            _iter_header_candidates(lines, index, names),
            key=lambda candidate: (not candidate.is_exact, candidate.is_realigned),
            default=None,
        )
        # An earlier line with the same names is a title, unless rows follow it.
        if candidate and (
            not best or index < best.first_row_index or candidate.is_exact > best.is_exact
        ):
            best = candidate
    if best:
        return best.layout
    rows = [
        split_row([line], delimiter)[0] for line in lines[:200] for delimiter in _HEADER_DELIMITERS
    ]
    closest_header = max(rows, key=lambda row: sum(has_column(name, row) for name in names))
    missing = [name for name in names if not has_column(name, closest_header)] or names
    raise SpecError(
        f"has no column {missing[0]!r}; the likeliest header is {closest_header!r:.200}. A file "
        "with no header needs `columns`"
    )


def _iter_header_candidates(
    lines: list[str], index: int, names: Sequence[str]
) -> Iterator[_HeaderCandidate]:
    """Yield each way to parse the line at `index` as a header that contains `names`."""
    for delimiter in _HEADER_DELIMITERS:
        splits = _iter_header_splits(lines[index : index + 5], delimiter)
        for split_index, (header, line_count) in enumerate(splits):
            if not all(has_column(name, header) for name in names):
                continue
            rows = _sample_rows(lines, index + line_count, delimiter, _SAMPLE_ROW_COUNT)
            sample = _find_typical_rows(rows)
            width = len(sample[0]) if sample else len(header)
            first_row_index = next((i for i in rows if len(rows[i]) == width), len(lines))
            if width == len(header) + 1 and _has_quoted_row_names(lines, index, first_row_index):
                header = ["", *header]
            is_exact = width == len(header) or (
                max(map(_count_fields, sample)) == _count_fields(header)
            )
            is_realigned = split_index >= 2
            has_full_rows = len(header) in map(len, rows.values())
            layout = TextLayout(delimiter, header, index + line_count, sample, has_full_rows)
            if is_exact or not is_realigned:
                yield _HeaderCandidate(layout, first_row_index, is_exact, is_realigned)
            if is_exact and not is_realigned:  # no other candidate can rank higher
                return


def _find_typical_rows(rows: dict[int, list[str]]) -> list[list[str]]:
    """Return the leading block of numeric rows, or else the rows of the most common width.

    The block takes precedence, because a footer may have more lines than the table.
    """
    start, first_row = next(iter(rows.items()), (0, []))
    indices = takewhile(lambda index: len(rows.get(index, ())) == len(first_row) > 0, count(start))
    block = [rows[index] for index in indices]
    if len(block) >= 3 and all(map(is_value_cell, first_row)):
        return block
    widths = Counter(map(len, rows.values()))
    return [row for row in rows.values() if len(row) == widths.most_common(1)[0][0]]


def _has_quoted_row_names(lines: list[str], header_index: int, row_index: int) -> bool:
    """Return whether the header and the row names are quoted but the numbers not, as R writes."""
    row = lines[row_index]
    return lines[header_index][0] == row[0] == '"' and bool(
        re.search(r'[,;\s][-\d][^"]*([,;\s]|$)', row)
    )


def _has_possible_row_names(sample: list[list[str]], width: int) -> bool:
    """Return whether the first field of the rows in `sample` may be R's unquoted row names.

    With an empty last column, such rows look like rows with a trailing delimiter.
    """
    labels = [row[0] for row in sample if len(row) == width + 1 and not row[-1]]
    are_row_numbers = labels == [str(number) for number in range(1, len(labels) + 1)]
    return len(set(labels)) == len(sample) > 0 and (
        are_row_numbers or not any(map(is_value_cell, labels))
    )


def _find_block(lines: list[str], columns: list[str]) -> TextLayout:
    """Return the layout of a headerless table: the dominant pattern of value cells per row."""
    best_score, best_layout = 0, None
    widths = Counter[int]()
    for delimiter in _DELIMITERS:
        rows = _sample_rows(lines, 0, delimiter, HEADER_SEARCH_LINE_COUNT)
        widths.update(len(row) for row in rows.values() if len(row) > 1)
        rows = {i: row for i, row in rows.items() if _count_fields(row) <= len(columns) <= len(row)}
        value_masks = {
            index: tuple(is_value_cell(cell) and " " not in cell for cell in row[: len(columns)])
            for index, row in rows.items()
        }
        for value_mask, row_count in Counter(value_masks.values()).items():
            if (score := row_count * sum(value_mask) ** 2) > best_score:
                indices = [index for index in rows if value_masks[index] == value_mask]
                start = indices[0]
                # Include preceding malformed rows. Unlike them, preamble lines start with text.
                while start - 1 in rows and not (
                    value_mask[0] and is_text_cell(rows[start - 1][0])
                ):
                    start -= 1
                sample = [rows[index] for index in indices[:_SAMPLE_ROW_COUNT]]
                best_score, best_layout = score, TextLayout(delimiter, columns, start, sample)
    if best_layout is None:
        hint = f"; most rows have {widths.most_common(1)[0][0]}" if widths else ""
        raise SpecError(f"has no row of {len(columns)} fields, as `columns` says{hint}")
    return best_layout
