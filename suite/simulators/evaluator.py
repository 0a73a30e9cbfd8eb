"""Evaluating an expensive simulator point by point, within a budget and without repeats."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path

from pydantic import Field

from ...core.arrays import Array
from ...core.code_fingerprints import compute_code_digests
from ...core.errors import FatalSpecError, SpecError
from ...core.fingerprints import compute_fingerprint
from ...results.run_record import Record
from ...results.storage.io import acquire_file_lock, write_atomically
from ..tasks.python_target import CallResult, PointKey, PythonTarget
from .cache import CallCache
from .calls import CallExecutor, CallRequest, Point, ResultCallback
from .code_record import CodeRecord, read_code_record, write_code_record
from .verification import CacheVerifier

_MAX_INITIAL_FAILURE_COUNT = 20
_POLL_SECONDS = 0.05  # the polling interval while another process makes the remaining calls


@dataclass(frozen=True)
class CallOptions:
    """One task's options for calling its simulator."""

    target: PythonTarget
    executor: CallExecutor
    budget: int | None
    task_fingerprint: str
    is_in_train: Callable[[Array], Array]
    on_call: Callable[[int], None]  # called with 1 after each call; may raise to abort the run


class _EvaluatorState(Record):
    """An evaluator's state in one run. pytest-xdist processes share it through a file."""

    call_counts: dict[str, int] = Field(default_factory=dict)  # by task, each with its own budget
    as_arrays: bool | None = None
    is_verified: bool = False
    is_noisy: bool = False
    outputs: tuple[str, ...] = ()
    stale_message: str | None = None
    failure_message: str | None = None


class Evaluator:
    """The evaluator of one simulator in one run, which the tasks of a sweep share."""

    def __init__(self, target: PythonTarget, cache: Path | None, state_path: Path | None) -> None:
        """Create an evaluator. Processes with the same `state_path` share calls and budgets."""
        self._target, self._state_path = target, state_path
        self._state = _EvaluatorState(is_verified=cache is None)
        cache = cache or (state_path and state_path.with_suffix(".csv"))
        self._cache = CallCache(cache, target) if cache else None
        self._results: dict[PointKey, CallResult] = {}
        self._code_record = CodeRecord(digests={})

    @property
    def is_noisy(self) -> bool:
        """Whether cache verification showed that the function is stochastic."""
        return self._state.is_noisy

    def evaluate_points(self, x: Array, options: CallOptions) -> list[CallResult]:
        """Return a result for each row of `x`, calling the function only at new points."""
        keys = [self._target.make_point_key(point) for point in x.tolist()]
        new_points = {
            key: point
            for key, point in zip(keys, x.tolist(), strict=True)
            if key not in self._results
        }
        if new_points:
            with self._lock_shared_state():
                if self._cache:
                    self._evaluate_with_cache(self._cache, new_points, options)
                else:
                    self._make_calls(
                        new_points.values(),
                        options,
                        partial(self._store_result, len(new_points), options),
                    )
        return [self._results[key] for key in keys]

    @contextmanager
    def _lock_shared_state(self) -> Iterator[None]:
        """Hold the interprocess lock, loading the state on entry and saving it on exit."""
        with ExitStack() as stack:
            if path := self._state_path:
                stack.enter_context(acquire_file_lock(path))
                if path.exists():
                    self._state = _EvaluatorState.model_validate_json(path.read_bytes())
                stack.callback(lambda: write_atomically(path, self._state.model_dump_json()))
            if self._state.stale_message:
                raise FatalSpecError(self._state.stale_message, "cache")
            if self._state.failure_message:
                raise SpecError(self._state.failure_message, "target")
            yield

    def _count_calls(self, options: CallOptions) -> int:
        return self._state.call_counts.get(options.task_fingerprint, 0)

    def _count_remaining_calls(self, options: CallOptions) -> float:
        return (options.budget or inf) - self._count_calls(options)

    def _make_calls(
        self, points: Iterable[Point], options: CallOptions, on_result: ResultCallback
    ) -> None:
        # An error is raised only after the calls in flight have been stored.
        deferred_errors: list[FatalSpecError] = []

        def iter_requests() -> Iterator[CallRequest]:
            try:
                for point in points:
                    if not self._count_remaining_calls(options):
                        raise FatalSpecError(
                            f"all {options.budget} calls are spent, some of them to verify the "
                            "cache against the changed simulator. The cache is valid; run again "
                            "to evaluate the remaining points",
                            "budget",
                        )
                    self._state.call_counts[options.task_fingerprint] = (
                        self._count_calls(options) + 1
                    )
                    yield CallRequest(point, self._state.as_arrays)
            except FatalSpecError as error:
                deferred_errors.append(error)

        def handle_result(request: CallRequest, result: CallResult) -> None:
            if result.values or result.used_arrays:
                self._state.as_arrays = result.used_arrays
            on_result(request, result)

        options.executor(options.target, iter_requests(), handle_result)
        if deferred_errors:
            raise deferred_errors[0]

    def _store_result(
        self, point_count: int, options: CallOptions, request: CallRequest, result: CallResult
    ) -> None:
        self._results[self._target.make_point_key(request.point)] = result
        self._state.outputs = self._state.outputs or tuple(result.values)
        max_failures = min(point_count, _MAX_INITIAL_FAILURE_COUNT)
        if not self._state.outputs and len(self._results) >= max_failures:
            message = f"its first {len(self._results)} calls all failed: {result.failure}"
            self._state.failure_message, self._results = message, {}
            raise SpecError(message, "target")
        options.on_call(1)

    def _evaluate_with_cache(
        self, cache: CallCache, points: dict[PointKey, Point], options: CallOptions
    ) -> None:
        point_locks: dict[PointKey, ExitStack] = {}
        self._code_record = CodeRecord(
            digests=self._compute_code_digests(), scopes=self._code_record.scopes
        )

        def iter_locked_points() -> Iterator[Point]:
            for key, point in points.items():
                if cache.has_stored_rows and not self._state.is_verified:
                    return
                if key not in cache.rows and (lock := cache.try_lock_point(key)):
                    point_locks[key] = lock
                    cache.reload_rows()  # another process may have just evaluated this point
                    if key in cache.rows:
                        point_locks.pop(key).close()
                    else:
                        yield point

        def store_and_unlock(request: CallRequest, result: CallResult) -> None:
            with point_locks.pop(self._target.make_point_key(request.point)):
                cache.add_result(request.point, result)
                self._flush_cache(cache)
            self._store_result(len(points), options, request, result)

        initial_call_count = self._count_calls(options)
        try:
            while True:
                cache.reload_rows()
                cache.align_points(points)
                if cache.has_stored_rows and not self._state.is_verified:
                    self._verify_cache(cache, points, options)
                if all(key in cache.rows for key in points):
                    break
                call_count = self._count_calls(options)
                self._make_calls(iter_locked_points(), options, store_and_unlock)
                time.sleep(_POLL_SECONDS if call_count == self._count_calls(options) else 0)
        finally:
            for lock in point_locks.values():
                lock.close()
        if self._state.is_verified and self._count_calls(options) > initial_call_count:
            self._code_record.digests = _clear_modified_digests(
                self._code_record.digests, self._compute_code_digests()
            )
            write_code_record(cache.path, self._code_record)
        cache.bind_outputs(self._state.outputs or cache.outputs)
        for key in points:  # keep this process's failures, which include their tracebacks
            if cache.rows[key].values or key not in self._results:
                self._results[key] = cache.get_result(key)

    def _flush_cache(self, cache: CallCache) -> None:
        self._state.is_verified = cache.flush_rows(
            self._code_record, is_verified=self._state.is_verified
        )
        self._state.outputs = cache.outputs

    def _compute_code_digests(self) -> dict[str, str]:
        """Return the function's digests, with "" for variables that calls are known to modify."""
        return compute_code_digests(self._target.function) | self._code_record.ignored_digests

    def _verify_cache(
        self, cache: CallCache, points: dict[PointKey, Point], options: CallOptions
    ) -> None:
        def call_points(check_points: Sequence[Point]) -> list[CallResult]:
            # Results arrive in any order and points may repeat, so match them by object identity.
            copies = [list(point) for point in check_points]
            results: dict[int, CallResult] = {}
            self._make_calls(
                copies, options, lambda request, result: results.update({id(request.point): result})
            )
            return [results[id(point)] for point in copies]

        stored_record = read_code_record(cache.path)
        scope = compute_fingerprint(sorted(points))
        missing_count = sum(key not in cache.rows for key in points)
        max_calls = self._count_remaining_calls(options) - missing_count
        if stored_record and not stored_record.matches(self._code_record.digests):
            max_calls = max(max_calls, min(self._count_remaining_calls(options), 1))
        verifier = CacheVerifier(cache, self._target, call_points, points, max_calls)
        try:
            verifier.run_spot_checks()
            digests = _clear_modified_digests(
                self._code_record.digests, self._compute_code_digests()
            )
            if stored_record is None:  # spot checks suffice for a cache without a fingerprint
                stored_record = CodeRecord(digests=digests, scopes=None if max_calls else [scope])
            scopes: list[str] | None = []
            if stored_record.matches(digests):
                scopes = stored_record.scopes
                digests |= stored_record.ignored_digests
            if scopes is None or scope in scopes:
                verifier.verify_spot_checks()
            else:
                is_complete = verifier.verify_changed_code(options.is_in_train)
                scopes = None if is_complete else [*scopes, scope]
        except FatalSpecError as error:
            self._state.stale_message = error.cause
            raise
        self._code_record = CodeRecord(digests=digests, scopes=scopes)
        self._state.is_verified, self._state.is_noisy = True, verifier.is_noisy
        self._state.outputs = cache.outputs
        write_code_record(cache.path, self._code_record)
        if cache.pending_rows:
            self._flush_cache(cache)


def _clear_modified_digests(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Return the digests, with "" for each variable that differs between `before` and `after`."""
    return {key: before[key] if before.get(key) == after.get(key) else "" for key in before | after}
