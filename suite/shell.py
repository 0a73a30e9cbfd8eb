"""Formatting shell commands that messages suggest to the user."""

import os
import shlex
import subprocess
from collections.abc import Sequence


def format_command(arguments: Sequence[object]) -> str:
    """Join `arguments` into a command line, quoted for the platform's shell."""
    tokens = list(map(str, arguments))
    return subprocess.list2cmdline(tokens) if os.name == "nt" else shlex.join(tokens)
