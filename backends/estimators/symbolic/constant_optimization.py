"""Fitting the constants of an expression, and rounding those that the data allow."""

from collections.abc import Iterator
from math import floor, log, log10, pi
from typing import NamedTuple

import numpy as np

from .compiled_expression import CompiledExpression
from .dataset import Dataset
from .expression_tree import (
    Factor,
    Sum,
    compute_complexity_penalty,
    compute_factor_penalty,
    compute_input_penalty,
    compute_power_penalty,
    is_simple_exponent,
)
from .linalg import compute_covariance_root, compute_row_dot_products
from .simplification import simplify_expression

# Equally round values must be this many standard errors apart, or one could be close by chance.
_MIN_ROUNDING_SEPARATION = 10
_MAX_ROUNDING_DISTANCE = 2.5  # in standard errors
# For each pass, how many parameters to freeze in each attempt. Freezing many at once is fast, and
# freezing one is safe where the linearization is inaccurate.
_FREEZE_SCHEDULE = ((99, 1), (99, 1), (99, 1), (1,), (1,))


class ScoredExpression(NamedTuple):
    """A fitted expression with its error and its `Dataset.score`."""

    expression: Sum
    sum_squared_error: float
    score: float


class ConstantOptimizer:
    """Fits expressions to `dataset`. `evaluation_cost` counts the work, in term evaluations."""

    def __init__(self, dataset: Dataset, tolerance: float) -> None:
        self.dataset, self._tolerance = dataset, tolerance
        self.evaluation_cost = 0.0

    def fit_constants(
        self, expression: Sum, max_evaluations: int, *, relax_exponents: bool = False
    ) -> ScoredExpression:
        """Simplify and fit `expression`. `relax_exponents` fits its simple exponents too."""
        if not (expression := simplify_expression(expression, self.dataset.is_positive)):
            return ScoredExpression(expression, np.inf, np.inf)
        compiled = CompiledExpression(expression, self.dataset)
        free_mask = compiled.compute_free_mask(relax_exponents=relax_exponents)
        count = compiled.fit(free_mask, max_evaluations, self._tolerance)
        self.evaluation_cost += (count + 3) * (4 + len(compiled.terms) + free_mask.sum() / 3)
        expression, error = compiled.to_expression(), compiled.sum_squared_error
        return ScoredExpression(expression, error, self.dataset.score(expression, error))

    def prune_and_round(
        self, fit: ScoredExpression, max_evaluations: int, *, round_coefficients: bool = False
    ) -> ScoredExpression:
        """Drop terms and round exponents, and optionally coefficients, while the score improves."""
        for max_counts in _FREEZE_SCHEDULE if fit.sum_squared_error < np.inf else ():
            for max_count in max_counts:
                compiled = CompiledExpression(fit.expression, self.dataset)
                if not (expression := _freeze_parameters(compiled, max_count, round_coefficients)):
                    return fit
                self.evaluation_cost += 8 * len(compiled.terms) if max_count == max_counts[0] else 0
                if (trial := self.fit_constants(expression, max_evaluations)).score < fit.score:
                    fit = trial
                    break
            else:
                break
        return fit


def _freeze_parameters(
    compiled: CompiledExpression, max_count: int, round_coefficients: bool
) -> Sum | None:
    """Greedily fix up to `max_count` parameters at round values, while the score should improve.

    The other parameters are updated from the linearized model, as in Optimal Brain Surgeon. Return
    None if no parameter was fixed.
    """
    dataset, parameters = compiled.dataset, compiled.parameters
    free_mask = compiled.compute_free_mask(relax_exponents=False)
    if not free_mask.any():
        return None
    indices = np.flatnonzero(free_mask)
    covariance_root = compute_covariance_root(compiled.compute_jacobian(free_mask))
    error = max(compiled.sum_squared_error, dataset.error_floor)
    remaining, frozen_indices = list(range(len(indices))), set[int]()
    while remaining and len(frozen_indices) < max_count:
        variances = compute_row_dot_products(covariance_root, covariance_root) + 1e-300
        options = []
        for i in remaining:
            value = float(parameters[indices[i]])
            std_error = (
                float(np.sqrt(variances[i] * error / dataset.effective_row_count))
                if round_coefficients
                else 0.0
            )
            for target, saving in _iter_rounding_targets(compiled, int(indices[i]), std_error):
                increase = (value - target) * (value - target) / variances[i]
                if saving > dataset.effective_row_count * log(1 + increase / error):
                    options.append((-increase / saving, i, target, increase))
        if not options:
            break
        _, i, target, increase = max(options)
        direction = covariance_root @ covariance_root[i] / variances[i]
        parameters[indices[remaining]] += direction[remaining] * (target - parameters[indices[i]])
        parameters[indices[i]] = target
        covariance_root = covariance_root - np.outer(direction, covariance_root[i])
        error += increase
        remaining.remove(i)
        frozen_indices.add(indices[i])
        if not np.isfinite(parameters).all():
            return None
    return compiled.to_expression(frozen_indices) if frozen_indices else None


def _iter_rounding_targets(
    compiled: CompiledExpression, index: int, std_error: float
) -> Iterator[tuple[float, float]]:
    """Yield round values for parameter `index`, each with the complexity penalty that it saves."""
    value, penalty = float(compiled.parameters[index]), compiled.dataset.parameter_penalty
    term_count, input_count = compiled.exponents.shape
    if index < term_count:
        if compiled.nodes[0].term_slice.stop > 1 or index:  # the root's only term must remain
            yield 0.0, compute_complexity_penalty((compiled.terms[index],), penalty)
        if (target := _find_round_value(value, std_error)) is not None:
            yield target, penalty - 2
        return
    thirds = [round(3 * value) / 3] if std_error else []
    for target in {float(round(value)), round(2 * value) / 2, *thirds}:
        if index >= term_count + len(compiled.nodes):
            saving = compute_input_penalty(value, input_count, penalty) - compute_input_penalty(
                target, input_count, penalty
            )
        elif target:
            saving = compute_power_penalty(value, penalty) - compute_power_penalty(target, penalty)
        else:  # a power of zero removes the whole factor
            _, terms, function, _ = compiled.nodes[index - term_count]
            saving = compute_factor_penalty(Factor(function, tuple(compiled.terms[terms])), penalty)
        if saving > 0 and is_simple_exponent(target):
            yield target, saving


def _find_round_value(value: float, std_error: float) -> float | None:
    """Return the shortest decimal or multiple of pi near `value`, unless it could be by chance."""
    if not (value and std_error):
        return None
    magnitude = 10.0 ** floor(log10(abs(value)))
    for digits in range(6):
        grids = [(1, magnitude / 10**digits), *([(pi, 0.5 / 4**digits)] if digits < 2 else [])]
        for unit, step in grids:
            target = unit * float(f"{round(value / unit / step) * step:.12g}")
            min_step = _MIN_ROUNDING_SEPARATION * std_error * 4**digits * (1 if unit == 1 else 10)
            if (
                target
                and unit * step > min_step
                and abs(target - value) < _MAX_ROUNDING_DISTANCE * std_error
            ):
                return target
    return None
