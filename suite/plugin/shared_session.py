"""A directory that pytest-xdist's processes share, so that a simulator's budget holds for all."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..tasks.serial_numbers import allocate_serial_number

if TYPE_CHECKING:
    from ..simulators.simulation import SharedSession

_DIRECTORY_KEY = pytest.StashKey[Path]()
_COLLECTED_TARGET_COUNT_KEY = pytest.StashKey[int]()
_WORKER_INPUT_KEY = "approxbench_directory"


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Send the directory's path to the xdist worker `node`. It is created on first use."""
    config = node.config
    if _DIRECTORY_KEY not in config.stash:
        path = Path(tempfile.gettempdir(), f"approxbench-{node.workerinput['testrunuid']}")
        config.stash[_DIRECTORY_KEY] = path
        config.add_cleanup(lambda: shutil.rmtree(path, ignore_errors=True))
    node.workerinput[_WORKER_INPUT_KEY] = str(config.stash[_DIRECTORY_KEY])


def pytest_collection_finish(session: pytest.Session) -> None:
    """Record how many Python targets collection created."""
    session.config.stash[_COLLECTED_TARGET_COUNT_KEY] = allocate_serial_number()


def get_shared_session(config: pytest.Config) -> SharedSession | None:
    """Return the session that xdist workers share, or None if this process is not one of them."""
    from ..simulators.simulation import SharedSession

    if directory := getattr(config, "workerinput", {}).get(_WORKER_INPUT_KEY):
        Path(directory).mkdir(mode=0o700, parents=True, exist_ok=True)
        return SharedSession(Path(directory), config.stash[_COLLECTED_TARGET_COUNT_KEY])
    return None
