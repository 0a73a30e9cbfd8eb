"""`RunOptions`: the validated options of one run, from any front end."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ...backends.interfaces import Device
from ...backends.registry import require_device
from ...core.errors import SpecError
from ...core.settings import Config, NonNegativeInt, PositiveFloat, PositiveInt
from ...results.gate.baseline import MAX_SEED_COUNT

DEFAULT_TIMED_SEED_COUNT = 5

_PREREQUISITES = {
    "plots": "out",
    "update": "baseline",
    "prune": "baseline",
    "require_time": "baseline",
}


class RunOptions(Config):
    """The options of one run. `suite/flags.py` describes each."""

    seeds: Annotated[PositiveInt, Field(le=MAX_SEED_COUNT)] | None = None  # default: by case
    timed_seeds: Annotated[NonNegativeInt, Field(le=1_000_000)] = DEFAULT_TIMED_SEED_COUNT
    device: Device = "cpu"
    workers: Annotated[NonNegativeInt, Field(le=1024)] | None = None  # default: the usable cores
    timeout: Annotated[PositiveFloat, Field(le=1e6)] | None = None  # seconds for each run
    scheduler: str | None = None
    out: Annotated[Path, AfterValidator(Path.absolute)] | None = None
    plots: bool = False
    resume: bool = False
    baseline: Path | None = None
    update: bool = False
    prune: bool = False
    require_time: bool = False
    command: str = ""  # the command line that started the run, for messages

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.resume and not self.out:
            raise SpecError("needs out, the output directory of the run to resume", "resume")
        if self.timeout and self.workers == 0:
            raise SpecError("cannot be enforced with 0 workers", "timeout")
        if self.scheduler and self.workers is not None:
            raise SpecError(
                "does not apply with a scheduler; the cluster sets the count", "workers"
            )
        for option, prerequisite in _PREREQUISITES.items():
            if getattr(self, option) and not getattr(self, prerequisite):
                raise SpecError(f"needs --approx-{prerequisite}", option)
        if not self.scheduler:  # on a cluster, each job checks its own host
            require_device(self.device)
        return self
