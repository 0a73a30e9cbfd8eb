"""The baseline file: each case's errors by seed, and its times by CPU and GPU model."""

import json
from collections.abc import Container, Mapping, Sequence, Sized
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from ...core.errors import ResultsError
from ...core.json_types import Json, JsonObject
from ..metrics.metric import Metric
from ..metrics.registry import INTERPOLATION_RMSE, METRICS, TRAIN_RMSE
from ..records import CaseRecord
from ..run_record import NonNegativeFloat, Record, RunRecord
from ..storage.io import (
    FORMAT_VERSION,
    acquire_file_lock,
    parse_record,
    read_json,
    write_atomically,
)
from ..storage.result_set import ResultsFile

DEFAULT_BASELINE_SEED_COUNT = 20
MIN_BASELINE_SEED_COUNT = 5
MAX_SEED_COUNT = 1000


class BaselineTimings(Record):
    """The timings of a case on one CPU model. Each list has one value for each of `seeds`."""

    # The task and model fingerprints at the time of measurement. An update on another CPU model
    # keeps these timings, so they may be for an older definition than the entry's.
    definition: str
    seeds: list[int]
    calibration_seconds: list[Annotated[float, Field(gt=0)]]
    # Seconds by metric key.
    wall: dict[str, list[NonNegativeFloat | None]]
    cpu: dict[str, list[NonNegativeFloat | None]] = Field(default_factory=dict)
    waiting: dict[str, list[NonNegativeFloat | None]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        columns: list[Sized] = [*self.wall.values(), *self.cpu.values(), *self.waiting.values()]
        if any(len(column) != len(self.seeds) for column in (self.calibration_seconds, *columns)):
            raise ValueError(f"each list must have {len(self.seeds)} values, one for each seed")
        return self

    @classmethod
    def from_runs(cls, runs: Sequence[RunRecord], definition: str) -> BaselineTimings:
        """Collect the timings of `runs`, rounded to four significant digits."""

        def build_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[float | None]]:
            return {
                key: [row.get(key) and _round_significant(row[key], 4) for row in rows]
                for key, metric in METRICS.items()
                if metric.is_time and any(row.get(key) is not None for row in rows)
            }

        return cls(
            definition=definition,
            seeds=[run.seed for run in runs],
            calibration_seconds=[
                _round_significant(run.calibration_seconds or 0, 4) for run in runs
            ],
            wall=build_columns([run.metrics for run in runs]),
            cpu=build_columns([run.cpu_seconds for run in runs]),
            waiting=build_columns([run.waiting_seconds for run in runs]),
        )


class BaselineEntry(Record):
    """The recorded errors and timings of one case, with its definition and environment."""

    task_fingerprint: str
    model_fingerprint: str
    task_settings: JsonObject
    model_settings: JsonObject
    owner: str  # the test id
    fit_id: str | None = None  # shared by the entries of a multi-output task
    file: str | None = None
    root: str | None = None  # the base directory of `file`, relative to the baseline's directory
    module: str | None = None  # the case id's prefix, for a format 1 entry, which has no `file`
    versions: dict[str, str]
    cpus: list[str] = Field(default_factory=list)  # the CPU models that produced `errors`
    errors: dict[str, Annotated[list[NonNegativeFloat], Field(min_length=1)]] = Field(min_length=1)
    times: dict[str, BaselineTimings]  # by CPU model
    floors: dict[str, NonNegativeFloat] = Field(default_factory=dict)  # precision floors
    tolerance: dict[str, StrictBool | float] = Field(default_factory=dict)  # False: not gated
    needs_one_run: bool = False
    dtype: str | None = None  # the model's computation dtype
    code_fingerprint: str | None = None

    @classmethod
    def from_case(cls, case: CaseRecord, versions: Mapping[str, str]) -> BaselineEntry:
        """Build the entry for `case`, which was run with the library `versions`."""
        runs_by_cpu: dict[str, list[RunRecord]] = {}
        for run in case.runs:  # a reused timing does not reflect the current machine
            if not run.reused and run.hardware and run.calibration_seconds:
                runs_by_cpu.setdefault(run.hardware, []).append(run)
        definition = case.task_fingerprint + case.model_fingerprint
        return cls(
            task_fingerprint=case.task_fingerprint,
            model_fingerprint=case.model_fingerprint,
            task_settings=case.task_settings,
            model_settings=case.model_settings,
            owner=case.owner or case.id,
            fit_id=case.fit_id,
            file=case.file,
            versions=dict(versions),
            cpus=sorted({run.hardware for run in case.runs if run.hardware}),
            errors={
                key: [
                    _round_significant(value, 7)
                    for value in case.get_values_by_seed(metric).values()
                ]
                for key, metric in METRICS.items()
                if not metric.is_time and len(case.get_values_by_seed(metric)) == len(case.runs)
            },
            floors={
                key: _round_significant(max(case.compute_precision_floors(metric).values()), 2)
                for key, metric in METRICS.items()
                if not metric.is_time and case.get_values_by_seed(metric)
            },
            tolerance={
                key: False if value is None else value for key, value in case.gate.tolerance.items()
            },
            needs_one_run=case.needs_one_run,
            dtype=case.runs[0].dtype,
            code_fingerprint=case.runs[0].code_fingerprint,
            times={
                cpu: BaselineTimings.from_runs(runs, definition)
                for cpu, runs in runs_by_cpu.items()
            },
        )

    @property
    def seed_count(self) -> int:
        """The number of consecutive seeds, starting at 0, that `errors` covers."""
        return min(map(len, self.errors.values()))

    @property
    def primary_metric(self) -> Metric:
        """The interpolation RMSE, or the training RMSE if no data is held out."""
        return INTERPOLATION_RMSE if INTERPOLATION_RMSE.key in self.errors else TRAIN_RMSE

    def resolve_tolerances(self) -> dict[str, float]:
        """Return the tolerance of each gated metric, by metric key."""
        tolerances = (
            {key: metric.tolerance for key, metric in METRICS.items()}
            | {self.primary_metric.key: INTERPOLATION_RMSE.tolerance}
            | self.tolerance
        )
        gated = {
            key: tolerance
            for key in METRICS
            if (tolerance := tolerances[key]) is not None and tolerance is not False
        }
        # Gate the fraction of infinite intervals with each coverage. Otherwise a model whose
        # intervals are all infinite would pass with perfect coverage.
        return gated | {
            fraction_metric.key: tolerance
            for key, tolerance in gated.items()
            if (fraction_metric := METRICS[key].infinite_fraction_metric)
            if fraction_metric.key not in gated
        }

    @property
    def metric_keys(self) -> set[str]:
        """The keys of the metrics for which the entry has values."""
        return set(self.errors).union(*(timings.wall for timings in self.times.values()))

    def get_timings(self, cpu: str) -> BaselineTimings | None:
        """Return the timings on `cpu`, or None if it has none for the current definition."""
        timings = self.times.get(cpu)
        definition = self.task_fingerprint + self.model_fingerprint
        return timings if timings and timings.definition == definition else None


class BaselineFile(Record):
    """The schema of a baseline file."""

    format: int = FORMAT_VERSION
    baseline: dict[str, BaselineEntry]


def load_baseline(path: Path, min_seed_count: int = 1) -> dict[str, BaselineEntry]:
    """Load entries by case id from a baseline file, a results file or an output directory."""
    path = path / "results.json" if path.is_dir() else path
    content = read_json(path, "baseline")
    if "cases" in content:
        results = parse_record(ResultsFile, content, path, "results file")
        entries = {
            case.id: BaselineEntry.from_case(case, results.environment.get("versions", {}))
            for case in results.cases
            if case.status == "ok"
        }
    else:
        entries = parse_record(BaselineFile, content, path, "baseline").baseline
    for case_id, entry in entries.items():
        if entry.seed_count < min_seed_count and not entry.needs_one_run:
            raise ResultsError(
                f"the baseline {path} has {entry.seed_count} seed(s) for {case_id}, "
                f"and the gate needs {min_seed_count}"
            )
    return entries


def load_baseline_for_update(path: Path) -> dict[str, BaselineEntry]:
    """Load the entries at `path`, if it exists. Raise `ResultsError` if it is not a baseline."""
    if not path.exists():
        return {}
    if "cases" in (content := read_json(path, "baseline")):
        raise ResultsError(
            f"{path} is a results file, which an update would replace; choose another path"
        )
    return parse_record(BaselineFile, content, path, "baseline").baseline


def update_baseline(
    path: Path, new_entries: Mapping[str, BaselineEntry], drop: Container[str] = ()
) -> None:
    """Write `new_entries` to the baseline at `path`, after removing the case ids in `drop`.

    The entries of other cases, and the timings on other CPU models, are preserved.
    """
    with acquire_file_lock(path):
        entries = {
            case_id: entry
            for case_id, entry in load_baseline_for_update(path).items()
            if case_id not in drop
        }
        for case_id, entry in new_entries.items():
            old_timings = entries[case_id].times if case_id in entries else {}
            entries[case_id] = entry.model_copy(update={"times": old_timings | entry.times})
        content = BaselineFile(baseline=entries).model_dump(mode="json", exclude_none=True)
        write_atomically(path, _format_sorted_json(content) + "\n", durable=True)


def _format_sorted_json(value: Json, indent: str = "") -> str:
    """Format `value` as JSON with sorted keys and single-line lists, for readable diffs."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value, allow_nan=False)
    item_indent = indent + " "
    lines = [
        f"{item_indent}{json.dumps(key)}: {_format_sorted_json(value[key], item_indent)}"
        for key in sorted(value)
    ]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _round_significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
