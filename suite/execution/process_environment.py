"""Process state that a test may change after a worker has started, and its model may rely on."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class ProcessEnvironment:
    """A snapshot of the environment variables, the working directory and `sys.path`."""

    variables: Mapping[str, str]
    working_directory: str
    import_path: tuple[str, ...]

    @classmethod
    def from_current_process(cls) -> Self:
        """Take a snapshot of this process."""
        return cls(dict(os.environ), os.getcwd(), tuple(sys.path))

    @contextmanager
    def apply_to_process(self, *, overrides: Mapping[str, str]) -> Iterator[None]:
        """Apply the snapshot, with the variables in `overrides`. Leave its directory on exit."""
        variables = {**self.variables, **overrides}
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        sys.path[:] = self.import_path
        os.chdir(self.working_directory)
        try:
            yield
        finally:
            os.chdir(tempfile.gettempdir())  # the test may be about to delete its directory
