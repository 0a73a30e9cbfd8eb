"""`fit`: fit one model in this process and return it."""

from dataclasses import replace

from ...backends.binding import OutputNames
from ...backends.fitting import fit_model
from ...backends.interfaces import BackendName, Device
from ...backends.models.coercion import to_model
from ...backends.registry import limit_to_one_thread, require_device
from ...backends.uncertainty.training_support import FailureRegion
from ...core.errors import SpecError
from ..cases import Case
from ..execution.options import RunOptions
from ..execution.run_plan import RunPlan
from ..execution.runner import Runner
from ..tasks.task import Task
from .coercion import choose_backend, to_task
from .fitted_model import FittedModel


def fit(
    task: Task | str,
    model: object,
    *,
    backend: BackendName | None = None,
    seed: int = 0,
    device: Device = "cpu",
) -> FittedModel:
    """Fit `model` to `task` in this process, as `run` does for one seed, and return it.

    Parameters
    ----------
    task : Task or str
        A string names a built-in task.
    model : Model, estimator or str
        A string names a built-in model.
    backend : {"sklearn", "torch", "keras", "python"}, optional
        By default the first that can run the model.
    seed : int
        Determines the samples, the noise and the training.
    device : {"cpu", "cuda"}
        Where a Torch network trains. The fitted model predicts on the CPU.

    Returns
    -------
    FittedModel

    Examples
    --------
    >>> from approxbench import fit
    >>> print(fit("runge", "rational").predict([0, 0.2]).round(6))
    [1.  0.5]
    """
    require_device(device, initialize=True)
    task, model = to_task(task), to_model(model)
    case = Case(task, model, choose_backend(task, model, backend))
    if case.skip_reason:
        raise SpecError(case.skip_reason)
    source = task.source
    training_calls = None
    if not source.is_self_contained:
        with Runner(RunPlan(RunOptions()), with_figure_data=False) as runner:
            training_calls = runner.collect_training_calls(task, seed)
    failure_region = None
    if training_calls:
        train, outputs, failed_inputs = training_calls
        request = replace(
            source.build_fit_request(case.backend, train, None, seed),
            output_names=OutputNames(tuple(filter(None, outputs))),
        )
        if len(failed_inputs):
            failure_region = FailureRegion(
                request.x, source.to_original_scale(failed_inputs), source.log_mask
            )
    else:
        samples = source.draw_samples(seed)
        outputs = source.outputs
        request = source.build_fit_request(case.backend, samples.train, samples.groups, seed)
    request = replace(request, device=device)
    model.load_code()  # first, so that the thread limit also covers the libraries that it imports
    with (
        limit_to_one_thread(model.get_worker_backend(case.backend)),
        fit_model(model, request) as outcome,
    ):
        return FittedModel(outcome.model, task, outputs, model, request, failure_region)
