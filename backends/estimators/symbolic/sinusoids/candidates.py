"""Vectorized scoring of every monomial and sinusoid as an addition to a fit."""

import numpy as np

from .....core.arrays import Array
from ...legendre import enumerate_powers
from .terms import BasisTerm, TermFit, TermFitter

# By the maximum number of inputs: the maximum degree of a monomial, the maximum degree of one that
# multiplies a sinusoid, and the maximum frequency in radians per half-width of the data.
_LIMITS_BY_INPUT_COUNT = {
    1: (10, 4, 150),
    2: (6, 4, 40),
    3: (5, 4, 20),
    5: (4, 2, 26),
    10: (3, 1, 20),
}
_FREQUENCY_STEP = 0.6
_PROJECTION_ROWS = slice(500)


class TermScorer:
    """Ranks candidate terms by their gain: the reduction in squared error that each would give.

    The gain is the squared dot product with the residual, over the squared norm of the component
    orthogonal to the current fit. The dot product needs every sample, but a subsample estimates the
    norm well.
    """

    def __init__(self, fitter: TermFitter) -> None:
        self._fitter = fitter
        input_count, sample_count = fitter.x.shape
        degree, envelope_degree, max_frequency = next(
            limits for count, limits in _LIMITS_BY_INPUT_COUNT.items() if input_count <= count
        )
        self._powers = [
            tuple(powers) for powers in enumerate_powers(degree, fitter.level_counts).tolist()
        ]
        self._monomials = np.array([fitter.evaluate_monomial(powers) for powers in self._powers])
        self._envelopes = self._monomials[
            : len(enumerate_powers(envelope_degree, fitter.level_counts))
        ]
        grid = np.arange(
            _FREQUENCY_STEP, max(min(max_frequency, np.pi * sample_count / 4), 1), _FREQUENCY_STEP
        )
        self._frequencies = grid / fitter.half_widths[:, None]  # (inputs, frequencies)
        angles = (self._frequencies[:, :, None] * fitter.x[:, None, :]).astype(np.float32)
        self._sinusoids = np.stack([np.sin(angles), np.cos(angles)]).reshape(-1, sample_count)
        # The axes are envelope, sine or cosine, input, and frequency.
        self._shape = (len(self._envelopes), 2, *self._frequencies.shape)

        subsampled_angles = angles[..., _PROJECTION_ROWS].astype(np.float64)
        sines, cosines = np.sin(subsampled_angles), np.cos(subsampled_angles)
        self._subsampled_sinusoids = np.stack([sines, cosines]).reshape(len(self._sinusoids), -1)
        products = np.stack([sines**2, sines * cosines, cosines**2])
        self._gram_entries = np.moveaxis(
            products @ self._envelopes[:, _PROJECTION_ROWS].T ** 2, -1, 1
        )

    def select_best_terms(self, fit: TermFit, count: int) -> list[BasisTerm]:
        """Return the `count` best terms to add to `fit`, and the best monomial."""
        sample_count = len(self._fitter.y)
        columns = self._fitter.build_columns(fit.terms, _PROJECTION_ROWS)
        jacobian = self._fitter.compute_frequency_jacobian(fit, columns, _PROJECTION_ROWS)
        basis = np.linalg.qr(np.vstack([columns, jacobian]).T)[0].T
        subsample_fraction = basis.shape[1] / sample_count
        gains = self._compute_monomial_gains(fit, basis) | self._compute_sinusoid_gains(fit, basis)

        def estimate_score(term: BasisTerm) -> float:
            r_squared = subsample_fraction * gains[term] / max(fit.sum_squared_error, 1e-300)
            return sample_count * float(np.log(max(1 - r_squared, 1e-3))) + term.compute_penalty(
                sample_count
            )

        # The estimates cannot rank terms that explain nearly everything, so include both kinds.
        ranked = sorted((term for term in gains if term not in fit.terms), key=estimate_score)
        monomials = [term for term in ranked if term.axis is None]
        return list(dict.fromkeys(ranked[:count] + monomials[:1]))

    def _compute_monomial_gains(self, fit: TermFit, basis: Array) -> dict[BasisTerm, float]:
        subsample = self._monomials[:, _PROJECTION_ROWS]
        squared_norms = ((subsample - subsample @ basis.T @ basis) ** 2).sum(axis=1) + 1e-10 * (
            subsample**2
        ).sum(axis=1)
        gains = (self._monomials @ fit.residual) ** 2 / (squared_norms + 1e-300)
        return {BasisTerm(self._powers[i]): float(gains[i]) for i in np.argsort(-gains)[:8]}

    def _compute_sinusoid_gains(self, fit: TermFit, basis: Array) -> dict[BasisTerm, float]:
        weighted_residuals = (self._envelopes * fit.residual).astype(np.float32)
        sine, cosine = (weighted_residuals @ self._sinusoids.T).reshape(self._shape).swapaxes(0, 1)
        weighted_basis = basis[:, None, :] * self._envelopes[:, _PROJECTION_ROWS]
        overlaps = weighted_basis.reshape(-1, basis.shape[1]) @ self._subsampled_sinusoids.T
        sine_overlap, cosine_overlap = np.moveaxis(overlaps.reshape(len(basis), *self._shape), 2, 0)
        # [[a, b], [b, c]] is the Gram matrix of a sine and cosine after `basis` is projected out.
        ridge = 1e-9 * (self._gram_entries[0] + self._gram_entries[2]) + 1e-100
        a = self._gram_entries[0] - (sine_overlap**2).sum(axis=0) + ridge
        b = self._gram_entries[1] - (sine_overlap * cosine_overlap).sum(axis=0)
        c = self._gram_entries[2] - (cosine_overlap**2).sum(axis=0) + ridge
        is_resolved = (
            self._frequencies * self._fitter.half_widths[:, None]
            <= self._fitter.max_frequencies[:, None]
        ) & (self._fitter.level_counts[:, None] > 3)
        gains = np.where(
            is_resolved,
            (c * sine**2 - 2 * b * sine * cosine + a * cosine**2) / (a * c - b**2),
            -np.inf,
        )
        peak_indices, peak_gains = gains.argmax(axis=-1), gains.max(axis=-1)
        best_peaks = [
            divmod(flat_index, peak_gains.shape[1])
            for flat_index in np.argsort(-peak_gains, axis=None)[:16].tolist()
        ]
        return {
            BasisTerm(
                self._powers[i], axis, float(self._frequencies[axis, peak_indices[i, axis]])
            ): float(peak_gains[i, axis])
            for i, axis in best_peaks
            if np.isfinite(peak_gains[i, axis])
        }
