"""Reading a task's columns from a DataFrame, or from a file in any supported format."""

import csv
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from ....core.columns import Frame
from ....core.errors import SpecError
from ....core.name_matching import find_columns
from ....core.type_inference import ReadOptions, infer_frame_types
from .table import Table
from .text_reader import read_text_file
from .workbooks import read_workbook


def read_table(data: Any, options: ReadOptions) -> Table:
    """Return the requested columns, with their types inferred and `options.missing` masked."""
    try:
        if not isinstance(data, str | Path):
            table = _read_frame(pd.DataFrame(data), options)
        elif (suffix := Path(data).suffix.lower()) in (".parquet", ".pq"):
            table = _read_frame(pd.read_parquet(data), options)
        elif suffix in (".xlsx", ".xlsm"):
            table = read_workbook(Path(data), options)
        else:
            table = read_text_file(Path(data), options)
    except SpecError:
        raise
    except ImportError as error:
        raise SpecError(f'needs approxbench\'s "tables" extra: {error}') from None
    except OSError as error:
        raise SpecError(f"cannot be read: {error.strerror or error} ({data})") from None
    except (ValueError, TypeError, EOFError, BadZipFile, csv.Error) as error:
        raise SpecError(f"cannot be read as a table: {error}") from None
    if options.missing:
        numeric_markers = pd.to_numeric(pd.Series(options.missing), errors="coerce").dropna()
        for name, column in table.frame.items():
            markers = (
                numeric_markers.astype(column.dtype)
                if column.dtype == "float32"
                else [*options.missing, *numeric_markers]
            )
            if column.dtype.kind not in "Mm" and (is_missing := column.isin(markers)).any():
                table.frame[name] = column.mask(is_missing)
    return table


def _read_frame(frame: Frame, options: ReadOptions) -> Table:
    index_levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(index_levels) if index_levels and not options.columns else frame
    header = options.columns or list(map(str, frame.columns))
    frame = (
        frame.iloc[:, find_columns(options.requested_columns, header)]
        .set_axis(options.requested_columns, axis=1)
        .reset_index(drop=True)
    )
    return Table(frame, header, infer_frame_types(frame, options), [])
