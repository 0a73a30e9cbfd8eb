"""Initial expressions from linear least squares: power laws, and functions of sparse sums."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from ....core.arrays import Array
from .candidate_library import CandidateLibrary, CandidateSet
from .dataset import Dataset
from .expression_tree import Factor, Sum, Term
from .linalg import (
    compute_covariance_root,
    compute_row_dot_products,
    replace_non_finite,
    solve_scaled_least_squares,
)

_MAX_TERMS, _MAX_INEXACT_TERMS = 22, 5
_MAX_RATIONAL_TERMS = 10  # in the numerator and the denominator together
_EFFECTIVE_ROW_COUNT = 30  # the sample size that backward elimination's criterion assumes


def generate_initial_expressions(dataset: Dataset, library: CandidateLibrary) -> Iterator[Sum]:
    """Yield the minimal expressions that the search starts from, the power law first."""
    yield from ((term,) for term in _iter_power_terms(dataset))
    constant = Term(float(dataset.y.mean()) or 1.0, library.zero_powers)
    yield (constant,)
    # The same constant as c*exp(1) and c/1, so that mutations can extend the inner sum.
    yield (constant.multiply_by(1 / np.e, None, Factor("exp", (library.unit_term,))),)
    yield (constant.multiply_by(1, None, Factor("", (library.unit_term,), -1.0)),)
    if np.abs(dataset.y).max() <= np.pi / 2:
        for term in _iter_power_terms(replace(dataset, y=np.sin(dataset.y))):
            yield (Term(1.0, library.zero_powers, (Factor("arcsin", (term,)),), is_fixed=True),)


def _iter_power_terms(dataset: Dataset) -> Iterator[Term]:
    """Yield the fitted power law with its real, half-integer and integer exponents."""
    exponents = dataset.power_law_exponents
    for powers in (exponents, _extract_half_integer_powers(exponents), np.round(exponents) + 0.0):
        coefficients = solve_scaled_least_squares(
            dataset.evaluate_monomials(powers[None]) * dataset.weights, dataset.y * dataset.weights
        )
        yield Term(float(coefficients[0]), tuple(powers.tolist()))


def _extract_half_integer_powers(powers: Array) -> Array:
    """Round the `powers` that are near a multiple of 1/2, and set the others to 0.

    The inputs that remain are likely to be factors of the whole expression.
    """
    rounded = np.round(2 * powers) / 2
    return np.asarray(np.where(np.abs(rounded - powers) < 0.08, rounded, 0) + 0.0)


def generate_linearized_expressions(dataset: Dataset, library: CandidateLibrary) -> Iterator[Sum]:
    """Yield expressions `monomial * f(sum of monomials)`, fitted linearly by inverting `f`."""
    halves = _extract_half_integer_powers(dataset.power_law_exponents)
    prefactors = 0 * halves, halves, halves * (halves % 1 == 0)
    for prefactor in dict.fromkeys(tuple(powers.tolist()) for powers in prefactors):
        scale = dataset.evaluate_monomials(np.array([prefactor]))[0]
        y, weights = dataset.y / scale, dataset.weights * scale
        sign, magnitude = float(np.sign(np.median(y))) or 1.0, np.abs(y) + 1e-300
        has_one_sign = np.mean(sign * y < -0.1 * magnitude.mean()) < 0.02
        for power in (1.0, -1.0, 0.5, -0.5) if has_one_sign else (1.0, -1.0):
            target = y**power if abs(power) == 1 else magnitude ** (1 / power)
            terms, _ = _fit_sparse_sum(dataset, library, target, weights * y / target * power)
            outer = Term(1.0 if abs(power) == 1 else sign, prefactor, (Factor("", terms, power),))
            yield (
                tuple(term.multiply_by(1, prefactor) for term in terms) if power == 1 else (outer,)
            )
            if power > 0 and (
                ratio := _fit_exact_rational(dataset, library, target, weights * y / target)
            ):
                yield (outer._replace(factors=(Factor("", ratio, power),)),)
        if has_one_sign and not any(prefactor):
            powers = np.zeros(len(prefactor))
            terms, powers[dataset.free_exponent_mask] = _fit_sparse_sum(
                dataset, library, np.log(magnitude), weights * magnitude, dataset.free_exponent_mask
            )
            yield (Term(sign, tuple(powers.tolist()), (Factor("exp", terms),)),)


def _fit_sparse_sum(
    dataset: Dataset, library: CandidateLibrary, target: Array, weights: Array, log_mask: Any = ()
) -> tuple[Sum, Array]:
    """Fit `target` by a few monomials, plus the logarithms of the inputs in `log_mask`.

    Return the sum of the monomials, and the coefficients of the logarithms.
    """
    weights = replace_non_finite(weights)
    target = replace_non_finite(target * weights)
    log_columns = dataset.log_abs_x[np.flatnonzero(log_mask)] * weights

    def build_columns(indices: list[int]) -> Array:
        return replace_non_finite(
            np.vstack([library.monomials.values[indices] * weights, log_columns])
        )

    # Greedy selection mistakes a low-degree polynomial for high powers, so try a quadratic first.
    selected = library.get_polynomial_indices(2)
    if (
        len(selected) > len(target) / 3
        or _compute_sum_squared_error(build_columns(selected), target) > dataset.exact_fit_threshold
    ):
        selected = _run_forward_selection(dataset, library.monomials, target, weights, log_columns)
    selected = _run_backward_elimination(
        dataset, library.monomials, selected, build_columns(selected), target
    )
    coefficients, log_coefficients = np.split(
        solve_scaled_least_squares(build_columns(selected), target), [len(selected)]
    )
    powers = (tuple(library.monomials.build_candidate(index).tolist()) for index in selected)
    return tuple(map(Term, coefficients.tolist(), powers, strict=True)), log_coefficients


def _fit_exact_rational(
    dataset: Dataset, library: CandidateLibrary, target: Array, weights: Array
) -> Sum:
    """Return p/q for low-degree polynomials with `p - target * q = 0`, or () if there are none."""
    monomials = library.monomials
    bases = map(library.get_polynomial_indices, range(4 if library.input_count > 1 else 6, 0, -1))
    indices = next((basis for basis in bases if len(basis) <= len(target) / 3), [])
    values = monomials.values[indices]
    columns = replace_non_finite(np.vstack([values, -target * values]) * weights)
    norms = np.linalg.norm(columns, axis=1)
    if not (indices and norms.all()):
        return ()
    _, s, vt = np.linalg.svd(columns.T / norms, full_matrices=False)
    # Each common factor of p and q adds a null vector. Eliminating the most complex terms first
    # leaves the ratio in lowest terms.
    null_space, is_kept = vt[s < 1e-13], np.ones(len(columns), bool)
    for index in np.argsort(-np.tile(monomials.penalties[indices], 2), kind="stable"):
        if len(null_space) > 1 and np.abs(null_space[:, index]).max() > 1e-6:
            null_space = linalg.null_space(null_space[None, :, index]).T @ null_space
            is_kept[index] = False
    if len(null_space) != 1:
        return ()
    is_kept &= np.abs(null_space[0]) > 1e-7
    numerator, denominator = (
        tuple(
            Term(coefficient, tuple(monomials.build_candidate(index).tolist()))
            for coefficient, index in zip(coefficients, indices, strict=True)
            if coefficient
        )
        for coefficients in np.reshape(null_space[0] * is_kept / norms, (2, -1)).tolist()
    )
    ratio = library.unit_term.multiply_by(
        1, None, Factor("", numerator), Factor("", denominator, -1.0)
    )
    return (ratio,) if denominator and is_kept.sum() <= _MAX_RATIONAL_TERMS else ()


def _compute_sum_squared_error(columns: Array, target: Array) -> float:
    return float(np.sum((target - solve_scaled_least_squares(columns, target) @ columns) ** 2))


def _run_forward_selection(
    dataset: Dataset, monomials: CandidateSet, target: Array, weights: Array, fixed_columns: Array
) -> list[int]:
    """Select monomials by orthogonal least squares, until the fit is exact or has too many."""
    squared_norms = monomials.squared_values @ weights**2
    orthogonal_squared_norms, residual = squared_norms.copy(), target.copy()
    correlations = monomials.values @ (weights * residual)
    basis = np.empty((0, len(target)))
    selected, pending_columns = list[int](), list(fixed_columns)
    while not selected or (
        len(selected) < min(_MAX_TERMS, len(residual) // 3)
        and residual @ residual > dataset.exact_fit_threshold
    ):
        if not pending_columns:
            gains = np.nan_to_num(
                correlations**2 / np.maximum(orthogonal_squared_norms, 1e-14 * squared_norms)
            )
            errors = np.maximum(residual @ residual - gains, 1e-6 * (residual @ residual))
            scores = dataset.effective_row_count * np.log(errors) + monomials.penalties
            scores[selected] = np.inf
            selected.append(int(scores.argmin()))
        column = (
            pending_columns.pop() if pending_columns else monomials.values[selected[-1]] * weights
        )
        for _ in range(2):  # one Gram-Schmidt pass leaves too much round-off
            column = column - (basis @ column) @ basis
        column = np.nan_to_num(column / np.linalg.norm(column))
        basis, residual = np.vstack([basis, column]), residual - (residual @ column) * column
        projections, correlations = np.array([column, residual]) * weights @ monomials.values.T
        orthogonal_squared_norms -= projections**2
    return selected


def _run_backward_elimination(
    dataset: Dataset, monomials: CandidateSet, selected: list[int], columns: Array, target: Array
) -> list[int]:
    """Return a minimal exact subset of `selected`, or else the best short one."""
    covariance_root = compute_covariance_root(columns)
    coefficients = solve_scaled_least_squares(columns, target)
    error, threshold = np.sum((target - coefficients @ columns) ** 2), dataset.exact_fit_threshold
    remaining = list(range(len(selected)))
    best = np.inf, selected[:1]
    while remaining:
        subset = [selected[i] for i in remaining]
        score = _EFFECTIVE_ROW_COUNT * np.log(error + threshold) + np.sum(
            monomials.penalties[subset] + 8
        )
        variances = (
            compute_row_dot_products(covariance_root[remaining], covariance_root[remaining])
            + 1e-300
        )
        increases = coefficients[remaining] ** 2 / variances
        weakest = int(increases.argmin())
        # Every term of the true sum matters, whereas the last terms of an approximation hardly do.
        if error < 2 * threshold and increases[weakest] > 1e5 * threshold:
            return subset
        best = min(best, (score, subset)) if len(remaining) <= _MAX_INEXACT_TERMS else best
        i = remaining.pop(weakest)
        direction = covariance_root @ covariance_root[i] / variances[weakest]
        coefficients = coefficients - direction * coefficients[i]
        covariance_root = covariance_root - np.outer(direction, covariance_root[i])
        error += increases[weakest]
    return best[1]
