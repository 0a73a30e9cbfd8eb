"""Remove the timings from a baseline, so that it gates only accuracy."""

import sys
from pathlib import Path

from approxbench.results.gate.baseline import load_baseline, update_baseline

path = Path(sys.argv[1])
entries = load_baseline(path)
untimed_entries = {key: entry.model_copy(update={"times": {}}) for key, entry in entries.items()}
update_baseline(path, untimed_entries, drop=entries)
