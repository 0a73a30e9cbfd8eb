"""Fitting a given list of terms, and scoring it by an information criterion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import atan2, comb, hypot, inf, log, pi

import numpy as np

from .....core.arrays import Array
from ...design_matrix import count_levels


@dataclass(frozen=True)
class BasisTerm:
    """A monomial, times a sinusoid of input `axis` if that is set."""

    powers: tuple[int, ...]
    axis: int | None = None
    frequency: float = 0.0

    @property
    def parameter_count(self) -> int:
        return 1 if self.axis is None else 3

    def compute_penalty(self, sample_count: int) -> float:
        """Return the BIC penalty, plus that of choosing it among terms of at most its degree."""
        input_count = len(self.powers)
        choice_count = comb(sum(self.powers) + input_count, input_count) * (
            1 if self.axis is None else input_count
        )
        return self.parameter_count * log(sample_count) + 2 * log(choice_count) + 2


@dataclass(frozen=True)
class TermFit:
    """The least-squares fit of a list of terms."""

    terms: tuple[BasisTerm, ...]
    coefficients: Array  # one for a monomial; two for a sinusoid, of its sine and its cosine
    residual: Array
    sum_squared_error: float
    score: float  # lower is better

    @cached_property
    def coefficient_offsets(self) -> list[int]:
        """The index of each term's first coefficient."""
        widths = [1 if term.axis is None else 2 for term in self.terms]
        return [sum(widths[:index]) for index in range(len(widths))]

    def iter_components(self) -> Iterator[tuple[BasisTerm, float, float]]:
        """Yield each term with its signed amplitude, and its phase in [-pi/2, pi/2]."""
        for term, offset in zip(self.terms, self.coefficient_offsets, strict=True):
            sine = float(self.coefficients[offset])
            cosine = 0.0 if term.axis is None else float(self.coefficients[offset + 1])
            sign = -1 if sine < 0 else 1
            yield term, sign * hypot(sine, cosine), atan2(sign * cosine, sign * sine)


class TermFitter:
    """Fits lists of terms to scaled samples, and counts the fits in `fit_count`.

    Unless `high_precision` is true, sinusoids are evaluated in float32, which is many times faster.
    """

    def __init__(self, x: Array, y: Array, *, high_precision: bool) -> None:
        self.x, self.y = np.ascontiguousarray(x.T), y  # self.x is (inputs, samples)
        self.half_widths = np.maximum(np.ptp(x, axis=0) / 2, 1e-9)
        self.level_counts = count_levels(x)
        self.fit_count = 0
        # In radians per half-width. A higher frequency would alias at the input's levels.
        self.max_frequencies = pi * np.minimum(len(y) / 2, (self.level_counts - 1) / 2.2)
        self._sinusoid_inputs = self.x if high_precision else self.x.astype(np.float32)
        self._monomial_cache: dict[tuple[int, ...], Array] = {}
        self._high_precision = high_precision
        # The sum of squared errors due to round-off. The score does not reward a lower one.
        self.error_floor = len(y) * (1e-13 if high_precision else 1e-5) ** 2

    def evaluate_monomial(self, powers: tuple[int, ...]) -> Array:
        """Return the cached values of the monomial with exponents `powers`."""
        if powers not in self._monomial_cache:
            factors = [row for row, power in zip(self.x, powers, strict=True) for _ in range(power)]
            self._monomial_cache[powers] = np.prod([np.ones(len(self.y)), *factors], axis=0)
        return self._monomial_cache[powers]

    def build_columns(self, terms: Sequence[BasisTerm], rows: slice = slice(None)) -> Array:
        """Return the transposed design matrix at `rows`, of shape (coefficients, samples)."""
        columns = np.empty((sum(1 if t.axis is None else 2 for t in terms), len(self.y[rows])))
        outputs = iter(columns)
        for term in terms:
            monomial = self.evaluate_monomial(term.powers)[rows]
            if term.axis is None:
                next(outputs)[:] = monomial
            else:
                angles = self._sinusoid_inputs[term.axis, rows] * float(term.frequency)
                np.multiply(monomial, np.sin(angles), out=next(outputs))
                np.multiply(monomial, np.cos(angles), out=next(outputs))
        return columns

    def compute_frequency_jacobian(
        self, fit: TermFit, columns: Array, rows: slice = slice(None)
    ) -> Array:
        """Return the derivative of `fit` in each frequency, of shape (sinusoids, samples)."""
        derivatives = [
            self.x[term.axis, rows]
            * (fit.coefficients[i] * columns[i + 1] - fit.coefficients[i + 1] * columns[i])
            for term, i in zip(fit.terms, fit.coefficient_offsets, strict=True)
            if term.axis is not None
        ]
        return np.array(derivatives).reshape(len(derivatives), columns.shape[1])

    def fit(self, terms: Sequence[BasisTerm]) -> TermFit:
        """Fit the coefficients by least squares, and the frequencies by damped Gauss-Newton."""
        self.fit_count += 1
        fit, columns = self._fit_coefficients(tuple(terms))
        for _ in range(30 if self._high_precision else 8):
            if not len(jacobian := self.compute_frequency_jacobian(fit, columns)):
                break
            steps = self._solve_least_squares(np.vstack([columns, jacobian]), fit.residual)
            for step_size in (1, 0.3):
                trial, trial_columns = self._fit_coefficients(
                    self._update_frequencies(fit.terms, step_size * steps[len(columns) :])
                )
                if trial.sum_squared_error < fit.sum_squared_error:
                    break
            else:
                break
            if fit.score - trial.score < (1e-3 if self._high_precision else 0.5):
                return trial
            fit, columns = trial, trial_columns
        return fit

    def prune_terms(self, fit: TermFit) -> TermFit:
        """Remove terms while the score improves, trying the most redundant first."""
        while len(fit.terms) > 1:
            trials = (
                self.fit(fit.terms[:index] + fit.terms[index + 1 :])
                for index in self._find_prunable_terms(fit)
            )
            if not (better := next((trial for trial in trials if trial.score < fit.score), None)):
                break
            fit = better
        return fit

    def _find_prunable_terms(self, fit: TermFit) -> list[int]:
        """Return the indices of terms whose linearized contribution is near their penalty."""
        columns = self.build_columns(fit.terms)
        design = np.vstack([columns, self.compute_frequency_jacobian(fit, columns)])
        gram = design @ design.T
        covariance = np.linalg.inv(gram + np.diag(1e-13 * gram.diagonal() + 1e-300))
        n, error = len(self.y), max(fit.sum_squared_error, self.error_floor)
        ratios = []
        for term, offset in zip(fit.terms, fit.coefficient_offsets, strict=True):
            block = slice(offset, offset + (1 if term.axis is None else 2))
            beta = fit.coefficients[block]
            increase = abs(beta @ np.linalg.lstsq(covariance[block, block], beta, rcond=None)[0])
            ratios.append(n * log(1 + increase / error) / term.compute_penalty(n))
        return sorted(
            (index for index, ratio in enumerate(ratios) if ratio < 3), key=ratios.__getitem__
        )[:4]

    def _fit_coefficients(self, terms: tuple[BasisTerm, ...]) -> tuple[TermFit, Array]:
        columns = self.build_columns(terms)
        coefficients = self._solve_least_squares(columns, self.y)
        residual = self.y - coefficients @ columns
        error = float(residual @ residual)
        k, n = sum(term.parameter_count for term in terms), len(self.y)
        # Without AICc's small-sample correction, 20 samples could be fitted with 20 parameters.
        correction = 2 * k * (k + 1) / (n - k - 1) if k < n - 1 else inf
        penalty = sum(term.compute_penalty(n) for term in terms) + correction
        score = n * log(max(error, self.error_floor) / n) + penalty
        return TermFit(terms, coefficients, residual, error, score), columns

    def _solve_least_squares(self, columns: Array, target: Array) -> Array:
        if self._high_precision:
            return np.linalg.lstsq(columns.T, target, rcond=1e-14)[0]
        gram = columns @ columns.T
        return np.linalg.solve(gram + np.diag(1e-12 * gram.diagonal() + 1e-300), columns @ target)

    def _update_frequencies(
        self, terms: tuple[BasisTerm, ...], steps: Array
    ) -> tuple[BasisTerm, ...]:
        """Add one of `steps` to each sinusoid's frequency, limiting the step and the result."""
        remaining_steps = iter(steps.tolist())

        def update_frequency(term: BasisTerm) -> BasisTerm:
            if term.axis is None:
                return term
            unit = 1 / float(self.half_widths[term.axis])  # one radian per half-width
            frequency = term.frequency + min(max(next(remaining_steps), -unit), unit)
            nyquist = unit * float(self.max_frequencies[term.axis])
            return replace(term, frequency=min(max(frequency, 0.25 * unit), nyquist))

        return tuple(map(update_frequency, terms))
