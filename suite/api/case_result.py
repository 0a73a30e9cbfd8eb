"""`CaseResult`: the return type of `approx_fit`, and the item type of a `Comparison`."""

from typing import Any

from ...core.errors import format_suggestion
from ...results.metrics.registry import METRICS
from ...results.records import CaseRecord
from ...results.report.tables import format_cell


class CaseResult:
    """One case's results. Each metric is an attribute that holds its median over the seeds.

    Attributes
    ----------
    id, task, model, backend : str
        The names that identify the case.
    status : {"ok", "diverged", "error", "timeout", "skipped"}
        Unless it is "ok", `reason` gives the cause.
    runs : list of dict
        Each seed's metrics, as in `results.json`.
    parameters : float or None
        The number of fitted parameters.
    formula : str or None
        The first seed's model as a formula.

    Examples
    --------
    >>> from approxbench import run
    >>> case = run("line", "poly", seeds=2, workers=0, progress=False).case()
    >>> case.status, case.horizon, [metrics["degree"] for metrics in case.runs]
    ('ok', 10.0, [1, 1])
    """

    def __init__(self, record: CaseRecord, *other_outputs: CaseRecord) -> None:
        self.record = record
        self._records_by_output = {case.output: case for case in (record, *other_outputs)}

    def output(self, name: str) -> CaseResult:
        """Return the results of the output `name`, for a multi-output task."""
        if name not in self._records_by_output:
            raise LookupError(
                f"there is no output {name!r}; {format_suggestion(name, self._records_by_output)}"
            )
        return CaseResult(self._records_by_output[name])

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        is_per_output = not METRICS[key].is_time if key in METRICS else key in ("runs", "formula")
        if is_per_output and len(self._records_by_output) > 1:
            raise AttributeError(
                f"each output has its own {key}; "
                f"use .output(name), where name is one of {', '.join(self._records_by_output)}"
            )
        if key in METRICS:
            return self.record.compute_median(METRICS[key])
        if key == "runs":
            return [run.to_flat_dict() for run in self.record.runs]
        if key in CaseRecord.model_fields or key in ("formula", "parameters"):
            return getattr(self.record, key)
        raise AttributeError(f"there is no metric {key!r}; {format_suggestion(key, METRICS)}")

    def __dir__(self) -> list[str]:
        return [*METRICS, *CaseRecord.model_fields, "parameters", "formula", "record", "output"]

    def __repr__(self) -> str:
        values = ", ".join(
            f"{metric.key} {format_cell(self.record, metric)}"
            for metric in self.record.list_main_metrics()
        )
        return f"<{self.record.id}: {values if self.record.status == 'ok' else self.record.status}>"
