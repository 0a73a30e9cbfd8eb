"""The cache of a simulator's calls: a CSV file that several processes can append to."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from ...core.errors import FatalSpecError
from ...core.fingerprints import compute_fingerprint
from ...core.text_files import decode_text
from ...results.storage.io import acquire_file_lock, write_atomically
from ..tasks.python_target import CallResult, PointKey, PythonTarget
from .cache_format import (
    CacheLayout,
    CacheRow,
    is_partial_header,
    make_output_column_names,
    normalize_column_name,
    remove_nul_runs,
)
from .calls import Point
from .code_record import CodeRecord, read_code_record, write_code_record
from .rounding import are_coarsely_rounded, match_rounded_points

_TAIL_BYTES = 256  # reread before each incremental read, to detect a rewritten file


class CallCache:
    """The rows of a cache file, and the pending rows that this process has not written yet."""

    def __init__(self, path: Path, target: PythonTarget) -> None:
        self.path, self._target = path.absolute(), target
        self.rows: dict[PointKey, CacheRow] = {}
        self.outputs: tuple[str, ...] = ()  # the function's output names, in column order
        self._layout: CacheLayout | None = None
        self.pending_rows: dict[PointKey, CacheRow] = {}  # those of `rows` not in the file
        self._offset, self._line_count, self._tail = 0, 0, b""  # of the content read so far
        self._needs_rewrite = False

    @property
    def has_stored_rows(self) -> bool:
        """Whether the file contains any rows."""
        return len(self.rows) > len(self.pending_rows)

    def get_result(self, key: PointKey) -> CallResult:
        """Return the row at `key` as a result, with the output names from `bind_outputs`."""
        row = self.rows[key]
        return CallResult(dict(zip(self.outputs, row.values, strict=False)), row.failure)

    def bind_outputs(self, names: Collection[str]) -> None:
        """Match the output `names` to the columns. Raise `FatalSpecError` if they differ."""
        if set(names) == set(self.outputs) or not self._layout:
            self.outputs = self.outputs or tuple(names)
            return
        columns = make_output_column_names(self._target.variables, list(names))
        names_by_column = dict(zip(map(normalize_column_name, columns), names, strict=True))
        stored_columns = [normalize_column_name(column) for column in self._layout.output_columns]
        if set(stored_columns) != set(names_by_column):
            raise self.make_stale_error(
                f"its outputs are {stored_columns}, and the function's {columns}"
            )
        self.outputs = tuple(names_by_column[column] for column in stored_columns)

    def make_stale_error(self, reason: str) -> FatalSpecError:
        """Return the error for a cache that disagrees with the function."""
        return FatalSpecError(
            f"{self.path} is stale: {reason}. If the simulator has changed, delete the file or "
            "set `cache` to another path",
            "cache",
        )

    def try_lock_point(self, key: PointKey) -> ExitStack | None:
        """Lock a point until the returned stack is closed. Return None if it is already locked."""
        lock_path = self.path.with_name(f".{self.path.name}.{compute_fingerprint(key)}")
        with suppress(TimeoutError), ExitStack() as stack:
            stack.enter_context(acquire_file_lock(lock_path, blocking=False))
            return stack.pop_all()
        return None

    def add_result(self, point: Point, result: CallResult) -> None:
        """Add the `result` at `point` as a pending row for `flush_rows` to write."""
        if result.values:
            self.bind_outputs(result.values)
        values = tuple(result.values[name] for name in self.outputs) if result.values else ()
        row = CacheRow(
            point, values, result.failure.partition("\n")[0] or ("" if values else "failed")
        )
        key = self._target.make_point_key(point)
        if self._store_row(key, row):
            self.pending_rows[key] = row

    def flush_rows(self, code_record: CodeRecord, *, is_verified: bool) -> bool:
        """Write the pending rows, and return whether the file is verified for `code_record`.

        Rows remain pending until a successful call has determined the output columns, and while the
        file contains unverified rows from other code.
        """
        with acquire_file_lock(self.path):
            self.reload_rows()
            if self.has_stored_rows and not is_verified:
                stored_record = read_code_record(self.path)
                if not (stored_record and stored_record.matches(code_record.digests)):
                    return False
            if not (self._layout or self.outputs):
                return is_verified
            if not self.has_stored_rows:
                write_code_record(self.path, code_record)
            self._layout = self._layout or CacheLayout.from_names(
                self._target.variables, self.outputs
            )
            self._write_rows(self._layout)
            self.pending_rows = {}
            self.reload_rows()
        return True

    def align_points(self, points: Mapping[PointKey, Point]) -> None:
        """Restore the exact coordinates of stored rows that are rounded copies of `points`."""
        missing = [point for key, point in points.items() if key not in self.rows]
        unused_keys = [key for key in self.rows if key not in points] if missing else []
        if not unused_keys:
            return
        stored = np.array([self.rows[key].point for key in unused_keys])
        widths = np.array(self._target.train_widths)
        matches = match_rounded_points(stored, np.array(missing), widths)
        for stored_index, missing_index in matches.items():
            row = self.rows.pop(unused_keys[stored_index])._replace(point=missing[missing_index])
            self._store_row(self._target.make_point_key(row.point), row)
        has_few_matches = 2 * len(matches) < min(len(missing), len(unused_keys))
        if has_few_matches and are_coarsely_rounded(stored, np.array(missing), widths):
            raise FatalSpecError(
                f"{self.path} holds the task's points with too few digits, such as "
                f"{stored[0].tolist()}. Restore the original file, or set `cache` to another path",
                "cache",
            )

    def reload_rows(self) -> None:
        """Read the appended rows, or the whole file if it was modified in any other way."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset - len(self._tail))
                if self._offset and file.read(len(self._tail)) == self._tail:
                    self._read_appended(file.read())
                    return
                file.seek(0)
                content = file.read()
        except FileNotFoundError:
            content = b""
        except OSError as error:
            raise FatalSpecError(f"cannot read {self.path}: {error.strerror}", "cache") from None
        self._reload_file(content)

    def _reload_file(self, content: bytes) -> None:
        """Parse the whole file. Rows that are no longer in it become pending again."""
        previous_rows, previous_outputs = self.rows, self.outputs
        self.rows, self.pending_rows = {}, {}
        self._offset, self._line_count, self._tail = 0, 1, b""
        text = remove_nul_runs(decode_text(content) or content.decode(errors="replace"))
        self._needs_rewrite = bool(content)
        if parsed := CacheLayout.parse_header(text, self._target.variables):
            self._layout, body = parsed
            self._bind_stored_outputs(self._layout)
            lines = body.splitlines(keepends=True)
            is_truncated = (
                lines
                and lines[-1][-1] not in "\r\n"
                and not self._layout.is_complete_row(lines[-1])
            )
            self._read_lines(lines[:-1] if is_truncated else lines)
            self._needs_rewrite = (
                self._layout.delimiter != "," or text.encode() != content or content[-1:] != b"\n"
            )
            # Another process may still be writing a truncated last line, so reread it next time.
            self._offset, self._tail = (
                (0, b"") if is_truncated else (len(content), content[-_TAIL_BYTES:])
            )
        elif not is_partial_header(text, self._target.variables):
            raise FatalSpecError(
                f"{self.path} is not a cache with the inputs {', '.join(self._target.variables)}, "
                "and was not modified; set `cache` to another path",
                "cache",
            )
        self.align_points({key: row.point for key, row in previous_rows.items()})
        for row in previous_rows.values():
            self.add_result(
                row.point,
                CallResult(dict(zip(previous_outputs, row.values, strict=False)), row.failure),
            )

    def _bind_stored_outputs(self, layout: CacheLayout) -> None:
        """Bind the outputs to `layout`, using its column names until a call provides the names."""
        names, self.outputs = self.outputs, ()
        if names:
            self.bind_outputs(names)
        elif layout.output_columns == make_output_column_names(self._target.variables, [""]):
            self.outputs = ("",)
        else:
            self.outputs = tuple(layout.output_columns)

    def _read_appended(self, content: bytes) -> None:
        complete_lines, _, partial_line = content.rpartition(b"\n")
        if content and (self._needs_rewrite or partial_line or b"\0" in content):
            self._reload_file(self.path.read_bytes())
        elif content:
            self._read_lines(complete_lines.decode(errors="replace").splitlines())
            self._offset += len(content)
            self._tail = (self._tail + content)[-_TAIL_BYTES:]

    def _read_lines(self, lines: Sequence[str]) -> None:
        assert self._layout
        for line in lines:
            self._line_count += 1
            try:
                row = self._layout.parse_row(line.rstrip("\r\n"))
            except ValueError:
                raise FatalSpecError(
                    f"{self.path}, line {self._line_count}: expected a number for each of "
                    f"{list(self._layout.header[:-1])}; got {line.strip()!r:.80}. Correct or "
                    "delete that line",
                    "cache",
                ) from None
            if row:
                key = self._target.make_point_key(row.point)
                # If another process stored this point first, its row replaces the pending one.
                if key in self.pending_rows and (row.values or not self.pending_rows[key].values):
                    del self.pending_rows[key], self.rows[key]
                self._store_row(key, row)

    def _store_row(self, key: PointKey, row: CacheRow) -> bool:
        """Store `row` if `key` is new or a success replaces a failure. Return True if stored."""
        if key in self.rows and (self.rows[key].values or not row.values):
            return False
        self.rows[key] = row
        return True

    def _write_rows(self, layout: CacheLayout) -> None:
        try:
            if self._offset and not self._needs_rewrite:
                # Not in append mode: if the file is truncated after the size check, NUL bytes
                # must separate the new rows from the truncated line.
                with suppress(FileNotFoundError), self.path.open("r+b") as file:
                    if file.seek(0, os.SEEK_END) == self._offset:
                        file.write(
                            layout.format_rows(self.pending_rows.values(), with_header=False)
                        )
                        return
        except OSError as error:
            raise FatalSpecError(f"cannot write {self.path}: {error.strerror}", "cache") from None
        write_atomically(
            self.path, layout.format_rows(self.rows.values(), with_header=True), durable=True
        )
        self._offset, self._tail = 0, b""
