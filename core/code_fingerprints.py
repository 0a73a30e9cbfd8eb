"""Fingerprints of user code and of the values that it captures.

Code is hashed as bytecode instructions, so comments, docstrings and formatting have no effect.
Equal fingerprints do not prove equal behavior: files and external programs are not covered.
"""

import dis
import os
import random
import sys
import sysconfig
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .fingerprints import to_json_value
from .imports import FunctionReference
from .tracebacks import PACKAGE_DIRECTORIES

LIBRARY_DIRECTORIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

_PACKAGE_PREFIX = "approxbench."
_MAX_VISITS, _MAX_DEPTH, _MAX_SEPARATE_ITEMS = 100_000, 50, 100
_SCALAR_TYPES = (type(None), bool, int, float, complex, bytes, str)
# The state of these types differs between processes and is not part of a function's definition.
_OPAQUE_TYPES = (np.random.Generator, np.random.RandomState, random.Random, type(os.environ))
_SECONDS_PER_DAY = 86_400


def compute_code_digests(root: object) -> dict[str, str]:
    """Return a digest for each function and variable that `root` reaches, by dotted path.

    The digests are separate so that a caller can ignore a variable that calls modify, such as a
    counter.
    """
    traversal = _Traversal(root)
    traversal.visit_value(root, "root")
    return {path: digest.hexdigest()[:12] for path, digest in traversal.digests.items()}


def list_referenced_names(code: CodeType) -> list[str]:
    """Return the global and attribute names that `code` and its nested functions use."""
    return [name for nested in _walk_code(code) for name in nested.co_names]


class _Traversal:
    """A depth-first traversal of an object graph that accumulates one digest per dotted path."""

    def __init__(self, root: object) -> None:
        self.digests: defaultdict[str, Any] = defaultdict(sha256)
        self._visited: dict[int, object] = {}  # holds each object, so that its id is not reused
        self._depth = 0
        # A function's own package is followed even if it is installed.
        self._root_package = root.__module__ if isinstance(root, FunctionType) else None

    def visit_value(self, value: Any, path: str) -> None:
        """Hash `value` and its children into the digests at and below `path`."""
        if type(value) in _SCALAR_TYPES or isinstance(value, PurePath):
            self._update_digest(path, _normalize_scalar(value))
            return
        # Renaming one of approxbench's own classes must not change a user's fingerprint.
        if not type(value).__module__.startswith(_PACKAGE_PREFIX):
            self._update_digest(path, type(value).__name__)
        is_past_limit = len(self._visited) > _MAX_VISITS or self._depth > _MAX_DEPTH
        if id(value) in self._visited or is_past_limit or isinstance(value, _OPAQUE_TYPES):
            return
        self._visited[id(value)] = value
        self._depth += 1
        with suppress(Exception):  # if inspection fails, only the type name is hashed
            for name, child in self._list_children(value):
                self.visit_value(child, f"{path}.{name}" if name else path)
        self._depth -= 1

    def _update_digest(self, path: str, value: object) -> None:
        self.digests[path].update(repr(value).encode(errors="backslashreplace") + b"\0")

    def _list_children(self, value: Any) -> Iterator[tuple[str, object]]:
        """Yield (name, child). A child with an empty name shares its parent's digest."""
        if isinstance(value, FunctionType):
            yield from self._list_captured_values(value)
        elif isinstance(value, FunctionReference):
            yield "", value.import_function()
        elif isinstance(value, ModuleType):
            yield "", value.__name__
        elif isinstance(value, type):
            yield "", value.__qualname__
            for base in filter(self._is_user_defined, reversed(value.__mro__)):
                yield from (item for item in vars(base).items() if _is_behavior(*item))
        elif isinstance(value, property):
            yield "", value.fget
        elif isinstance(value, Mapping):
            is_small = len(value) <= _MAX_SEPARATE_ITEMS
            for key, item in value.items():
                yield (key, item) if is_small and type(key) is str else ("", (key, item))
        elif isinstance(value, tuple) and len(value) <= _MAX_SEPARATE_ITEMS:
            yield from ((str(index), item) for index, item in enumerate(value))
        elif isinstance(value, list | tuple):
            yield from (("", item) for item in value)
        elif isinstance(value, set | frozenset):
            yield "", sorted(map(str, to_json_value(value)))
        elif hasattr(type(value), "__array__"):
            yield "", [to_json_value(value), to_json_value(list(getattr(value, "columns", ())))]
        elif self._is_user_defined(type(value)) or isinstance(value, SimpleNamespace):
            yield "__class__", type(value)
            state: Any = object.__getstate__(value)  # the instance dictionary, and any slots
            for attributes in state if isinstance(state, tuple) else [state]:
                yield from dict(attributes or {}).items()
        elif hasattr(value, "__wrapped__"):  # a decorator's result, or a static method
            yield "", value.__wrapped__
        else:
            reduced = value.__reduce_ex__(4)
            yield "", reduced if isinstance(reduced, str) else reduced[1:3]

    def _list_captured_values(self, function: FunctionType) -> Iterator[tuple[str, object]]:
        code = function.__code__
        yield "", _hash_instructions(code)
        yield from ((f"default{i}", item) for i, item in enumerate(function.__defaults__ or ()))
        captured = {**vars(function), **(function.__kwdefaults__ or {})}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable is not assigned yet
                captured[name] = cell.cell_contents
        if not self._is_user_defined(function):
            yield from captured.items()
            return
        names = dict.fromkeys(list_referenced_names(code))
        namespace = function.__globals__
        captured |= {
            name: namespace[name]
            for name in names
            if name in namespace and not name.startswith("__")
        }
        items = list(captured.items())
        for prefix, module in items:  # extended in the loop, to reach `package.module.CONSTANT`
            if isinstance(module, ModuleType) and self._is_user_defined(module):
                members = [name for name in names if name in vars(module) and name not in prefix]
                items += [(f"{prefix}.{name}", vars(module)[name]) for name in members]
        yield from items
        yield from _list_imported_modules(code)
        yield from _list_environment_variables(code)

    def _is_user_defined(self, value: Any) -> bool:
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if self._root_package and name.partition(".")[0] == self._root_package.partition(".")[0]:
            return True
        if isinstance(value, FunctionType):
            return _is_user_file(value.__code__.co_filename)
        module = value if isinstance(value, ModuleType) else sys.modules.get(name)
        if module is None or name == "__main__":  # unpickled by value, or from a notebook
            return True
        return _is_user_file(getattr(module, "__file__", None))


def _is_behavior(name: str, value: object) -> bool:
    """Return False for the class metadata that Python and libraries such as pydantic add."""
    is_method = isinstance(value, FunctionType) and name != "__annotate_func__"
    return is_method or not name.startswith(("__", "_abc_", "model_config"))


def _is_user_file(file_name: str | None) -> bool:
    return file_name is not None and not file_name.startswith(
        (*LIBRARY_DIRECTORIES, *PACKAGE_DIRECTORIES, "<frozen")
    )


def _normalize_scalar(value: Any) -> object:
    """Return `value` without what varies between runs: directories, timestamps and round-off."""
    if isinstance(value, float) and abs(value - time.time()) < _SECONDS_PER_DAY:
        return "now"
    if isinstance(value, PurePath) or (isinstance(value, str) and os.path.isabs(value)):
        return "" if os.path.isdir(value) else os.path.basename(value)
    return f"{value:.12g}" if isinstance(value, float) else value


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _hash_instructions(code: CodeType) -> str:
    instructions = [
        (instruction.opname, to_json_value(instruction.argval))
        for nested in _walk_code(code)
        for instruction in dis.get_instructions(nested)
        if instruction.opname != "NOP"
    ]
    return sha256(ascii(instructions).encode()).hexdigest()


def _list_imported_modules(code: CodeType) -> Iterator[tuple[str, object]]:
    """Yield a hash of each user module that `code` imports, without executing the module."""
    packages = [
        instruction.argval.partition(".")[0]
        for nested in _walk_code(code)
        for instruction in dis.get_instructions(nested)
        if instruction.opname == "IMPORT_NAME"
    ]
    for package in packages:
        with suppress(ImportError, ValueError):
            spec = find_spec(package)
            if not (spec and spec.has_location and spec.origin and _is_user_file(spec.origin)):
                continue
            path = Path(spec.origin)
            for file in sorted(path.parent.rglob("*.py")) if path.stem == "__init__" else [path]:
                module_code = compile(file.read_bytes(), file, "exec", optimize=2)
                yield f"import {package}", _hash_instructions(module_code)


def _list_environment_variables(code: CodeType) -> Iterator[tuple[str, object]]:
    """Yield the environment variables that `code` names, except paths and `PYTEST_*`."""
    for nested in _walk_code(code):
        for name in nested.co_consts if {"environ", "getenv"} & set(nested.co_names) else ():
            value = os.environ.get(name) if type(name) is str and name.isidentifier() else None
            if value is not None and os.sep not in value and not name.startswith("PYTEST_"):
                yield f"${name}", value
