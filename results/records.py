"""The per-case records that `results.json` stores."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Literal, Self, cast

from pydantic import Field, field_serializer, model_validator

from ..core.json_types import JsonObject
from ..core.labels import format_task_label
from .metrics.metric import NON_FINITE_THRESHOLD, Metric
from .metrics.registry import INTERPOLATION_RMSE, METRICS, TRAIN_RMSE
from .run_record import Record, RunRecord

Status = Literal["ok", "diverged", "error", "timeout", "skipped"]

REFERENCE_BACKEND = "reference"  # of a record that uses no training data, such as a Taylor series


class CaseGate(Record):
    """The `Gate`s that match a case, combined. A tolerance of None disables that metric's gate."""

    at_most: dict[str, float] = Field(default_factory=dict)
    at_least: dict[str, float] = Field(default_factory=dict)
    tolerance: dict[str, float | None] = Field(default_factory=dict)
    seeds: int | None = None  # the number of seeds that a baseline records
    may_skip: bool = True  # false if skipping would leave a limit checked on no case

    @property
    def has_limits(self) -> bool:
        return bool(self.at_most or self.at_least)


class CollectionRecord(Record):
    """The tests that pytest collected and ran, to distinguish removed from deselected cases.

    File paths are relative to the project root. Test ids have the form of `CaseRecord.owner`.
    """

    whole_files: set[str] = Field(default_factory=set)  # files whose tests were all collected
    deselected: set[str] = Field(default_factory=set)  # tests that a filter excluded
    unread: set[str] = Field(default_factory=set)  # files that were skipped or failed to load
    cut_short: set[str] = Field(default_factory=set)  # tests that failed, were skipped or never ran
    skipped_limits: set[str] = Field(default_factory=set)  # `cut_short` tests that have a limit

    @field_serializer("*")
    def _serialize_sorted(self, names: set[str]) -> list[str]:
        return sorted(names)

    def __or__(self, other: CollectionRecord) -> CollectionRecord:
        return CollectionRecord(**{key: names | getattr(other, key) for key, names in self})


class Sweep(Record):
    """The parameter values of a task or model in the sweep named `base`."""

    base: str
    values: JsonObject


class CaseRecord(Record):
    """The result of one task output, model and backend, with a run for each seed."""

    id: str
    task: str
    model: str
    backend: str
    status: Status
    reason: str | None = None
    output: str = ""  # for a multi-output task, which has one record per output
    fit_id: str | None = None  # shared by the records of a multi-output task
    test: str | None = None  # the test function, for a case of the `approx_fit` fixture
    owner: str = ""  # the test id: `file::test` for the fixture, the case id for a spec
    file: str | None = None  # the test's file, relative to the project root
    definition: str = ""  # the task's definition, as its report heading shows it
    description: str = ""
    train: dict[str, list[list[float | None]]] = Field(default_factory=dict)  # by variable
    log: list[str] = Field(default_factory=list)  # variables on a log scale in `train` and figures
    date_inputs: dict[str, str] = Field(default_factory=dict)  # time zones; values are in years
    finds_formula: bool = False
    needs_one_run: bool = False  # the result does not depend on the seed
    is_nondeterministic: bool = False  # a second fit with the same seed gave different errors
    may_have_seen_rows: bool = False  # a pretrained model, scored without a separate test table
    task_settings: JsonObject = Field(default_factory=dict)
    model_settings: JsonObject = Field(default_factory=dict)
    task_fingerprint: str = ""
    model_fingerprint: str = ""
    task_sweep: Sweep | None = None
    model_sweep: Sweep | None = None
    gate: CaseGate = Field(default_factory=CaseGate)
    runs: list[RunRecord] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_runs(self) -> Self:
        if self.status == "ok" and not self.runs:
            raise ValueError("runs must not be empty if status is 'ok'")
        return self

    @property
    def title(self) -> str:
        """The title of the report table that contains this case."""
        return format_task_label(self.task, self.output)

    @property
    def interval_level(self) -> float:
        """The nominal coverage of the prediction intervals. The task must set `interval`."""
        return cast(float, self.task_settings["interval"])

    @property
    def axis_labels(self) -> list[str]:
        """The axis label of each input variable."""
        return [f"log10({name})" if name in self.log else name for name in self.variables]

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "skipped")

    @property
    def is_reference(self) -> bool:
        return self.backend == REFERENCE_BACKEND

    @property
    def variables(self) -> list[str]:
        return list(self.train)

    @property
    def formula(self) -> str | None:
        """The formula of the first seed's model, or None if it has none."""
        return self.runs[0].formula if self.runs else None

    @property
    def parameters(self) -> float | None:
        """The median parameter count over seeds."""
        counts = [run.parameters for run in self.runs if run.parameters is not None]
        return float(median(counts)) if counts and self.status == "ok" else None

    @property
    def primary_metric(self) -> Metric:
        """The interpolation RMSE, or the training RMSE if no data is held out."""
        return INTERPOLATION_RMSE if self.get_values_by_seed(INTERPOLATION_RMSE) else TRAIN_RMSE

    def list_main_metrics(self) -> list[Metric]:
        """Return the metrics of the main table, with `primary_metric` as the in-range error."""
        return [
            self.primary_metric if metric is INTERPOLATION_RMSE else metric
            for metric in METRICS.values()
            if metric.table_group == "main"
        ]

    def truncate_runs(self, count: int | None) -> Self:
        """Return a copy with the first `count` runs, or all runs if `count` is None."""
        return self.model_copy(update={"runs": self.runs[:count]})

    def get_values_by_seed(self, metric: Metric) -> dict[int, float]:
        """Return the non-null values of `metric`. A case whose status is not "ok" has none."""
        runs = self.runs if self.status == "ok" else []
        return {
            run.seed: value for run in runs if (value := run.get_metric_value(metric)) is not None
        }

    def compute_median(self, metric: Metric) -> float | None:
        """Return the median of `metric` over seeds, or None if it has no value."""
        values = self.get_values_by_seed(metric).values()
        return median(values) if values else None

    def compute_medians(self) -> dict[str, float | None]:
        """Return the median of every metric, by metric key."""
        return {key: self.compute_median(metric) for key, metric in METRICS.items()}

    def compute_precision_floors(self, metric: Metric) -> dict[int, float]:
        """Return the precision floor of `metric`, by seed."""
        return {run.seed: run.compute_precision_floor(metric) for run in self.runs}

    def count_non_finite_seeds(self, metric: Metric) -> int:
        """Return the number of seeds on which `metric` indicates NaN or overflow."""
        values = () if metric.ceiling else self.get_values_by_seed(metric).values()
        return sum(value > NON_FINITE_THRESHOLD for value in values)

    def compute_error_ratio_to_mean(self, metric: Metric) -> float | None:
        """Return the median of `metric` relative to the mean predictor's, or 0 for an exact fit."""
        mean_predictor_errors = [
            run.errors_of_mean[metric.key] for run in self.runs if metric.key in run.errors_of_mean
        ]
        error = self.compute_median(metric)
        if not mean_predictor_errors or error is None:
            return None
        floor = median(self.compute_precision_floors(metric).values())
        return 0.0 if error <= floor else error / max(median(mean_predictor_errors), floor, 1e-150)

    def is_no_better_than_mean(self, metric: Metric) -> bool:
        """Return whether `metric` is less than 1% better than predicting the training mean."""
        return (self.compute_error_ratio_to_mean(metric) or 0) > 0.99


def group_by_task(cases: Iterable[CaseRecord]) -> list[list[CaseRecord]]:
    """Group `cases` by title and task fingerprint, in order of first occurrence."""
    groups: dict[tuple[str, str], list[CaseRecord]] = {}
    for case in cases:
        groups.setdefault((case.title, case.task_fingerprint), []).append(case)
    return list(groups.values())


def build_row_labels(cases: Sequence[CaseRecord]) -> list[str]:
    """Return each case's model name, followed by its test name if the row would be ambiguous."""
    row_counts = Counter((case.model, case.backend) for case in cases)
    return [
        f"{case.model} ({case.test})"
        if case.test and row_counts[case.model, case.backend] > 1
        else case.model
        for case in cases
    ]


def deduplicate_backends(cases: Sequence[CaseRecord]) -> dict[str, CaseRecord]:
    """Return each model's first successful case, by label, omitting its other backends."""
    selected: dict[str, CaseRecord] = {}
    for label, case in zip(build_row_labels(cases), cases, strict=True):
        if case.status == "ok":
            is_same_model = selected.get(label, case).model_fingerprint == case.model_fingerprint
            selected.setdefault(label if is_same_model else f"{label} on {case.backend}", case)
    return selected
