"""GP hyperparameters, and their optimization by marginal likelihood."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg, optimize

from ....core.arrays import Array
from .kernels import KERNELS
from .observations import Observations

_PER_INPUT_BOUNDS = ((-7, 9), (-4, 4), (-12, 12))  # log length scale, warp, ANOVA logit
_SHARED_BOUNDS = ((-25, 14), (-36, 7))  # log trend variance, log noise variance
# A kernel that is shorter than the row spacing explains noise as well as the noise variance does.
# Two penalties, in units of -2 times the log likelihood, decide such a tie in favor of noise.
_SHORT_LENGTH_SCALE, _SHORT_LENGTH_SCALE_PENALTY = 0.3, 1.5
_LOW_NOISE_VARIANCE, _LOW_NOISE_PENALTY = 0.3, 4.0


@dataclass(frozen=True)
class Prior:
    """A kernel plus a linear trend, on inputs that may each be warped toward a logarithm.

    `hyperparameters` has the log length scales, the warps and the ANOVA logits (one of each per
    input), then the log variances of the trend and the noise, relative to the signal variance.
    """

    kernel: str
    hyperparameters: Array
    warp_mask: Any = False  # for each input, whether its warp is optimized

    @classmethod
    def from_scales(
        cls, kernel: str, input_count: int, length_scale: float, noise_variance: float
    ) -> Self:
        """Return an unwarped prior with the same `length_scale` for every input."""
        # Distances between samples grow with the square root of the number of inputs.
        log_scales = np.full(input_count, np.log(length_scale * input_count**0.5))
        variances = [-2, np.log(noise_variance)]
        return cls(kernel, np.concatenate([log_scales, np.zeros(2 * input_count), variances]))

    def make_warm_start(self, kernel: str, warp_mask: Any) -> Self:
        """Return a prior with `kernel` and `warp_mask`, initialized from these hyperparameters."""
        # The likelihood is flat in a negligible noise variance, which could then never increase.
        initial = np.append(self.hyperparameters[:-1], max(self.hyperparameters[-1] - 2, -22))
        return replace(self, kernel=kernel, hyperparameters=initial, warp_mask=warp_mask)

    @property
    def noise_variance(self) -> float:
        return float(np.exp(self.hyperparameters[-1]))

    def compute_covariance(self, x1: Array, x2: Array) -> Array:
        """Return the noise-free covariance of each row of `x1` with each row of `x2`."""
        length_scales, warps, logits, trend_variance = self._unpack_hyperparameters()
        x1, x2 = _warp_inputs(x1, warps)[0], _warp_inputs(x2, warps)[0]
        covariance = KERNELS[self.kernel].compute_cross_covariance(
            x1 / length_scales, x2 / length_scales, logits
        )
        dot_products = np.einsum("ik,kj->ij", x1, np.ascontiguousarray(x2.T))  # the fastest layout
        return np.asarray(covariance + trend_variance * (1 + dot_products / len(warps)))

    def compute_variance(self, x: Array) -> Array:
        """Return the noise-free variance at each row of `x`."""
        _, warps, _, trend_variance = self._unpack_hyperparameters()
        return np.asarray(
            1 + trend_variance * (1 + np.mean(_warp_inputs(x, warps)[0] ** 2, axis=1))
        )

    def compute_cholesky(self, covariance: Array, counts: Array) -> Array:
        """Return the lower Cholesky factor of `covariance` plus `noise_variance / counts`."""
        # Without jitter, a noise variance below the matrix's round-off would fail to factorize.
        jitter = 1e-15 * len(counts) ** 0.5 * covariance.diagonal()
        while True:
            matrix = covariance.copy()
            matrix.flat[:: len(counts) + 1] += self.noise_variance / counts + jitter
            factor, error_code = linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if not error_code:
                return np.asarray(factor)
            jitter = 10 * jitter

    def estimate_signal_variance(self, data: Observations, weights: Array) -> float:
        """Return the most likely signal variance, given the posterior mean's `weights`."""
        degrees_of_freedom, replicate_variance = data.pool_replicates()
        squares = abs(data.y @ weights) + (
            degrees_of_freedom * replicate_variance / self.noise_variance
        )
        return max(float(squares / (len(data.y) + degrees_of_freedom)), 1e-300)

    def optimize_hyperparameters(
        self, data: Observations, max_evaluations: int
    ) -> tuple[Self, float]:
        """Return the prior optimized by L-BFGS-B, and its negative log likelihood on `data`."""
        result = optimize.minimize(
            lambda theta: replace(self, hyperparameters=theta)._compute_loss(data),
            self.hyperparameters,
            method="L-BFGS-B",
            jac=True,
            bounds=[*np.repeat(_PER_INPUT_BOUNDS, data.x.shape[1], axis=0), *_SHARED_BOUNDS],
            options={"maxfun": max_evaluations, "ftol": 1e-5, "maxls": 8, "maxcor": 30},
        )
        return replace(self, hyperparameters=result.x), float(result.fun)

    def _unpack_hyperparameters(self) -> tuple[Array, Array, Array, float]:
        log_scales, warps, logits = self.hyperparameters[:-2].reshape(3, -1)
        return np.exp(log_scales), warps, logits, float(np.exp(self.hyperparameters[-2]))

    def _compute_loss(self, data: Observations) -> tuple[float, Array]:
        """Return -2 times the log marginal likelihood per row, and its gradient.

        The signal variance is profiled out. An L2 penalty keeps each warp at zero unless the data
        support it, and two more favor noise over a short kernel.
        """
        length_scales, warps, logits, trend_variance = self._unpack_hyperparameters()
        row_count, input_count = data.x.shape
        x, warp_derivatives = _warp_inputs(data.x, warps)
        gram, pull_back = KERNELS[self.kernel].compute_gram_with_pullback(x / length_scales, logits)
        trend = np.sqrt(trend_variance) * np.column_stack(
            [x / input_count**0.5, np.ones(row_count)]
        )
        factor = self.compute_cholesky(gram + trend @ trend.T, data.replicate_counts)
        weights = linalg.cho_solve((factor, True), data.y, check_finite=False)
        variance = self.estimate_signal_variance(data, weights)
        degrees_of_freedom, replicate_variance = data.pool_replicates()
        shortfalls = np.log(_SHORT_LENGTH_SCALE * input_count**0.5 / length_scales).clip(0)
        signal_fraction = _LOW_NOISE_VARIANCE / (_LOW_NOISE_VARIANCE + self.noise_variance)
        loss = (
            row_count * np.log(variance)
            + 2 * np.log(factor.diagonal()).sum()
            + degrees_of_freedom * np.log(variance * self.noise_variance)
            + warps @ warps
            + _SHORT_LENGTH_SCALE_PENALTY * shortfalls @ shortfalls
            + _LOW_NOISE_PENALTY * signal_fraction
        )

        lower_inverse = linalg.lapack.dpotri(factor, lower=True)[0]
        gram_gradient = lower_inverse + lower_inverse.T
        gram_gradient.flat[:: row_count + 1] /= 2
        gram_gradient -= np.outer(weights / variance, weights)
        scaled_x_gradient, logit_gradient = pull_back(gram_gradient)
        trend_gradient = gram_gradient @ trend
        x_gradient = (
            scaled_x_gradient / length_scales
            + 2 * np.sqrt(trend_variance / input_count) * trend_gradient[:, :-1]
        )
        gradients = [
            -(scaled_x_gradient * x / length_scales).sum(axis=0)
            - 2 * _SHORT_LENGTH_SCALE_PENALTY * shortfalls,
            ((x_gradient * warp_derivatives).sum(axis=0) + 2 * warps) * self.warp_mask,
            logit_gradient,
            [np.vdot(trend_gradient, trend)],
            [
                gram_gradient.diagonal() @ (self.noise_variance / data.replicate_counts)
                + degrees_of_freedom * (1 - replicate_variance / variance / self.noise_variance)
                - _LOW_NOISE_PENALTY * signal_fraction * (1 - signal_fraction)
            ],
        ]
        return float(loss / row_count), np.concatenate(gradients) / row_count


def _warp_inputs(x: Array, warps: Array) -> tuple[Array, Array]:
    """Return `log(1 + c * x) / c` for `c = tanh(warps)`, and its derivative in `warps`.

    It continues linearly from halfway between the data and the logarithm's singularity, so it is
    defined for every `x`.
    """
    if not warps.any():
        return x, -x * x / 2
    c = np.tanh(np.where(np.abs(warps) < 1e-6, 1e-6, warps))
    clipped = np.maximum(c * x, -(1 + np.abs(c)) / 2)
    warped = np.log1p(clipped) / c
    return (
        warped + (x - clipped / c) / (1 + clipped),
        (x / (1 + clipped) - warped) / c * (1 - c * c),
    )
