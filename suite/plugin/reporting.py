"""Writing a session's tables, files and gate summary. Under xdist, only the controller does."""

import pytest

from ...core.errors import ResultsError
from ...results.environment import describe_environment
from ...results.gate.missing_cases import find_project_root
from ...results.gate.policy import SessionGateResult
from ...results.gate.summary import append_to_step_summary
from ...results.records import CaseRecord
from ...results.report.document import Block
from ...results.report.render import render_markdown, render_text
from ...results.report.sections import build_summary_blocks
from ...results.report.writer import save_results_and_report
from ...results.storage.output_directory import GATE_SUMMARY_FILE, write_gate_summary
from ...results.storage.result_set import FigureDataStore, ResultSet
from .case_executor import CaseExecutor
from .items import ItemRecord
from .options import is_dry_run

_ABORTED_EXIT_CODES = (
    pytest.ExitCode.INTERRUPTED,
    pytest.ExitCode.USAGE_ERROR,
    pytest.ExitCode.INTERNAL_ERROR,
)


class SessionReporter:
    """The plugin object that gathers the tests' records, and reports when the session ends."""

    def __init__(self, config: pytest.Config) -> None:
        self._executor = CaseExecutor.get_instance(config)
        self._item_records: dict[str, ItemRecord] = {}
        self._blocks: list[Block] = []
        self._status_messages: list[str] = []
        self._errors: list[str] = []

    def add_record(self, node_id: str, record: str) -> None:
        """Store the JSON `record` of the test `node_id`, replacing that of an earlier attempt."""
        self._item_records[node_id] = ItemRecord.model_validate_json(record)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if is_dry_run(session.config.option):
            return
        items = sorted(self._item_records.values(), key=lambda item: item.item_index)
        results = self._build_results(items)
        is_finished = session.exitstatus not in _ABORTED_EXIT_CODES
        gate_result = self._executor.plan.policy.finalize_session(
            [case_result for item in items for case_result in item.gate_results],
            results,
            find_project_root(session.config.rootpath),
            is_finished=is_finished,
        )
        summary = gate_result.summary
        self._blocks = build_summary_blocks(results) if results.cases else []
        self._blocks += (
            summary.build_blocks(brief=True) if summary else gate_result.accepted_changes
        )
        self._status_messages, self._errors = gate_result.update_messages, gate_result.errors
        try:
            self._write_outputs(results if is_finished else None, gate_result)
        except ResultsError as error:
            self._errors.append(str(error))
        if self._errors and is_finished:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _build_results(self, items: list[ItemRecord]) -> ResultSet:
        cases_by_id: dict[str, CaseRecord] = {}
        for case in (case for item in items for case in item.cases):
            # If two specs share a case, keep the record with more runs.
            if len(case.runs) >= len(cases_by_id.get(case.id, case).runs):
                cases_by_id[case.id] = case
        output_directory = self._executor.plan.options.out
        return ResultSet(
            describe_environment() if output_directory else {},
            [case for case in cases_by_id.values() if not case.is_reference],
            [case for case in cases_by_id.values() if case.is_reference],
            FigureDataStore([output_directory] if output_directory else []),
            self._executor.collection_tracker.collection,
        )

    def _write_outputs(self, results: ResultSet | None, gate_result: SessionGateResult) -> None:
        options = self._executor.plan.options
        if options.out and results and results.cases:
            save_results_and_report(results, options.out, plots=options.plots)
            self._status_messages.append(
                f"Wrote {options.out / 'report.md'}{' and report.html' if options.plots else ''}"
            )
        summary = gate_result.summary
        blocks = summary.build_blocks() if summary else gate_result.accepted_changes
        if options.out and summary:
            write_gate_summary(options.out / GATE_SUMMARY_FILE, render_markdown(blocks))
        append_to_step_summary(blocks)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._blocks or self._status_messages or self._errors:
            terminalreporter.section("approxbench")
            terminalreporter.line(render_text(self._blocks))
        for line in self._status_messages:
            terminalreporter.line(line)
        for error in self._errors:
            terminalreporter.line(f"ERROR: {error}", red=True, bold=True)
