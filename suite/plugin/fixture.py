"""The `approx_fit` fixture: each call runs one case."""

from collections import Counter
from dataclasses import replace
from typing import Any

import pytest

from ...backends.interfaces import BackendName
from ...backends.models.coercion import to_model
from ...core.errors import SpecError
from ..api.case_result import CaseResult
from ..api.coercion import choose_backend, to_task
from ..cases import DEFAULT_SEED_COUNT, Case, CaseId, CaseSelection
from ..gate_config import Gate
from ..tasks.task import Task
from .case_executor import CaseExecutor
from .items import build_fixture_call, get_baseline_file_name


class ApproxFit:
    """The type of the `approx_fit` fixture. Each call is one case, in the tables and the gate.

    Examples
    --------
    >>> from approxbench import ApproxFit
    >>> def test_surrogate(approx_fit: ApproxFit):
    ...     assert approx_fit("runge", "rational").extrapolation_rmse < 1e-9
    """

    def __init__(self, item: pytest.Item, benchmark: Any) -> None:
        self._item, self._benchmark = item, benchmark
        self._executor = CaseExecutor.get_instance(item.config)
        self._call_counts: Counter[CaseId] = Counter()

    def __call__(
        self,
        task: Task | str,
        model: object,
        *,
        backend: BackendName | None = None,
        seeds: int = DEFAULT_SEED_COUNT,
        name: str | None = None,
        gate: Gate | None = None,
    ) -> CaseResult:
        """Fit a model on one backend, and fail or skip the test if the case fails or is skipped.

        Parameters
        ----------
        task, model, backend
            As for `fit`.
        seeds : int
            Number of runs in the result.
        name : str, optional
            The model's name in tables and baselines.
        gate : Gate, optional
            Limits and tolerances for this case.

        Returns
        -------
        CaseResult
        """
        __tracebackhide__ = True
        try:
            task, model = to_task(task), to_model(model)
            model = model.replace(name=name) if name else model
            call = build_fixture_call(self._item)
            case = Case(
                task,
                model,
                choose_backend(task, model, backend),
                CaseSelection(seeds=seeds).seeds,
                [gate] if gate else [],
                fixture_call=call,
                test_file=get_baseline_file_name(self._item.path, self._item.config),
            )
            if gate and not gate.matches(task.label, model.label, case.backend):
                raise SpecError(f"matches no case: this call runs {case.id}", "gate")
            self._call_counts[case.id] += 1
            case = replace(case, fixture_call=replace(call, call_number=self._call_counts[case.id]))
            self._executor.plan.add_cases([case], self._item.nodeid)
        except SpecError as error:
            raise error.with_traceback(None) from None
        return CaseResult(*self._executor.run_case(self._item, case, self._benchmark))
