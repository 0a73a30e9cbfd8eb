"""Predicting how many calls a run makes of each Python target, without making any."""

from collections import defaultdict
from math import inf

import numpy as np

from ...core.arrays import Array
from ...core.log_transform import from_log_scale
from ..tasks.budget_design import build_design
from ..tasks.function_source import FunctionSource
from ..tasks.python_target import PointKey, PythonTarget
from ..tasks.task import Task
from .cache import CallCache
from .calls import Point
from .simulation import get_simulator_key
from .verification import CacheVerifier


class CallCounter:
    """A counter of planned calls. Like a run, it counts each distinct point only once."""

    def __init__(self) -> None:
        self._seed_counts: dict[int, int] = {}  # seeds already counted, by `id(task.source)`
        self._evaluated_keys: defaultdict[object, set[PointKey]] = defaultdict(set)  # by simulator

    def count_new_calls(self, task: Task, seed_count: int) -> tuple[int, int]:
        """Return the number of calls at points not yet counted, and the number of cache checks."""
        source = task.source
        counted_seeds = self._seed_counts.get(id(source), 0)
        if (
            not (isinstance(source, FunctionSource) and isinstance(source.target, PythonTarget))
            or seed_count <= counted_seeds
        ):
            return 0, 0
        self._seed_counts[id(source)] = seed_count
        if not task.has_expensive_target:
            counted_calls = source.count_calls(counted_seeds) if counted_seeds else 0
            return source.count_calls(seed_count) - counted_calls, 0
        if source.budget:
            first_sets = all_sets = list(
                build_design(source.train, source.extrapolate, source.budget)
            )
        else:
            first_sets = source.sample_point_sets(0)
            all_sets = [
                *(x for seed in range(seed_count) for x in source.sample_point_sets(seed)),
                *source.list_probe_points(),
            ]
        evaluated_keys = self._evaluated_keys[get_simulator_key(task)]
        points = _index_points(source.target, all_sets, source)
        check_count = 0
        if task.cache:
            cache = CallCache(task.cache, source.target)
            cache.reload_rows()
            cache.align_points(points)
            if not evaluated_keys:  # a cache is verified once, on its first task's first points
                required_keys = _index_points(source.target, first_sets, source).keys()
                verifier = CacheVerifier(cache, source.target, lambda _: [], required_keys, inf)
                spare_calls = (source.budget or inf) - len(required_keys - cache.rows.keys())
                check_count = int(min(len(verifier.select_spot_check_keys()), spare_calls))
            evaluated_keys.update(cache.rows)
        call_count = len(points.keys() - evaluated_keys)
        evaluated_keys.update(points)
        return call_count, check_count


def _index_points(
    target: PythonTarget, point_sets: list[Array], source: FunctionSource
) -> dict[PointKey, Point]:
    return {
        target.make_point_key(point): point
        for point in from_log_scale(np.concatenate(point_sets), source.log_mask).tolist()
    }
