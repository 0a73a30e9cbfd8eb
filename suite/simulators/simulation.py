"""Sampling Python targets in the main process, so that workers receive only arrays."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import MAX_ERROR, Array, Points
from ...core.errors import SpecError
from ...core.fingerprints import compute_fingerprint
from ...core.horizon_probes import HorizonProbes
from ...core.log_transform import from_log_scale, to_log_scale
from ...core.samples import Samples
from ...core.seeding import seed_global_rngs
from ...core.timeouts import TimeLimit
from ..tasks.budget_design import build_design
from ..tasks.function_source import FunctionSource
from ..tasks.python_target import NON_FINITE_MESSAGE, CallResult, PythonTarget
from ..tasks.sources import PrecomputedSource
from ..tasks.task import Task
from .calls import CallExecutor, call_in_process
from .evaluator import CallOptions, Evaluator
from .runtime_estimator import RuntimeEstimator

_MAX_FAILURE_FRACTION = 1 / 3  # of the calls in one region
_MAX_UNTIMED_POINTS = 200  # a larger batch is passed to a function only after timing it


class TrainingCalls(NamedTuple):
    """The results of evaluating only the training points."""

    successful_points: Points
    outputs: tuple[str, ...]
    failed_inputs: Array


@dataclass
class Simulation:
    """The evaluations of one task's Python target, which all models share."""

    source: FunctionSource
    evaluator: Evaluator | None  # if None, the function receives whole arrays if it accepts them
    executor: CallExecutor = call_in_process
    timeout: float | None = None  # seconds per call
    runtime_estimator: RuntimeEstimator | None = None
    outputs: tuple[str, ...] = ()
    _is_vectorized: bool | None = None
    _sources_by_seed: dict[int, PrecomputedSource | Exception] = field(default_factory=dict)
    _failure_messages: list[str] = field(default_factory=list)

    def draw_samples(self, seed: int) -> PrecomputedSource:
        """Return the samples for `seed`. The result, or the exception, is memoized."""
        if seed not in self._sources_by_seed:
            try:
                self._sources_by_seed[seed] = self._draw_uncached(seed)
            except Exception as error:
                self._sources_by_seed[seed] = error
        if isinstance(outcome := self._sources_by_seed[seed], Exception):
            raise outcome
        return outcome

    def evaluate_training_points(self, seed: int) -> TrainingCalls:
        """Evaluate the training points for `seed`, and no test points."""
        x = self.source.sample_point_sets(seed)[0]
        values = self._evaluate_point_sets([x], seed)
        train = self.source.build_samples([x], values, None, seed).train
        return TrainingCalls(train, self.outputs, x[np.isnan(values[0][:, 0])])

    @property
    def first_seed_source(self) -> PrecomputedSource | None:
        """The samples for seed 0, or None if they have not been drawn successfully."""
        outcome = self._sources_by_seed.get(0)
        return outcome if isinstance(outcome, PrecomputedSource) else None

    def _draw_uncached(self, seed: int) -> PrecomputedSource:
        source, point_sets = self.source, self.source.sample_point_sets(seed)
        if self.evaluator and source.budget:
            # Evaluate the whole design at once, so that the cache is verified on all its points.
            self._evaluate_points(
                np.concatenate(build_design(source.train, source.extrapolate, source.budget)), 0
            )
        values = self._evaluate_point_sets(point_sets, seed)
        samples = source.build_samples(point_sets, values, self._horizon_probes, seed)
        notes = [self._format_failure_summary(np.concatenate(point_sets), np.concatenate(values))]
        if self.evaluator and self.evaluator.is_noisy:
            notes.append(
                "The simulator is noisy, so its cache was checked only to within that noise."
            )
        return PrecomputedSource(
            source.train, source.extrapolate, source.sample_count, samples, self.outputs,
            " ".join(filter(None, notes)), log_mask=source.log_mask,
        )  # fmt: skip

    def _evaluate_point_sets(self, point_sets: list[Array], seed: int) -> list[Array]:
        """Return an array of shape (points, outputs) for each set, with NaN for failed calls."""
        # One batch for all sets, since a simulator may be slow to start.
        values = np.split(
            self._evaluate_points(np.concatenate(point_sets), seed),
            np.cumsum([*map(len, point_sets)])[:-1],
        )
        for region, arrays in (("train", values[:2]), ("extrapolate", values[2:])):
            is_failed = np.isnan(np.concatenate(arrays or [np.zeros((1, 1))])[:, 0])
            if is_failed.mean() > _MAX_FAILURE_FRACTION or any(
                len(y) and np.isnan(y).all() for y in arrays
            ):
                quantifier = "all" if is_failed.all() else f"{is_failed.sum():,} of"
                raise SpecError(
                    f"{quantifier} {len(is_failed):,} calls in {region} failed. "
                    f"The first: {self._failure_messages[0]}",
                    "target",
                )
        return values

    @cached_property
    def _horizon_probes(self) -> HorizonProbes | None:
        return self.source.build_horizon_probes(
            partial(self._evaluate_points, seed=0), len(self.outputs)
        )

    def _evaluate_points(self, x: Array, seed: int) -> Array:
        target, x = self.source.target, from_log_scale(x, self.source.log_mask)
        assert isinstance(target, PythonTarget)
        if self.timeout and self.executor is call_in_process:
            target = replace(target, time_limit=TimeLimit(self.timeout))
        record_calls = (
            self.runtime_estimator.record_calls if self.runtime_estimator else lambda _: None
        )
        if self.runtime_estimator:
            if self._is_vectorized is None and not self.evaluator and len(x) > _MAX_UNTIMED_POINTS:
                self.runtime_estimator.time_vectorized_calls(target, x)
            self.runtime_estimator.resume_timer()
        if self.evaluator:
            options = CallOptions(
                target,
                self.executor,
                self.source.budget,
                compute_fingerprint(self.source.get_identity()),
                lambda points: self.source.train.contains_points(
                    to_log_scale(points, self.source.log_mask)
                ),
                record_calls,
            )
            return self._stack_results(self.evaluator.evaluate_points(x, options))
        with seed_global_rngs(seed):
            outputs = target.call_vectorized(x) if self._is_vectorized is not False else None
            if outputs and self._is_vectorized is None:
                self._is_vectorized = target.is_pointwise(x, outputs)
            if not (outputs and self._is_vectorized):
                results = []
                for point in x.tolist():
                    results.append(target.call_at_point(point))
                    record_calls(1)
                return self._stack_results(results)
        record_calls(len(x))
        self._bind_outputs(outputs)
        values = np.column_stack([outputs[name] for name in self.outputs])
        is_failed = ~(np.abs(values) < MAX_ERROR).all(axis=1, keepdims=True)
        if is_failed.any():
            self._failure_messages.append(NON_FINITE_MESSAGE)
        return np.where(is_failed, np.nan, values)

    def _stack_results(self, results: Sequence[CallResult]) -> Array:
        self._failure_messages += [result.failure for result in results if result.failure][:1]
        for names in dict.fromkeys(tuple(result.values) for result in results if result.values):
            self._bind_outputs(names)
        return np.array(
            [
                [result.values.get(name, np.nan) for name in self.outputs or ("",)]
                for result in results
            ]
        )

    def _bind_outputs(self, names: Iterable[str]) -> None:
        self.outputs = self.outputs or tuple(names)
        if set(names) != set(self.outputs):
            raise SpecError(
                f"returned {sorted(self.outputs)} at one point, and {sorted(names)} at another",
                "target",
            )

    def _format_failure_summary(self, x: Array, values: Array) -> str:
        is_failed = np.isnan(values[:, 0])
        if not is_failed.any():
            return ""
        low, high = x[is_failed].min(axis=0), x[is_failed].max(axis=0)
        bounds = from_log_scale(np.array([low, high]), self.source.log_mask).T
        # Report the three variables in which the failed points have the smallest relative range.
        ranges = ", ".join(
            f"{self.source.variables[i]} in [{bounds[i][0]:.3g}, {bounds[i][1]:.3g}]"
            for i in np.argsort((high - low) / np.ptp(x, axis=0), kind="stable")[:3]
        )
        first_message = self._failure_messages[0].partition("\n")[0]
        return (
            f"Calls that failed, and are left out: {is_failed.sum():,} of {len(x):,}, "
            f"with {ranges} ({first_message})."
        )


@dataclass(frozen=True)
class SharedSession:
    """The state that the processes of one pytest-xdist session share."""

    directory: Path
    collected_target_count: int  # targets with a lower serial number exist in every process


class SimulationRegistry:
    """The simulations and evaluators of one run, which are created on first use."""

    def __init__(
        self,
        choose_executor: Callable[[Task], CallExecutor] = lambda _: call_in_process,
        timeout: float | None = None,
        session: SharedSession | None = None,
    ) -> None:
        self._choose_executor, self._timeout, self._session = choose_executor, timeout, session
        # Keyed by `id(source)`: an equal task may hold the same function in a different state.
        self._by_source: dict[int, Simulation] = {}
        self._evaluators: dict[object, Evaluator] = {}

    def get_simulation(self, task: Task, *, shares_calls: bool = False) -> Simulation | None:
        """Return the simulation of `task`, or None if its target is not a Python function.

        If `shares_calls` is true, tasks with the same function, as in a sweep, share an evaluator.
        """
        source = task.source
        if not (isinstance(source, FunctionSource) and isinstance(source.target, PythonTarget)):
            return None
        if id(source) not in self._by_source:
            simulation = Simulation(source, None, timeout=self._timeout)
            if task.has_expensive_target:
                simulation.executor = self._choose_executor(task)
                key = get_simulator_key(task) if shares_calls else id(source)
                if key not in self._evaluators:
                    state_path = self._get_state_path(task, source.target, shares_calls)
                    self._evaluators[key] = Evaluator(source.target, task.cache, state_path)
                simulation.evaluator = self._evaluators[key]
            self._by_source[id(source)] = simulation
        return self._by_source[id(source)]

    def _get_state_path(self, task: Task, target: PythonTarget, shares_calls: bool) -> Path | None:
        """Return a path that the session's other processes also derive for this simulator."""
        if not self._session:
            return None
        if shares_calls:
            identity = [
                target.directory,
                str(task.target),
                target.variables,
                target.significant_digits,
                str(task.cache),
            ]
        elif target.serial_number < self._session.collected_target_count:
            identity = [target.serial_number, task.fingerprint]
        else:  # the task belongs to one test, and so to one process
            return None
        return self._session.directory / f"{compute_fingerprint(identity)}.json"


def get_simulator_key(task: Task) -> object:
    """Return a hashable key that is equal for tasks that can share calls."""
    target: Any = getattr(task.source, "target", None)
    return id(target.function), target.variables, target.significant_digits, task.cache


def make_runtime_estimator(task: Task, call_count: int) -> RuntimeEstimator | None:
    """Return an estimator, or None if a `budget` or a `cache` exempts `task` from `max_minutes`."""
    return (
        None
        if task.budget or task.cache
        else RuntimeEstimator(task.label, call_count, task.max_minutes)
    )


def compute_sampled_fingerprint(task: Task, samples: Samples) -> str:
    """Fingerprint `task` with one output's values, since code alone does not determine them."""
    test_targets = [points.y for points in (samples.inside, samples.outside) if points]
    checksums = [
        np.abs(y + y.std()) @ np.linspace(1, 2, len(y)) for y in test_targets or [samples.train.y]
    ]
    # Five digits, so that round-off on another machine does not change the fingerprint.
    return compute_fingerprint([task.fingerprint, [f"{value:.5g}" for value in checksums]])
