"""The libraries and hardware that results were measured on."""

import os
import platform
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypedDict

from ..core.errors import ResultsError

_LIBRARIES = (
    "approxbench", "numpy", "scipy", "scikit-learn", "torch", "keras", "tensorflow",
    "tensorflow-cpu", "pandas", "onnxruntime",
)  # fmt: skip


class Environment(TypedDict, total=False):
    """The software, hardware and time of a run. It is empty for results that are not saved."""

    versions: dict[str, str]
    cpu: str
    cores: int | None
    system: str
    commit: str | None
    time: str


@cache
def get_library_versions() -> dict[str, str]:
    """Return library versions from package metadata, without importing any framework."""
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES}
    versions = {name: package.version for name, package in installed.items() if package}
    return {"python": platform.python_version(), **versions}


@cache
def get_cpu_model() -> str:
    """Return the CPU's name. This takes 0.2 s, so workers leave it to their parent process."""
    from cpuinfo import get_cpu_info

    cpu_info = get_cpu_info()
    # Virtual machines often report only a generic name such as "AMD EPYC".
    model_id = "/".join(str(cpu_info[key]) for key in ("family", "model") if key in cpu_info)
    return f"{cpu_info.get('brand_raw', platform.machine())} ({model_id})"


def run_git(directory: Path, *arguments: str) -> str:
    """Run git in `directory` and return its output. Raise `ResultsError` if it fails."""
    try:
        process = subprocess.run(
            ["git", *arguments], cwd=directory, capture_output=True, check=False
        )
    except OSError as error:
        raise ResultsError(f"cannot run git in {directory}: {error.strerror}") from None
    if process.returncode:
        raise ResultsError(f"git failed: {process.stderr.decode(errors='replace').strip()}")
    return process.stdout.decode(errors="replace").strip()


def _get_commit() -> str | None:
    try:
        return run_git(Path.cwd(), "rev-parse", "HEAD")
    except ResultsError:
        return None


def describe_environment() -> Environment:
    """Return the `Environment` of the current process."""
    return {
        "versions": get_library_versions(),
        "cpu": get_cpu_model(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "commit": _get_commit(),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
    }
