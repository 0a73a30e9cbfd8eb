"""Taylor expansions as reference rows, computed from the target's formula without any data."""

from typing import Any, ClassVar

from ...backends.interfaces import FitRequest, FitResult
from ...backends.models.base import Model
from ...backends.tags import ModelTags
from ...core.json_types import JsonObject
from ...results.records import REFERENCE_BACKEND, CaseRecord
from ...results.storage.result_set import FigureDataStore
from ..cases import Case
from ..tasks.task import Task
from ..tasks.taylor import compute_taylor_expansion
from .job import Job, WorkerKey
from .job_execution import fit_and_score


class Taylor(Model):
    """A precomputed Taylor expansion, wrapped as a trained model so that it is scored like one."""

    tags: ClassVar = ModelTags(multi_output=True, is_trained=True)

    degree: int
    series: Any

    def fit(self, request: FitRequest) -> FitResult:
        return FitResult(
            self.series,
            self.series,
            None,
            len(self.series.terms),
            formula_builder=self.series.build_formula,
        )

    def get_params(self) -> JsonObject:
        return {"degree": self.degree}


def build_taylor_records(task: Task, figure_data: FigureDataStore) -> list[CaseRecord]:
    """Return a record for each degree in `task.taylor`, and add its arrays to `figure_data`."""
    source = task.source
    if not source.formula:
        return []
    records = []
    for degree in task.taylor:
        series = compute_taylor_expansion(source.formula, source.train, max(task.taylor))
        case = Case(task, Taylor(degree=degree, series=series.truncate_to_degree(degree)), "python")
        job = Job(
            case.id,
            source,
            case.model,
            case.backend,
            0,
            task.scoring,
            WorkerKey("python"),
            with_figure_data=True,
        )
        runs = fit_and_score(job).store_figure_data(figure_data)
        record = case.build_record("ok", runs, task.fingerprint)
        record_id = f"{task.label}/{record.model}/{REFERENCE_BACKEND}/{task.fingerprint}"
        records.append(record.model_copy(update={"id": record_id, "backend": REFERENCE_BACKEND}))
    return records
