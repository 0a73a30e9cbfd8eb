"""Grouping the jobs of a case's untimed seeds into stacks, which train together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from math import ceil

from ..tasks.sources import Source
from .job import Job

# A stack is split among idle workers down to this size, below which its overhead dominates.
_MIN_SEED_COUNT = 8
_MAX_SEED_COUNTS = {"cpu": 64, "cuda": 1000}
_MAX_VALUE_COUNT = 10_000_000  # of a stack's training inputs, which a worker holds at once


def iter_stack_jobs(jobs: Sequence[Job], source: Source, worker_count: int) -> Iterator[Job]:
    """Yield stacks of equal size that cover `jobs`, whose task has the source `source`."""
    if not jobs:
        return
    max_size = min(
        max(ceil(len(jobs) / worker_count), _MIN_SEED_COUNT),
        _MAX_SEED_COUNTS[jobs[0].worker_key.device],
        max(_MAX_VALUE_COUNT // (source.sample_count * len(source.variables)), 1),
    )
    size = ceil(len(jobs) / ceil(len(jobs) / max_size))
    for first, *others in batched(jobs, size, strict=False):
        # A simulator's seeds each have their own source, which holds the results of their calls.
        sources = {
            job.seed: None
            if job.source is first.source or isinstance(job.source, str)
            else job.source
            for job in (first, *others)
        }
        yield replace(first, stack=sources)
