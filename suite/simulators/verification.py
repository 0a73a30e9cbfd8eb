"""Verifying, with few calls, that a cache matches the simulator's current results."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import batched, chain, zip_longest
from random import SystemRandom

import numpy as np

from ...core.arrays import Array
from ...core.errors import FatalSpecError
from ..tasks.python_target import CallResult, PointKey, PythonTarget
from .cache import CallCache
from .calls import Point
from .noise_tests import has_shifted, is_outlier
from .rounding import get_rounding_error

_SPOT_CHECK_COUNT, _MAX_VALUE_CHECKS, _MAX_FAILURE_CHECKS = 5, 4, 3
# Checks in `train`, and as many outside. They miss a given 10% of a region with probability 0.002.
_FULL_CHECK_COUNT = 60
_BATCH_SIZE = 16
_MAX_DISCRETE_REPEATS = 100  # a discrete random output can repeat its value many times
_OUTLIER_COUNT = 3
_NUMBER_PATTERN = re.compile(r"-?[\d.]*\d(e[-+]?\d+)?")


class CacheVerifier:
    """A verifier that re-evaluates stored points and raises `FatalSpecError` for a stale cache.

    It prefers the points in `required_keys`, and makes at most `max_calls` calls through
    `call_points`.
    """

    def __init__(
        self,
        cache: CallCache,
        target: PythonTarget,
        call_points: Callable[[Sequence[Point]], list[CallResult]],
        required_keys: Collection[PointKey],
        max_calls: float,
    ) -> None:
        self._cache, self._target, self._required_keys = cache, target, required_keys
        self._call_points, self._remaining_call_count = call_points, max_calls
        self._results: defaultdict[PointKey, list[CallResult]] = defaultdict(list)
        self._noisy_outputs: set[int] = set()
        keys = list(cache.rows)
        SystemRandom().shuffle(keys)
        keys.sort(key=lambda key: key not in required_keys)
        self._successful_keys = [key for key in keys if cache.rows[key].values]
        # Grouped by the failure message without its numbers.
        self._failed_keys: defaultdict[str, list[PointKey]] = defaultdict(list)
        for key in (key for key in keys if key in required_keys and cache.rows[key].failure):
            self._failed_keys[_NUMBER_PATTERN.sub("", cache.rows[key].failure)].append(key)
        values = [cache.rows[key].values for key in self._successful_keys]
        self._output_stds = np.std(values, axis=0) if values else np.zeros(0)

    @property
    def is_noisy(self) -> bool:
        """Whether repeated calls at one point returned different values."""
        return bool(self._noisy_outputs)

    def run_spot_checks(self) -> None:
        """Call the function at the points from `select_spot_check_keys`."""
        self._sample_points(self.select_spot_check_keys())

    def select_spot_check_keys(self) -> list[PointKey]:
        """Return the keys of the extreme values, of random others, and of each kind of failure.

        Most changes to a function affect its minimum or its maximum.
        """
        failed_keys = [keys[0] for keys in self._failed_keys.values()][:_MAX_FAILURE_CHECKS]
        candidates = [
            key for key in self._successful_keys if key in self._required_keys
        ] or self._successful_keys[:1]
        by_value = sorted(candidates, key=lambda key: self._cache.rows[key].values)
        value_keys = dict.fromkeys([*by_value[:1], *by_value[-1:], *candidates[:_SPOT_CHECK_COUNT]])
        value_count = min(_MAX_VALUE_CHECKS, _SPOT_CHECK_COUNT - len(failed_keys))
        return [*list(value_keys)[:value_count], *failed_keys]

    def verify_spot_checks(self) -> None:
        """Verify the spot checks of unchanged code, and retry the failures that now succeed."""
        self._compare_values(is_changed=False)
        self._retry_failures(
            [
                key
                for keys in self._failed_keys.values()
                if self._get_values(keys[0])
                for key in keys
            ]
        )

    def verify_changed_code(self, is_in_train: Callable[[Array], Array]) -> bool:
        """Verify changed code on a larger sample. Return whether `max_calls` was sufficient."""
        failed_keys = list(chain.from_iterable(self._failed_keys.values()))
        keys_by_region: defaultdict[bool, list[PointKey]] = defaultdict(list)
        points = np.array([self._cache.rows[key].point for key in self._successful_keys])
        for key, is_inside in zip(
            self._successful_keys, is_in_train(points) if len(points) else (), strict=True
        ):
            keys_by_region[bool(is_inside)].append(key)
        samples = (keys[:_FULL_CHECK_COUNT] for keys in keys_by_region.values())
        selected_keys = [key for key in chain.from_iterable(zip_longest(*samples)) if key]
        selected_keys.sort(key=lambda key: key not in self._required_keys)
        self._compare_values(is_changed=True)
        reserved_calls = sum(key not in self._results for key in failed_keys)
        unchecked_keys = (key for key in selected_keys if key not in self._results)
        for batch in batched(unchecked_keys, _BATCH_SIZE, strict=False):
            available_calls = max(self._remaining_call_count - reserved_calls, 0)
            self._sample_points(batch[: int(min(available_calls, len(batch)))])
            self._compare_values(is_changed=True)
        self._retry_failures(failed_keys)
        return all(key in self._results for key in selected_keys)

    def _sample_points(self, keys: Sequence[PointKey]) -> None:
        keys = keys[: int(min(self._remaining_call_count, len(keys)))]
        self._remaining_call_count -= len(keys)
        results = self._call_points([self._cache.rows[key].point for key in keys]) if keys else []
        for key, result in zip(keys, results, strict=True):
            self._results[key].append(result)

    def _get_values(self, key: PointKey) -> list[dict[str, float]]:
        return [result.values for result in self._results.get(key, ()) if result.values]

    def _draw_values(self, key: PointKey, output_index: int, count: int) -> list[float]:
        """Return one output's new values at `key`, after up to `count` calls there in total."""
        self._sample_points([key] * (count - len(self._results.get(key, ()))))
        return [values[self._cache.outputs[output_index]] for values in self._get_values(key)]

    def _get_difference(self, key: PointKey, output_index: int) -> float:
        """Return new minus stored, or 0 within round-off and the rounding of the stored value."""
        stored, std = self._cache.rows[key].values[output_index], self._output_stds[output_index]
        difference = self._get_values(key)[0][self._cache.outputs[output_index]] - stored
        rounding_error = min(get_rounding_error(stored), 5e-4 * max(abs(stored), std))
        return (
            difference if abs(difference) > rounding_error + 1e-6 * std + 1e-9 * abs(stored) else 0
        )

    def _compare_values(self, *, is_changed: bool) -> None:
        sampled_keys = [key for key in self._results if self._cache.rows[key].values]
        failing_keys = [key for key in sampled_keys if not self._get_values(key)]
        if failing_keys and (is_changed or failing_keys == sampled_keys):
            self._reject_failure(failing_keys[0], is_changed=is_changed)
        sampled_keys = [key for key in sampled_keys if self._get_values(key)]
        for key in sampled_keys:
            try:
                self._cache.bind_outputs(self._get_values(key)[0])
            except FatalSpecError:
                raise self._make_stale_error(key) from None
        for output_index in range(len(self._output_stds)):
            differences = {key: self._get_difference(key, output_index) for key in sampled_keys}
            mismatched_keys = sorted(
                filter(differences.get, sampled_keys), key=lambda key: -abs(differences[key])
            )
            if not mismatched_keys:
                continue
            if output_index not in self._noisy_outputs and not self._is_random(
                mismatched_keys[0], output_index, default=not is_changed
            ):
                raise self._make_stale_error(mismatched_keys[0])
            self._noisy_outputs.add(output_index)
            min_difference = abs(differences[mismatched_keys[-1]])
            outlier_flags = (
                is_outlier(
                    self._cache.rows[key].values[output_index],
                    partial(self._draw_values, key, output_index),
                    min_difference,
                )
                for key in mismatched_keys[:_OUTLIER_COUNT]
            )
            if has_shifted(
                self._iter_differences(sampled_keys, output_index), len(sampled_keys)
            ) or (len(mismatched_keys) >= _OUTLIER_COUNT and all(outlier_flags)):
                raise self._make_stale_error(
                    mismatched_keys[0], ", a difference that exceeds its noise"
                )

    def _reject_failure(self, key: PointKey, *, is_changed: bool) -> None:
        """Retry a point whose cached call succeeded, and raise if the call fails again."""
        self._sample_points([key])
        if self._get_values(key):
            return
        if is_changed:
            raise self._make_stale_error(key)
        raise FatalSpecError(
            f"{self._cache.path} cannot be checked: every call failed: "
            f"{self._results[key][-1].failure}",
            "cache",
        )

    def _is_random(self, key: PointKey, output_index: int, *, default: bool) -> bool:
        """Return whether repeated calls at `key` differ, or `default` if no repeat succeeded."""
        first_value = self._draw_values(key, output_index, 1)[0]
        is_discrete = get_rounding_error(first_value) >= 1e-7 * abs(first_value)
        for count in range(2, _MAX_DISCRETE_REPEATS if is_discrete else 3):
            values = self._draw_values(key, output_index, count)
            if np.ptp(values) > 1e-9 * abs(first_value):
                return True
        return default and len(values) < 2

    def _iter_differences(
        self, sampled_keys: Sequence[PointKey], output_index: int
    ) -> Iterator[float]:
        for key in dict.fromkeys([*sampled_keys, *self._successful_keys]):
            if self._draw_values(key, output_index, 1):
                yield self._get_difference(key, output_index)
            elif not self._remaining_call_count:
                return

    def _retry_failures(self, keys: Sequence[PointKey]) -> None:
        for batch in batched(keys, _BATCH_SIZE, strict=False):
            self._sample_points([key for key in batch if key not in self._results])
            for key in batch:
                if values := self._get_values(key):
                    self._cache.add_result(self._cache.rows[key].point, CallResult(values[0]))

    def _make_stale_error(self, key: PointKey, reason: str = "") -> FatalSpecError:
        point = ", ".join(
            f"{name} = {value:.6g}"
            for name, value in zip(self._target.variables, self._cache.rows[key].point, strict=True)
        )
        old, new = (
            result.values.get("", result.values) if result.values else result.failure
            for result in (self._cache.get_result(key), self._results[key][-1])
        )
        return self._cache.make_stale_error(
            f"at {point} it holds {old}, and the function now gives {new}{reason}"
        )
