"""`Gate`: a `[[gate]]` table, which sets limits and tolerances for the cases that it matches."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ..core.errors import SpecError, format_suggestion
from ..core.labels import matches_name_pattern
from ..core.settings import Config, NonNegativeFloat, PositiveInt
from ..results.gate.baseline import MAX_SEED_COUNT, MIN_BASELINE_SEED_COUNT
from ..results.metrics.registry import METRICS
from ..results.records import CaseGate


def _convert_false_to_none(value: Any) -> Any:
    if value is True:
        raise SpecError("should be a fraction such as 0.1, or false to disable it; got true")
    return None if value is False else value


class Gate(Config):
    """Limits and tolerances for the cases that match. In a spec file, a `[[gate]]` table.

    Parameters
    ----------
    task : str
        Pattern for the task's name, with the wildcards `*` and `?`.
    model : str
        Pattern for the model's name.
    backend : str
        Pattern for the backend's name.
    output : str
        Pattern for the output's name, in a task with several outputs.
    at_most : dict
        For each metric, an upper limit on its median over the seeds.
    at_least : dict
        For each metric, a lower limit on its median over the seeds.
    tolerance : dict
        For each metric, the fraction by which it may regress from its baseline, or False to
        disable the comparison.
    seeds : int, optional
        Number of seeds that a baseline records and a gated run fits. At least 5; by default 20.

    Examples
    --------
    >>> from approxbench import Gate
    >>> Gate(model="poly*", at_least={"horizon": 2}).matches("runge", "polynomial", "sklearn")
    True
    """

    task: str = "*"
    model: str = "*"
    backend: str = "*"
    output: str = "*"
    at_most: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    at_least: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    tolerance: dict[
        str, Annotated[NonNegativeFloat | None, BeforeValidator(_convert_false_to_none)]
    ] = Field(default_factory=dict)
    seeds: Annotated[PositiveInt, Field(ge=MIN_BASELINE_SEED_COUNT, le=MAX_SEED_COUNT)] | None = (
        None
    )

    @model_validator(mode="after")
    def _validate_metrics(self) -> Self:
        for key in ("at_most", "at_least", "tolerance"):
            if unknown_metrics := getattr(self, key).keys() - METRICS:
                metric = min(unknown_metrics)
                raise SpecError(
                    f"is not a metric; {format_suggestion(metric, METRICS)}", f"{key}.{metric}"
                )
        if not (self.at_most or self.at_least or self.tolerance or self.seeds):
            raise SpecError("must set at least one of at_most, at_least, tolerance and seeds")
        return self

    def matches(self, task: str, model: str, backend: str) -> bool:
        """Return whether the gate applies to the case with these names."""
        pairs = ((task, self.task), (model, self.model), (backend, self.backend))
        return all(matches_name_pattern(name, pattern) for name, pattern in pairs)


def combine_gates(gates: Iterable[Gate], output: str | None = None) -> CaseGate:
    """Merge the gates that match `output`, or all of `gates` if it is None.

    The strictest limit applies. For a tolerance or `seeds`, the last gate that sets it wins.
    """
    combined = CaseGate()
    for gate in gates:
        if output is None or matches_name_pattern(output, gate.output):
            for metric, limit in gate.at_most.items():
                combined.at_most[metric] = min(limit, combined.at_most.get(metric, limit))
            for metric, limit in gate.at_least.items():
                combined.at_least[metric] = max(limit, combined.at_least.get(metric, limit))
            combined.tolerance |= gate.tolerance
            combined.seeds = gate.seeds or combined.seeds
    return combined
