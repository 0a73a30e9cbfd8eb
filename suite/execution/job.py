"""The work items that pools queue, and their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...backends.interfaces import BackendName, Device
from ...backends.models.base import Model
from ...core.samples import ScoringOptions
from ...results.environment import get_cpu_model
from ...results.records import Status
from ...results.run_record import RunRecord
from ...results.storage.result_set import FigureDataStore
from ..cases import CaseId
from ..simulators.calls import CallRequest
from ..tasks.python_target import CallResult
from ..tasks.sources import Source
from .process_environment import ProcessEnvironment
from .warning_relay import RecordedWarning


class WorkerKey(NamedTuple):
    """The configuration of a worker process. Only jobs with equal keys share a worker."""

    backend: BackendName
    code_directory: str | None = None  # two specs may each have a `models.py`
    keras_backend: str | None = None  # a test's KERAS_BACKEND, which Keras reads only at import
    may_use_gpu: bool = False  # a trained model runs on the device that has its weights
    device: Device = "cpu"  # where Torch networks train


@dataclass(frozen=True, eq=False)
class Job:
    """The fit and scoring of one case with one seed, or with a stack of seeds."""

    case_id: CaseId
    source: Source | str  # or the `content_digest` of a table that the worker has cached
    model: Model | bytes  # pickled, if unpickling it may import a framework
    backend: BackendName
    seed: int
    scoring: ScoringOptions
    worker_key: WorkerKey
    with_figure_data: bool = False
    timeout: float | None = None
    process_environment: ProcessEnvironment | None = None
    library_settings: Mapping[str, Any] = field(default_factory=dict)
    # The seeds to train together, starting with `seed`. Each has its own source, or None.
    stack: Mapping[int, Source | None] = field(default_factory=dict)

    @property
    def seeds(self) -> list[int]:
        return list(self.stack) or [self.seed]

    def select_seed(self, seed: int) -> Job:
        """Return the job for one `seed` of the stack."""
        source, with_figure_data = (
            self.stack[seed] or self.source,
            self.with_figure_data and not seed,
        )
        return replace(self, seed=seed, source=source, with_figure_data=with_figure_data, stack={})


@dataclass(frozen=True, eq=False)
class SimulatorCall:
    """One call of a simulator, which a pool queues, isolates and times out like a `Job`."""

    pickled_target: bytes
    request: CallRequest
    worker_key: WorkerKey
    timeout: float | None
    process_environment: ProcessEnvironment | None
    library_settings: Mapping[str, Any]
    case_id = "simulator calls"  # pools queue by case, so all calls share one queue


WorkItem = Job | SimulatorCall


@dataclass(frozen=True)
class JobResult:
    """The outcome of a `Job` or a `SimulatorCall`."""

    status: Status
    runs: Sequence[RunRecord] = ()  # one for each output
    reason: str | None = None
    figure_data: Sequence[bytes] = ()  # packed arrays for each output, if the job requested them
    call_result: CallResult | None = None  # set for a `SimulatorCall`
    warnings: Sequence[RecordedWarning] = ()  # recorded in the worker
    seed_results: Sequence[JobResult] = ()  # one for each seed of a stack that trained

    def set_cpu_model(self) -> JobResult:
        """Return a copy in which each run without a CPU model has that of this host."""
        runs = [run.model_copy(update={"cpu": run.cpu or get_cpu_model()}) for run in self.runs]
        return replace(
            self, runs=runs, seed_results=[*map(JobResult.set_cpu_model, self.seed_results)]
        )

    def store_figure_data(self, store: FigureDataStore) -> list[RunRecord]:
        """Add `figure_data` to `store`, and return `runs` with its names and the CPU model set."""
        names: Sequence[str | None] = [*map(store.store_packed, self.figure_data)]
        return [
            run.model_copy(update={"views": name})
            for run, name in zip(
                self.set_cpu_model().runs, names or [None] * len(self.runs), strict=True
            )
        ]
