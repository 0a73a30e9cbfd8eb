"""Restoring the working directory after user code changes it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def preserve_working_directory() -> Iterator[None]:
    """Return to the current directory after the block, if that directory still exists."""
    directory = None
    with suppress(OSError):
        directory = os.getcwd()
    try:
        yield
    finally:
        with suppress(OSError):
            if directory:
                os.chdir(directory)
