"""Separating a text table's data rows from comments, titles, footers and summary rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from ....core.errors import SpecError
from .text_layout import COMMENT_PATTERN, TextLayout, is_text_cell, is_value_cell, split_row

SUMMARY_PATTERN = re.compile(
    r"(?i)(?P<certain>(grand )?totals?|sum|average|avg|mean|median)\W*"
    r"|(s\.?d|std?\.? ?dev|std|standard (deviation|error)|sem?|var(iance)?|min(imum)?|max(imum)?"
    r"|range|count|n|cv|%? ?rsd)\W*"
)
SUBTOTAL_PATTERN = re.compile(r"(?i)sub-?total\W*|.+ total")

_SECOND_TABLE_MESSAGE = "line {} may start another table; delete it, or that table"
_OPEN_QUOTE_MESSAGE = 'line {} opens a quote (") that spans the rows below it'
_MAX_SUMMARY_ROWS = 15
_OPTIONAL_COLUMN_PATTERN = re.compile(r"(?i)(comment|note|remark)s?|")


class RowFilter:
    """Collects the rows below a header, each with as many fields as the header has."""

    def __init__(self, layout: TextLayout, column_indices: Sequence[int]) -> None:
        self._layout = layout
        self._column_indices = column_indices  # of the requested columns
        self._numeric_mask = layout.numeric_mask
        self.rows: list[str] = []
        self.line_numbers: list[int] = []
        self.warnings: list[str] = []

    def read_lines(self, lines: list[str]) -> None:
        """Fill `rows` from the file's lines. Raise `SpecError` at a line that is ambiguous."""
        delimiter, width = self._layout.delimiter, len(self._layout.header)
        # Most rows need no splitting: they start with a digit, and have the right field count.
        separator = re.escape(delimiter)
        field = rf'[^{separator}"(\[{{#]*' if delimiter != " " else r"[-+]?[\d.]+([eE][-+]?\d+)?"
        is_plain = re.compile(rf"(?=-?\d){field}(?:{separator}{field}){{{width - 1}}}").fullmatch
        skipped_numbers: list[int] = []
        footer: list[tuple[int, list[str]]] = []  # these become rows if a regular row follows
        title_fields: list[list[str]] = []  # of the lines between the header and the first row
        is_after_break = False
        start = self._layout.start_index
        remaining = enumerate(islice(lines, start, None), start + 1)
        header_line = lines[start - 1]
        for number, line in remaining:
            if not footer and is_plain(line) and line != header_line:
                self.rows.append(line)
                self.line_numbers.append(number)
                is_after_break = False
                continue
            fields = (
                []
                if self._is_comment(line, number)
                else self._split_fields(line, number, remaining)
            )
            if (
                not any(fields)
                or line == header_line
                or fields in (self._layout.header, *title_fields)
            ):
                is_after_break = True
            elif self.rows and all(self._layout.header[i] in fields for i in self._column_indices):
                raise SpecError(_SECOND_TABLE_MESSAGE.format(number))
            elif self._is_annotation(fields) and not (self.rows and self._is_header_like(fields)):
                if self.rows:
                    skipped_numbers.append(number)
                else:
                    title_fields.append(fields)
                is_after_break = True
            elif (is_after_break or footer) and self.rows and not self._is_regular(fields):
                footer.append((number, fields))
            else:
                for footer_number, footer_fields in footer:
                    self._add_row(footer_number, footer_fields)
                is_truncated = (
                    number == len(lines)  # the last line, without a line break
                    and len(fields) < len(self._layout.sample_rows[0])
                )
                self._add_row(number, fields, is_truncated=is_truncated)
                footer, is_after_break = [], False
        if skipped := [*skipped_numbers, *(number for number, _ in footer)]:
            self.warnings.append(
                f"Lines that are not rows: {len(skipped):,}, from line {min(skipped)}."
            )
        self._drop_summaries()

    def _split_fields(
        self, line: str, number: int, remaining: Iterator[tuple[int, str]]
    ) -> list[str]:
        """Split `line`. A quoted field that spans lines consumes them from `remaining`."""
        delimiter = self._layout.delimiter
        consumed_lines = [line]
        next_lines = (consumed_lines.append(text) or text for _, text in remaining)  # type: ignore[func-returns-value]
        try:
            fields = split_row(chain([line], next_lines), delimiter)[0]
        except csv.Error:
            raise SpecError(_OPEN_QUOTE_MESSAGE.format(number)) from None
        if len(consumed_lines) > 1:
            # A multiline note is one row, whereas a stray quote spans several regular rows.
            unquoted = (
                split_row([text.replace('"', "0")], delimiter)[0] for text in consumed_lines
            )
            if not fields or sum(map(self._is_regular, unquoted)) > 1:
                raise SpecError(_OPEN_QUOTE_MESSAGE.format(number))
        width = len(self._layout.header)
        return fields[:width] if fields[width:] and COMMENT_PATTERN.match(fields[width]) else fields

    def _is_comment(self, line: str, number: int) -> bool:
        """Return whether `line` starts with a comment marker that is not part of its first cell."""
        marker = COMMENT_PATTERN.match(line)
        if not marker or line.startswith(self._layout.delimiter.strip() or "\0"):
            return False
        if self._numeric_mask[0] or not line[marker.end() :][:1].strip():
            return True
        fields = split_row([line], self._layout.delimiter)[0]
        if all(COMMENT_PATTERN.match(row[0]) for row in self._layout.sample_rows):
            return len(fields) == 1  # every row has the marker, as in IDs such as "#1"
        if self._is_regular(fields) and line[0] == "#":
            raise SpecError(
                f'line {number} may be a row or a comment; begin a comment with "# ", and a row '
                'without "#"'
            )
        return not self._is_regular(fields)

    def _find_text_fields(self, fields: list[str]) -> list[int]:
        """Return the indices of the fields that hold text where rows hold numbers."""
        return [
            index
            for index, (cell, is_numeric) in enumerate(
                zip(fields, self._numeric_mask, strict=False)
            )
            if is_numeric and is_text_cell(cell)
        ]

    def _is_regular(self, fields: list[str]) -> bool:
        """Return whether `fields` has the width and the numeric cells of a data row."""
        widths = {len(self._layout.header), *map(len, self._layout.sample_rows[:1])}
        return len(fields) in widths and not self._find_text_fields(fields)

    def _is_annotation(self, fields: list[str]) -> bool:
        """Return whether `fields` is a title, units or a remark, rather than a malformed row."""
        text_indices = self._find_text_fields(fields)
        if not any(map(is_value_cell, fields)):
            return bool(text_indices) or len(fields) <= max(self._column_indices)
        return text_indices[:1] == [0] and (
            len(fields) != len(self._layout.header)
            or 2 * len(text_indices) > sum(self._numeric_mask)
        )

    def _is_header_like(self, fields: list[str]) -> bool:
        has_header_width = len(fields) == len(set(fields)) == len(self._layout.header)
        return (
            has_header_width and len(self._find_text_fields(fields)) == sum(self._numeric_mask) > 1
        )

    def _add_row(self, number: int, fields: list[str], *, is_truncated: bool = False) -> None:
        layout, width = self._layout, len(self._layout.header)
        if self.rows and self._is_header_like(fields):
            raise SpecError(_SECOND_TABLE_MESSAGE.format(number))
        if (
            is_truncated
            or any(fields[width:])
            or (len(fields) < width and not self._can_omit_trailing_fields(len(fields)))
        ):
            is_typical = len(fields) == len(layout.sample_rows[0])
            remedy = f"name all {len(fields)} in `columns`" if is_typical else "correct the line"
            raise SpecError(
                f"line {number} has {len(fields)} fields but the header names {width}, so their "
                f"columns are unknown; {remedy}"
            )
        cells = [*fields, *[""] * width][:width]
        self.rows.append(
            layout.delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)
        )
        self.line_numbers.append(number)

    def _can_omit_trailing_fields(self, field_count: int) -> bool:
        """Return whether a row of `field_count` fields can only lack unrequested trailing ones."""
        if field_count <= max(self._column_indices):
            return False
        if all(map(_OPTIONAL_COLUMN_PATTERN.fullmatch, self._layout.header[field_count:])):
            return True
        return self._layout.has_full_rows and (
            self._layout.delimiter != " " or not any(self._numeric_mask[field_count:])
        )

    def _drop_summaries(self) -> None:
        """Drop subtotals, and trailing rows with a label such as Mean that no other row has."""
        labels = self._find_summary_rows()
        for index, row in enumerate(self.rows):
            if "otal" in row or "OTAL" in row:  # much faster than splitting every row
                cells = split_row([row], self._layout.delimiter)[0]
                # In a row with every requested value, "... total" may be an ordinary category.
                is_sparse = not all(cells[i] for i in self._column_indices)
                candidates = (
                    cells
                    if is_sparse
                    else [
                        *(cells[i] for i in self._find_text_fields(cells)),
                        *(cell for cell in cells if "sub" in cell.lower()),
                    ]
                )
                if subtotal := next(filter(SUBTOTAL_PATTERN.fullmatch, candidates), None):
                    labels.setdefault(index, subtotal)
        for index in sorted(labels, reverse=True):
            del self.rows[index]
            number = self.line_numbers.pop(index)
            if len(self.warnings) < 10:
                self.warnings.append(f"Line {number} is labelled {labels[index]}, and is left out.")

    def _find_summary_rows(self) -> dict[int, str]:
        """Return the labels of the last rows, if at least two thirds of them name a statistic."""
        start = max(len(self.rows) - _MAX_SUMMARY_ROWS, 1)
        tail = [split_row([row], self._layout.delimiter)[0] for row in self.rows[start:]]
        for offset, cells in enumerate(tail):
            for column_index in (
                index for index, cell in enumerate(cells) if SUMMARY_PATTERN.fullmatch(cell)
            ):
                labels = [row[column_index] for row in tail[offset:]]
                matches = list(filter(None, map(SUMMARY_PATTERN.fullmatch, labels)))
                if (
                    3 * len(matches) >= 2 * len(labels) == 2 * len(set(labels))
                    and (len(matches) > 1 or matches[0]["certain"])
                    and not any(
                        self._is_category(label, column_index, start + offset) for label in labels
                    )
                ):
                    return dict(enumerate(labels, start + offset))
        return {}

    def _is_category(self, label: str, column_index: int, row_count: int) -> bool:
        """Return whether `label` occurs at `column_index` in the first `row_count` rows."""
        return any(
            split_row([row], self._layout.delimiter)[0][column_index] == label
            for row in self.rows[:row_count]
            if label in row
        )
