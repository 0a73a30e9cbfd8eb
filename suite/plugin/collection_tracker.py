"""Tracking which files and tests pytest collects, selects and finishes."""

from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

import pytest

from ...core.errors import SpecError
from ...results.records import CollectionRecord
from ..spec.builtin import SPEC_SUFFIX
from ..spec.loading import load_spec
from .items import CASE_KEY, get_baseline_file_name, get_project_relative_path, get_test_id

# The first two are states of files, and the others of tests.
_State = Literal["complete", "failed", "collected", "selected", "passed", "skipped_with_limit"]


class CollectionTracker:
    """The plugin object that lets the gate distinguish a missing case from a deselected one."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._names_by_state: dict[_State, set[str]] = {state: set() for state in get_args(_State)}

    @property
    def collection(self) -> CollectionRecord:
        """The record of the session so far."""
        names = self._names_by_state
        return CollectionRecord(
            whole_files=names["complete"],
            deselected=names["collected"] - names["selected"],
            unread=names["failed"],
            cut_short=names["selected"] - names["passed"],
            skipped_limits=names["skipped_with_limit"],
        )

    def record_outcome(self, item: pytest.Item, outcome: str) -> None:
        """Record whether `item` passed, or was skipped although its case has a limit."""
        if outcome == "passed":
            self._record_items("passed", [item])
        elif (
            outcome == "skipped" and CASE_KEY in item.stash and item.stash[CASE_KEY].gate.has_limits
        ):
            self._record_items("skipped_with_limit", [item])

    # The innermost wrapper sees a file's tests before `--lf` silently drops some of them.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        path = collector.path
        if not report.passed:
            self._record_collection_failure(path)
        elif isinstance(collector, pytest.File) and not self._is_partially_collected(path, report):
            self._names_by_state["complete"].add(get_baseline_file_name(path, self._config))
        self._record_items(
            "collected", [node for node in report.result if isinstance(node, pytest.Item)]
        )
        return report

    def record_builtin_spec(self, path: Path, items: list[pytest.Item]) -> None:
        """Record the `items` of the built-in spec at `path`, which has no collection report."""
        self._names_by_state["complete"].add(get_baseline_file_name(path, self._config))
        self._record_items("collected", items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._record_items("selected", session.items)

    def _record_items(self, state: _State, items: list[pytest.Item]) -> None:
        self._names_by_state[state].update(filter(None, map(get_test_id, items)))

    def _is_partially_collected(self, path: Path, report: pytest.CollectReport) -> bool:
        """Return whether `--lf` skipped the file, or a `file::test` argument selected a part."""
        if self._config.getoption("lf", False) and not report.result:
            return True
        directory = self._config.invocation_params.dir
        return any(
            (directory / argument.partition("::")[0]).resolve() == path.resolve()
            for argument in self._config.args
            if "::" in argument
        )

    def _record_collection_failure(self, path: Path) -> None:
        """Record the file `path`, or every file in it if it is a directory.

        Entries of baseline format 1 store no file name, so the names in their ids are recorded too.
        """
        for file in (path, *path.rglob("*.py"), *path.rglob(f"*{SPEC_SUFFIX}")):
            self._names_by_state["failed"] |= {
                get_baseline_file_name(file, self._config),
                get_project_relative_path(file),
            }
        for spec in path.rglob(f"*{SPEC_SUFFIX}"):
            with suppress(SpecError):
                self._names_by_state["failed"].update(str(case.id) for case in load_spec(spec))

    # Under xdist only the workers collect, so they send their state to the controller.

    def pytest_sessionfinish(self) -> None:
        if (worker_output := getattr(self._config, "workeroutput", None)) is not None:
            worker_output["approxbench"] = self._names_by_state

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for state, names in getattr(node, "workeroutput", {}).get("approxbench", {}).items():
            self._names_by_state[state] |= names
