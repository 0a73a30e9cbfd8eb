"""Classification of the baseline entries for which a run has no case."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..storage.result_set import ResultSet
from .baseline import BaselineEntry

BUILTIN_PREFIX = "approxbench:"  # the prefix of a built-in spec file's name

_PROJECT_ROOT_MARKERS = (
    "pyproject.toml", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "setup.cfg",
    "tox.ini", ".git",
)  # fmt: skip


@dataclass
class MissingCases:
    """The baseline entries that are missing from a run.

    `incomplete` and `removed` map case ids to reasons, and fail the gate.
    """

    incomplete: dict[str, str] = field(default_factory=dict)  # the test did not reach the fit
    removed: dict[str, str] = field(default_factory=dict)  # the case no longer exists
    not_run_messages: list[str] = field(default_factory=list)  # for cases that were not selected


def find_project_root(directory: Path) -> Path:
    """Return the nearest of `directory` and its parents with a project marker, or `directory`."""
    roots = (
        path
        for path in (directory, *directory.parents)
        if any((path / marker).exists() for marker in _PROJECT_ROOT_MARKERS)
    )
    return next(roots, directory)


def classify_missing_cases(
    baseline: Mapping[str, BaselineEntry],
    results: ResultSet,
    root: Path | None,
    baseline_path: Path,
) -> MissingCases:
    """Classify the entries of `baseline` that have no case in `results`.

    `root` is the project root. If it is None, no file is reported as deleted.
    """
    missing, collection = MissingCases(), results.collection
    not_run_counts = Counter[str]()
    executed_tests = {case.owner for case in results.cases}
    for case_id in sorted(baseline.keys() - {case.id for case in results.cases}):
        entry = baseline[case_id]
        if {entry.file or entry.module, entry.owner} & collection.unread:
            missing.incomplete[case_id] = "its file failed to load, or its directory is skipped"
        elif entry.owner in collection.cut_short:
            missing.incomplete[case_id] = (
                "its test failed, never ran or is now skipped before the fit"
            )
        elif entry.owner in collection.deselected and entry.owner not in executed_tests:
            continue
        elif entry.file is None:
            missing.not_run_messages.append(f"Baseline entry that was not run: {case_id}")
        elif entry.file in collection.whole_files or entry.owner in executed_tests:
            missing.removed[case_id] = f"{entry.file} no longer has this case"
        elif root and not _is_file_present(entry.file, entry.root, root, baseline_path):
            missing.removed[case_id] = f"its file {entry.file} is gone"
        else:
            not_run_counts[entry.file] += 1
    missing.not_run_messages += [
        f"Not run: {count} case(s) of {file}." for file, count in not_run_counts.items()
    ]
    return missing


def _is_file_present(file: str, recorded_root: str | None, root: Path, baseline_path: Path) -> bool:
    """Return whether `file` exists under any directory that may have been its root.

    pytest's root depends on its arguments and its working directory, so it may have moved up or
    down since the entry was recorded. An unrelated `recorded_root` is another checkout.
    """
    candidates = [root, baseline_path.parent, find_project_root(Path.cwd()), Path.cwd()]
    if recorded_root is None:
        candidates += root.parents
    else:
        old_root = (baseline_path.resolve().parent / recorded_root).resolve()
        if old_root.is_relative_to(root.resolve()) or root.resolve().is_relative_to(old_root):
            candidates.append(old_root)
    return file.startswith(BUILTIN_PREFIX) or any((path / file).exists() for path in candidates)
