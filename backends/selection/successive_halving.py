"""Model selection by successive halving over validation folds of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ...core.arrays import Array, compute_absolute_errors, compute_rms
from ...core.errors import Diverged, ModelError
from ...core.timer import Duration, Timer
from ..fitting import SupportsFit, fit_model
from ..interfaces import FitRequest, FitResult
from .splitters import Fold, make_edge_folds, make_random_folds

SelectionStrategy = Literal["edge", "inside"]

_PRUNING_FACTOR = 4  # a candidate is pruned if its RMSE exceeds the best by this factor
_RMSE_FLOOR = 1e-10  # relative to the target's standard deviation; a lower RMSE counts as exact


@dataclass(eq=False)
class Candidate:
    """A model in a search, and its validation results so far."""

    model: SupportsFit
    chosen: Any  # the value that the run records if this candidate is selected
    # The absolute errors on each fold, in standard deviations of the target.
    fold_errors: list[Array] = field(default_factory=list)
    # The formulas fitted on the folds, which the final fit might not rediscover.
    warm_start_models: list[Any] = field(default_factory=list)

    @property
    def rmse(self) -> float:
        """The RMSE over the folds so far."""
        return compute_rms(np.concatenate(self.fold_errors)) if self.fold_errors else 0.0

    @property
    def clipped_rmse(self) -> float:
        """`rmse` with a lower bound, so that all exact fits tie."""
        return max(self.rmse, _RMSE_FLOOR)


class SuccessiveHalving:
    """A search that evaluates candidates on shared folds, and prunes the worst after each fold.

    It uses the first `max_row_count` rows of `request`, or all of them if that is None.
    """

    def __init__(
        self, request: FitRequest, strategy: SelectionStrategy | None, max_row_count: int | None
    ) -> None:
        self._request = request
        self._search_request = replace(
            request.select_rows(np.arange(len(request.y))[:max_row_count]), record_snapshots=False
        )
        self._uses_edge_folds = strategy == "edge" if strategy else request.extrapolates
        self._total_duration = Duration()
        self._fit_error: Exception | None = None

    def fit_best_candidate(self, candidates: Sequence[Candidate]) -> FitResult:
        """Fit the best of `candidates` to all rows, or the next best if that fit fails."""
        for candidate in self._rank_candidates(candidates):
            request = replace(self._request, warm_start_models=candidate.warm_start_models)
            if fitted := self._fit_candidate(candidate, request):
                return replace(
                    fitted,
                    duration=self._total_duration,
                    metadata=replace(fitted.metadata, chosen=candidate.chosen),
                    selected_model=fitted.selected_model or candidate.model,
                )
        # If every candidate fails, the cause is in the model or the data, so the user must see it.
        raise self._fit_error or ModelError(
            "no valid candidate: each parameter combination is invalid or unsupported for "
            f"{len(self._request.y)} samples and {self._request.encoded_input_count} inputs"
        )

    def _rank_candidates(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return the candidates that did not fail, best first."""
        edge_folds = make_edge_folds(self._search_request) if self._uses_edge_folds else []
        folds = edge_folds or make_random_folds(self._search_request)
        if not folds and len(candidates) > 1:
            raise ModelError("a search needs three distinct rows, or two groups, to compare on")
        active, pruned = list(candidates), list[Candidate]()
        for fold in folds:
            if len(active) > 1:
                ranked = sorted(
                    (candidate for candidate in active if self._try_candidate(candidate, fold)),
                    key=lambda candidate: candidate.clipped_rmse,
                )
                active = [
                    candidate
                    for candidate in ranked
                    if candidate.clipped_rmse <= _PRUNING_FACTOR * ranked[0].clipped_rmse
                ]
                active = active[: max(len(active) // 2, 3)]
                pruned = ranked[len(active) :] + pruned
        return list(dict.fromkeys([*active, *pruned]))

    def _try_candidate(self, candidate: Candidate, fold: Fold) -> bool:
        """Record the errors of `candidate` on `fold`, and return whether it succeeded."""
        train, validation = map(self._search_request.select_rows, fold)
        if not (fitted := self._fit_candidate(candidate, train)):
            return False
        timer = Timer()
        try:
            with timer:
                errors = compute_absolute_errors(fitted.predict(validation.x), validation.y)
        except Exception as error:
            self._fit_error = self._fit_error or error
            return False
        finally:
            self._total_duration += timer.total
        std = np.maximum(
            self._search_request.y.std(axis=0), 1e-4 * np.abs(validation.y).max(axis=0)
        )
        candidate.fold_errors.append(np.minimum(errors / np.where(std, std, 1), 1e100).ravel())
        if candidate.model.tags.finds_formula:
            candidate.warm_start_models.append(fitted.native)
        return True

    def _fit_candidate(self, candidate: Candidate, request: FitRequest) -> FitResult | None:
        """Return the fitted model, or record the error and return None."""
        timer = Timer()
        try:
            with timer, fit_model(candidate.model, request) as fit:
                self._total_duration += fit.model.duration or Duration()
                return fit.model
        except Exception as error:
            self._total_duration += timer.total
            if self._fit_error is None or isinstance(self._fit_error, Diverged):
                self._fit_error = error
            return None
