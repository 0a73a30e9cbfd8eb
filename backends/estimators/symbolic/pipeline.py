"""The symbolic regression pipeline: run the searches, select an expression, test its adequacy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, log

import numpy as np
from scipy.spatial import KDTree

from ....core.arrays import Array, compute_rms
from ..base import BoundingBox
from .compiled_expression import CompiledExpression
from .constant_optimization import ConstantOptimizer, ScoredExpression
from .dataset import Dataset
from .expression_tree import Sum, compute_complexity_penalty
from .initial_candidates import generate_initial_expressions, generate_linearized_expressions
from .input_transform import InputTransform, TransformedExpression
from .rivals import find_rivals
from .search import BestFirstSearch
from .simplification import expand_products
from .sinusoids import fit_sinusoid_sum

_SEARCH_ROW_COUNT, _MAX_EFFECTIVE_ROWS = 200, 60
_SCORING_ROW_COUNT, _REFIT_ROW_COUNT = 2000, 100_000
# Fewer rows cannot separate noise from lack of fit, so an adequate fit must have little of either.
_SMALL_SAMPLE_THRESHOLD = 20
_TOP_CANDIDATE_COUNT, _RIVAL_CANDIDATE_COUNT = 6, 40
# After this many iterations without a better score, stop if the best expression is adequate.
_MAX_STALLED_ITERATIONS = 7


@dataclass(frozen=True)
class SearchResult:
    """The selected formula, and how well the data support it."""

    formula: TransformedExpression
    is_adequate: bool  # if false, the formula is only the closest approximation found
    rivals: tuple[TransformedExpression, ...] = ()  # sought only for an adequate, inexact formula

    @property
    def is_law(self) -> bool:
        return self.is_adequate and not self.rivals

    def refit_constants(self, x: Array, y: Array) -> SearchResult:
        """Return the same formula with its constants fitted to other rows, without rivals."""
        transform, expression = self.formula
        dataset = transform.build_dataset(x[:_REFIT_ROW_COUNT], y[:_REFIT_ROW_COUNT])
        fit = ConstantOptimizer(dataset, tolerance=1e-10).fit_constants(expression, 20)
        return SearchResult(TransformedExpression(transform, fit.expression), self.is_adequate)


def find_expression(
    x: Array, y: Array, max_terms: int, effort: float, warm_starts: Sequence[SearchResult] = ()
) -> SearchResult:
    """Return the best expression for the rows, which must be shuffled.

    The search is skipped if one of `warm_starts` fits exactly after refitting.
    """
    sample = x[:_SCORING_ROW_COUNT], y[:_SCORING_ROW_COUNT]
    finalists = [
        (transform, _refine_expression(expression, transform.build_dataset(*sample)))
        for transform, expression in (start.formula for start in warm_starts if start.is_adequate)
        if len(transform.input_scales) == x.shape[1]
    ]
    runners_up: list[TransformedExpression] = []
    if not any(
        transform.build_dataset(*sample).is_exact_fit(fit.expression, fit.sum_squared_error)
        for transform, fit in finalists
    ):
        best_fits, runners_up = _run_searches(x, y, max_terms, effort)
        finalists += best_fits
    representable = [
        (transform, fit)
        for transform, fit in finalists
        if transform.is_representable(fit.expression)
    ]
    # The added term makes scores comparable across target scales.
    transform, best = min(
        representable or finalists,
        key=lambda pair: pair[1].score + 2 * len(sample[1]) * log(pair[0].target_scale),
    )
    dataset = transform.build_dataset(x, y)
    expression = _finalize_expression(best.expression, dataset, max_terms, round_coefficients=True)
    scoring_dataset = dataset.take_rows(_SCORING_ROW_COUNT)
    is_adequate = _is_adequate_fit(expression, scoring_dataset)
    rivals: tuple[TransformedExpression, ...] = ()
    if is_adequate and expression and not _is_exact_fit(expression, scoring_dataset):
        candidates = [TransformedExpression(other, fit.expression) for other, fit in finalists]
        rivals = find_rivals(
            TransformedExpression(transform, best.expression), candidates + runners_up, *sample
        )
    if rivals:  # round constants would suggest that the formula is the true one
        expression = _finalize_expression(
            best.expression, dataset, max_terms, round_coefficients=False
        )
    return SearchResult(TransformedExpression(transform, expression), is_adequate, rivals)


def _finalize_expression(
    expression: Sum, dataset: Dataset, max_terms: int, *, round_coefficients: bool
) -> Sum:
    """Fit `expression` to all rows, and expand its products if that improves the score."""
    optimizer = ConstantOptimizer(dataset.take_rows(_REFIT_ROW_COUNT), tolerance=1e-10)
    expanded = expand_products(expression)
    forms = [expression, *([expanded] if len(expression) < len(expanded) <= max_terms else [])]
    fits = (
        optimizer.prune_and_round(
            optimizer.fit_constants(form, 20), 20, round_coefficients=round_coefficients
        )
        for form in forms
    )
    return min(fits, key=lambda fit: fit.score).expression


def _run_searches(
    x: Array, y: Array, max_terms: int, effort: float
) -> tuple[list[tuple[InputTransform, ScoredExpression]], list[TransformedExpression]]:
    """Run the linearized fits, the sinusoid search and the tree search.

    Return their best fits, refined, and the tree search's next best expressions.
    """
    transform = InputTransform.from_data(x, y, centering_threshold=1e3)
    dataset = transform.build_dataset(x, y)
    scoring_dataset = dataset.take_rows(_SCORING_ROW_COUNT)
    search = BestFirstSearch(_build_search_dataset(dataset, _SEARCH_ROW_COUNT), max_terms, effort)
    can_search = dataset.is_continuous.any() and np.ptp(y) > 0
    finalists: list[tuple[InputTransform, ScoredExpression]] = []
    if can_search:
        initial_expressions = list(
            generate_initial_expressions(
                _build_search_dataset(dataset, _SCORING_ROW_COUNT), search.library
            )
        )
        search.add_without_fitting(initial_expressions)
        search.fit_and_add(initial_expressions[:1])
    if can_search and not search.is_exact:
        search.fit_and_add(generate_linearized_expressions(search.dataset, search.library))
    if not search.is_exact:
        # Polynomials need centering at smaller offsets than exponentials can tolerate.
        centered = InputTransform.from_data(x, y, centering_threshold=10)
        centered_dataset = centered.build_dataset(x, y)
        sinusoid_sum = fit_sinusoid_sum(centered_dataset, max_terms)
        centered_dataset = centered_dataset.take_rows(_SCORING_ROW_COUNT)
        fit = _refine_expression(sinusoid_sum, centered_dataset)
        finalists.append((centered, fit))
        if can_search and not centered_dataset.is_exact_fit(fit.expression, fit.sum_squared_error):
            search.fit_and_add(
                [sinusoid_sum] if (centered.origin == transform.origin).all() else []
            )
            _search_with_early_stopping(
                search, scoring_dataset, ceil(_MAX_STALLED_ITERATIONS * effort)
            )
    ranked = [fit.expression for fit in search.ranked_candidates[:_RIVAL_CANDIDATE_COUNT]]
    finalists += [
        (transform, _refine_expression(expression, scoring_dataset))
        for expression in ranked[:_TOP_CANDIDATE_COUNT]
    ]
    return finalists, [
        TransformedExpression(transform, expression) for expression in ranked[_TOP_CANDIDATE_COUNT:]
    ]


def _search_with_early_stopping(
    search: BestFirstSearch, scoring_dataset: Dataset, max_stalled_iterations: int
) -> None:
    best_score, stalled_count = np.inf, 0
    while not search.is_finished:
        search.expand_next()
        best = search.ranked_candidates[0]
        best_score, stalled_count = (
            (best.score, 0) if best.score < best_score - 1 else (best_score, stalled_count + 1)
        )
        if stalled_count == max_stalled_iterations and _is_adequate_fit(
            _refine_expression(best.expression, scoring_dataset).expression, scoring_dataset
        ):
            return


def _build_search_dataset(dataset: Dataset, row_count: int) -> Dataset:
    """Return the first `row_count` rows, with a capped effective sample size.

    A target that has mostly one sign is weighted partly by relative error.
    """
    subset = dataset.take_rows(row_count)
    scales = np.full(len(subset.y), compute_rms(subset.y))
    if min(np.mean(subset.y > 0), np.mean(subset.y < 0)) <= 0.1:
        scales = np.abs(subset.y) + 0.5 * np.median(np.abs(subset.y)) + 0.1 * scales
    return replace(
        subset,
        weights=1 / (scales + 1e-300),
        effective_row_count=min(len(scales), _MAX_EFFECTIVE_ROWS),
    )


def _refine_expression(expression: Sum, dataset: Dataset) -> ScoredExpression:
    optimizer = ConstantOptimizer(dataset, tolerance=1e-8)
    return optimizer.prune_and_round(optimizer.fit_constants(expression, 30), 20)


def _is_exact_fit(expression: Sum, dataset: Dataset) -> bool:
    return dataset.is_exact_fit(
        expression, CompiledExpression(expression, dataset).sum_squared_error
    )


def _is_adequate_fit(expression: Sum, dataset: Dataset) -> bool:
    """Return whether `expression` is exact, or is short and has uncorrelated residuals.

    The test correlates each row's winsorized residual with that of its nearest neighbor.
    """
    if not expression:
        return not dataset.y.any()
    compiled, row_count = CompiledExpression(expression, dataset), len(dataset.y)
    error = compiled.sum_squared_error
    if dataset.is_exact_fit(expression, error):
        return True
    if (
        error == np.inf
        # A long enough expression overfits, which also leaves uncorrelated residuals.
        or compute_complexity_penalty(expression, 4) > 25 * log(row_count) - 15
        or not dataset.is_overdetermined(expression)
        or (row_count < _SMALL_SAMPLE_THRESHOLD and error > 0.01 * row_count * dataset.y.var())
    ):
        return False
    points = BoundingBox.from_points(dataset.x).normalize_points(dataset.x)
    neighbors = KDTree(points).query(points, k=2)[1][:, 1]
    residuals = compiled.residuals.clip(*np.quantile(compiled.residuals, [0.02, 0.98]))
    return bool(
        residuals @ residuals[neighbors] < residuals @ residuals * min(4 / row_count**0.5, 0.5)
    )
