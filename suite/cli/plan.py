"""`approxbench plan`: the cost of a run, computed without fits or simulator calls."""

from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from ...results.report.document import sanitize_text
from ..execution.options import RunOptions
from ..execution.run_plan import CaseCost, RunPlan
from ..shell import format_command
from ..spec import builtin
from ..spec.loading import load_spec


def main(arguments: Namespace) -> int:
    """Print the costs by task. Without `--baseline`, also those of recording or gating one."""
    option_values = {
        key: value for key, value in vars(arguments).items() if key in RunOptions.model_fields
    }
    # The gate's messages quote this command.
    command = ["approxbench", "run", *arguments.specs, f"--baseline={arguments.baseline}"]
    options = RunOptions(**option_values, command=format_command(command))
    plans = {"": RunPlan(options)}
    if not options.baseline:
        plans[" if gated"] = RunPlan(options.model_copy(update={"update": True}))
    for spec in _list_specs(arguments.specs):
        cases = load_spec(builtin.find_spec_paths().get(spec, Path(spec)))
        for plan in plans.values():
            plan.add_cases(cases, spec)
            plan.require_separate_inputs(cases)
    costs = {suffix: list(plan.compute_costs()) for suffix, plan in plans.items()}
    print(_format_table(costs), "", *_describe_additional_costs(plans[""], costs[""]), sep="\n")
    return 0


def _list_specs(arguments: Sequence[str]) -> list[str]:
    """Return built-in names and paths, with each directory replaced by the spec files below it."""
    specs, paths = builtin.partition_spec_arguments(arguments, Path())
    for path in map(Path, paths):
        files = [
            file
            for file in sorted(path.rglob(f"*{builtin.SPEC_SUFFIX}"))
            if not any(part.startswith(".") for part in file.relative_to(path).parts)  # like pytest
        ]
        specs += map(str, files or [path])
    return specs


def _format_table(costs_by_suffix: dict[str, list[CaseCost]]) -> str:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by task, then by column
    for cost in costs_by_suffix[""]:
        counts[cost.case.task.label].update(cases=1, skipped=int(bool(cost.case.skip_reason)))
    for suffix, costs in costs_by_suffix.items():
        for cost in costs:
            columns = {f"fits{suffix}": cost.fit_count, f"calls{suffix}": cost.call_count}
            counts[cost.case.task.label].update(columns)
    rows = [{"task": sanitize_text(task), **row} for task, row in counts.items()]
    totals = {column: sum(row[column] for row in counts.values()) for column in list(rows[0])[1:]}
    return tabulate([*rows, {"task": "total", **totals}], "keys", intfmt=",", disable_numparse=[0])


def _describe_additional_costs(plan: RunPlan, costs: Sequence[CaseCost]) -> Iterator[str]:
    if restored_count := sum(cost.restored_count for cost in costs):
        yield f"{restored_count:,} run(s) are restored from checkpoints, and not fitted."
    if search_count := sum(cost.case.model.tags.is_search for cost in costs if cost.fit_count):
        yield f"In {search_count:,} case(s), each fit is a search that fits its candidates too."
    if refit_counts := [count for count in plan.iter_refit_counts() if count]:
        yield (
            f"In {len(refit_counts):,} case(s), prediction intervals add "
            f"{sum(refit_counts):,} refits in total."
        )
    if any(not cost.case.task.source.is_self_contained for cost in costs):
        yield "Calls are points of a Python target that no cache holds."
    if check_count := sum(cost.check_count for cost in costs):
        yield f"Cache checks add {check_count:,} call(s), more for a changed or noisy simulator."
