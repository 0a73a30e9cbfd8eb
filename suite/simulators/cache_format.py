"""The CSV format of a cache. Parsing tolerates spreadsheet edits and interrupted writes."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ...results.report.csv_files import escape_cell
from .calls import Point

FAILURE_COLUMN = "failed_with"  # the last column, which identifies a file as a cache

_UNNAMED_OUTPUT = "value"
_HEADER_PATTERN = re.compile(rf'(.*?)([,;\t])"?{FAILURE_COLUMN}"?\2*\r?(\n|\r|\Z)')


class CacheRow(NamedTuple):
    """The point and the result of one call."""

    point: Point
    values: tuple[float, ...]  # in the order of the output columns; empty if the call failed
    failure: str = ""


@dataclass(frozen=True)
class CacheLayout:
    """The columns and the delimiter of a cache file."""

    header: tuple[str, ...]
    input_indices: tuple[int, ...]  # the column index of each of the task's variables
    output_indices: tuple[int, ...]
    delimiter: str = ","

    @classmethod
    def from_names(cls, variables: Sequence[str], outputs: Sequence[str]) -> Self:
        """Return the layout of a new file."""
        header = (
            *map(escape_cell, variables),
            *make_output_column_names(variables, outputs),
            FAILURE_COLUMN,
        )
        indices = tuple(range(len(header) - 1))
        return cls(header, indices[: len(variables)], indices[len(variables) :])

    @classmethod
    def parse_header(cls, text: str, variables: Sequence[str]) -> tuple[Self, str] | None:
        """Return the layout and the text after the header, or None if there is no valid header."""
        if not (match := _HEADER_PATTERN.match(text)):
            return None
        names = next(csv.reader([match[1]], delimiter=match[2]), [])
        normalized_names = [normalize_column_name(name) for name in names]
        try:
            input_indices = tuple(
                normalized_names.index(normalize_column_name(name)) for name in variables
            )
        except ValueError:
            return None
        output_indices = tuple(index for index in range(len(names)) if index not in input_indices)
        layout = cls((*names, FAILURE_COLUMN), input_indices, output_indices, match[2])
        return (layout, text[match.end() :]) if output_indices else None

    @property
    def output_columns(self) -> list[str]:
        return [self.header[index] for index in self.output_indices]

    def parse_row(self, line: str) -> CacheRow | None:
        """Parse `line`. Return None if it is blank or a header; raise `ValueError` if invalid."""
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=self.delimiter), [])]
        column_count = len(self.header)
        if not any(cells) or tuple(cells) == self.header:
            return None
        # A spreadsheet may drop the last cell if it is empty.
        if len(cells) < column_count - 1 or any(cells[column_count:]):
            raise ValueError(line)
        failure = cells[column_count - 1] if len(cells) >= column_count else ""
        cells = [cell.replace(",", ".") for cell in cells]
        point = [float(cells[index]) for index in self.input_indices]
        values = () if failure else tuple(float(cells[index]) for index in self.output_indices)
        return CacheRow(point, values, failure)

    def is_complete_row(self, line: str) -> bool:
        """Return whether `line`, a last line without a line ending, is a complete row."""
        try:
            return line.count(self.delimiter) >= len(self.header) - 1 and bool(self.parse_row(line))
        except ValueError:
            return False

    def format_rows(self, rows: Iterable[CacheRow], *, with_header: bool) -> bytes:
        """Return the rows as comma-separated UTF-8."""
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerows([self.header] if with_header else [])
        for row in rows:
            cells = dict(zip(self.input_indices, row.point, strict=True))
            cells |= dict(zip(self.output_indices, row.values, strict=False))
            numbers = [cells.get(index, "") for index in range(len(self.header) - 1)]
            writer.writerow([*numbers, escape_cell(row.failure)])
        return buffer.getvalue().encode(errors="backslashreplace")


def make_output_column_names(variables: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """Return a unique one-line column name for each output, escaped against formula injection."""
    used_names, columns = {*map(normalize_column_name, variables), FAILURE_COLUMN}, {}
    for output in sorted(outputs):
        column = escape_cell(output) or _UNNAMED_OUTPUT
        while normalize_column_name(column) in used_names:
            column += "_"
        used_names.add(normalize_column_name(column))
        columns[output] = column
    return [columns[output] for output in outputs]


def normalize_column_name(name: str) -> str:
    """Return a column name without the differences that escaping and re-saving can make."""
    return escape_cell(name).replace("'", "").strip()


def is_partial_header(text: str, variables: Sequence[str]) -> bool:
    """Return whether `text` is empty or a truncated header for `variables`."""
    prefix = ",".join(map(escape_cell, variables)) + ","
    return "\n" not in text and (prefix.startswith(text) or text.startswith(prefix))


def remove_nul_runs(text: str) -> str:
    """Remove each run of NUL bytes, and the incomplete line before it.

    A system crash or a truncation during a write leaves such runs. Rows after a truncated header
    are removed too, since their columns are unknown.
    """
    if "\0" not in text:
        return text
    if truncated_header := re.fullmatch(r"([^\n\0]*)\0+(-?\d[^\0]*\n)?", text):
        return truncated_header[1]
    return re.sub(r"(?<=\n)[^\n\0]*\0+", "", text)
