"""Attaching a test's `ItemRecord` to its report, once the test's outcome is known."""

from collections.abc import Generator

import pytest

from ...results.gate.policy import GatePolicy
from .collection_tracker import CollectionTracker
from .items import CASE_KEY, ITEM_RECORD_KEY, ItemRecord, get_test_id


class ItemReportAnnotator:
    """The plugin object that attaches records, and fails a skipped test that the gate requires."""

    def __init__(self, collection_tracker: CollectionTracker, policy: GatePolicy) -> None:
        self._collection_tracker = collection_tracker
        self._policy = policy
        self._is_running = False  # while true, each report belongs to a subtest
        self._reports: list[pytest.TestReport] = []  # the subtests' reports, then the test's

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        self._is_running = True
        try:
            return (yield)
        finally:
            self._is_running = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" or (report.when == "setup" and not report.passed):
            self._reports.append(report)
            if not self._is_running:
                self._attach_record(item, report)
                self._reports = []
        return report

    def _attach_record(self, item: pytest.Item, report: pytest.TestReport) -> None:
        outcomes = {subreport.outcome for subreport in self._reports}
        outcome = next(name for name in ("failed", "skipped", "passed") if name in outcomes)
        record = item.stash.get(ITEM_RECORD_KEY, None) or ItemRecord()
        # Reset the record, since another plugin may rerun the test.
        item.stash[ITEM_RECORD_KEY] = ItemRecord(item_index=record.item_index)
        if outcome == "failed" or any(
            hasattr(subreport, "wasxfail") for subreport in self._reports
        ):
            for gate_result in record.gate_results:
                gate_result.entry = None  # keeps the case out of an updated baseline
        self._collection_tracker.record_outcome(item, outcome)
        if outcome == "skipped":
            case_ids = {case.id for case in record.cases}
            if message := self._policy.get_skip_failure_message(get_test_id(item), case_ids):
                report.outcome, report.longrepr = "failed", message
                vars(report).pop("wasxfail", None)
        if record.cases or CASE_KEY in item.stash:  # a skipped case may have had a limit
            vars(report)["approxbench"] = record.model_dump_json()
