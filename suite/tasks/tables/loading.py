"""Building a `TableSource` from a `Task`: reading, validating and partitioning its rows.

`task` is annotated as `Any`, because importing `Task` here would create an import cycle.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ....core.columns import Frame, is_categorical, is_nearly_unique, to_float_array
from ....core.dates import parse_date_bound
from ....core.errors import SpecError
from ....core.name_matching import find_columns
from ....core.schema import ColumnSchema
from ....core.settings import RawConfig
from ....core.type_inference import ReadOptions
from ..regions import MAX_VARIABLES, flatten_bounds, parse_regions
from .leaks import find_leaks
from .readers import read_table
from .selection import RowSelection
from .sentinels import require_no_sentinels
from .source import TableSource


def load_table_source(task: Any) -> TableSource:
    """Return the source of a `Task` with `data`. Raise `SpecError` if `task` is invalid."""
    inputs, targets, train, extrapolate = _resolve_columns(task)
    options = _make_read_options(task, inputs, targets, {**extrapolate, **train})
    with _annotate_errors("data", task.data):
        frame, header, formats, warnings = read_table(task.data, options)
    schemas = {
        name: ColumnSchema.from_column(column, formats.get(name), is_log=name in task.log)
        for name, column in frame.items()
    }
    for name in frame.columns[frame.dtypes == np.dtype(object)]:
        frame[name] = schemas[name].convert_column(frame[name])
    if _has_unlabeled_total_row(frame, targets):
        warnings.append(f"Line {frame.index[-1]} holds the total of the others, and is left out.")
        frame = frame[:-1]
    data_row_count = len(frame)
    if task.test is not None:
        with _annotate_errors("test", task.test):
            test_table = read_table(task.test, options)
            frame = _append_rows(frame, test_table.frame, schemas)
        warnings += test_table.warnings
    is_test = np.arange(len(frame)) >= data_row_count

    selection = RowSelection.from_config(train, extrapolate, frame)
    required_columns = list(dict.fromkeys([*targets, *train, *task.groups]))
    is_complete = frame[required_columns].notna().all(axis=1).to_numpy()
    is_inside, is_outside = (mask & is_complete for mask in selection.compute_masks(frame))
    used_rows = slice(None) if (is_inside | is_outside).all() else is_inside | is_outside
    with _annotate_errors("data", task.data):
        numeric_names = [name for name in (*inputs, *targets) if frame[name].dtype.kind in "fiu"]
        require_no_sentinels(
            {name: to_float_array(frame[name])[used_rows] for name in numeric_names}, task.missing
        )
    is_outside &= is_test if (is_outside & is_test).any() else ~is_test
    is_training = is_inside & ~is_test
    if task.test is not None:
        is_leaked = find_leaks(
            frame,
            is_training,
            is_scored=(is_inside | is_outside) & is_test,
            columns=task.groups or [*inputs, *targets],
            are_groups=bool(task.groups),
        )
        is_training &= ~is_leaked
        if is_leaked.any():
            overlap = "group" if task.groups else "values"
            warnings.append(
                f"Rows left out since the test table has their {overlap}: {is_leaked.sum():,}."
            )
    free_text_inputs = tuple(
        name
        for name in inputs
        if frame[name].dtype.name != "category"
        and schemas[name].kind == "category"
        and is_nearly_unique(frame[name][~is_test])
    )
    warnings += [f"Column {name} is text that is nearly all distinct." for name in free_text_inputs]
    used_indices = set(find_columns([*inputs, *targets], header))
    holdout_fraction = task.holdout if task.test is None else None
    source = TableSource(
        *selection.to_regions(inputs),
        sample_count=round(int(is_training.sum()) * (1 - (holdout_fraction or 0))),
        log_mask=task.build_log_mask(inputs),
        frame=frame,
        selection=selection,
        targets=targets,
        groups=task.groups,
        uses_dataframe=task.inputs is not None,
        holdout_fraction=holdout_fraction,
        row_indices=(
            np.flatnonzero(is_training),
            np.flatnonzero(is_inside & is_test),
            np.flatnonzero(is_outside),
        ),
        name=Path(task.data).name if isinstance(task.data, str | Path) else "the table",
        dropped_row_count=int((~is_complete).sum()),
        warnings=tuple(warnings),
        input_schemas=tuple(schemas[name] for name in inputs),
        free_text_inputs=free_text_inputs,
        unused_columns=tuple(name for i, name in enumerate(header) if i not in used_indices),
    )
    for name in task.log:
        if is_categorical(frame[name]) or (to_float_array(frame[name])[used_rows] <= 0).any():
            raise SpecError(f"{name!r} must hold numbers above zero", "log")
    _require_enough_rows(source)
    return source


def _resolve_columns(task: Any) -> tuple[tuple[str, ...], tuple[str, ...], Any, Any]:
    """Return the input names, the target names, and `train` and `extrapolate` as mappings."""
    train = {} if task.train is None else task.train
    extrapolate = {} if task.extrapolate is None else task.extrapolate
    if not isinstance(train, Mapping) or not (train or task.inputs):
        raise SpecError(
            "should name the input columns, as in { x = [0, 1] }, or give inputs", "train"
        )
    inputs = task.inputs or tuple(train)
    targets = tuple(task.target) if isinstance(task.target, list | tuple) else (task.target,)
    names = [*inputs, *targets]
    if not (targets and all(isinstance(name, str) for name in names)) or len(set(names)) < len(
        names
    ):
        raise SpecError(
            "should name a column that is not an input, and name no column twice; got "
            f"target={task.target!r:.80} and inputs={list(inputs)!r:.200}",
            "target",
        )
    if task.inputs is None:
        parse_regions(train, task.extrapolate, inputs)  # validate them as for a formula
        if not isinstance(extrapolate, Mapping):
            extrapolate = dict.fromkeys(inputs, extrapolate)
    if not isinstance(extrapolate, Mapping) or len(inputs) > MAX_VARIABLES:
        raise SpecError(
            f"should be a table of columns, with at most {MAX_VARIABLES} inputs; got "
            f"{extrapolate!r:.80} with {len(inputs)} inputs",
            "extrapolate",
        )
    return inputs, targets, train, extrapolate


def _make_read_options(
    task: Any, inputs: Sequence[str], targets: Sequence[str], conditions: RawConfig
) -> ReadOptions:
    """Return the reader's options. `conditions` merges the raw `train` and `extrapolate`."""
    names = dict.fromkeys([*inputs, *conditions, *task.groups])
    return ReadOptions(
        requested_columns=[*(name for name in names if name not in targets), *targets],
        numeric_columns={*targets, *(() if task.inputs else inputs)},
        date_columns={
            name
            for name, raw_value in conditions.items()
            if any(map(parse_date_bound, flatten_bounds(raw_value)))
        },
        group_columns=set(task.groups) - {*inputs, *conditions},
        missing=task.missing,
        columns=task.columns,
        sheet=task.sheet,
        decimal=task.decimal,
        date_format=task.date_format,
    )


@contextmanager
def _annotate_errors(key: str, data: Any) -> Iterator[None]:
    """Attribute a `SpecError` to `key`, and prefix it with the file name if `data` is a path."""
    try:
        yield
    except SpecError as error:
        prefix = f"{Path(data).name}: " if isinstance(data, str | Path) else ""
        raise SpecError(f"{prefix}{error}", key) from None


def _has_unlabeled_total_row(frame: Frame, targets: Sequence[str]) -> bool:
    """Return whether a file's last row has a missing value, and holds the sum of each target."""
    if frame.index.name != "line" or len(frame) < 4 or not frame.iloc[-1].isna().any():
        return False
    values = np.array([to_float_array(frame[name]) for name in targets])
    return bool(values[:, -1].all()) and np.allclose(
        np.nansum(values[:, :-1], axis=1), values[:, -1], rtol=1e-9, atol=0
    )


def _append_rows(frame: Frame, test_frame: Frame, schemas: Mapping[str, ColumnSchema]) -> Frame:
    """Concatenate `frame` and `test_frame`, whose columns are first converted to `schemas`."""
    for name in frame:
        try:
            test_frame[name] = schemas[name].convert_column(test_frame[name])
        except ValueError as error:
            raise SpecError(f"in `data`, {error}") from None
        if isinstance(frame[name].dtype, pd.CategoricalDtype):
            frame[name] = frame[name].astype(test_frame[name].dtype)  # adds any new categories
    return pd.concat([frame, test_frame], ignore_index=True)


def _require_enough_rows(source: TableSource) -> None:
    in_range_rows, test_rows, outside_rows = source.row_indices
    split_columns = source.frame[list(source.groups or source.variables)]
    min_count = 3 if source.holdout_fraction else 2
    # The first 1,000 rows usually suffice, which avoids converting a large table to strings.
    distinct_count = len(split_columns.take(in_range_rows[:1000]).astype(str).drop_duplicates())
    if distinct_count < min_count:
        distinct_count = len(split_columns.take(in_range_rows).astype(str).drop_duplicates())
    if distinct_count < min_count:
        raise SpecError(
            f"holds {distinct_count} {'groups' if source.groups else 'distinct rows'} of "
            f"{source.name}, but needs at least {min_count}{_format_column_ranges(source)}",
            "train",
        )
    if source.has_test_table and not len(test_rows):
        raise SpecError(f"has no row in range{_format_column_ranges(source)}", "test")
    if source.extrapolate and not (
        len(outside_rows) and (not source.groups or source.draw_samples(0).outside)
    ):
        rows = "rows of a group that is not trained on" if len(outside_rows) else "rows"
        raise SpecError(
            f"holds no {rows} outside train{_format_column_ranges(source)}", "extrapolate"
        )


def _format_column_ranges(source: TableSource) -> str:
    """Return an error message suffix with the range of each numeric column that selects rows."""
    suffix = ""
    for name in source.selection.train | source.selection.extrapolate:
        if not is_categorical(column := source.frame[name]) and column.count():
            low, high = np.nanmin(to_float_array(column)), np.nanmax(to_float_array(column))
            suffix += f"; {name} runs from {low:.8g} to {high:.8g}"
            if 1e7 < low < high < 1e8:  # possibly YYYYMMDD
                suffix += " (if those are dates, give the bounds as dates, such as 1990-01-01)"
    return suffix
