"""Write the pages of `results/`, and the catalogue's heat map, from each spec's output directory.

Usage: publish_leaderboard.py DIRECTORY, which has a subdirectory named after each spec.
"""

import sys
from pathlib import Path

from approxbench import Comparison

ROOT = Path(__file__).parents[1]
PAGES = {"catalogue": "leaderboard.md", "engineering": "engineering.md", "feynman": "feynman.md"}

for spec, name in PAGES.items():
    comparison = Comparison.load(Path(sys.argv[1], spec))
    seed_count = max(len(case.runs) for case in comparison)
    parts = [
        f"# Results of `{spec}`",
        f"`make leaderboard` writes this page from `approxbench run {spec} --seeds {seed_count}`. "
        "The hardware is in\n[measured figures](../docs/figures.md), and "
        "[metrics](../docs/metrics.md) explains the columns.",
        comparison.leaderboard(),
        comparison.models_by_tasks().strip(),
    ]
    if spec == "catalogue":
        heat_map = comparison.plot_leaderboard("extrapolation")
        (ROOT / "docs" / "images" / "leaderboard.png").write_bytes(heat_map.render_png())
        parts += [
            "![Extrapolation error of each model on each task](../docs/images/leaderboard.png)",
            comparison.to_markdown().partition("## Leaderboard")[0].strip(),
        ]
    (ROOT / "results" / name).write_text("\n\n".join(parts) + "\n", encoding="utf-8")
