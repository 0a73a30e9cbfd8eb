"""The `auto` kind."""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from ...core.arrays import Array, compute_absolute_errors
from ...core.errors import ModelError
from ...core.timer import Duration
from ..fitting import fit_model
from ..interfaces import FitRequest, FitResult
from ..selection.consensus import DOMINANT_WEIGHT, compute_consensus, compute_region_weights
from ..selection.regions import MIN_ROW_COUNT_FOR_REUSE, RegionalFolds
from ..selection.successive_halving import SelectionStrategy
from ..tags import ModelTags
from .base import Model
from .boosting import SMALL_BOOSTING, Boosting
from .ensemble import Ensemble
from .gp import GaussianProcess
from .polynomial import Polynomial
from .rational import Rational
from .spline import Spline
from .symbolic import Symbolic

_MAX_SEARCH_SAMPLE_COUNT = 1000
_EXACT_NRMSE = 1e-10
_TIE_STANDARD_ERRORS = (0.5, 2)  # in range, and in the edge folds, whose errors vary more
# After one fold, a candidate is pruned if its NRMSE exceeds both of these bounds.
_PRUNING_FACTOR, _MIN_PRUNED_NRMSE = 30, 0.03
# `rational` is slow and often has poles outside, so it must beat `poly` by this factor to remain.
_MIN_RATIONAL_ADVANTAGE = 2
# On noisier data than these, `symbolic` extrapolates worse than the other candidates.
_MAX_LAW_NRMSE, _MAX_RIVALED_FORMULA_NRMSE = 0.3, 0.1


class Auto(Model):
    """The best of `poly`, `symbolic`, `rational`, `spline`, `log-spline`, `gp` and `boosting`.

    It validates them on up to 1,000 training rows, in range and beyond each side. It selects one if
    that is a law or is best everywhere. Otherwise it combines them, with weights for each region.
    Each run records the selection as `chosen`, such as "gp" or "gp+spline".

    Parameters
    ----------
    select : {"edge", "inside"}, optional
        "inside" uses only random 5-fold cross-validation. By default, and with "edge", it also
        trains on the inner rows and validates on the outer ones.

    Examples
    --------
    >>> from approxbench import Task, fit
    >>> fitted = fit(Task(target="1/(1 + x^2)", train=(-2, 2), samples=60), "auto")
    >>> print(fitted.predict([3]).round(3))
    [0.1]
    """

    # Each candidate encodes and scales its own inputs.
    tags: ClassVar = ModelTags(accepts_dataframe=True, input_scale="raw", is_search=True)

    select: SelectionStrategy | None = None

    def fit(self, request: FitRequest) -> FitResult:
        is_complete = len(request.y) <= _MAX_SEARCH_SAMPLE_COUNT
        models = {
            "poly": Polynomial(), "symbolic": Symbolic(effort=0.7), "rational": Rational(),
            "spline": Spline(), "log-spline": Spline(scale="log"), "gp": GaussianProcess(),
            "boosting": SMALL_BOOSTING if is_complete else Boosting(),
        }  # fmt: skip
        size = request.backend, len(request.y), request.encoded_input_count
        search = _AutoSearch(
            request.select_rows(np.arange(len(request.y))[:_MAX_SEARCH_SAMPLE_COUNT]), self.select
        )
        selection = search.select_model(
            {name: model for name, model in models.items() if not model.get_skip_reason(*size)}
        )
        fitted, duration = selection.fit, search.duration
        if not is_complete:
            with fit_model(
                selection.model, replace(request, warm_start_models=[fitted.native])
            ) as fit:
                fitted, duration = fit.model, duration + (fit.model.duration or Duration())
        return replace(
            fitted,
            duration=duration,
            metadata=replace(fitted.metadata, chosen=selection.name),
            selected_model=selection.model,
        )


class _Candidate(NamedTuple):
    name: str
    model: Model
    fit: FitResult  # to the rows of the search
    nrmse: float = 0.0  # on the first fold


class _AutoSearch:
    """The selection among `auto`'s models for `request`. `duration` sums the time of all fits."""

    def __init__(self, request: FitRequest, strategy: SelectionStrategy | None) -> None:
        self._request = request
        self._folds = RegionalFolds(request, has_edges=strategy != "inside")
        self._y = request.y[self._folds.row_indices]
        self._can_calibrate = strategy != "inside" and len(request.y) >= MIN_ROW_COUNT_FOR_REUSE
        self.duration = Duration()

    def select_model(self, models: dict[str, Model]) -> _Candidate:
        """Return one of `models`, or their ensemble."""
        candidates = self._screen_models(models)
        if len(candidates) == 1:
            return candidates[0]
        predictions = np.column_stack([self._cross_validate(candidate) for candidate in candidates])
        weights = compute_region_weights(self._folds, predictions, self._request.y)
        consensus = compute_consensus(predictions, weights[self._folds.region_indices])
        sufficient = [
            candidate
            for candidate, values, column in zip(candidates, predictions.T, weights.T, strict=True)
            if column.min() >= DOMINANT_WEIGHT or self._is_sufficient(candidate, values, consensus)
        ]
        if sufficient:
            return _select_simplest(sufficient)
        order = [
            index for index in np.argsort(-weights[0], kind="stable") if weights[:, index].any()
        ]
        names, members, fits, _ = zip(*(candidates[index] for index in order), strict=True)
        ensemble = Ensemble(members=members, weights=weights[:, order], regions=self._folds.regions)
        fit = ensemble.combine_fits(fits, self._request)
        fit = replace(fit, fold_predictions=consensus if self._can_calibrate else None)
        return _Candidate("+".join(names), ensemble, fit)

    def _screen_models(self, models: dict[str, Model]) -> list[_Candidate]:
        """Fit `models`, and return those that remain plausible after the first fold."""
        candidates: dict[str, _Candidate] = {}
        fit_error: Exception | None = None
        for name, model in models.items():
            try:
                with fit_model(model, self._request) as outcome:
                    candidate = _Candidate(name, model, outcome.model)
            except Exception as error:
                fit_error = fit_error or error
                continue
            self.duration += candidate.fit.duration or Duration()
            if not self._folds.folds:
                return [candidate]
            values = self._cross_validate(candidate, fold_count=1)
            errors = compute_absolute_errors(values, self._y[: len(values)])
            nrmse = float(np.sqrt(np.mean(errors**2)) / (self._request.y.std() or 1))
            candidates[name] = candidate._replace(nrmse=nrmse)
            if candidate.fit.is_law and nrmse < _EXACT_NRMSE:
                return [
                    _select_simplest([c for c in candidates.values() if c.nrmse < _EXACT_NRMSE])
                ]
        if not candidates:
            raise fit_error or ModelError(
                f"no model supports {len(self._request.y)} samples and "
                f"{self._request.encoded_input_count} inputs"
            )
        return _prune_candidates(candidates)

    def _cross_validate(self, candidate: _Candidate, fold_count: int | None = None) -> Array:
        result = self._folds.cross_validate(candidate.model, candidate.fit, fold_count=fold_count)
        self.duration += result.duration
        return result.values[:, 0]

    def _is_sufficient(self, candidate: _Candidate, values: Array, consensus: Array) -> bool:
        """Return whether a law or a low-degree polynomial ties with the consensus everywhere."""
        degree = candidate.fit.metadata.choices.get("degree") if candidate.name == "poly" else None
        if not (candidate.fit.is_law or degree in (0, 1, 2)):
            return False
        errors, best_errors = (
            compute_absolute_errors(column, self._y) ** 2 for column in (values, consensus)
        )
        is_inside = self._folds.region_indices == 0
        standard_error = (2 / len(self._request.y)) ** 0.5  # of a mean squared error, relative
        round_off = _EXACT_NRMSE**2 * self._y.var()
        return all(
            errors[rows].mean()
            <= best_errors[rows].mean() * (1 + count * standard_error) + round_off
            for rows, count in zip((is_inside, ~is_inside), _TIE_STANDARD_ERRORS, strict=True)
            if rows.any()
        )


def _prune_candidates(candidates: dict[str, _Candidate]) -> list[_Candidate]:
    best = min(candidates.values(), key=lambda candidate: candidate.nrmse)

    def is_plausible(candidate: _Candidate) -> bool:
        if candidate.fit.is_law:
            return candidate.nrmse <= _MAX_LAW_NRMSE
        if candidate.name == "symbolic":  # without rivals it is inadequate, and so clipped
            return (
                bool(candidate.fit.rival_predictor)
                and candidate.nrmse <= _MAX_RIVALED_FORMULA_NRMSE
            )
        if candidate.name == "rational":
            return _MIN_RATIONAL_ADVANTAGE * candidate.nrmse <= candidates.get("poly", best).nrmse
        return candidate.nrmse <= max(_PRUNING_FACTOR * best.nrmse, _MIN_PRUNED_NRMSE)

    return list(filter(is_plausible, candidates.values())) or [best]


def _select_simplest(candidates: list[_Candidate]) -> _Candidate:
    return min(candidates, key=lambda candidate: candidate.fit.parameter_count or np.inf)
