"""The gate's policy for live and saved runs: seed counts, failures and baseline updates."""

import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ...core.errors import ResultsError
from ..metrics.registry import FIT_SECONDS, METRICS
from ..records import CaseGate, CaseRecord
from ..report.document import Block
from ..run_record import Record
from ..storage.io import MergeConflictError
from ..storage.result_set import ResultSet
from .baseline import (
    DEFAULT_BASELINE_SEED_COUNT,
    MIN_BASELINE_SEED_COUNT,
    BaselineEntry,
    load_baseline,
    load_baseline_for_update,
    update_baseline,
)
from .comparison import ComparisonResult, compare_entries, has_same_code
from .extra_seeds import SEED_MULTIPLIER
from .missing_cases import MissingCases, classify_missing_cases
from .summary import (
    NOTHING_COMPARED_MESSAGE,
    GateSummary,
    format_failure_message,
    summarize_accepted_changes,
)
from .thresholds import iter_threshold_violations

_REMOVE_ENTRY_HINT = "If it is not meant to run any more, delete its entry from the baseline."
_MIN_SAVED_SEED_COUNT = 2


class CaseGateResult(Record):
    """The gate's result for one case."""

    comparison: ComparisonResult
    failures: list[str]  # failure messages for the case's test
    entry: BaselineEntry | None = None  # the entry that an update records


@dataclass
class SessionGateResult:
    """The gate's result for a whole run."""

    summary: GateSummary | None = None  # None unless the run was gated
    accepted_changes: list[Block] = field(default_factory=list)  # the changes an update recorded
    update_messages: list[str] = field(default_factory=list)  # about writes to the baseline
    errors: list[str] = field(default_factory=list)  # any of these fails the run


@dataclass
class GatePolicy:
    """The gate for the baseline at `path`. If `path` is None, it checks only the cases' limits."""

    path: Path | None
    command: str  # the command line of the run, for messages
    update: bool = False
    prune: bool = False
    require_time: bool = False
    is_live: bool = True  # false for saved results, whose seed count is fixed
    baseline: dict[str, BaselineEntry] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        try:
            if self.path and (self.update or self.prune):
                # Reject an invalid file before any fit runs.
                self.baseline = load_baseline_for_update(self.path)
            if self.path and self.is_gated:
                min_seed_count = MIN_BASELINE_SEED_COUNT if self.is_live else _MIN_SAVED_SEED_COUNT
                self.baseline = load_baseline(self.path, min_seed_count)
        except MergeConflictError as error:
            raise ResultsError(f"{error}: {self._update_command}") from None
        except ResultsError as error:
            if self.path and self.path.exists():
                raise
            raise ResultsError(f"{error}; to create it: {self._update_command}") from None

    @property
    def is_gated(self) -> bool:
        """Whether a regression from the baseline fails the run."""
        return self.path is not None and not self.update

    @property
    def _update_command(self) -> str:
        return f"{self.command} --approx-update"

    def count_seeds_to_fit(self, case_id: str, gate: CaseGate, requested_count: int) -> int:
        """Return `requested_count`, raised to the number of seeds that the baseline needs."""
        if self.update:
            return max(requested_count, gate.seeds or DEFAULT_BASELINE_SEED_COUNT)
        return max(requested_count, self._seed_count_by_fit.get(case_id, 0))

    def evaluate_case(self, case: CaseRecord, versions: Mapping[str, str]) -> CaseGateResult:
        """Check `case`, run with the library `versions`, against the baseline and its limits."""
        failures = [f"{case.id}: {case.status}, {case.reason}"] if case.failed else []
        comparison, entry = ComparisonResult(id=case.id), None
        if self.is_gated:
            comparison = self._check_against_baseline(case, versions)
            if (comparison.failed or comparison.filter_by_outcome("undecided")) and not failures:
                hint = (
                    f"To accept the change: {self._update_command}"
                    if case.runs
                    else _REMOVE_ENTRY_HINT
                )
                seed_count = (
                    self.baseline[case.id].seed_count if comparison.metric_comparisons else 0
                )
                failures.append(format_failure_message(comparison, hint, seed_count))
        elif self.update and case.status == "ok":
            recorded_case = case.truncate_runs(case.gate.seeds)
            entry = BaselineEntry.from_case(recorded_case, versions)
            if old := self.baseline.get(case.id):
                comparison = self._compare_with_entry(old, recorded_case, entry)
        violations = list(iter_threshold_violations(case))
        comparison.problems += violations
        failures += [f"{case.id}: {violation}" for violation in violations]
        return CaseGateResult(comparison=comparison, failures=failures, entry=entry)

    def count_seeds_to_decide(self, comparisons: Sequence[ComparisonResult]) -> int:
        """Return the seed count that could decide a fit's undecided metrics, or 0 if none could."""
        is_failure_certain = any(
            (comparison.problems and not comparison.task_change)
            or any(not change.needs_more_seeds for change in comparison.filter_by_outcome("worse"))
            for comparison in comparisons
        )
        if is_failure_certain or not self.is_gated:
            return 0
        seed_counts = [
            self.baseline[comparison.id].seed_count
            for comparison in comparisons
            if any(change.needs_more_seeds for change in comparison.metric_comparisons)
        ]
        return SEED_MULTIPLIER * max(seed_counts, default=0)

    def needs_determinism_check(self, case: CaseRecord, comparison: ComparisonResult) -> bool:
        """Return whether an error metric is undecided although no difference in code is known."""
        undecided = comparison.filter_by_outcome("undecided")
        return (
            self.is_gated
            and not (comparison.failed or comparison.differences)
            and any(not METRICS[change.metric].is_time for change in undecided)
            and has_same_code(self.baseline[case.id], BaselineEntry.from_case(case, {}))
        )

    def get_skip_failure_message(
        self, test_id: str | None, completed_case_ids: Container[str]
    ) -> str | None:
        """Return a failure message if skipping `test_id` omits one of its baseline cases."""
        messages = (
            f"{case_id}: was in the baseline, but its test is now skipped\n{_REMOVE_ENTRY_HINT}"
            for case_id in self._case_ids_by_test.get(test_id, ())
            if self.is_gated and case_id not in completed_case_ids
        )
        return next(messages, None)

    def finalize_session(
        self,
        case_results: Sequence[CaseGateResult],
        results: ResultSet,
        root: Path,
        *,
        is_finished: bool = True,
    ) -> SessionGateResult:
        """Update or prune the baseline as configured, and summarize the run.

        `root` is the project root. If `is_finished` is false, the baseline is not modified and the
        gate does not pass.
        """
        session, missing = SessionGateResult(), MissingCases()
        if self.path and is_finished:
            # Saved results may be compared outside the project, where no spec file exists.
            is_in_project = self.is_live or any(
                (directory / file).exists()
                for directory in (root, self.path.parent)
                for file in results.collection.whole_files
            )
            missing = classify_missing_cases(
                self.baseline, results, root if is_in_project else None, self.path
            )
            try:
                self._write_baseline(self.path, root, case_results, missing, session)
            except ResultsError as error:
                session.errors.append(str(error))
        if self.is_gated:
            comparisons = [result.comparison for result in case_results]
            session.summary = GateSummary(
                comparisons, missing, f"{self.command} --approx-prune", is_finished
            )
            session.errors += session.summary.errors
        was_checked = [case.status != "skipped" for case in results.cases if case.gate.has_limits]
        if (was_checked or results.collection.skipped_limits) and not any(was_checked):
            session.errors.append(
                f"every case with a limit was skipped: {NOTHING_COMPARED_MESSAGE}"
            )
        return session if is_finished else SessionGateResult(session.summary)

    @cached_property
    def _seed_count_by_fit(self) -> dict[str, int]:
        # Sort so that the largest count wins among the entries of a multi-output task.
        entries = sorted(self.baseline.items(), key=lambda item: item[1].seed_count)
        return {entry.fit_id or case_id: entry.seed_count for case_id, entry in entries}

    @cached_property
    def _case_ids_by_test(self) -> dict[str | None, list[str]]:
        case_ids: dict[str | None, list[str]] = {}
        for case_id, entry in self.baseline.items():
            case_ids.setdefault(entry.owner, []).append(case_id)
        return case_ids

    def _check_against_baseline(
        self, case: CaseRecord, versions: Mapping[str, str]
    ) -> ComparisonResult:
        old = self.baseline.get(case.id)
        if case.status != "ok":
            prefix = "was in the baseline, but now has" if old else "has"
            problem = f"{prefix} the status {case.status}: {case.reason}"
            return ComparisonResult(id=case.id, problems=[problem] if old or case.failed else [])
        if old is None:
            problem = "has no entry in the baseline"
            if case.test and (sibling_ids := self._case_ids_by_test.get(case.owner)):
                problem += (
                    f"\nIts test has {sibling_ids[0]} there. To compare another model with it, "
                    "give approx_fit that model's name, as name=."
                )
            return ComparisonResult(id=case.id, problems=[problem])
        if len(case.runs) < _MIN_SAVED_SEED_COUNT and not case.needs_one_run:
            raise ResultsError(f"{case.id} has one seed, which cannot show a change; use 2 or more")
        comparison = self._compare_with_entry(old, case, BaselineEntry.from_case(case, versions))
        required_count = 1 if case.needs_one_run else case.gate.seeds or DEFAULT_BASELINE_SEED_COUNT
        if self.is_live and old.seed_count < required_count:
            comparison.problems.append(
                f"the baseline has {old.seed_count} seed(s) for it, "
                f"and its gate needs {required_count}"
            )
        if self.require_time and (reason := comparison.skip_reasons.get(FIT_SECONDS.key)):
            comparison.problems.append(f"time was not compared: {reason}")
        return comparison

    def _compare_with_entry(
        self, old: BaselineEntry, case: CaseRecord, new: BaselineEntry
    ) -> ComparisonResult:
        """Compare the metrics, and add a changed task and each missing metric as problems."""
        comparison = compare_entries(
            case.id, old, new, len(self.baseline), is_nondeterministic=case.is_nondeterministic
        )
        if comparison.task_change:
            comparison.problems.append(f"the task's definition changed ({comparison.task_change})")
        runs = case.runs[: old.seed_count]
        timed_runs = [run for run in runs if run.calibration_seconds]
        missing_keys = [
            key
            for key in sorted(old.metric_keys)
            if new.tolerance.get(key) is not False
            if any(
                run.metrics.get(key) is None
                for run in (timed_runs if key in METRICS and METRICS[key].is_time else runs)
            )
        ]
        if missing_keys:
            comparison.problems.append(
                f"the baseline holds {', '.join(missing_keys)}, but this run has no value for it"
            )
        return comparison

    def _write_baseline(
        self,
        path: Path,
        root: Path,
        case_results: Sequence[CaseGateResult],
        missing: MissingCases,
        session: SessionGateResult,
    ) -> None:
        """Write new entries, move pruned ones out of `missing`, and report both in `session`."""
        entries = {result.comparison.id: result.entry for result in case_results if result.entry}
        if path.drive == root.drive:  # Windows has no relative paths between drives
            for entry in entries.values():
                entry.root = Path(os.path.relpath(root, path.resolve().parent)).as_posix()
        pruned_ids = list(missing.removed) if self.prune else []
        if self.update and not entries:
            raise ResultsError(f"no case passed, so {path} was not written")
        if entries or pruned_ids:
            update_baseline(path, entries, pruned_ids)
        session.update_messages += [
            f"Dropped {case_id}: {missing.removed.pop(case_id)}" for case_id in pruned_ids
        ]
        if entries:
            session.accepted_changes = summarize_accepted_changes(
                [result.comparison for result in case_results if result.entry]
            )
            new_count = len(entries.keys() - self.baseline.keys())
            session.update_messages.append(
                f"Recorded {len(entries)} case(s) in {path}, {new_count} of them new"
            )
            if missing.removed:
                session.update_messages.append(
                    f"Kept {len(missing.removed)} entries whose case no longer exists. "
                    f"To drop them: {self.command} --approx-prune"
                )
