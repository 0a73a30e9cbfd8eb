"""Formatting exceptions from user code without approxbench's stack frames."""

import traceback
from pathlib import Path

from .errors import ModelError, SpecError, TimeLimitError

PACKAGE_DIRECTORIES = tuple(
    str(Path(__file__).parents[1] / subpackage)
    for subpackage in ("suite", "backends", "results", "core")
)


def format_user_traceback(error: BaseException) -> str:
    """Return a one-line summary of `error`, and its traceback below approxbench's last frame.

    For approxbench's own errors, return only the message.
    """
    if isinstance(error, ModelError | SpecError | TimeLimitError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    package_frame_indices = [
        i for i, frame in enumerate(report.stack) if frame.filename.startswith(PACKAGE_DIRECTORIES)
    ]
    if package_frame_indices and package_frame_indices[-1] + 1 < len(report.stack):
        del report.stack[: package_frame_indices[-1] + 1]
    summary = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return "\n".join([summary, "".join(report.format())]).strip()
