"""The `--approx` options."""

from argparse import SUPPRESS, Namespace
from pathlib import Path
from typing import Any

import pytest

from ..flags import FLAGS


def pytest_addoption(parser: pytest.Parser) -> None:
    """Register `--approx`, and `--approx-NAME` for each name in `FLAGS`."""
    group = parser.getgroup("approxbench", "function-approximation benchmarks")
    group.addoption("--approx", action="append", metavar="NAME", help="add a built-in spec")
    for name, settings in FLAGS.items():
        group.addoption(f"--approx-{name}", default=None, **settings)
    # `approxbench run` sets this to its own command line.
    group.addoption("--approx-command", help=SUPPRESS)


def get_provided_options(config: pytest.Config) -> dict[str, Any]:
    """Return the `--approx-*` options that were set, by name without the prefix."""
    names = [name.replace("-", "_") for name in (*FLAGS, "command")]
    values = {name: config.getoption(f"approx_{name}") for name in names}
    return {name: value for name, value in values.items() if value is not None}


def resolve_option_path(config: pytest.Config, path: str) -> Path:
    """Resolve `path` against the invocation directory, which a test's `chdir` does not change."""
    return config.invocation_params.dir / Path(path).expanduser()


def is_dry_run(options: Namespace) -> bool:
    """Return whether `options` make pytest print information instead of running tests."""
    names = (
        "collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test",
        "markers", "help", "version",
    )  # fmt: skip
    return any(getattr(options, name, None) for name in names)


def is_requested(config: pytest.Config) -> bool:
    """Return whether any `--approx` option is set."""
    return bool(config.getoption("approx") or get_provided_options(config))


def is_xdist_worker(config: pytest.Config) -> bool:
    """Return whether this process runs tests for a pytest-xdist controller."""
    return hasattr(config, "workerinput")
