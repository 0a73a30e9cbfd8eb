"""`RunPlan`: which cases a run has, and which fits and simulator calls each needs.

pytest and `run` execute a plan through a `Runner`, and `approxbench plan` displays one.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...backends.uncertainty.calibration_residuals import count_refits
from ...core.arrays import Points
from ...results.gate.policy import GatePolicy
from ...results.storage.output_directory import OutputDirectory
from ..cases import Case, NameRegistry
from ..simulators.call_counter import CallCounter
from ..tasks.function_source import FunctionSource
from ..tasks.sources import Source
from .checkpoint_store import CheckpointStore
from .options import RunOptions

# Above this, splitting the rows is slow, so every seed is assumed to have the folds of seed 0.
_MAX_PER_SEED_SAMPLES = 5000


class CaseCost(NamedTuple):
    """The work that one case adds to a run in which no fit fails."""

    case: Case
    fit_count: int
    restored_count: int  # runs that are read from checkpoints, and not fitted
    call_count: int  # points of a Python target that no cache or earlier case has evaluated
    check_count: int  # calls that verify the cache of an unchanged simulator


class RunPlan:
    """A run's cases, with the options, baseline and checkpoints that decide their seeds."""

    def __init__(self, options: RunOptions) -> None:
        """Load the baseline, and raise `ResultsError` if it cannot be used. Nothing is written."""
        self.options = options
        self.policy = GatePolicy(
            options.baseline, options.command, options.update, options.prune, options.require_time
        )
        resume = options.resume and not options.update  # a baseline needs every seed timed now
        self.checkpoints = CheckpointStore(options.out, resume=resume) if options.out else None
        self._name_registry = NameRegistry()
        self._cases: dict[str, Case] = {}

    @property
    def cases(self) -> list[Case]:
        """One case for each id. Where two specs share an id, the one with more seeds."""
        return list(self._cases.values())

    def add_cases(self, cases: Iterable[Case], origin: str) -> None:
        """Add cases from `origin`. Raise `SpecError` if a name already has another definition."""
        for case in cases:
            self._name_registry.register_case(case, origin)
            existing = self._cases.setdefault(str(case.id), case)
            if existing is not case and self.count_seeds(case) > self.count_seeds(existing):
                self._cases[str(case.id)] = case

    def require_separate_inputs(self, cases: Iterable[Case]) -> None:
        """Raise `ResultsError` if the run would overwrite a file that one of `cases` reads."""
        if self.options.out and (files := {file for case in cases for file in case.input_files}):
            OutputDirectory(self.options.out).check_no_input_overlap(files)

    def count_requested_seeds(self, case: Case) -> int:
        """Return the seed count that the user asked for, which a gate does not change."""
        return self.options.seeds or case.seed_count

    def count_seeds(self, case: Case) -> int:
        """Return how many runs the case's record needs, whether they are fitted or restored."""
        if case.skip_reason:
            return 0
        if case.needs_one_run:
            return 1
        return self.policy.count_seeds_to_fit(
            str(case.id), case.gate, self.count_requested_seeds(case)
        )

    def has_baseline_task(self, case: Case) -> bool:
        """Return whether the baseline holds the case's task, with any model."""
        target = case.task.to_config().get("target")
        id_pattern = re.compile(rf"(^|::){re.escape(case.task.label)}[/\[]")  # in any test
        # A task's name may contain "/", so the stored id alone does not identify the task.
        return any(
            entry.task_settings.get("target") == target and id_pattern.search(stored_id)
            for stored_id, entry in self.policy.baseline.items()
        )

    def compute_costs(self) -> Iterator[CaseCost]:
        """Yield each case's cost, without a fit or a simulator call."""
        call_counter = CallCounter()
        for case in self.cases:
            seed_count, fit_count = self.count_seeds(case), len(self._list_pending_seeds(case))
            call_counts = call_counter.count_new_calls(case.task, seed_count)
            yield CaseCost(case, fit_count, seed_count - fit_count, *call_counts)

    def iter_refit_counts(self) -> Iterator[int]:
        """Yield the number of refits of each case that computes prediction intervals."""
        counts: dict[tuple[int, int], int] = {}  # per fit, by source id and seed
        for case in self.cases:
            source, tags = case.task.source, case.model.tags
            if not case.task.interval or tags.is_trained:
                continue
            seeds = self._list_pending_seeds(case)
            if source.sample_count > _MAX_PER_SEED_SAMPLES:
                seeds = [0] * len(seeds)
            for seed in seeds:
                if (id(source), seed) not in counts:
                    counts[id(source), seed] = _count_refits_per_fit(source, seed)
            fits_per_seed = 1 if tags.multi_output else len(source.outputs)
            yield fits_per_seed * sum(counts[id(source), seed] for seed in seeds)

    def _list_pending_seeds(self, case: Case) -> list[int]:
        """Return the case's seeds that have no usable checkpoint."""
        return [
            seed
            for seed in range(self.count_seeds(case))
            if not (self.checkpoints and self.checkpoints.read_runs(case, seed))
        ]


def _count_refits_per_fit(source: Source, seed: int) -> int:
    """Count the folds of `seed`. They depend on the inputs alone, so no target is evaluated."""
    if isinstance(source, FunctionSource):
        x, groups = source.sample_point_sets(seed)[0], None
    else:
        samples = source.draw_samples(seed)
        x, groups = samples.train.x, samples.groups
    request = source.build_fit_request("python", Points(x, np.zeros(len(x))), groups, seed)
    return count_refits(request)
