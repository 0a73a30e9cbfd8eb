"""Fitting, gating and recording cases, in each process that runs tests."""

from functools import partial
from typing import Any

import pytest

from ...core.errors import ResultsError, SpecError
from ...results.environment import get_library_versions
from ...results.gate.policy import CaseGateResult
from ...results.metrics.registry import METRICS
from ...results.records import CaseRecord
from ...results.storage.output_directory import OutputDirectory
from ..cases import Case
from ..execution.options import RunOptions
from ..execution.run_plan import RunPlan
from ..execution.runner import Runner
from ..execution.taylor_references import build_taylor_records
from ..shell import format_command
from .benchmark_adapter import are_benchmarks_skipped, record_benchmark
from .collection_tracker import CollectionTracker
from .item_reports import ItemReportAnnotator
from .items import CASE_KEY, ITEM_RECORD_KEY, ItemRecord
from .options import get_provided_options, is_xdist_worker, resolve_option_path
from .shared_session import get_shared_session

_EXECUTOR_KEY = pytest.StashKey["CaseExecutor"]()


class CaseExecutor:
    """The plugin object that owns a session's `RunPlan` and `Runner`."""

    @classmethod
    def get_instance(cls, config: pytest.Config) -> CaseExecutor:
        """Return the executor of `config`, creating and registering it on first use."""
        if _EXECUTOR_KEY not in config.stash:
            config.stash[_EXECUTOR_KEY] = cls(config)
            config.pluginmanager.register(config.stash[_EXECUTOR_KEY], "approxbench-fitting")
        return config.stash[_EXECUTOR_KEY]

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        options = _read_options(config)
        self._item_indices: dict[pytest.Item, int] = {}
        self._taylor_task_keys: set[tuple[str, str]] = set()
        self._runner: Runner | None = None
        try:
            if options.out and not is_xdist_worker(config):
                is_gated = bool(options.baseline) and not options.update
                OutputDirectory(options.out).check_writable(
                    plots=options.plots, gate_summary=is_gated, inputs=[options.baseline]
                )
            self.plan = RunPlan(options)
        except ResultsError as error:
            raise pytest.UsageError(str(error)) from None
        self.collection_tracker = CollectionTracker(config)
        config.pluginmanager.register(self.collection_tracker, "approxbench-collection")
        config.pluginmanager.register(
            ItemReportAnnotator(self.collection_tracker, self.plan.policy), "approxbench-items"
        )

    def run_case(self, item: pytest.Item, case: Case, benchmark: Any | None) -> list[CaseRecord]:
        """Fit and gate `case`. Return a record for each output, or fail or skip the test `item`."""
        __tracebackhide__ = True
        if not self._should_run(case):
            pytest.skip("Skipping benchmark (--benchmark-skip active).")
        try:
            self.plan.require_separate_inputs([case] if case.fixture_call else [])
            runner = self._runner or self._start_runner(item.session)
            records, gate_results = self._evaluate_gate(runner, case, runner.run_case(case))
        except (ResultsError, SpecError) as error:  # a full disk or a lost cluster ends the run
            if not is_xdist_worker(self._config):
                pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
            item.session.shouldstop = str(error)  # xdist would drop the message of an exit
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        item_record = item.stash.setdefault(
            ITEM_RECORD_KEY, ItemRecord(item_index=self._item_indices[item])
        )
        if not item_record.cases:  # pytest-benchmark records one benchmark for each test
            record_benchmark(item, benchmark, records)
        item_record.cases += records
        item_record.gate_results += gate_results
        task_key = case.task.label, case.task.fingerprint
        if case.task.taylor and task_key not in self._taylor_task_keys:
            self._taylor_task_keys.add(task_key)
            item_record.cases += build_taylor_records(case.task, runner.figure_data)
        if failures := [failure for result in gate_results for failure in result.failures]:
            # A failed fit has the same message for every output.
            pytest.fail("\n".join(failures[: 1 if records[0].failed else None]), pytrace=False)
        if records[0].status == "skipped":
            pytest.skip(str(records[0].reason))
        # A test's own assertions see the same seeds, whether or not it is gated.
        return [record.truncate_runs(self.plan.count_requested_seeds(case)) for record in records]

    def _evaluate_gate(
        self, runner: Runner, case: Case, records: list[CaseRecord]
    ) -> tuple[list[CaseRecord], list[CaseGateResult]]:
        """Gate each output, fitting additional seeds if a metric is undecided."""
        policy = self.plan.policy
        evaluate = partial(policy.evaluate_case, versions=get_library_versions())
        gate_results = list(map(evaluate, records))
        has_error_change = any(
            not METRICS[change.metric].is_time
            for result in gate_results
            for change in result.comparison.filter_by_outcome("worse", "undecided")
        )
        if has_error_change and runner.unstack_case(case):
            records = runner.run_case(case)
            gate_results = list(map(evaluate, records))
        seed_count = policy.count_seeds_to_decide([result.comparison for result in gate_results])
        # Without a budget, each seed would make new calls of a simulator.
        if seed_count and (case.task.source.is_self_contained or case.task.budget):
            needs_times = any(
                change.needs_more_seeds and METRICS[change.metric].is_time
                for result in gate_results
                for change in result.comparison.metric_comparisons
            )
            extended_records = runner.run_case(case, seed_count, needs_times=needs_times)
            if extended_records[0].status == "ok":
                records, gate_results = extended_records, list(map(evaluate, extended_records))
        needs_determinism_check = any(
            policy.needs_determinism_check(record, result.comparison)
            for record, result in zip(records, gate_results, strict=True)
        )
        if needs_determinism_check and runner.is_nondeterministic(case):
            records = [
                record.model_copy(update={"is_nondeterministic": True}) for record in records
            ]
            gate_results = list(map(evaluate, records))
        return records, gate_results

    def _should_run(self, case: Case) -> bool:
        return case.gate.has_limits or not are_benchmarks_skipped(self._config)

    def _start_runner(self, session: pytest.Session) -> Runner:
        self._runner = Runner(
            self.plan,
            with_figure_data=self.plan.options.out is not None,
            session=get_shared_session(self._config),
        )
        self._item_indices = {item: index for index, item in enumerate(session.items)}
        # Queue only cases that are certain to run in this process. Under xdist or -x, none is.
        may_stop = self._config.getoption("maxfail") or self._config.getoption("stepwise", False)
        if not may_stop and not is_xdist_worker(self._config):
            for item in session.items:
                case = item.stash.get(CASE_KEY, None)
                may_skip = any(map(item.get_closest_marker, ("skip", "skipif", "xfail")))
                if case and not may_skip and self._should_run(case):
                    self._runner.submit_case(case)
        return self._runner

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        if runner := self._runner:
            self._runner = None
            runner.close()


def _read_options(config: pytest.Config) -> RunOptions:
    values = get_provided_options(config)
    worker_input = getattr(config, "workerinput", None)
    for key in values.keys() & {"out", "baseline"}:
        values[key] = resolve_option_path(config, values[key])
    arguments = worker_input["mainargv"][1:] if worker_input else config.invocation_params.args
    values.setdefault("command", format_command(["pytest", *arguments]))
    if worker_input and "scheduler" not in values:
        values.setdefault("workers", 1)  # xdist already runs one test on each core
    try:
        return RunOptions(**values)
    except SpecError as error:
        raise pytest.UsageError(f"--approx-{error.key.replace('_', '-')}: {error.cause}") from None
