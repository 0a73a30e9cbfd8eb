"""`Case` and its identifiers. A case is one test, and one row of a results table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..backends.interfaces import BackendName
from ..backends.models.base import Model
from ..backends.registry import BackendList, get_unavailable_reason
from ..core.errors import SpecError
from ..core.fingerprints import compute_fingerprint
from ..core.labels import format_task_label
from ..core.settings import Config, PositiveInt
from ..results.gate.baseline import MAX_SEED_COUNT
from ..results.records import CaseGate, CaseRecord, Status, Sweep
from ..results.run_record import RunRecord
from .gate_config import Gate, combine_gates
from .tasks.task import Task

DEFAULT_SEED_COUNT = 5
DEFAULT_MODELS = ("poly", "mlp")


class CaseSelection(Config):
    """The seed count and the backends requested for a group of cases."""

    seeds: Annotated[PositiveInt, Field(le=MAX_SEED_COUNT)] = DEFAULT_SEED_COUNT
    backends: BackendList | None = None

    def select_backends(self, model: Model) -> list[BackendName]:
        """Return the requested backends that `model` supports. "python" is always included."""
        return [
            backend
            for backend in model.get_supported_backends()
            if not self.backends or backend in (*self.backends, "python")
        ]


@dataclass(frozen=True)
class FixtureCall:
    """The call of the `approx_fit` fixture that created a case."""

    module: str
    node_names: tuple[str, ...]  # the names of the test's classes, then of the test
    call_number: int = 1  # 1-based, among the test's calls with the same task, model and backend

    @property
    def test_id(self) -> str:
        return "::".join([self.module, *self.node_names])

    @property
    def label(self) -> str:
        """The test's name, followed by `call_number` for every call after the first."""
        suffix = f"::{self.call_number}" if self.call_number > 1 else ""
        return "::".join(self.node_names) + suffix


@dataclass(frozen=True)
class CaseId:
    """A case's identifier. Its string form is the key in stored files, and is never parsed."""

    task: str
    model: str
    backend: BackendName
    fixture_call: FixtureCall | None = None
    output: str = ""  # set only for the record of one output among several

    def __str__(self) -> str:
        name = f"{format_task_label(self.task, self.output)}/{self.model}/{self.backend}"
        call = self.fixture_call
        return f"{call.module}::{call.label}::{name}" if call else name


@dataclass(frozen=True, eq=False)
class Case:
    """One model on one task and one backend, with its seed count and gates."""

    task: Task
    model: Model
    backend: BackendName
    seed_count: int = DEFAULT_SEED_COUNT
    gates: Sequence[Gate] = ()
    task_sweep: Sweep | None = None
    model_sweep: Sweep | None = None
    fixture_call: FixtureCall | None = None
    test_file: str | None = None  # relative to the project root
    code_directory: str | None = None  # contains the modules that the case's spec file imports
    may_skip: bool = True  # false if skipping would leave one of its limits checked on no case

    def __post_init__(self) -> None:
        if self.model.is_self_contained or not self.model.tags.accepts_dataframe:
            self.task.source.require_encodable()

    @cached_property
    def gate(self) -> CaseGate:
        """The combination of `gates` over all outputs."""
        return combine_gates(self.gates)

    @cached_property
    def id(self) -> CaseId:
        return CaseId(self.task.label, self.model.label, self.backend, self.fixture_call)

    @cached_property
    def model_fingerprint(self) -> str:
        return compute_fingerprint(self.model.to_config())

    @cached_property
    def skip_reason(self) -> str | None:
        """Why the model cannot be fitted to this task on this backend, or None if it can."""
        source = self.task.source
        model_reason = self.model.get_skip_reason(
            self.backend, source.sample_count, source.encoded_input_count
        )
        has_custom_loop = self.model.get_worker_backend(self.backend) != self.backend
        return model_reason or get_unavailable_reason(self.backend, has_custom_loop=has_custom_loop)

    @property
    def needs_one_run(self) -> bool:
        """Whether the result is independent of the seed."""
        return self.model.tags.is_trained and self.task.source.is_table

    @property
    def input_files(self) -> list[Path]:
        """The files that the task and the model read."""
        return self.task.input_paths + [getattr(self.model, key) for key in self.model.file_keys]

    def build_record(
        self,
        status: Status,
        runs: list[RunRecord],
        task_fingerprint: str,
        reason: str | None = None,
        output: str = "",
        note: str = "",
    ) -> CaseRecord:
        """Return the record of `runs` for one `output`. `note` is appended to its description."""
        gate = combine_gates(self.gates, output) if output else self.gate
        return CaseRecord(
            id=str(replace(self.id, output=output)),
            output=output,
            fit_id=str(self.id) if output else None,
            log=[] if self.task.source.is_table else list(self.task.log),
            date_inputs=self.task.source.schema.time_zones,
            task=self.task.label,
            model=self.model.label,
            backend=self.backend,
            status=status,
            reason=reason,
            test=self.fixture_call.label if self.fixture_call else None,
            owner=self.fixture_call.test_id if self.fixture_call else str(self.id),
            file=self.test_file,
            definition=self.task.source.format_definition(),
            train=self.task.source.train.to_json_value(),
            needs_one_run=self.needs_one_run,
            may_have_seen_rows=self.needs_one_run and not self.task.source.has_test_table,
            finds_formula=self.model.tags.finds_formula,
            description=f"{self.task.source.format_description()} {note}".strip(),
            task_settings=self.task.to_config(),
            model_settings=self.model.to_config(),
            task_fingerprint=task_fingerprint,
            model_fingerprint=self.model_fingerprint,
            task_sweep=self.task_sweep,
            model_sweep=self.model_sweep,
            gate=gate.model_copy(update={"may_skip": self.may_skip}),
            runs=runs,
        )


class NameRegistry:
    """Ensures that within a run, each task name and each case id has a single definition."""

    def __init__(self) -> None:
        # Each value holds the first definition and its origin.
        self._tasks: dict[str, tuple[Task, str]] = {}
        self._cases: dict[str, tuple[Case, str]] = {}

    def register_case(self, case: Case, origin: str) -> None:
        """Register `case` from the file or test `origin`. Raise `SpecError` on a name conflict."""
        if name := case.task.name:
            first_task, first_origin = self._tasks.setdefault(name, (case.task, origin))
            if _get_task_identity(first_task) != _get_task_identity(case.task):
                raise _build_name_conflict_error("task", name, first_origin, origin)
        first_case, first_origin = self._cases.setdefault(str(case.id), (case, origin))
        if case.fixture_call and first_origin != origin:
            raise SpecError(
                f"has the same id as {first_origin}; rename one of the files", str(case.id), origin
            )
        if first_case is case or case.fixture_call:
            return
        if _get_task_identity(first_case.task) != _get_task_identity(case.task) or (
            not case.task.source.is_self_contained and first_case.task.source != case.task.source
        ):
            raise _build_name_conflict_error("task", case.task.label, first_origin, origin)
        is_same_code = (
            first_case.model is case.model
            or first_case.code_directory == (case.code_directory or "")
            or case.model.is_self_contained
        )
        if first_case.model_fingerprint != case.model_fingerprint or not is_same_code:
            raise _build_name_conflict_error("model", case.model.label, first_origin, origin)


def _get_task_identity(task: Task) -> tuple[object, ...]:
    return task.fingerprint, task.source.content_digest, task.scoring


def _build_name_conflict_error(
    section: str, name: str, first_origin: str, origin: str
) -> SpecError:
    message = f"a different {section} of the same name is in {first_origin}; rename one"
    return SpecError(message, f"{section}.{name}", origin)
