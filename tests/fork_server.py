"""A fork server: it runs each Python command in a fork of a process with preloaded modules.

Hundreds of tests run pytest or the CLI, and would otherwise spend most of their time on imports.
Each input line is a command as JSON, and each output line is its exit code. Worker processes are
still spawned, not forked.
"""

import gc
import json
import os
import pkgutil
import runpy
import signal
import sys
from importlib import import_module

PRELOADED_PACKAGES = (
    "approxbench.suite",
    "approxbench.results",
    "approxbench.backends.estimators",
    "approxbench.backends.adapters.sklearn",
)
TIMEOUT_SECONDS = 240


def import_packages():
    from approxbench.core.settings import Config
    from approxbench.results.environment import get_cpu_model
    from approxbench.results.run_record import Record

    for package in map(import_module, PRELOADED_PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    import_module("mpmath")
    models = [Config, Record]
    for model in models:  # a breadth-first traversal of the subclasses
        models += model.__subclasses__()
        model.model_rebuild()
    get_cpu_model()
    gc.freeze()


def execute_command(arguments, directory, environment, output_paths):
    signal.alarm(TIMEOUT_SECONDS)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate([os.devnull, *output_paths]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC), descriptor)
    if arguments[0] == "-m":
        sys.path[0], sys.argv = directory, arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.path[0], sys.argv = os.path.dirname(os.path.abspath(arguments[0])), arguments
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    import_packages()
    while line := sys.stdin.readline():
        child_pid = os.fork()
        if child_pid == 0:
            execute_command(**json.loads(line))
            break
        print(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), flush=True)
