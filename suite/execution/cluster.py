"""Running jobs on a Dask cluster. Each Dask thread executes them in its own child processes."""

import multiprocessing
import os
import pickle
import sysconfig
import threading
import warnings
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any

from ...core.errors import SpecError
from ...results.environment import get_library_versions
from ..tasks.sources import Source
from .checkpoint_store import compute_code_digest
from .job import JobResult, SimulatorCall, WorkerKey, WorkItem
from .pool import CompletionCallback, Pool
from .worker import Worker

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_WAIT_TIMEOUT_SECONDS = 60  # how long the cluster may be without any worker
_MAX_CHILD_PROCESSES = 4


class ClusterPool(Pool):
    """A pool on the Dask scheduler at `address`, whose workers must match the local versions."""

    def __init__(self, on_done: CompletionCallback, address: str) -> None:
        super().__init__(on_done)
        self._address = address
        self._client = _create_client(address)
        self._executor = self._client.get_executor(pure=False)
        self._table_futures: dict[str, Any] = {}  # Dask futures, by content digest
        self._running_jobs: dict[Future[JobResult], WorkItem] = {}
        self._versions = _collect_versions()
        try:
            self.capacity = self._count_threads()
            versions_by_worker = self._client.run(_collect_versions, on_error="return")
            for worker, worker_versions in versions_by_worker.items():
                if mismatch := _describe_version_mismatch(self._versions, worker_versions):
                    raise SpecError(f"the Dask worker {worker} {mismatch}")
        except BaseException:
            self.close()
            raise

    def step(self, priority_job: WorkItem) -> None:
        self._dispatch_jobs(priority_job)
        done = wait(self._running_jobs, timeout=5, return_when=FIRST_COMPLETED).done
        if not done:
            self.capacity = self._count_threads()
        for future in done:
            job = self._running_jobs.pop(future)
            try:
                result = future.result()
            except Exception as error:  # Dask has already retried the job on other workers
                result = JobResult("error", reason=f"the cluster could not run the job: {error!r}")
            self._on_done(job, result)

    def close(self) -> None:
        self._client.close()  # the scheduler then cancels this client's jobs

    def _dispatch_jobs(self, priority_job: WorkItem) -> None:
        # Submit enough jobs to hide network latency, without sending every job's arrays at once.
        while len(self._running_jobs) < 3 * self.capacity:
            if priority_job.case_id in self._queues[priority_job.worker_key]:
                job = self._pop_job(priority_job.worker_key, priority_job.case_id)
            elif worker_key := next((key for key, queue in self._queues.items() if queue), None):
                job = self._pop_job(worker_key, next(iter(self._queues[worker_key])))
            else:
                return
            # The source is a separate argument, so that Dask resolves a table's future.
            source = None if isinstance(job, SimulatorCall) else self._send_source(job.source)
            payload = job if isinstance(job, SimulatorCall) else replace(job, source="")
            future = self._executor.submit(
                _execute_in_child_process, payload, source, self._versions
            )
            self._running_jobs[future] = job

    def _send_source(self, source: Any) -> Any:
        """Return `source`, or for a table a future, which Dask copies once to each worker."""
        if source.is_table and source.content_digest not in self._table_futures:
            # Dask warns about large arguments.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._table_futures[source.content_digest] = self._client.submit(
                    pickle.loads, pickle.dumps(source), pure=False
                )
        return self._table_futures.get(source.content_digest, source)

    def _count_threads(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_WAIT_TIMEOUT_SECONDS)
            return max(1, sum(self._client.nthreads().values()))
        except (OSError, RuntimeError, AttributeError) as error:
            # A closed client raises AttributeError.
            raise SpecError(
                f"the Dask scheduler at {self._address} has no workers or is unreachable ({error})"
            ) from None


def _create_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise SpecError(
            'a scheduler needs Dask: pip install distributed (approxbench\'s "dask" extra)'
        ) from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SpecError(f"cannot reach the Dask scheduler at {address}: {error}") from None


def _collect_versions() -> dict[str, str]:
    return get_library_versions() | {
        "python": sysconfig.get_python_version(),
        "approxbench's code": compute_code_digest(),
    }


def _describe_version_mismatch(
    local_versions: dict[str, str], remote_versions: dict[str, str] | Exception
) -> str | None:
    if isinstance(remote_versions, Exception):
        return f"cannot run approxbench; install it there ({remote_versions!r})"
    mismatches = [
        f"{name} {remote_versions.get(name, 'missing')} there, {version} here"
        for name, version in local_versions.items()
        if remote_versions.get(name) != version
    ]
    return f"has mismatched versions: {'; '.join(mismatches)}" if mismatches else None


# The code below runs on a Dask worker.

_thread_local = threading.local()


def _execute_in_child_process(job: WorkItem, source: Source, versions: dict[str, str]) -> JobResult:
    """Run `job` in a child process, which enforces timeouts and isolates crashes and frameworks."""
    # This Dask worker may have joined the cluster after the pool's initial check.
    if mismatch := _describe_version_mismatch(versions, _collect_versions()):
        return JobResult("error", reason=f"the Dask worker {mismatch}")
    # Dask's nanny makes its workers daemonic, which forbids children. A `Worker` exits with its
    # parent anyway.
    multiprocessing.current_process().daemon = False
    # The nanny also has malloc return memory at once, which slows a large fit threefold.
    os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
    children: dict[WorkerKey, Worker] = vars(_thread_local).setdefault("children", {})
    child = children.pop(job.worker_key, None)
    results = {}
    if child is None:
        if len(children) >= _MAX_CHILD_PROCESSES:
            children.pop(next(iter(children))).stop_process()
        child = Worker(job.worker_key)
        results = child.wait_for_results(child.startup_future)
    if child.batch_capacity:
        job_with_source = job if isinstance(job, SimulatorCall) else replace(job, source=source)
        results = child.wait_for_results(child.submit([job_with_source]))
    if child.batch_capacity:
        children[job.worker_key] = child
    else:
        child.stop_process()
    return results[0].set_cpu_model()
