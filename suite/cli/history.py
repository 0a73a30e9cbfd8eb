"""`approxbench history`: each case over the commits that changed its baseline."""

import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import ResultsError
from ...core.labels import matches_name_pattern
from ...results.environment import run_git
from ...results.gate.baseline import BaselineFile, load_baseline_for_update
from ...results.gate.history import (
    BaselineVersion,
    HistoryStep,
    build_case_histories,
    build_history_section,
    select_displayed_metrics,
)
from ...results.report.document import Block, Heading, Image, Paragraph
from ...results.report.render import render_markdown
from ...results.storage.io import make_file_stem, parse_record, parse_versioned_json
from ...results.storage.output_directory import HISTORY_FILE, HISTORY_MANIFEST_FILE, OutputDirectory

_MAX_FIGURES = 50
_GIT_LOG_ARGUMENTS = (
    "--literal-pathspecs", "log", "--follow", "--first-parent", "-z", "--name-only",
    "--format=%x01%h%x00%cs%x00%s",
    # These override the user's git configuration.
    "--no-relative", "--no-show-signature", "--no-color", "--encoding=UTF-8", "--root",
    "--diff-filter=d",  # omits commits that delete the file
)  # fmt: skip


def main(options: Namespace) -> int:
    """Print each matching case's history. Unless `--no-plots` is set, write it with figures."""
    path = options.baseline.resolve()
    versions, notes = _load_baseline_versions(path)
    cases = {
        case_id: steps
        for case_id, steps in build_case_histories(versions).items()
        if matches_name_pattern(case_id, options.case)
    }
    if not cases:
        raise ResultsError(f"no case in {options.baseline} matches --case={options.case}")
    blocks: list[Block] = [Heading(f"History of {path.name}", 1), *map(Paragraph, notes)]
    for index, (case_id, steps) in enumerate(cases.items()):
        blocks += build_history_section(case_id, steps)
        if len(steps) > 1 and index < _MAX_FIGURES and not options.no_plots:
            blocks.append(_build_history_image(case_id, steps))
    print(render_markdown(block for block in blocks if not isinstance(block, Image)), end="")
    if not options.no_plots:
        images = {block.path: block.png for block in blocks if isinstance(block, Image)}
        OutputDirectory(options.out, HISTORY_MANIFEST_FILE).replace_report(
            {**images, HISTORY_FILE: render_markdown(blocks)}
        )
        print(f"Wrote {options.out / HISTORY_FILE}, with {len(images)} figure(s)", file=sys.stderr)
    return 0


def _load_baseline_versions(path: Path) -> tuple[list[BaselineVersion], list[str]]:
    """Return the versions of the baseline at `path`, oldest first, and notes on missing commits.

    The log follows first parents and renames.
    """
    current = load_baseline_for_update(path)
    try:
        log_output = run_git(path.parent, *_GIT_LOG_ARGUMENTS, "--", path.name)
    except ResultsError as error:
        if not re.search("not a git repository|does not have any commits", str(error)):
            raise
        log_output = ""
    if not log_output:
        raise ResultsError(f"{path} has no history: it must be committed in a git repository")
    versions, notes = [], []
    for log_entry in reversed(log_output.split("\x01")[1:]):
        commit, date, subject, file_name, *_ = log_entry.split("\0")
        try:
            text = run_git(path.parent, "cat-file", "blob", f"{commit}:{file_name.strip()}")
            content = parse_versioned_json(text.encode(), path, "baseline")
            entries = parse_record(BaselineFile, content, path, "baseline").baseline
            versions.append(BaselineVersion(commit, date, subject, entries))
        except ResultsError as error:
            notes.append(f"Commit {commit} is left out: {error}.")
    if current and (not versions or current != versions[-1].entries):
        versions.append(BaselineVersion("uncommitted", "", "", current))
    if not versions:
        raise ResultsError(f"no commit contains a valid baseline at {path}")
    if run_git(path.parent, "rev-parse", "--is-shallow-repository") == "true":
        notes.append("This clone is shallow, so older commits are missing: git fetch --unshallow")
    return versions, notes


def _build_history_image(case_id: str, steps: Sequence[HistoryStep]) -> Image:
    from ...results.report.figures.history_plots import plot_metric_history

    series_by_label = {
        f"{metric.title}, s" if metric.is_time else metric.title: [
            (step.compute_median(metric), step.get_outcome(metric)) for step in steps
        ]
        for metric in select_displayed_metrics(steps)
    }
    figure = plot_metric_history(case_id, [step.version.commit for step in steps], series_by_label)
    stem = make_file_stem(f"history {case_id}", case_id)
    return Image(
        f"figures/{stem}.png", figure.render_png(), "Marked: steps that the gate would notice."
    )
