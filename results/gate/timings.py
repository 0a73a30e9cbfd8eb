"""Pairing of old and new timings by seed, corrected for machine speed and load."""

from dataclasses import dataclass
from operator import attrgetter
from statistics import median

import numpy as np

from ...core.arrays import Array
from .baseline import BaselineEntry, BaselineTimings

RESOLUTION_SECONDS = 0.002  # cache effects and clock error can add this much to every fit

_LOAD_EXPONENT, _MAX_LOAD_ALLOWANCE = 0.25, 1.12


@dataclass(frozen=True)
class Timing:
    """The measurements of one time metric on one seed, in seconds."""

    wall: float
    cpu: float | None
    waiting: float | None
    calibration: float

    @property
    def uncontended_wall(self) -> float:
        """The wall time, excluding any time known to be spent in the CPU run queue."""
        if self.cpu is None or self.waiting is None:
            return self.wall
        return min(self.wall, self.cpu + self.waiting)


def match_timings_by_seed(
    old: BaselineEntry, new: BaselineEntry, key: str
) -> list[tuple[Timing, Timing]]:
    """Return the (old, new) timings of metric `key` for each CPU model and seed that both have."""
    pairs = []
    for cpu, timings in new.times.items():
        old_by_seed = _index_timings_by_seed(old.get_timings(cpu), key)
        pairs += [
            (old_by_seed[seed], timing)
            for seed, timing in _index_timings_by_seed(timings, key).items()
            if seed in old_by_seed
        ]
    return pairs


def list_unpaired_seconds(old: BaselineEntry, new: BaselineEntry, key: str) -> list[float]:
    """Return the comparable seconds of metric `key` for the seeds that only `new` timed."""
    seconds = []
    for cpu, timings in new.times.items():
        if old_by_seed := _index_timings_by_seed(old.get_timings(cpu), key):
            by_calibration = sorted(old_by_seed.values(), key=attrgetter("calibration"))
            seconds += [
                compute_comparable_seconds(by_calibration[len(by_calibration) // 2], timing)[1]
                for seed, timing in _index_timings_by_seed(timings, key).items()
                if seed not in old_by_seed
            ]
    return seconds


def compute_comparable_seconds(old: Timing, new: Timing) -> tuple[float, float]:
    """Return both times without CPU contention, scaled to the machine speed of `old`."""
    speed_ratio = old.calibration / new.calibration
    if old.cpu is None or new.cpu is None:  # format 1 stored only wall times
        return old.uncontended_wall, new.uncontended_wall * speed_ratio
    if old.waiting is None or new.waiting is None:
        return old.cpu, new.cpu * speed_ratio
    return old.cpu + old.waiting, new.cpu * speed_ratio + new.waiting


def estimate_load_allowance(pairs: list[tuple[Timing, Timing]], comparable_seconds: Array) -> float:
    """Return the factor by which extra load on the machine may have inflated the comparable times.

    Other processes evict a framework's code and data from the CPU caches, which costs a fit more
    CPU time than it costs the small calibration workload. The load is measured as the part of the
    wall time ratio that is absent from `comparable_seconds`, of shape (2, len(pairs)).
    """
    old_wall, new_wall = np.array([[old.wall, new.wall] for old, new in pairs]).T.clip(1e-6)
    old_comparable, new_comparable = comparable_seconds
    load = np.median((new_wall / old_wall) / (new_comparable / old_comparable))
    return float(np.clip(load**_LOAD_EXPONENT, 1, _MAX_LOAD_ALLOWANCE))


def compute_unexplained_slowdown(pairs: list[tuple[Timing, Timing]]) -> float:
    """Return the median wall time ratio of the `pairs` whose waiting time was not measured.

    Return 1 unless those pairs are the majority.
    """
    wall_ratios = [
        max(new.wall, RESOLUTION_SECONDS) / max(old.wall, RESOLUTION_SECONDS)
        for old, new in pairs
        if old.cpu is not None and None in (old.waiting, new.waiting)
    ]
    return median(wall_ratios) if 2 * len(wall_ratios) > len(pairs) else 1.0


def _index_timings_by_seed(timings: BaselineTimings | None, key: str) -> dict[int, Timing]:
    if not timings or key not in timings.wall:
        return {}
    missing = [None] * len(timings.seeds)
    columns = timings.wall[key], timings.cpu.get(key, missing), timings.waiting.get(key, missing)
    rows = zip(timings.seeds, *columns, timings.calibration_seconds, strict=True)
    return {
        seed: Timing(wall, cpu, waiting, calibration)
        for seed, wall, cpu, waiting, calibration in rows
        if wall is not None
    }
