"""Job pools: scheduling jobs on workers, and deciding when to start a new worker."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from math import ceil
from typing import Any

from ...backends.registry import BACKENDS, limit_to_one_thread
from ...core.errors import TimeLimitError
from ...core.timeouts import TimeLimit
from ...results.environment import get_cpu_model
from .job import JobResult, SimulatorCall, WorkerKey, WorkItem
from .job_execution import execute_job
from .worker import Worker

CompletionCallback = Callable[[WorkItem, JobResult], None]

_SPARE_WORKER_COUNT = 2  # idle workers, so that one core can keep all three frameworks imported
_FINAL_JOBS_PER_CORE = 8  # with at most this many jobs left, the longest queue goes first


class Pool(ABC):
    """A job queue. Jobs are dispatched and `on_done` is called only in `step`, on its thread."""

    def __init__(self, on_done: CompletionCallback) -> None:
        self._on_done = on_done
        self.capacity = 1  # the maximum number of concurrent jobs
        self._queues: dict[WorkerKey, dict[Hashable, deque[WorkItem]]] = {}  # inner key: case id
        self._queued_counts: Counter[WorkerKey] = Counter()

    def add_job(self, job: WorkItem, *, first: bool = False) -> None:
        """Add `job` to the back of its case's queue, or to the front if `first` is true."""
        jobs = self._queues.setdefault(job.worker_key, {}).setdefault(job.case_id, deque())
        jobs.insert(0 if first else len(jobs), job)
        self._queued_counts[job.worker_key] += 1

    def drop_queued(self, job: WorkItem) -> list[WorkItem]:
        """Remove and return all queued jobs of the same case as `job`."""
        queued = self._queues[job.worker_key].pop(job.case_id, deque())
        self._queued_counts[job.worker_key] -= len(queued)
        return list(queued)

    def _pop_job(self, worker_key: WorkerKey, case_id: Hashable) -> WorkItem:
        jobs = self._queues[worker_key][case_id]
        if len(jobs) == 1:
            del self._queues[worker_key][case_id]
        self._queued_counts[worker_key] -= 1
        return jobs.popleft()

    @abstractmethod
    def step(self, priority_job: WorkItem) -> None:
        """Dispatch jobs and collect results, giving priority to the case of `priority_job`."""

    @abstractmethod
    def close(self) -> None:
        """Abandon unfinished jobs, and release the workers."""


class InProcessPool(Pool):
    """A pool that runs jobs in the calling process, where a debugger works."""

    def step(self, priority_job: WorkItem) -> None:
        job = self._pop_job(priority_job.worker_key, priority_job.case_id)
        try:
            with limit_to_one_thread(job.worker_key.backend), TimeLimit(job.timeout).enforce():
                result = execute_job(job)
        except TimeLimitError as error:
            result = JobResult("timeout", reason=str(error))
        self._on_done(job, result)

    def close(self) -> None:
        self._queues.clear()


class LocalPool(Pool):
    """A pool of at most `size` busy worker processes.

    Idle workers are kept for reuse, since importing a framework takes seconds.
    """

    def __init__(self, on_done: CompletionCallback, size: int) -> None:
        super().__init__(on_done)
        self.capacity = size
        self._idle_workers: list[Worker] = []
        self._busy_workers: dict[Future[Any], Worker] = {}

    def step(self, priority_job: WorkItem) -> None:
        self._dispatch_jobs(priority_job)
        get_cpu_model()  # fills its cache while the first workers start
        # Windows cannot interrupt a wait, so Ctrl-C takes effect only when that ends.
        for future in wait(self._busy_workers, timeout=0.5, return_when=FIRST_COMPLETED).done:
            worker = self._busy_workers[future]
            results = worker.wait_for_results(future)
            del self._busy_workers[future]
            if worker.batch_capacity:
                self._idle_workers.append(worker)
            else:
                worker.stop_process()
            self._handle_results(worker, results)
        self._dispatch_jobs(priority_job)

    def close(self) -> None:
        workers = [*self._idle_workers, *self._busy_workers.values()]
        # Each thread waits for one worker to exit.
        with ThreadPoolExecutor(self.capacity + _SPARE_WORKER_COUNT) as executor:
            list(executor.map(Worker.stop_process, workers))
        self._idle_workers, self._busy_workers = [], {}

    @property
    def _is_at_worker_limit(self) -> bool:
        worker_count = len(self._idle_workers) + len(self._busy_workers)
        return worker_count >= self.capacity + _SPARE_WORKER_COUNT

    def _handle_results(self, worker: Worker, results: dict[int, JobResult]) -> None:
        """Requeue the worker's jobs that have no result, and report the others."""
        queue = self._queues[worker.worker_key]
        if not worker.jobs and results and queue:
            # The worker crashed at startup. Fail one job, or it would be restarted indefinitely.
            worker.jobs = [self._pop_job(worker.worker_key, next(iter(queue)))]
        jobs = dict(enumerate(worker.jobs))
        for index in sorted(jobs.keys() - results.keys(), reverse=True):
            self.add_job(jobs[index], first=True)
        for index in sorted(jobs.keys() & results.keys()):
            self._on_done(jobs[index], results[index])

    def _dispatch_jobs(self, priority_job: WorkItem) -> None:
        while len(self._busy_workers) < self.capacity and (
            key := self._select_worker_key(priority_job)
        ):
            if worker := next(
                (idle for idle in self._idle_workers if idle.worker_key == key), None
            ):
                self._busy_workers[worker.submit(self._pop_batch(worker, priority_job))] = worker
                self._idle_workers.remove(worker)
            else:
                if self._is_at_worker_limit:
                    self._idle_workers.pop(0).stop_process()
                worker = Worker(key)
                self._busy_workers[worker.startup_future] = worker

    def _select_worker_key(self, priority_job: WorkItem) -> WorkerKey | None:
        """Return the key that the next free core should serve, or None if no job needs one."""
        counts = {key: count for key, count in self._queued_counts.items() if count}
        busy_keys = [worker.worker_key for worker in self._busy_workers.values()]
        idle_keys = [idle.worker_key for idle in self._idle_workers if idle.worker_key in counts]
        unstarted_keys = [key for key in counts if key not in busy_keys and key not in idle_keys]
        # Start the slowest import first, so that all cores finish at about the same time.
        if unstarted_keys and not self._is_at_worker_limit:
            return max(unstarted_keys, key=lambda key: BACKENDS[key.backend].import_seconds)
        if idle_keys and sum(counts.values()) <= _FINAL_JOBS_PER_CORE * self.capacity:
            return max(idle_keys, key=counts.__getitem__)
        priority_key = priority_job.worker_key
        if priority_job.case_id in self._queues[priority_key] and priority_key not in busy_keys:
            return priority_key  # so that pytest's progress output advances
        if idle_keys:
            return priority_key if priority_key in idle_keys else idle_keys[0]
        # A new worker is the only option. It reserves no job while it starts, so a running worker
        # can still take them all.
        starting_keys = [busy.worker_key for busy in self._busy_workers.values() if not busy.jobs]
        backlogged_keys = [key for key, count in counts.items() if starting_keys.count(key) < count]
        return min(backlogged_keys, key=busy_keys.count, default=None)

    def _pop_batch(self, worker: Worker, priority_job: WorkItem) -> list[WorkItem]:
        """Pop up to `worker.batch_capacity` jobs, and at most 1 / `capacity` of those queued.

        A `SimulatorCall` is never batched with another job.
        """
        queue = self._queues[worker.worker_key]
        jobs_per_core = ceil(self._queued_counts[worker.worker_key] / self.capacity)
        jobs: list[WorkItem] = []
        for _ in range(min(worker.batch_capacity, jobs_per_core)):
            case_id = priority_job.case_id if priority_job.case_id in queue else next(iter(queue))
            if jobs and SimulatorCall.case_id in (case_id, jobs[0].case_id):
                break
            jobs.append(self._pop_job(worker.worker_key, case_id))
        return jobs
