"""Preventing an option such as `--approx-out ../report` from changing pytest's rootdir.

pytest determines its rootdir and configuration file before it loads plugins, so it treats the value
of an unknown option as a test path. The form `--option=value` avoids this.
"""

import os
import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import pytest

from ..flags import FLAGS

_OPTIONS_WITH_VALUE = {
    "--approx",
    *(f"--approx-{name}" for name, settings in FLAGS.items() if "metavar" in settings),
}


def is_root_possibly_wrong(config: pytest.Config) -> bool:
    """Return whether pytest took an option's value for a path, where that can change the root."""
    tokens = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    directory = config.invocation_params.dir
    paths = [
        Path(os.path.abspath(directory / value))
        for option, value in pairwise(tokens)
        if option in _OPTIONS_WITH_VALUE
    ]
    # Without test paths, a direct child of the working directory leaves the rootdir unchanged.
    is_harmless = not config.known_args_namespace.file_or_dir and all(
        path.parent == directory and not (config.inipath and config.inipath.is_relative_to(path))
        for path in paths
    )
    return not is_harmless and any(path.exists() for path in paths)


def rerun_with_joined_options(config: pytest.Config) -> int:
    """Run pytest again in this process, with each `--approx` option joined to its value."""
    with pytest.MonkeyPatch.context() as patch:
        if addopts := os.environ.get("PYTEST_ADDOPTS"):
            patch.setenv("PYTEST_ADDOPTS", shlex.join(_join_options(shlex.split(addopts))))
        return run_pytest(
            _join_options(config.invocation_params.args), config.invocation_params.plugins
        )


def run_pytest(arguments: Sequence[str], plugins: Sequence[object] | None = None) -> int:
    """Run pytest in a process that has already imported the plugins."""
    warning_filter = "ignore:Module already imported:pytest.PytestAssertRewriteWarning"
    return int(pytest.main(["-W", warning_filter, *arguments], plugins))


def _join_options(arguments: Sequence[object]) -> list[str]:
    tokens = iter(map(str, arguments))
    return [
        f"{token}={next(tokens, '')}" if token in _OPTIONS_WITH_VALUE else token for token in tokens
    ]
