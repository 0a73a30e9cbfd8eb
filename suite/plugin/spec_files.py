"""Spec files as pytest collectors, and their cases as tests."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from ...core.errors import ResultsError, SpecError, format_suggestion
from ..cases import Case
from ..spec import builtin
from ..spec.loading import load_spec
from .benchmark_adapter import attach_clock, get_benchmark_fixture
from .case_executor import CaseExecutor
from .items import CASE_KEY, get_baseline_file_name


class SpecFile(pytest.Module):
    """A spec file's collector. Module-scoped autouse fixtures require it to be a `Module`."""

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.name)
        module.__file__ = str(self.path)
        return module

    def collect(self) -> list[pytest.Item]:
        directory = self.config.invocation_params.dir
        display_path = str(
            self.path.relative_to(directory) if self.path.is_relative_to(directory) else self.path
        )
        plan = CaseExecutor.get_instance(self.config).plan
        try:
            cases = load_spec(self.path, display_path)
            plan.add_cases(cases, display_path)
            plan.require_separate_inputs(cases)
        except (SpecError, ResultsError) as error:
            raise self.CollectError(str(error)) from None
        file = get_baseline_file_name(self.path, self.config)
        return [self._create_item(replace(case, test_file=file)) for case in cases]

    def _create_item(self, case: Case) -> pytest.Item:
        item = CaseItem.from_parent(self, name=str(case.id), callobj=_run_case)
        item.stash[CASE_KEY] = case
        attach_clock(item)
        return item


class _StringNodeIdItem(pytest.Item):
    """An item whose node id is parsed from a string, as `--lf` parses it: `[` opens parameters."""

    def __init__(self, name: str, parent: pytest.Collector, **kwargs: Any) -> None:
        kwargs["nodeid"] = f"{parent.nodeid}::{name}"
        super().__init__(name, parent, **kwargs)


class CaseItem(pytest.Function, _StringNodeIdItem):
    """The test of one case in a spec file."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _run_case(request: pytest.FixtureRequest) -> None:
    CaseExecutor.get_instance(request.config).run_case(
        request.node, request.node.stash[CASE_KEY], get_benchmark_fixture(request)
    )


def parse_spec_arguments(options: Namespace, directory: Path) -> tuple[list[str], list[str]]:
    """Split the positional arguments into names of built-in specs and paths in `directory`."""
    if options.approx and not options.file_or_dir:
        return [], []
    return builtin.partition_spec_arguments(options.file_or_dir, directory)


def apply_spec_arguments(config: pytest.Config) -> None:
    """For `approxbench run`, move the arguments that are not paths to the `--approx` option."""
    directory = config.invocation_params.dir
    names, config.args = parse_spec_arguments(config.option, directory)
    config.option.approx = [*(config.option.approx or ()), *names]
    for argument in config.args:
        if (directory / argument).is_file() and not argument.endswith((builtin.SPEC_SUFFIX, ".py")):
            raise pytest.UsageError(
                f"{argument}: a spec file's name must end in {builtin.SPEC_SUFFIX}"
            )


def collect_builtin_items(session: pytest.Session) -> Iterator[pytest.Item]:
    """Yield the tests of the built-in specs that `--approx` names.

    Collectors would not work: `--lf` skips a file whose path differs from its node id.
    """
    for name in dict.fromkeys(session.config.getoption("approx")):
        if not (path := builtin.find_spec_paths().get(name)):
            raise pytest.UsageError(
                f"there is no spec file or built-in spec {name!r}; "
                + format_suggestion(name, builtin.find_spec_paths())
            )
        # The node id is explicit, since the path depends on where approxbench is installed.
        file = SpecFile.from_parent(session, path=path, nodeid=path.name)
        try:
            items = file.collect()
        except file.CollectError as error:
            raise pytest.UsageError(str(error)) from None
        CaseExecutor.get_instance(session.config).collection_tracker.record_builtin_spec(
            path, items
        )
        yield from items
