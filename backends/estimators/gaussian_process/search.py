"""Selection of the kernel and the target transform by held-out error."""

from typing import NamedTuple

import numpy as np

from ....core.arrays import compute_absolute_errors, compute_rms
from ..design_matrix import MAX_DISCRETE_LEVELS, count_levels
from .kernels import KERNELS
from .observations import Observations, TargetTransform
from .posterior import Posterior
from .prior import Prior

# Too long an initial length scale treats fine detail as noise. Too short a one decorrelates rows.
# Each is paired with a noise variance.
_INITIAL_SCALES = ((0.7, 1.0), (0.7, 0.007), (0.12, 0.007), (0.02, 0.007))
_CANDIDATE_KERNELS = ("multiquadric", "matern32", "anova", "anova-matern")
_SEARCH_ROW_COUNT, _REFIT_ROW_COUNT, _VALIDATION_ROW_COUNT = 240, 600, 1000
_MAX_STEP_COST = 500_000  # "auto" skips a kernel whose optimizer step costs more
_REFERENCE_STEP_COST = 150_000  # a kernel whose step costs less gets more steps
_EXACT_FIT_TOLERANCE = 1e-9  # relative to the target's standard deviation
_MAX_ERROR_RATIO = 0.9  # a candidate must be below this fraction of the default kernel's RMSE


class KernelCandidate(NamedTuple):
    """An optimized prior and its target transform, with their held-out RMSE."""

    prior: Prior
    target_transform: TargetTransform
    rmse: float


class KernelSearch:
    """Successive halving over kernels and target transforms, each fitted by marginal likelihood.

    The budget is in optimizer steps, so the result does not depend on the machine's speed.
    """

    def __init__(self, data: Observations, kernel: str) -> None:
        self._data = data
        self._x, self._y = x, y = data.x, data.y
        self._search_row_count = min(max(_SEARCH_ROW_COUNT, 4 * x.shape[1]), len(y))
        self._default_kernel = "rbf" if kernel == "auto" else kernel
        self._kernels = (
            [name for name in _CANDIDATE_KERNELS if self._estimate_step_cost(name) < _MAX_STEP_COST]
            if kernel == "auto"
            else [kernel]
        )

    def run(self) -> KernelCandidate:
        """Return the best candidate, refitted on more rows if the search used a subsample."""
        defaults = list(map(self._fit_default_kernel, self._list_target_transforms()))
        best = baseline = min(defaults, key=_get_rmse)
        # A discrete input cannot determine a warp: every warp interpolates its few levels.
        warp_mask = count_levels(self._x) > MAX_DISCRETE_LEVELS
        can_improve = len(self._y) >= 10 and baseline.rmse > _EXACT_FIT_TOLERANCE * self._y.std()
        candidates = [
            self._optimize_candidate(prior.make_warm_start(kernel, warp_mask), transform, 20)
            for prior, transform, rmse in defaults
            for kernel in self._kernels
            if rmse < 3 * baseline.rmse and can_improve
        ]
        for survivor_count, steps in ((3, 25), (1, 60)):
            survivors = sorted(candidates, key=_get_rmse)[:survivor_count]
            candidates = [
                self._optimize_candidate(prior, transform, steps)
                for prior, transform, _ in survivors
            ]
            best = min([best, *candidates, *survivors], key=_get_rmse)
        best = best if best.rmse < _MAX_ERROR_RATIO * baseline.rmse else baseline
        if len(self._y) < 1.2 * self._search_row_count:
            return best
        data = self._build_observations(
            best.target_transform, max(_REFIT_ROW_COUNT, self._search_row_count)
        )
        return best._replace(prior=best.prior.optimize_hyperparameters(data, 15)[0])

    def _list_target_transforms(self) -> list[TargetTransform]:
        y, sign = self._y, float(np.sign(self._y[0]))
        can_take_log = (
            len(y) >= 10 and (sign * y > 0).all() and np.abs(y).max() > 1.5 * np.abs(y).min()
        )
        return [
            TargetTransform.from_target(y),
            *([TargetTransform.from_target(y, sign)] if can_take_log else []),
        ]

    def _fit_default_kernel(self, transform: TargetTransform) -> KernelCandidate:
        data = self._build_observations(transform, self._search_row_count)
        input_count = self._x.shape[1]
        # With more inputs the rows are far apart, so the shortest length scale is useless.
        initial_priors = (
            Prior.from_scales(self._default_kernel, input_count, *scales)
            for scales in _INITIAL_SCALES[: 4 if input_count <= 2 else 3]
        )
        results = [prior.optimize_hyperparameters(data, 15) for prior in initial_priors]
        return self._optimize_candidate(min(results, key=lambda pair: pair[1])[0], transform, 45)

    def _optimize_candidate(
        self, prior: Prior, transform: TargetTransform, steps: int
    ) -> KernelCandidate:
        """Optimize `prior`, and score it by cross-validation and on the rows that follow."""
        data = self._build_observations(transform, self._search_row_count)
        step_factor = np.clip(_REFERENCE_STEP_COST / self._estimate_step_cost(prior.kernel), 1, 2.5)
        prior, _ = prior.optimize_hyperparameters(data, round(steps * step_factor))
        posterior = Posterior(prior, data)
        predictions = data.y - posterior.compute_holdout_residuals(data.groups)
        if data.groups is None:  # otherwise the rows that follow share groups with `data`
            later_x = self._x[self._search_row_count :][:_VALIDATION_ROW_COUNT]
            predictions = np.append(predictions, posterior.predict_mean(later_x))
        with np.errstate(over="ignore"):
            errors = compute_absolute_errors(
                transform.inverse_transform(predictions), self._y[: len(predictions)]
            )
        return KernelCandidate(prior, transform, compute_rms(errors))

    def _build_observations(self, transform: TargetTransform, row_count: int) -> Observations:
        return transform.transform_observations(self._data.select_rows(slice(row_count)))

    def _estimate_step_cost(self, kernel: str) -> float:
        return KERNELS[kernel].estimate_pair_cost(self._x.shape[1]) * self._search_row_count**2


def _get_rmse(candidate: KernelCandidate) -> float:
    return candidate.rmse
