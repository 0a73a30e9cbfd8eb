"""Migration of format 1 files, and detection of the report files written with that format."""

import re
from pathlib import Path
from typing import Any

from ...core.json_types import JsonObject
from ..metrics.registry import (
    EXTRAPOLATION_NRMSE,
    EXTRAPOLATION_RMSE,
    FIT_SECONDS,
    INTERPOLATION_NRMSE,
    INTERPOLATION_RMSE,
)

_REPORT_PATTERN = re.compile(
    r"# approxbench report\n\nValues are medians over seeds, .*\n## Measured on\n\n[^\n]+\n", re.S
)
_GATE_SUMMARY_PATTERN = re.compile(
    r"## approxbench gate: .+\n\n(Metrics: \d+ worse, .+|Nothing was compared, .+)\n"
    r"(\n(\|.+\n)+\nVisible: .+\n)?(\n(- .+\n)+)?"
)
_CONTENT_PREFIXES = {
    "results.csv": "id,task,model,backend,status,seed,",
    "tables.tex": "% approxbench report\n",
    "report.html": '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name='
    '"viewport" content="width=device-width, initial-scale=1">\n<title>approxbench report<',
}


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Add to `content`, in place, the format 2 fields that can be derived from format 1."""
    for case_id, entry in content.get("baseline", {}).items():
        entry |= {
            "owner": _parse_test_id(case_id),
            "cpus": sorted(entry.get("times", ())),
            "module": case_id.partition("::")[0],
        }
        for timings in entry.get("times", {}).values():
            timings["wall"] = {FIT_SECONDS.key: timings.pop(FIT_SECONDS.key)}
    for case in (*content.get("cases", ()), *content.get("references", ())):
        case |= {
            "owner": _parse_test_id(case["id"]),
            "gate": case.pop("rules", {}),
        } | _derive_case_fields(case)
        for run in case.get("runs", ()):
            _fill_run_fields(run, case.get("model_settings", {}))
    if "cases" in content:
        content["collection"] = {"cut_short": content.pop("cut_short", [])}
    return content


def _parse_test_id(case_id: str) -> str:
    """Return `file::test` from `file::test[::count]::task/model/backend`, or else `case_id`."""
    match = re.fullmatch(r"(.+?\.py::.+?)(::\d+)?::(?:(?!::).)+", case_id)
    return match[1] if match else case_id


def _derive_case_fields(case: dict[str, Any]) -> JsonObject:
    task = case.get("task_settings", {})
    target, variables = task.get("target", "?"), task.get("variables", [])
    function = f"f({', '.join(variables)})"
    return {
        "definition": f"{target} = {function}" if "data" in task else f"{function} = {target}",
        "train": {name: task.get("train", {}).get(name, []) for name in variables},
        "finds_formula": case.get("model_settings", {}).get("kind") == "symbolic",
    }


def _fill_run_fields(run: dict[str, Any], model_settings: JsonObject) -> None:
    pairs = ((INTERPOLATION_RMSE, INTERPOLATION_NRMSE), (EXTRAPOLATION_RMSE, EXTRAPOLATION_NRMSE))
    target_stds = [run[rmse.key] / run[nrmse.key] for rmse, nrmse in pairs if run.get(nrmse.key)]
    run["target_spread"] = target_stds[0] if target_stds else run.get("target_rms") or 1.0
    run["standardized"] = model_settings.get("standardize", False)
    # Format 1 did not store the mean predictor's error. In range it equals the target's standard
    # deviation, and outside it is at most `outside_rms + target_rms`.
    run["errors_of_mean"] = {INTERPOLATION_RMSE.key: target_stds[0]} if target_stds else {}
    if run.get("outside_rms") and run.get("target_rms"):
        run["errors_of_mean"][EXTRAPOLATION_RMSE.key] = run["outside_rms"] + run["target_rms"]


def list_report_files(directory: Path, prediction_names: list[str]) -> list[str]:
    """Identify the report files in `directory` by content, since format 1 had no manifest."""
    prefixes = _CONTENT_PREFIXES | dict.fromkeys(prediction_names, "seed,region")
    names = [
        name
        for name, prefix in prefixes.items()
        if read_text_or_empty(directory / name).startswith(prefix)
    ]
    if _REPORT_PATTERN.fullmatch(report := read_text_or_empty(directory / "report.md")):
        names += ["report.md", *re.findall(r"(?m)^!\[.*\]\((figures/[a-z0-9-]+\.png)\)$", report)]
    return names


def is_legacy_gate_summary(text: str) -> bool:
    """Return whether `text` is a gate summary of format 1, which has no digest."""
    return _GATE_SUMMARY_PATTERN.fullmatch(text) is not None


def read_text_or_empty(path: Path) -> str:
    """Return the text of `path`, or "" if it is not a file."""
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
