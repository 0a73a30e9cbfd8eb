"""Symbolic regression: a short expression that explains the data, or else a clipped formula."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ....core.arrays import Array
from ....core.expressions.expression import Expression
from ....core.json_types import JsonObject
from ....core.timer import Duration
from ...interfaces import FitResult
from ..base import BuiltinRegressor
from ..design_matrix import deduplicate_for_validation
from .expression_tree import count_free_exponents, walk_terms
from .pipeline import SearchResult, find_expression


class SymbolicRegressor(BuiltinRegressor):
    """A search for an expression of at most `max_terms` terms, with a budget scaled by `effort`.

    `warm_starts` are the results of earlier searches on subsets of the training rows. If no
    expression is adequate, the closest one is used, with its inputs and output clipped.
    """

    def __init__(
        self,
        max_terms: int = 12,
        effort: float = 1.0,
        warm_starts: Sequence[SearchResult] = (),
        random_state: int | None = None,
    ) -> None:
        self.max_terms, self.effort = max_terms, effort
        self.warm_starts, self.random_state = warm_starts, random_state

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        x, y, _ = deduplicate_for_validation(x, y)
        order = np.random.default_rng(self.random_state).permutation(len(y))
        with np.errstate(all="ignore"):  # most candidate expressions are undefined at some row
            self.search_result_ = find_expression(
                x[order], y[order], self.max_terms, self.effort, self.warm_starts
            )
        self._compile_formula(x, y)

    def _refit(self, x: Array, y: Array, groups: Any, full_fit: Self) -> None:
        with np.errstate(all="ignore"):
            self.search_result_ = full_fit.search_result_.refit_constants(x, y)
        self._compile_formula(x, y)

    def _compile_formula(self, x: Array, y: Array) -> None:
        self.input_min_, self.input_max_ = x.min(axis=0), x.max(axis=0)
        self.output_bounds_ = float(y.min() - np.ptp(y) / 4), float(y.max() + np.ptp(y) / 4)
        expression = self.search_result_.formula.expression
        self.parameter_count_ = count_free_exponents(expression) + sum(
            term in expression or abs(term.coefficient) != 1 for term in walk_terms(expression)
        )
        self.variable_names_ = [f"x{axis}" for axis in range(x.shape[1])]
        self.formula_ = self._build_formula(self.variable_names_)

    def _predict(self, x: Array) -> Array:
        values = self.formula_(dict(zip(self.variable_names_, x.T, strict=True))) + np.zeros(len(x))
        # Outside the formula's domain, such as sqrt(-1), use the nearest point in training range.
        if (is_nan := np.isnan(values)).any():
            clipped = x[is_nan].clip(self.input_min_, self.input_max_)
            values[is_nan] = self.formula_(dict(zip(self.variable_names_, clipped.T, strict=True)))
        return np.where(np.isnan(values), self.target_mean_, values)

    def _build_formula(self, variables: Sequence[str]) -> Expression:
        formula = self.search_result_.formula.build_formula(variables)
        if self.search_result_.is_adequate:
            return formula
        clipped_variables = {
            name: Expression.from_operation("clip", name, low, high)
            for name, low, high in zip(variables, self.input_min_, self.input_max_, strict=True)
        }
        return Expression.from_operation(
            "clip", formula.substitute_variables(clipped_variables), *self.output_bounds_
        )

    def get_selected_params(self) -> JsonObject:
        rival_count = len(self.search_result_.rivals)
        return {"found_law": self.search_result_.is_law} | (
            {"rival_count": rival_count} if rival_count else {}
        )

    def to_fit_result(self, duration: Duration) -> FitResult:
        rival_predictor = self.predict_rivals if self.search_result_.rivals else None
        return replace(super().to_fit_result(duration), rival_predictor=rival_predictor)

    def predict_rivals(self, x: Array) -> Array:
        """Return the (n, rivals) values of the rival formulas, with NaN where one is undefined."""
        x = x[:, self.varying_columns_]
        return np.column_stack([rival.evaluate_points(x) for rival in self.search_result_.rivals])
