"""Parsing a hyperparameter search space, and sampling candidates from it."""

from collections.abc import Iterator, Mapping, Set
from math import floor, prod
from typing import Any, Self

import numpy as np
from pydantic import StrictInt, model_validator

from ...core.errors import SpecError, prefix_error_key
from ...core.settings import Config, Number, RawConfig

SearchSpace = dict[str, Any]  # for each key: a list, the keys of a `Range`, or a SciPy distribution


class Range(Config):
    """The bounds of a uniform distribution, or of a log-uniform one if `log` is true."""

    low: StrictInt | Number
    high: StrictInt | Number
    log: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise SpecError(f"should be above low={self.low}; got {self.high}", "high")
        if self.log and self.low <= 0:
            raise SpecError(f"should be above zero when log is true; got {self.low}", "low")
        return self


def parse_search_space(raw_space: Mapping[str, Any]) -> SearchSpace:
    """Validate `raw_space`, flatten its `params` table, and convert each sequence to a list."""
    space: SearchSpace = {}
    for key, values in raw_space.items():
        with prefix_error_key(key):
            if key == "params" and isinstance(values, Mapping):
                space |= {
                    f"params.{name}": domain for name, domain in parse_search_space(values).items()
                }
            elif isinstance(values, Mapping):
                space[key] = dict(Range(**values))
            elif hasattr(values, "rvs"):
                space[key] = values
            elif isinstance(values, list | tuple | range | np.ndarray) and len(values):
                space[key] = [_to_python_scalar(value) for value in values]
            else:
                raise SpecError(
                    f"should be a list of values, or {{ low = 1, high = 9 }}; got {values!r:.80}"
                )
    return space


def list_boundary_values(values: Any) -> list[Any]:
    """Return the values to validate: a range's bounds, a whole list, or one random sample."""
    if isinstance(values, dict):
        return [values["low"], values["high"]]
    return values if isinstance(values, list) else [_to_python_scalar(values.rvs(random_state=0))]


def sample_candidates(
    space: SearchSpace, integer_keys: Set[str], trial_count: int, seed: int
) -> Iterator[RawConfig]:
    """Yield up to `trial_count` distinct candidates. The ranges of `integer_keys` give integers."""
    from scipy.stats import loguniform, uniform
    from sklearn.model_selection import ParameterSampler

    distributions = dict(space)
    for key, values in space.items():
        if isinstance(values, dict):
            # Integers are rounded down, so their upper bound is one higher.
            low, high = values["low"], values["high"] + (key in integer_keys)
            distributions[key] = (
                loguniform(low, high) if values["log"] else uniform(low, high - low)
            )
    draw_count = 10 * trial_count  # oversampled, since duplicates are discarded
    if all(isinstance(values, list) for values in space.values()):
        draw_count = min(trial_count, prod(map(len, space.values())))
    visited: set[str] = set()
    for sample in ParameterSampler(distributions, draw_count, random_state=seed):
        candidate = {
            key: floor(sample[key]) if key in integer_keys else _to_python_scalar(sample[key])
            for key in space
        }
        if repr(candidate) not in visited:
            visited.add(repr(candidate))
            yield candidate
        if len(visited) == trial_count:
            return


def _to_python_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
