"""Deciding where a simulator's calls run, and running them in workers."""

from collections.abc import Iterable
from functools import partial
from itertools import islice

from ...core.imports import FunctionReference
from ...core.timeouts import can_limit_time
from ..simulators.calls import CallExecutor, CallRequest, ResultCallback, call_in_process
from ..tasks.python_target import CallResult, PythonTarget
from ..tasks.task import Task
from .job import JobResult, SimulatorCall, WorkerKey
from .library_settings import read_library_settings
from .options import RunOptions
from .pickling import pickle_object
from .pool import Pool
from .process_environment import ProcessEnvironment
from .warning_relay import issue_warnings


class CallDispatcher:
    """Submits simulator calls to a pool, whose owner passes each result to `finish_call`."""

    def __init__(self, pool: Pool, options: RunOptions) -> None:
        self._pool, self._options = pool, options
        self._in_flight: dict[SimulatorCall, ResultCallback] = {}

    def choose_executor(self, task: Task) -> CallExecutor:
        """Return the function that makes this task's calls, in this process or in workers."""
        # Only a worker can be stopped inside native code, but it lacks this process's state.
        is_importable = isinstance(task.target, FunctionReference) and not self._options.scheduler
        needs_worker = self._options.timeout and (is_importable or not can_limit_time())
        if self._options.workers != 0 and (task.parallel or needs_worker):
            return partial(self._call_in_workers, is_parallel=task.parallel)
        return call_in_process

    def finish_call(self, call: SimulatorCall, result: JobResult) -> None:
        """Pass `result` to the callback of `call`. A crash or a timeout counts as a failed call."""
        if on_result := self._in_flight.pop(call, None):
            warning_error = issue_warnings(result.warnings)
            call_result = None if warning_error else result.call_result
            on_result(
                call.request, call_result or CallResult({}, str(warning_error or result.reason))
            )

    def _call_in_workers(
        self,
        target: PythonTarget,
        requests: Iterable[CallRequest],
        on_result: ResultCallback,
        *,
        is_parallel: bool,
    ) -> None:
        make_call = partial(
            SimulatorCall,
            process_environment=(
                None if self._options.scheduler else ProcessEnvironment.from_current_process()
            ),
            pickled_target=pickle_object(target),
            worker_key=WorkerKey("python", target.directory),
            timeout=self._options.timeout,
            library_settings=read_library_settings(),
        )
        calls = (make_call(request=request) for request in requests)
        call = None
        try:
            while True:
                max_in_flight = 2 * self._pool.capacity if is_parallel else 1
                for call in islice(calls, max(max_in_flight - len(self._in_flight), 0)):
                    self._in_flight[call] = on_result
                    self._pool.add_job(call)
                if not (call and self._in_flight):
                    return
                self._pool.step(call)
        finally:
            if call:
                self._pool.drop_queued(call)
            self._in_flight = {}
