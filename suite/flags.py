"""Options that pytest takes as `--approx-NAME`, and `approxbench run` also as `--NAME`."""

from typing import Any

DEFAULT_OUTPUT_DIRECTORY = "approx-report"

# Keyword arguments of argparse's `add_argument`. A flag takes a value if it has a `metavar`.
FLAGS: dict[str, dict[str, Any]] = {
    "seeds": {"metavar": "N", "help": "number of seeds for each case"},
    "timed-seeds": {
        "metavar": "N",
        "help": "number of seeds that are fitted alone, and so timed; the rest may train together "
        "(default: 5; 0 times none)",
    },
    "device": {"metavar": "NAME", "help": "where Torch networks train: cpu (default) or cuda"},
    "workers": {
        "metavar": "N",
        "help": "number of concurrent fits (default: the usable cores; 0 fits in this process)",
    },
    "timeout": {"metavar": "SECONDS", "help": "timeout for each run, excluding worker startup"},
    "out": {"metavar": "DIR", "help": "write results.json, results.csv and report.md to DIR"},
    "plots": {
        "action": "store_true",
        "help": "also write figures, predictions, report.html and tables.tex",
    },
    "baseline": {"metavar": "FILE", "help": "fail the cases that regress from this baseline"},
    "update": {"action": "store_true", "help": "write the baseline instead of gating against it"},
    "prune": {
        "action": "store_true",
        "help": "remove baseline entries whose file or case no longer exists",
    },
    "require-time": {
        "action": "store_true",
        "help": "fail a case whose time cannot be compared with the baseline on this CPU",
    },
    "resume": {"action": "store_true", "help": "reuse the finished runs in the output directory"},
    "scheduler": {"metavar": "ADDRESS", "help": "fit on the Dask cluster with this scheduler"},
}
