"""The pytest plugin's entry point.

Every pytest process imports this module, so heavy imports are deferred until a spec file, an
`--approx` option or the `approx_fit` fixture is used.
"""

from argparse import Namespace
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .benchmark_adapter import attach_clock, get_benchmark_fixture
from .options import (
    is_dry_run,
    is_requested,
    is_xdist_worker,
    pytest_addoption,
    resolve_option_path,
)
from .root_directory import is_root_possibly_wrong, rerun_with_joined_options
from .shared_session import pytest_collection_finish, pytest_configure_node

if TYPE_CHECKING:
    from .fixture import ApproxFit
    from .reporting import SessionReporter

# Hooks that are defined in submodules. pytest finds them as attributes of this module.
__all__ = ["pytest_addoption", "pytest_collection_finish", "pytest_configure_node"]


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    options = early_config.known_args_namespace
    if options.approx_command:
        from .spec_files import parse_spec_arguments

        # Built-in specs must not depend on the conftest.py files of the working directory.
        _, paths = parse_spec_arguments(options, early_config.invocation_params.dir)
        options.noconftest |= not paths
    try:
        return (yield)
    except Exception:  # a broken conftest.py ends the run before it is configured
        _invalidate_previous_results(early_config, options)
        raise


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    must_rerun = not is_xdist_worker(config) and is_root_possibly_wrong(config)
    return rerun_with_joined_options(config) if must_rerun else None


def pytest_configure(config: pytest.Config) -> None:
    if not is_xdist_worker(config):
        config.pluginmanager.register(_ReportListener(config), "approxbench-listener")
        _invalidate_previous_results(config, config.option)
    if config.getoption("approx_command") and not _is_benchmark_output_requested(config):
        config.option.benchmark_quiet = True  # approxbench's tables already show the times
    if is_requested(config):
        from .case_executor import CaseExecutor

        CaseExecutor.get_instance(config)


def _invalidate_previous_results(config: pytest.Config, options: Namespace) -> None:
    """Mark the results in the output directory as outdated, until this run replaces them."""
    if options.approx_out and not is_dry_run(options):
        from ...core.errors import ResultsError
        from ...results.storage.output_directory import OutputDirectory

        try:
            OutputDirectory(
                resolve_option_path(config, options.approx_out)
            ).mark_previous_run_outdated()
        except ResultsError as error:
            raise pytest.UsageError(str(error)) from None


def _is_benchmark_output_requested(config: pytest.Config) -> bool:
    display_options = ("benchmark_histogram", "benchmark_compare", "benchmark_cprofile")
    return any(
        str(argument).startswith("--benchmark-") for argument in config.invocation_params.args
    ) or any(config.getoption(name, None) for name in display_options)


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    if session.config.getoption("approx_command"):
        from .spec_files import apply_spec_arguments

        apply_spec_arguments(session.config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith(".approx.toml"):
        return None
    from .spec_files import SpecFile

    return SpecFile.from_parent(parent, path=file_path)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and collector.config.getoption("approx"):
        from .spec_files import collect_builtin_items

        report.result.extend(collect_builtin_items(collector))
    return report


def pytest_itemcollected(item: pytest.Item) -> None:
    if "approx_fit" in getattr(item, "fixturenames", ()):
        attach_clock(item)


@pytest.fixture
def approx_fit(request: pytest.FixtureRequest) -> ApproxFit:
    """Fit a model to a task over several seeds: `approx_fit(task, model).interpolation_rmse`."""
    from .fixture import ApproxFit

    return ApproxFit(request.node, get_benchmark_fixture(request))


class _ReportListener:
    """Creates the `SessionReporter` on demand.

    The xdist controller collects nothing, so a test report may be the first use of the plugin.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reporter: SessionReporter | None = None

    def pytest_sessionstart(self) -> None:
        if is_requested(self._config):
            self._get_reporter()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := getattr(report, "approxbench", None):
            self._get_reporter().add_record(report.nodeid, record)

    def _get_reporter(self) -> SessionReporter:
        if self._reporter is None:
            from .reporting import SessionReporter

            self._reporter = SessionReporter(self._config)
            self._config.pluginmanager.register(self._reporter, "approxbench-reporting")
        return self._reporter
