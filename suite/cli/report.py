"""`approxbench report`: tables and figures from saved results, with no refit."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...core.errors import ResultsError
from ...core.labels import matches_name_pattern
from ...results.records import CaseRecord
from ...results.report.render import render_text
from ...results.report.sections import build_summary_blocks
from ...results.report.writer import save_results_and_report, write_report
from ...results.storage.output_directory import OutputDirectory
from ...results.storage.result_set import ResultSet, merge_results
from ..flags import DEFAULT_OUTPUT_DIRECTORY


def main(options: Namespace) -> int:
    """Merge the results in `options.results`, print their summary and write the report."""
    shards = {str(path): ResultSet.load(path) for path in options.results}
    results = merge_results(shards)
    input_directories = results.figure_data.directories
    output_directory = options.out or (
        input_directories[0] if len(shards) == 1 else Path(DEFAULT_OUTPUT_DIRECTORY)
    )
    OutputDirectory(output_directory).check_writable(plots=not options.no_plots)
    if options.task:
        results = replace(
            results,
            cases=_filter_by_task(results.cases, options.task),
            references=_filter_by_task(results.references, options.task),
        )
        if not results.cases:
            raise ResultsError(f"no task matches {' or '.join(options.task)}")
    # Saved results must never be replaced by a subset of themselves.
    is_input_directory = output_directory.resolve() in map(Path.resolve, input_directories)
    is_report_only = is_input_directory and (len(shards) == 1 or options.task)
    if not is_report_only:
        _require_no_lost_cases(output_directory, results)
    print(render_text(build_summary_blocks(results)))
    if results.is_outdated:
        print("These results are outdated: a later run into their directory did not finish.")
    write = write_report if is_report_only else save_results_and_report
    write(results, output_directory, plots=not options.no_plots, vector=options.vector)
    print(f"Wrote {output_directory / 'report.md'}{'' if options.no_plots else ' and report.html'}")
    return 0


def _require_no_lost_cases(directory: Path, results: ResultSet) -> None:
    """Raise `ResultsError` if `directory` has saved cases that are not in `results`."""
    saved_cases = ResultSet.load(directory).cases if (directory / "results.json").exists() else ()
    if lost_ids := {case.id for case in saved_cases} - {case.id for case in results.cases}:
        raise ResultsError(
            f"{directory} holds other results, such as {min(lost_ids)}, that this would replace; "
            "choose another directory with --out, or also pass it as an input to merge them"
        )


def _filter_by_task(cases: Sequence[CaseRecord], patterns: list[str]) -> list[CaseRecord]:
    return [
        case
        for case in cases
        if any(matches_name_pattern(case.task, pattern) for pattern in patterns)
    ]
