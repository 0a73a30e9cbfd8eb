"""A table of measurements as a source of samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ....backends.binding import OutputNames
from ....backends.encoding import Encoder
from ....core.arrays import Array, Points
from ....core.columns import Frame, to_float_array
from ....core.errors import SpecError
from ....core.fingerprints import compute_fingerprint
from ....core.json_types import JsonObject
from ....core.samples import Samples
from ....core.schema import ColumnSchema, Schema
from ....core.seeding import make_rng
from ..sources import Source
from .row_ordering import Indices, factorize_rows, hash_rows, sort_rows, to_sort_key
from .selection import RowSelection


class _RowPartition(NamedTuple):
    """Row indices by role, each array sorted by the rows' values."""

    in_range_rows: Indices
    test_rows: Indices  # the test table's rows in range
    outside_rows: Indices
    group_ids: Indices  # one per in-range row; no split separates rows with the same ID
    outside_group_ids: Indices | None  # None without `groups`; -1 for a group with no in-range row
    values_digest: str  # of every value that a run uses
    test_values_digest: str  # of the values that a run is scored on


@dataclass(frozen=True, eq=False)
class TableSource(Source):
    """The source of a task with `data`."""

    is_table = True

    frame: Frame
    selection: RowSelection
    targets: tuple[str, ...]
    groups: tuple[str, ...]
    uses_dataframe: bool  # true if the task sets `inputs`
    holdout_fraction: float | None  # None with a test table
    row_indices: tuple[Indices, Indices, Indices]  # in-range, test and extrapolation rows
    name: str
    dropped_row_count: int
    warnings: tuple[str, ...]
    input_schemas: tuple[ColumnSchema, ...]
    free_text_inputs: tuple[str, ...]
    unused_columns: tuple[str, ...]  # columns of `data` that are neither input nor target

    @cached_property
    def _partition(self) -> _RowPartition:
        inputs, targets, groups = (
            [to_sort_key(self.frame[name]) for name in names]
            for names in (self.variables, self.targets, self.groups)
        )
        in_range_rows, test_rows, outside_rows = (
            sort_rows([*inputs, *targets, *groups], rows)[0] for rows in self.row_indices
        )
        group_ids = factorize_rows(groups or inputs, in_range_rows)
        outside_group_ids = None
        if groups:
            joint_ids = factorize_rows(groups, np.append(in_range_rows, outside_rows))
            group_id_by_joint_id = np.full(joint_ids.max() + 1, -1)
            group_id_by_joint_id[joint_ids[: len(in_range_rows)]] = group_ids
            outside_group_ids = group_id_by_joint_id[joint_ids[len(in_range_rows) :]]
        parts = [rows for rows in (in_range_rows, test_rows, outside_rows) if len(rows)]
        digest = hash_rows(inputs, [*targets, *groups], parts)
        test_digest = hash_rows(inputs, targets, parts[1:]) if self.has_test_table else digest
        return _RowPartition(
            in_range_rows,
            test_rows,
            outside_rows,
            group_ids,
            outside_group_ids,
            digest,
            test_digest,
        )

    @cached_property
    def content_digest(self) -> str:
        dtypes = [str(column.dtype) for column in self.input_schemas]  # these include time zones
        return compute_fingerprint(
            [self.get_identity(), self._partition.values_digest, dtypes, self.unused_columns]
        )

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.input_schemas, self.uses_dataframe)

    def require_encodable(self) -> None:
        if self.free_text_inputs:
            name = self.free_text_inputs[0]
            example = self.frame[name].dropna().iloc[0]
            raise SpecError(
                f"column {name!r} holds text that is nearly all distinct, such as {example!r:.60}, "
                "so it cannot be a category. Convert it to numbers or dates, or leave it out",
                "inputs",
            )

    @cached_property
    def encoded_input_count(self) -> int:
        if not self.uses_dataframe:
            return len(self.variables)
        return Encoder.from_frame(
            self.frame[list(self.variables)].take(self.row_indices[0])
        ).encoded_input_count

    def draw_samples(self, seed: int) -> Samples:
        partition = self._partition
        # Shuffle, or contiguous cross-validation folds would measure extrapolation.
        order = make_rng(seed, "samples").permutation(len(partition.in_range_rows))
        rows, group_ids = partition.in_range_rows[order], partition.group_ids[order]
        scoring_rows, outside_rows = partition.test_rows, partition.outside_rows
        outside_ids = partition.outside_group_ids
        group_count = partition.group_ids.max() + 1
        # Indexed by group ID. The last element is for ID -1: a group with no in-range row.
        is_held_out = np.append(np.zeros(group_count, bool), True)
        if self.holdout_fraction:
            ranks = make_rng(seed, "holdout").permutation(group_count)
            is_held_out[:-1] = ranks < np.clip(
                round(group_count * self.holdout_fraction), 1, group_count - 2
            )
            if outside_ids is not None and len(outside_ids) and not is_held_out[outside_ids].any():
                # Hold out one more group, so that some extrapolation rows remain.
                is_held_out[outside_ids[ranks[outside_ids].argmin()]] = True
            is_training = ~is_held_out[group_ids]
            scoring_rows = rows[~is_training]
            rows, group_ids = rows[is_training], group_ids[is_training]
        if outside_ids is not None:
            outside_rows = outside_rows[is_held_out[outside_ids]]
        return self._build_samples(
            rows, scoring_rows, outside_rows, group_ids if self.groups else None
        )

    def draw_for_trained_model(self, seed: int) -> Samples:
        if self.has_test_table:
            return self.draw_samples(seed)
        rows = self._partition.in_range_rows
        return self._build_samples(rows, rows, self._partition.outside_rows, None)

    def _build_samples(
        self,
        train_rows: Indices,
        inside_rows: Indices,
        outside_rows: Indices,
        group_ids: Indices | None,
    ) -> Samples:
        inside, outside = (
            self._select_points(rows) if len(rows) else None for rows in (inside_rows, outside_rows)
        )
        train = inside if inside and train_rows is inside_rows else self._select_points(train_rows)
        return Samples(train, inside, inside.y if inside else None, outside, None, group_ids)

    def _select_points(self, rows: Indices) -> Points:
        def stack_columns(names: Sequence[str]) -> Array:
            return np.column_stack([to_float_array(self.frame[name])[rows] for name in names])

        y = (
            stack_columns(self.targets)
            if len(self.targets) > 1
            else stack_columns(self.targets)[:, 0]
        )
        if self.uses_dataframe:
            return Points(self.frame[list(self.variables)].take(rows).reset_index(drop=True), y)
        return Points(stack_columns(self.variables), y)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.targets if len(self.targets) > 1 else ("",)

    @property
    def output_names(self) -> OutputNames:
        return OutputNames(self.targets, self.unused_columns)

    def to_original_scale(self, x: Any) -> Any:
        return x

    @property
    def has_test_table(self) -> bool:
        return self.holdout_fraction is None

    @property
    def family(self) -> str:
        return self.name

    def to_config(self) -> JsonObject:
        config = super().to_config() | {
            "target": ", ".join(self.targets),
            "data": self.name,
            "values": self._partition.values_digest,
            "holdout": self.holdout_fraction,
            "rows": len(self.row_indices[0]),
            "rows_left_out": self.dropped_row_count,
        }
        if self.uses_dataframe:
            for key in ("train", "extrapolate"):
                config[key] = {
                    name: condition.to_json_value()
                    for name, condition in getattr(self.selection, key).items()
                }
        return {
            **config,
            **({"groups": list(self.groups)} if self.groups else {}),
            **({"test_values": self._partition.test_values_digest} if self.has_test_table else {}),
        }

    def get_identity(self) -> JsonObject:
        # With a test table, the training rows may change without changing the task's identity.
        ignored_keys = (
            "data",
            "rows_left_out",
            *(("values", "rows") if self.has_test_table else ()),
        )
        return self.to_config() | dict.fromkeys(ignored_keys)

    def format_definition(self) -> str:
        return f"{', '.join(self.targets)} = f({', '.join(self.variables)})"

    def format_description(self) -> str:
        if self.uses_dataframe or any(column.kind == "date" for column in self.input_schemas):
            train, outside = map(self.selection.format_description, ("train", "extrapolate"))
        else:
            train, outside = str(self.train), str(self.extrapolate)
        split = (
            f"{len(self.row_indices[1]):,} test rows"
            if self.holdout_fraction is None
            else f"{self.holdout_fraction:.0%} held out"
        )
        if self.groups:
            split += f", by {', '.join(self.groups)}"
        scoring = "Held-out rows stand in for the clean target, so errors include its noise."
        return " ".join(filter(None, [
            f"Training: {train}; {len(self.row_indices[0]):,} rows of {self.name}, {split}.",
            f"Extrapolation: {outside}, outside the training region." if self.extrapolate else "",
            "No row is held out." if self.holdout_fraction == 0 else scoring,
            f"Rows left out for an empty value: {self.dropped_row_count:,}.",
            *self.warnings,
        ]))  # fmt: skip
