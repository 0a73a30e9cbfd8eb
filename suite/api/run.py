"""`run`: fit every model to every task over several seeds."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from ...backends.interfaces import BackendName, Device
from ...core.errors import SpecError
from ...results.environment import describe_environment
from ...results.storage.output_directory import OutputDirectory
from ...results.storage.result_set import ResultSet
from ..cases import DEFAULT_MODELS, DEFAULT_SEED_COUNT, Case, CaseSelection
from ..execution.options import DEFAULT_TIMED_SEED_COUNT, RunOptions
from ..execution.run_plan import RunPlan
from ..execution.runner import Runner
from ..execution.taylor_references import build_taylor_records
from ..tasks.task import Task
from .coercion import infer_sweeps, to_models, to_tasks
from .comparison import Comparison


def run(
    tasks: Task | str | Iterable[Task | str],
    models: object = DEFAULT_MODELS,
    *,
    backends: BackendName | Sequence[BackendName] | None = None,
    seeds: int = DEFAULT_SEED_COUNT,
    timed_seeds: int = DEFAULT_TIMED_SEED_COUNT,
    device: Device = "cpu",
    workers: int | None = None,
    timeout: float | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    progress: bool = True,
) -> Comparison:
    """Fit every model to every task, over several seeds, and compare them.

    A case that fails gets a table row with its status, and emits a warning with its traceback.
    Tasks or models of one family that differ in one or two settings count as a sweep.

    Parameters
    ----------
    tasks : Task or str, or a list or dict of those
        A string names a built-in task, and a dict's keys name its values.
    models : Model, estimator or str, or a list or dict of those
        A string names a built-in model, and a dict's keys name its values.
    backends : str or list of str, optional
        A subset of "sklearn", "torch" and "keras". By default, all that a model supports.
    seeds : int
        The number of runs of each case.
    timed_seeds : int
        How many seeds of a case are fitted alone, and so timed. A Torch network's other seeds
        train together, which is faster, and have no times. 0 times none.
    device : {"cpu", "cuda"}
        Where Torch networks train. Other models always use the CPU.
    workers : int, optional
        The number of concurrent fits; by default the usable cores, or 1 on a GPU. 0 fits in this
        process.
    timeout : float, optional
        The timeout of each run, in seconds.
    out : path, optional
        A directory to save the results and tables in.
    resume : bool
        Reuse the finished runs in `out`.
    scheduler : str, optional
        The address of a Dask cluster to fit on.
    progress : bool
        Show a progress bar.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from approxbench import run
    >>> comparison = run("runge", ["poly", "rational"], seeds=2, workers=0, progress=False)
    >>> comparison.case(model="rational").extrapolation_rmse < 1e-9
    True
    """
    selection = CaseSelection(seeds=seeds, backends=backends)
    options = RunOptions(
        timed_seeds=timed_seeds,
        device=device,
        workers=workers,
        timeout=timeout,
        out=out,
        resume=resume,
        scheduler=scheduler,
    )
    task_list, model_list = to_tasks(tasks), to_models(models)
    swept_models = list(zip(model_list, infer_sweeps(model_list), strict=True))
    cases = [
        Case(task, model, backend, selection.seeds, task_sweep=task_sweep, model_sweep=model_sweep)
        for task, task_sweep in zip(task_list, infer_sweeps(task_list), strict=True)
        for model, model_sweep in swept_models
        for backend in selection.select_backends(model)
    ]
    if not cases:
        raise SpecError(
            f"run needs a task, and a model that runs on backends={backends!r}; "
            f"got {len(task_list)} task(s) and {len(model_list)} model(s)"
        )
    plan = RunPlan(options)
    plan.add_cases(cases, "run()")
    if options.out:
        plan.require_separate_inputs(cases)
        OutputDirectory(options.out).check_writable(plots=False)
        OutputDirectory(options.out).mark_previous_run_outdated()
    return execute_plan(plan, progress=progress)


def execute_plan(plan: RunPlan, *, progress: bool) -> Comparison:
    """Run every case of `plan`, and save the results if it has an output directory."""
    cases = plan.cases
    with (
        tqdm(
            total=sum(map(plan.count_seeds, cases)), unit="fit", disable=not progress
        ) as progress_bar,
        Runner(plan, with_figure_data=True, on_run=progress_bar.update) as runner,
    ):
        for case in cases:
            runner.submit_case(case)
        records = [record for case in cases for record in runner.run_case(case)]
        progress_bar.total = progress_bar.n  # a failed case's later seeds were never fitted
    tasks = {case.task.label: case.task for case in cases}.values()
    references = [
        record for task in tasks for record in build_taylor_records(task, runner.figure_data)
    ]
    comparison = Comparison(
        ResultSet(describe_environment(), records, references, runner.figure_data)
    )
    if plan.options.out:
        comparison.save(plan.options.out, plots=False)
    for record in {record.reason: record for record in records if record.failed}.values():
        warnings.warn(f"{record.id}: {record.status}, {record.reason}", stacklevel=3)
    return comparison
