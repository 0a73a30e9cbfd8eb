"""`Runner`: turns cases into records, for the pytest plugin, the CLI and the Python API."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from math import inf

import loky
import numpy as np

from ...backends.models.base import Model
from ...core.errors import FatalSpecError
from ...core.labels import matches_name_pattern
from ...core.timeouts import can_limit_time
from ...core.tracebacks import format_user_traceback
from ...results.metrics.registry import TRAIN_RMSE
from ...results.metrics.significance import LOG_RATIO_EPSILON
from ...results.records import CaseRecord, Status
from ...results.run_record import RunRecord
from ...results.storage.result_set import FigureDataStore
from ..cases import Case, CaseId
from ..simulators.simulation import (
    SharedSession,
    Simulation,
    SimulationRegistry,
    TrainingCalls,
    compute_sampled_fingerprint,
    make_runtime_estimator,
)
from ..tasks.task import Task
from .call_dispatcher import CallDispatcher
from .job import Job, JobResult, SimulatorCall, WorkerKey, WorkItem
from .library_settings import read_library_settings
from .pickling import pickle_object
from .pool import InProcessPool, LocalPool, Pool
from .process_environment import ProcessEnvironment
from .run_plan import RunPlan
from .stacks import iter_stack_jobs
from .warning_relay import RecordedWarning, issue_warnings

_DETERMINISM_CHECK_SEED_COUNT = 2


@dataclass
class _CaseProgress:
    """The state of a case's jobs. The dictionaries are keyed by seed."""

    case: Case
    is_stacked: bool  # whether new seeds that need no time train together
    timed_seed_count: float
    runs: dict[int, list[RunRecord]] = field(default_factory=dict)
    pending: dict[int, Job] = field(default_factory=dict)
    failures: dict[int, JobResult] = field(default_factory=dict)
    warnings: list[RecordedWarning] = field(default_factory=list)  # not issued yet


class Runner(AbstractContextManager["Runner"]):
    """Executes a `RunPlan`. Close it, or use it as a context manager, to stop its workers.

    `on_run` is called after each run finishes, fails or is restored from a checkpoint.
    """

    def __init__(
        self,
        plan: RunPlan,
        *,
        with_figure_data: bool,
        on_run: Callable[[], object] = lambda: None,
        session: SharedSession | None = None,
    ) -> None:
        self._plan, self._options, self._checkpoints = plan, plan.options, plan.checkpoints
        self._with_figure_data = with_figure_data
        self._on_run = on_run
        self.figure_data = FigureDataStore([plan.options.out] if plan.options.out else [])
        self._progress: dict[CaseId, _CaseProgress] = {}
        self._pool, self._in_process_pool = self._make_pool(), InProcessPool(self._handle_result)
        self._dispatcher = CallDispatcher(self._pool, plan.options)
        self._simulations = SimulationRegistry(
            self._dispatcher.choose_executor, plan.options.timeout, session
        )

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the workers."""
        self._pool.close()

    def submit_case(self, case: Case) -> None:
        """Queue the jobs of `case` ahead of `run_case`, so that idle workers can start on them."""
        if case.task.source.is_self_contained and not case.skip_reason:
            self._submit_seeds(case, range(self._plan.count_seeds(case)))

    def run_case(
        self, case: Case, seed_count: int | None = None, *, needs_times: bool = False
    ) -> list[CaseRecord]:
        """Return a record for each output. Only seeds that have no run yet are fitted.

        `seed_count` overrides the plan's. If `needs_times` is true, every new seed is timed. Raise
        `FatalSpecError` if a simulator is too slow, unless the baseline holds its task.
        """
        if case.skip_reason:
            return self._build_records(case, "skipped", [], case.skip_reason)
        seed_count = seed_count or self._plan.count_seeds(case)
        simulation = self._get_simulation(case)
        if (
            simulation
            and not simulation.first_seed_source
            and not self._plan.has_baseline_task(case)
        ):
            simulation.runtime_estimator = make_runtime_estimator(
                case.task, simulation.source.count_calls(seed_count)
            )
        if needs_times:
            self._get_progress(case).timed_seed_count = inf
        progress = self._submit_seeds(case, range(seed_count))
        while job := next(
            (job for seed, job in progress.pending.items() if seed < seed_count), None
        ):
            self._get_pool(case).step(job)
        recorded_warnings, progress.warnings = progress.warnings, []
        if reason := issue_warnings(recorded_warnings):
            progress.failures[0] = JobResult("error", reason=reason)
        success_count = min([*progress.failures, seed_count])
        runs = [progress.runs[seed] for seed in range(success_count)]
        if success_count == seed_count:
            return self._build_records(case, "ok", runs)
        failure = progress.failures[success_count]
        return self._build_records(
            case, failure.status, runs, f"seed {success_count}: {failure.reason}"
        )

    def unstack_case(self, case: Case) -> bool:
        """Fit the stacked seeds of a recorded case again, alone. Return whether it has any.

        Stacking changes round-off, which unstable training can amplify into a different fit.
        """
        progress = self._progress[case.id]
        seed_count = len(progress.runs)
        if not progress.is_stacked or seed_count <= progress.timed_seed_count:
            return False
        progress.runs = {
            seed: runs for seed, runs in progress.runs.items() if seed < progress.timed_seed_count
        }
        progress.is_stacked = False
        with self._ignore_checkpoints():
            self.run_case(case, seed_count)
        progress.is_stacked = True
        return True

    def is_nondeterministic(self, case: Case) -> bool:
        """Fit the first seeds of a recorded case again, and return whether its errors differ."""
        original = self._progress.pop(case.id)
        seed_count = min(len(original.runs), _DETERMINISM_CHECK_SEED_COUNT)
        repeated = self._get_progress(case)
        repeated.is_stacked = False  # as after `unstack_case`
        try:
            with self._ignore_checkpoints():
                self.run_case(case, seed_count)
        finally:
            self._progress[case.id] = original
        original_errors, repeated_errors = (
            np.array([
                run.get_metric_value(TRAIN_RMSE)
                for seed in repeated.runs
                for run in progress.runs[seed]
            ])
            for progress in (original, repeated)
        )  # fmt: skip
        return not np.allclose(original_errors, repeated_errors, rtol=LOG_RATIO_EPSILON, atol=0)

    def collect_training_calls(self, task: Task, seed: int) -> TrainingCalls | None:
        """Evaluate a Python target at the training points of `seed`. Return None for others."""
        if not (simulation := self._simulations.get_simulation(task)):
            return None
        simulation.runtime_estimator = make_runtime_estimator(task, task.source.sample_count)
        return simulation.evaluate_training_points(seed)

    @contextmanager
    def _ignore_checkpoints(self) -> Iterator[None]:
        checkpoints, self._checkpoints = self._checkpoints, None
        try:
            yield
        finally:
            self._checkpoints = checkpoints

    def _get_simulation(self, case: Case) -> Simulation | None:
        # Fixture cases share no calls between tasks: a test may change its simulator's state.
        return self._simulations.get_simulation(case.task, shares_calls=not case.fixture_call)

    def _build_records(
        self,
        case: Case,
        status: Status,
        runs_by_seed: list[list[RunRecord]],
        reason: str | None = None,
    ) -> list[CaseRecord]:
        """Return a record for each output. A gate that matches no output makes them errors."""
        simulation = self._get_simulation(case)
        sampled_source = simulation.first_seed_source if simulation else None
        outputs = (sampled_source or case.task.source).outputs
        for gate in case.gates if status == "ok" else ():
            if not any(matches_name_pattern(output, gate.output) for output in outputs):
                status = "error"
                reason = f"its gate names no output of {list(outputs)}: {gate.output}"
        records = []
        for index, output in enumerate(outputs):
            fingerprint, note = case.task.fingerprint, ""
            if sampled_source:
                samples = sampled_source.precomputed_samples.select_output(index)
                fingerprint = compute_sampled_fingerprint(case.task, samples)
                note = sampled_source.call_summary
            runs = [seed_runs[index] for seed_runs in runs_by_seed]
            records.append(case.build_record(status, runs, fingerprint, reason, output, note))
        return records

    def _get_progress(self, case: Case) -> _CaseProgress:
        if case.id not in self._progress:
            can_stack, timed_count = (
                case.model.can_stack_seeds(case.backend),
                self._options.timed_seeds,
            )
            self._progress[case.id] = _CaseProgress(
                case,
                # A baseline's seeds are fitted alone, so that `unstack_case` can reproduce them.
                is_stacked=can_stack and not self._options.update,
                timed_seed_count=timed_count if can_stack or not timed_count else inf,
            )
        return self._progress[case.id]

    def _submit_seeds(self, case: Case, seeds: Iterable[int]) -> _CaseProgress:
        """Restore or queue each of `seeds` that is new, unless the case has already failed."""
        progress = self._get_progress(case)
        model: Model | bytes | None = None
        # A test may have patched the environment. It can hold secrets, so no cluster receives it.
        needs_environment = case.fixture_call and not (
            case.model.is_self_contained or self._options.scheduler
        )
        environment = ProcessEnvironment.from_current_process() if needs_environment else None
        worker_key = WorkerKey(
            case.model.get_worker_backend(case.backend),
            case.code_directory,
            keras_backend=os.environ.get("KERAS_BACKEND") if environment else None,
            may_use_gpu=case.model.tags.is_trained,
            device=self._options.device if case.backend == "torch" else "cpu",
        )
        pool = self._get_pool(case)
        library_settings = {} if case.model.is_self_contained else read_library_settings()
        stackable_jobs = []
        for seed in seeds:
            if progress.failures or seed in progress.runs or seed in progress.pending:
                continue
            if runs := self._checkpoints and self._checkpoints.read_runs(case, seed):
                progress.runs[seed] = runs
                self._on_run()
                continue
            try:
                model = model or (
                    case.model if isinstance(pool, InProcessPool) else pickle_object(case.model)
                )
                simulation = self._get_simulation(case)
                source = simulation.draw_samples(seed) if simulation else case.task.source
            except FatalSpecError:
                raise
            except Exception as error:
                progress.failures[seed] = JobResult("error", reason=format_user_traceback(error))
                continue
            job = Job(
                case.id,
                source,
                model,
                case.backend,
                seed,
                case.task.scoring,
                with_figure_data=self._with_figure_data and seed == 0,
                timeout=self._options.timeout,
                worker_key=worker_key,
                process_environment=environment,
                library_settings=library_settings,
            )
            if progress.is_stacked and seed >= progress.timed_seed_count:
                stackable_jobs.append(job)
            else:
                self._queue_job(job)
        for job in iter_stack_jobs(stackable_jobs, case.task.source, pool.capacity):
            self._queue_job(job)
        return progress

    def _queue_job(self, job: Job) -> None:
        progress = self._progress[job.case_id]
        progress.pending |= dict.fromkeys(job.seeds, job)
        self._get_pool(progress.case).add_job(job)

    def _get_pool(self, case: Case) -> Pool:
        """Return the case's pool. A trained model object is scored here, without pickling."""
        prefers_this_process = case.model.tags.is_trained and (
            case.code_directory is None or case.model.tags.needs_calling_process
        )
        can_run_here = not self._options.timeout or can_limit_time()
        return self._in_process_pool if prefers_this_process and can_run_here else self._pool

    def _handle_result(self, job: WorkItem, result: JobResult) -> None:
        if isinstance(job, SimulatorCall):
            self._dispatcher.finish_call(job, result)
            return
        progress = self._progress[job.case_id]
        if job.stack and not result.seed_results:
            # The model cannot be vectorized, or one seed failed or timed out. Fit each alone.
            for seed in job.seeds:
                del progress.pending[seed]
                if seed < min(progress.failures, default=inf):
                    self._queue_job(job.select_seed(seed))
            return
        progress.warnings += result.warnings
        for seed, seed_result in zip(job.seeds, result.seed_results or [result], strict=True):
            del progress.pending[seed]
            if seed_result.runs:
                runs = seed_result.store_figure_data(self.figure_data)
                is_timed = seed < progress.timed_seed_count and not job.stack
                self._record_runs(
                    progress, runs if is_timed else [*map(RunRecord.remove_times, runs)]
                )
            else:
                progress.failures[seed] = seed_result
                self._cancel_later_jobs(progress, job)
            self._on_run()

    def _record_runs(self, progress: _CaseProgress, runs: list[RunRecord]) -> None:
        progress.runs[runs[0].seed] = runs
        if self._checkpoints:
            self._checkpoints.write_runs(progress.case, runs)

    def _cancel_later_jobs(self, progress: _CaseProgress, failed_job: Job) -> None:
        """Drop the queued seeds after `failed_job`, since only the first failure is reported."""
        pool = self._get_pool(progress.case)
        for job in pool.drop_queued(failed_job):
            if isinstance(job, Job) and job.seed > failed_job.seed:
                for seed in job.seeds:
                    del progress.pending[seed]
            else:
                pool.add_job(job)

    def _make_pool(self) -> Pool:
        if self._options.scheduler:
            from .cluster import ClusterPool

            return ClusterPool(self._handle_result, self._options.scheduler)
        if self._options.workers == 0:
            return InProcessPool(self._handle_result)
        # Workers that share a GPU would distort each other's times.
        default_count = 1 if self._options.device == "cuda" else loky.cpu_count()
        return LocalPool(self._handle_result, self._options.workers or default_count)
