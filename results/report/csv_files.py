"""CSV export of runs and predictions, with cells escaped against formula injection."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence

import numpy as np

from ...core.dates import format_decimal_years
from ...core.log_transform import from_log_scale
from ..metrics.registry import METRICS
from ..records import CaseRecord, build_row_labels
from ..storage.result_set import FigureDataStore
from .document import sanitize_text

_CASE_COLUMNS = ("id", "task", "model", "backend", "status")
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@])')


def format_runs_csv(cases: Iterable[CaseRecord]) -> str:
    """Return CSV text with one row per run, and one row for each case that has no runs."""
    columns = ("seed", *METRICS, "horizon_direction", "parameters", "reused")
    rows: list[Sequence[object]] = [[*_CASE_COLUMNS, *columns, "reason", "output", "chosen"]]
    for case in cases:
        case_cells = [getattr(case, column) for column in _CASE_COLUMNS]
        reason = (case.reason or "").partition("\n")[0]
        for run in [run.to_flat_dict() for run in case.runs] or [{}]:
            chosen = run.get("chosen")
            chosen_cell = json.dumps(chosen) if isinstance(chosen, dict) else chosen
            rows.append([*case_cells, *map(run.get, columns), reason, case.output, chosen_cell])
    return _format_csv(rows)


def format_predictions_csv(cases: Sequence[CaseRecord], figure_data: FigureDataStore) -> str:
    """Return one task's first-seed evaluation points as CSV, with a prediction column per case."""
    arrays_by_label = {
        f"{name} on {case.backend}": arrays
        for name, case in zip(build_row_labels(cases), cases, strict=True)
        if (arrays := figure_data.load_arrays(case))
    }
    if not arrays_by_label:
        return ""
    # A pretrained model without a test table is scored on different rows, so it is left out.
    shared = min(arrays_by_label.values(), key=lambda arrays: len(arrays["train_y"]))
    columns = {
        label: arrays
        for label, arrays in arrays_by_label.items()
        if np.array_equal(arrays["train_y"], shared["train_y"])
    }
    variables = cases[0].variables
    log_mask = tuple(name in cases[0].log for name in variables)
    rows: list[Sequence[object]] = [["seed", "region", *variables, "target", *columns]]
    for region in ("train", "inside", "outside"):
        if f"{region}_x" in shared:
            predictions = [arrays[f"{region}_fit"] for arrays in columns.values()]
            table = np.column_stack([shared[f"{region}_x"], shared[f"{region}_y"], *predictions])
            table[:, : len(variables)] = from_log_scale(table[:, : len(variables)], log_mask)
            table = table.astype(object)
            for axis, name in enumerate(variables):
                if (timezone := cases[0].date_inputs.get(name)) is not None:
                    table[:, axis] = format_decimal_years(shared[f"{region}_x"][:, axis], timezone)
                if f"labels_{axis}" in shared:
                    table[:, axis] = shared[f"labels_{axis}"][table[:, axis].astype(int)].tolist()
            rows += [[int(shared["seed"]), region, *row] for row in table.tolist()]
    return _format_csv(rows)


def _format_csv(rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [escape_cell(cell) if type(cell) is str else cell for cell in row] for row in rows
    )
    return buffer.getvalue()


def escape_cell(text: str) -> str:
    """Insert an apostrophe before anything that a spreadsheet would evaluate, also after `;`."""
    return _FORMULA_START.sub(r"\1'", sanitize_text(text))
