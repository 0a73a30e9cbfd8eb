"""The data that the plugin stashes on pytest items, and their names in results and baselines."""

import os
from pathlib import Path

import pytest
from pydantic import Field

from ...results.gate.missing_cases import BUILTIN_PREFIX, find_project_root
from ...results.gate.policy import CaseGateResult
from ...results.records import CaseRecord
from ...results.run_record import Record
from ..cases import Case, FixtureCall
from ..spec import builtin

CASE_KEY = pytest.StashKey[Case]()  # on the test of a spec file's case


class ItemRecord(Record):
    """One test's results. They are attached to its report, which xdist sends to the controller."""

    item_index: int = 0  # the test's index in collection order
    cases: list[CaseRecord] = Field(default_factory=list)
    gate_results: list[CaseGateResult] = Field(default_factory=list)


ITEM_RECORD_KEY = pytest.StashKey[ItemRecord]()  # on a test, until moved to its report


def get_project_relative_path(path: Path) -> str:
    """Return `path` relative to the project root. pytest's rootdir varies between invocations."""
    return path.relative_to(find_project_root(path.parent)).as_posix()


def get_baseline_file_name(path: Path, config: pytest.Config) -> str:
    """Return the name that a baseline stores for `path`, from which a later run can locate it."""
    if path in builtin.find_spec_paths().values():
        return BUILTIN_PREFIX + path.name
    root = find_project_root(config.rootpath)
    return Path(os.path.relpath(path, root) if path.drive == root.drive else path).as_posix()


def build_fixture_call(item: pytest.Item) -> FixtureCall:
    """Return the `FixtureCall` for the first call of `approx_fit` in the test `item`."""
    names = [node.name for node in item.listchain() if isinstance(node, pytest.Class | pytest.Item)]
    return FixtureCall(get_project_relative_path(item.path), tuple(names))


def get_test_id(item: pytest.Item) -> str | None:
    """Return a spec test's case id, the prefix of a fixture test's case ids, or otherwise None."""
    if CASE_KEY in item.stash:
        return str(item.stash[CASE_KEY].id)
    uses_fixture = "approx_fit" in getattr(item, "fixturenames", ())
    return build_fixture_call(item).test_id if uses_fixture else None
