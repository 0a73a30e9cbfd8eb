"""Writing the files of a report to an output directory."""

from pathlib import Path

from ..records import group_by_task
from ..storage.io import acquire_file_lock
from ..storage.output_directory import MANIFEST_FILE, OutputDirectory, build_prediction_path
from ..storage.result_set import ResultSet
from .csv_files import format_predictions_csv, format_runs_csv
from .document import Image
from .render import render_markdown
from .render_latex import render_latex_tables
from .sections import MAX_PLOTTED_TASKS, build_report_blocks


def write_report(
    results: ResultSet, directory: Path, *, plots: bool, vector: str | None = None
) -> None:
    """Write the tables, and with `plots` also figures, predictions and `report.html`.

    `vector` is "pdf" or "svg", an additional file format for each figure.
    """
    renderer = None
    if plots:
        from .figures.report_figures import FigureRenderer

        renderer = FigureRenderer(results.figure_data, vector)
    blocks = build_report_blocks(results, renderer)
    files: dict[str, str | bytes] = {
        "results.csv": format_runs_csv(results.records),
        "report.md": render_markdown(blocks),
    }
    if plots:
        from .render_html import render_html_page

        for image in (block for block in blocks if isinstance(block, Image)):
            files |= {image.path: image.png, **image.vector_files}
        tasks = group_by_task(results.records)
        files["report.html"] = render_html_page(blocks)
        files["tables.tex"] = render_latex_tables(blocks)
        files |= {
            build_prediction_path(cases[0].title, cases[0].task_fingerprint): text
            for cases in (tasks if len(tasks) <= MAX_PLOTTED_TASKS else ())
            if (text := format_predictions_csv(cases, results.figure_data))
        }
    OutputDirectory(directory).replace_report(files)


def save_results_and_report(
    results: ResultSet, directory: Path, *, plots: bool, vector: str | None = None
) -> None:
    """Save `results` and call `write_report`, holding the lock of `directory`."""
    with acquire_file_lock(directory / MANIFEST_FILE):
        OutputDirectory(directory).check_writable(plots=plots)
        OutputDirectory(directory).delete_gate_summary()
        OutputDirectory(directory).register_legacy_report()
        results.save(directory)  # first, so that an error in a figure cannot lose them
        write_report(results, directory, plots=plots, vector=vector)
