"""`approxbench compare`: the gate on saved results, which cannot fit additional seeds."""

import sys
from argparse import Namespace
from pathlib import Path

from ...core.errors import ResultsError
from ...results.gate.missing_cases import find_project_root
from ...results.gate.policy import GatePolicy
from ...results.gate.summary import GateSummary, append_to_step_summary
from ...results.report.render import render_markdown
from ...results.storage.output_directory import write_gate_summary
from ...results.storage.result_set import ResultSet
from ..shell import format_command

_EXIT_CODES = {"passed": 0, "failed": 1, "undecided": 3}


def main(options: Namespace) -> int:
    """Gate the results `options.new` against `options.old`, and print the summary."""
    # Invalidate the previous summary first, so that an error below cannot leave it in effect.
    if options.out and options.out.exists():
        write_gate_summary(
            options.out, render_markdown(GateSummary([], is_finished=False).build_blocks())
        )
    command = format_command(["pytest", f"--approx-baseline={options.old}"])
    policy = GatePolicy(options.old, command, require_time=options.require_time, is_live=False)
    results = ResultSet.load(options.new)
    if results.is_outdated:
        raise ResultsError(
            f"the results in {options.new} are outdated: a later run with the same output "
            "directory did not finish; run it again"
        )
    versions = results.environment.get("versions", {})
    gate_results = [policy.evaluate_case(case, versions) for case in results.cases]
    summary = policy.finalize_session(gate_results, results, find_project_root(Path.cwd())).summary
    assert summary
    markdown = render_markdown(summary.build_blocks())
    print(markdown, end="")
    append_to_step_summary(summary.build_blocks())
    if options.out:
        write_gate_summary(options.out, markdown)
    for gate_result in gate_results:
        if gate_result.comparison.filter_by_outcome("worse", "undecided"):
            print(*gate_result.failures, sep="\n", file=sys.stderr)
    return _EXIT_CODES[summary.state]
