"""A worker process, which imports one framework and executes jobs sequentially."""

import faulthandler
import gc
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from math import ceil
from pathlib import Path
from typing import NamedTuple

import loky
import psutil
from loky.backend.context import LokyContext

from ...backends import registry
from ...core.timeouts import kill_descendants
from ...core.timer import Duration
from ..tasks.sources import Source
from .job import JobResult, SimulatorCall, WorkerKey, WorkItem
from .job_execution import execute_job
from .warning_relay import record_warnings

# Results depend on the thread count, and timings on contention between threads.
SINGLE_THREAD_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "VECLIB_MAXIMUM_THREADS": "1",
    **dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1"),
}

# Keras leaks megabytes for each model that it compiles. At 300 MB of growth, loky restarts a worker
# with a warning and without the pool's knowledge. A lower limit lets the pool replace it first.
_MAX_MEMORY_GROWTH_BYTES = 280e6
_STARTUP_TIMEOUT_SECONDS = 600
_MAX_CACHED_TABLES = 4
# Short fits are batched, since a round trip to the worker takes longer than one such fit.
_TARGET_BATCH_SECONDS, _MAX_BATCH_SIZE = 0.1, 100
_TIMEOUT_PREFIX = "Timeout ("  # how faulthandler begins its report
_NATIVE_GRACE_SECONDS = 1.0


class WorkerResponse(NamedTuple):
    """A worker's response to its startup, or to a batch of jobs."""

    results: list[JobResult]
    next_batch_size: int  # 0 if the worker should be stopped
    pid: int


class Worker:
    """The parent's handle on a worker process, which is ready once `startup_future` completes."""

    def __init__(self, worker_key: WorkerKey) -> None:
        descriptor, log_path = tempfile.mkstemp(prefix="approxbench-", suffix=".log")
        os.close(descriptor)
        self._log_path = Path(log_path)
        self.worker_key = worker_key
        self.batch_capacity = 1  # the size limit of the next batch; 0 if the worker must be stopped
        self._pid: int | None = None
        self._cached_table_digests: deque[str] = deque(maxlen=_MAX_CACHED_TABLES)
        self.jobs: Sequence[WorkItem] = ()  # the latest batch; empty during startup
        # Unlike multiprocessing, loky does not run the user's main script again in the child.
        self._executor = loky.ProcessPoolExecutor(
            1,
            context=LokyContext(),  # the default may be joblib's, which would import NumPy
            initializer=_initialize_process,
            initargs=(log_path, os.getpid()),
            env=_build_worker_environment(worker_key),
        )
        self.startup_future: Future[WorkerResponse] = self._executor.submit(
            _load_backend, worker_key
        )

    def submit(self, jobs: Sequence[WorkItem]) -> Future[WorkerResponse]:
        """Send a batch to the process. Pass the returned future to `wait_for_results`."""
        self.jobs = jobs
        try:
            future: Future[WorkerResponse] = self._executor.submit(
                _execute_batch, list(map(self._strip_cached_table, jobs))
            )
        except BrokenExecutor as error:  # the process was killed while idle
            future = Future()
            future.set_exception(error)
        return future

    def _strip_cached_table(self, job: WorkItem) -> WorkItem:
        """Replace a table that the process has cached by its digest.

        `_cached_table_digests` mirrors the cache that `_resolve_cached_table` keeps there.
        """
        if isinstance(job, SimulatorCall) or isinstance(job.source, str) or not job.source.is_table:
            return job
        if job.source.content_digest in self._cached_table_digests:
            return replace(job, source=job.source.content_digest)
        self._cached_table_digests.append(job.source.content_digest)
        return job

    def wait_for_results(self, future: Future[WorkerResponse]) -> dict[int, JobResult]:
        """Wait for the startup or a batch, and return the results by index in `jobs`.

        Jobs without a result must be resubmitted. If the process died, the only result says why.
        """
        try:
            results, self.batch_capacity, self._pid = future.result()
        except BrokenExecutor as error:
            self.batch_capacity = 0
            self._kill_process_group()
            return self._build_crash_result(error)
        return dict(enumerate(results))

    def _build_crash_result(self, error: BrokenExecutor) -> dict[int, JobResult]:
        output = self._log_path.read_text(encoding="utf-8", errors="replace")
        index = 0
        if header := re.match(r"job (\d+)\n", output):
            output, index = output[header.end() :], int(header[1])
        timeout = self.jobs[index].timeout if self.jobs else None
        if timeout and _TIMEOUT_PREFIX in output:
            frames = output.rpartition("most recent call first):\n")[2].splitlines()[:6]
            lines = [f"took longer than {timeout:g} s", "It was stopped in:", *frames]
            return {index: JobResult("timeout", reason="\n".join(lines))}
        exit_code = re.search(r"exit codes of the workers are \{(.*)\}", str(error))
        message = "the worker process crashed" + (f" with {exit_code[1]}" if exit_code else "")
        return {index: JobResult("error", reason=f"{message}\n{output[-3000:]}".strip())}

    def stop_process(self) -> None:
        """Kill the process and delete its log."""
        self._executor.shutdown(kill_workers=True)
        self._kill_process_group()
        with suppress(OSError):
            self._log_path.unlink()

    def _kill_process_group(self) -> None:
        """Kill orphaned descendants. A worker leads a process group once a job has a timeout."""
        if sys.platform != "win32" and self._pid:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)


def _build_worker_environment(worker_key: WorkerKey) -> dict[str, str]:
    # The built-in Keras training loop requires TensorFlow.
    keras_variables = {"KERAS_BACKEND": "tensorflow"} if worker_key.backend == "keras" else {}
    uses_gpu = worker_key.may_use_gpu or worker_key.device == "cuda"
    gpu_variables = {} if uses_gpu else {"CUDA_VISIBLE_DEVICES": "-1"}
    return SINGLE_THREAD_ENVIRONMENT | keras_variables | gpu_variables


# The code below runs in the worker process.

_startup_rss_bytes = 0
_cached_tables: deque[Source] = deque(maxlen=_MAX_CACHED_TABLES)
_get_current_process = cache(psutil.Process)
_unreported_startup_duration: Duration | None = None


def _initialize_process(log_path: str, parent_pid: int) -> None:
    """Ignore SIGINT, redirect output to `log_path`, and exit when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    descriptor = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    # On Windows, the original streams keep writing to the console's handle, which is now closed.
    reopen = partial(open, mode="w", buffering=1, errors="backslashreplace", closefd=False)
    sys.stdout, sys.stderr = reopen(1, encoding="utf-8"), reopen(2, encoding="utf-8")
    _start_parent_watchdog(parent_pid, log_path)
    if sys.platform != "win32":
        # A process forked by a model keeps this worker's pipes open, which would hide a crash.
        os.register_at_fork(after_in_child=partial(_start_parent_watchdog, os.getpid(), None))


def _start_parent_watchdog(parent_pid: int, log_path: str | None) -> None:
    threading.Thread(
        target=_wait_for_parent_and_exit, args=(parent_pid, log_path), daemon=True
    ).start()


def _wait_for_parent_and_exit(parent_pid: int, log_path: str | None) -> None:
    with suppress(psutil.Error):
        parent = psutil.Process(parent_pid)
        while parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.25)
    if log_path:
        with suppress(OSError):
            Path(log_path).unlink()
    kill_descendants()
    os._exit(1)


def _load_backend(worker_key: WorkerKey) -> WorkerResponse:
    global _startup_rss_bytes, _unreported_startup_duration
    start = Duration.read_clocks()
    faulthandler.dump_traceback_later(_STARTUP_TIMEOUT_SECONDS, exit=True, file=2)
    gc.disable()  # an import makes a million objects and no garbage
    with suppress(Exception):  # each job raises the same error again, and reports it
        registry.load_without_optional_imports(worker_key.backend)
        registry.require_device(worker_key.device, initialize=True)
    gc.freeze()
    gc.enable()
    faulthandler.cancel_dump_traceback_later()
    _startup_rss_bytes = _get_current_process().memory_info().rss
    _unreported_startup_duration = Duration.measure_since(start)
    return WorkerResponse([], 1, os.getpid())


def _execute_batch(jobs: Sequence[WorkItem]) -> WorkerResponse:
    """Run `jobs` in order until one fails or `_TARGET_BATCH_SECONDS` elapses.

    A failure ends the batch because the later seeds of its case are not needed.
    """
    results: list[JobResult] = []
    start = time.perf_counter()
    # Resolve every job first: the parent counts their tables as cached even if they do not run.
    for index, job in enumerate([*map(_resolve_cached_table, jobs)]):
        _reset_log(f"job {index}\n")
        results.append(_execute_with_timeout(job))
        elapsed = time.perf_counter() - start
        if elapsed > _TARGET_BATCH_SECONDS or results[-1].status != "ok":
            break
    _reset_log("")
    growth = _get_current_process().memory_info().rss - _startup_rss_bytes
    batch_size = min(ceil(len(results) * _TARGET_BATCH_SECONDS / (elapsed + 1e-6)), _MAX_BATCH_SIZE)
    return WorkerResponse(
        results, 0 if growth > _MAX_MEMORY_GROWTH_BYTES else batch_size, os.getpid()
    )


def _reset_log(header: str) -> None:
    with suppress(OSError):
        os.ftruncate(2, 0)
        os.write(2, header.encode())


def _resolve_cached_table(job: WorkItem) -> WorkItem:
    """Replace a digest in `job.source` by its cached table, or add a new table to the cache."""
    if isinstance(job, SimulatorCall):
        return job
    if isinstance(job.source, str):
        return replace(
            job,
            source=next(table for table in _cached_tables if table.content_digest == job.source),
        )
    if job.source.is_table:
        _cached_tables.append(job.source)
    return job


def _execute_with_timeout(job: WorkItem) -> JobResult:
    global _unreported_startup_duration
    environment = job.process_environment
    overrides = _build_worker_environment(job.worker_key)
    with (
        _terminate_on_timeout(job.timeout) if job.timeout else nullcontext(),
        environment.apply_to_process(overrides=overrides) if environment else nullcontext(),
        record_warnings() as recorded,
    ):
        result = execute_job(job, _unreported_startup_duration)
    sys.stdout.flush()
    _unreported_startup_duration = None
    return replace(result, warnings=recorded)


@contextmanager
def _terminate_on_timeout(seconds: float) -> Iterator[None]:
    """End this process and its descendants if the block is still running after `seconds`."""

    def exit_with_traceback() -> None:
        os.write(2, f"{_TIMEOUT_PREFIX}{seconds:g} s)\n".encode())
        faulthandler.dump_traceback(2)
        kill_descendants()
        os._exit(1)

    if sys.platform != "win32":
        os.setpgid(0, 0)
    timer = threading.Timer(seconds, exit_with_traceback)
    timer.start()
    # faulthandler's thread needs no GIL, so it also ends a job that is stuck in native code.
    faulthandler.dump_traceback_later(seconds + _NATIVE_GRACE_SECONDS, exit=True, file=2)
    try:
        yield
    finally:
        timer.cancel()
        timer.join()  # if it has fired, the job's result came from killing its children
        faulthandler.cancel_dump_traceback_later()
