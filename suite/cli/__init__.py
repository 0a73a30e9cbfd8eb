"""The `approxbench` command. Subcommands are imported lazily, to keep `--help` fast."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from ...core.errors import ResultsError, SpecError
from ..flags import DEFAULT_OUTPUT_DIRECTORY, FLAGS

_USAGE_ERROR_EXIT_CODE = 2

_SPECS_HELP = (
    "a spec file or the name of a built-in spec "
    "(default: the specs in the working directory, or else tour)"
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, by default `sys.argv[1:]`, and return its exit code."""
    argv = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The console's encoding may lack characters of a task's or model's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    if argv[:1] == ["run"] and not {"-h", "--help"} & set(argv):
        from .run import run_specs

        return run_specs(argv[1:])  # parsed by pytest, since they may include any pytest option
    options = _build_parser().parse_args(argv)
    module_name = "list_command" if options.subcommand == "list" else options.subcommand
    try:
        exit_code: int = import_module(f".{module_name}", __name__).main(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`; without the redirect, the flush at exit fails too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ResultsError, SpecError) as error:
        print(f"approxbench {argv[0]}: {error}", file=sys.stderr)
        return _USAGE_ERROR_EXIT_CODE
    return exit_code


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="approxbench",
        description="Compare how accurately models interpolate and extrapolate a function.",
    )
    subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")

    run = subparsers.add_parser(
        "run",
        help="fit the cases of specs, and write a report",
        description=f"Run specs through pytest, with plots and --out {DEFAULT_OUTPUT_DIRECTORY}.",
        epilog="Any other option, such as -k or -x, is passed to pytest.",
    )
    run.add_argument("specs", nargs="*", metavar="SPEC", help=_SPECS_HELP)
    _add_flags(run, [name for name in FLAGS if name != "plots"])
    run.add_argument("--no-plots", action="store_true", help="write the tables only")

    listing = subparsers.add_parser("list", help="list built-in specs, tasks, models and metrics")
    listing.add_argument(
        "section", nargs="?", choices=("specs", "tasks", "models", "kinds", "spaces", "metrics"),
        help="the table to print (default: specs, tasks, models and metrics)",
    )  # fmt: skip

    report = subparsers.add_parser("report", help="report on saved results, merging any shards")
    report.add_argument(
        "results", nargs="*", type=Path, default=[Path(DEFAULT_OUTPUT_DIRECTORY)], metavar="DIR",
        help=f"output directories, or their results.json (default: {DEFAULT_OUTPUT_DIRECTORY})",
    )  # fmt: skip
    report.add_argument(
        "--out", type=Path, metavar="DIR",
        help="output directory "
        f"(default: the input directory, or {DEFAULT_OUTPUT_DIRECTORY} if there are several)",
    )  # fmt: skip
    report.add_argument(
        "--task", action="append", metavar="PATTERN", help="include only the tasks that match"
    )
    figures = report.add_mutually_exclusive_group()
    figures.add_argument("--no-plots", action="store_true", help="write the tables only")
    figures.add_argument(
        "--vector", choices=("pdf", "svg"), help="also write each figure in this format"
    )

    compare = subparsers.add_parser(
        "compare",
        help="gate saved results against a baseline",
        epilog="Exit codes: 0 no regression, 1 regression, 2 invalid input, 3 undecided.",
    )
    compare.add_argument("old", type=Path, metavar="OLD", help="a baseline file, or saved results")
    compare.add_argument(
        "new", type=Path, metavar="NEW", help="an output directory, or its results.json"
    )
    compare.add_argument("--out", type=Path, metavar="FILE", help="also write the table to FILE")
    _add_flags(compare, ["require-time"])

    plan = subparsers.add_parser("plan", help="count a run's cases, fits and simulator calls")
    plan.add_argument("specs", nargs="*", metavar="SPEC", help=_SPECS_HELP)
    _add_flags(plan, ["seeds", "out", "baseline", "update", "resume"])
    plan.set_defaults(out=DEFAULT_OUTPUT_DIRECTORY)

    history = subparsers.add_parser("history", help="show each case over its baseline's commits")
    history.add_argument("baseline", type=Path, metavar="BASELINE", help="a file tracked by git")
    history.add_argument(
        "--case", default="*", metavar="PATTERN", help="include only the case ids that match"
    )
    history.add_argument(
        "--out", type=Path, default=Path(DEFAULT_OUTPUT_DIRECTORY), metavar="DIR",
        help=f"directory for history.md and its figures (default: {DEFAULT_OUTPUT_DIRECTORY})",
    )  # fmt: skip
    history.add_argument(
        "--no-plots", action="store_true", help="print the tables, and write no files"
    )
    return parser


def _add_flags(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **FLAGS[name])
