"""An expression flattened into arrays, for evaluation, differentiation and parameter fitting."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from ....core.arrays import Array
from .dataset import Dataset
from .expression_tree import Factor, NodePath, Sum, Term, is_simple_exponent

# Each function, and its derivative in terms of its argument and its value.
_FUNCTIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array, Array], Any]]] = {
    "": (lambda z: z, lambda z, value: 1.0),
    "exp": (np.exp, lambda z, value: value),
    "log": (np.log, lambda z, value: 1 / z),
    "abs": (np.abs, lambda z, value: np.sign(z)),
    "sin": (np.sin, lambda z, value: np.cos(z)),
    "tanh": (np.tanh, lambda z, value: 1 - value * value),
    "cosh": (np.cosh, lambda z, value: np.sinh(z)),
    "arcsin": (np.arcsin, lambda z, value: 1 / np.sqrt(1 - z * z)),
}
_MAX_SUM_SQUARED_ERROR = 1e30


class SumNode(NamedTuple):
    """A sum in the expression tree: the root, or the argument of a factor."""

    path: NodePath
    term_slice: slice
    function: str
    parent_index: int  # the index of the term that has the factor; -1 for the root


class CompiledExpression:
    """An expression evaluated on `dataset`, with its nodes and terms in breadth-first order.

    `parameters` has each term's coefficient, then each node's power, then each term's exponent of
    each input. `coefficients`, `powers` and `exponents` are views of it.
    """

    def __init__(self, expression: Sum, dataset: Dataset) -> None:
        self.dataset = dataset
        self.nodes, self.terms = list[SumNode](), list[Term]()
        queue: list[tuple[NodePath, Factor, int]] = [((), Factor("", expression), -1)]
        for path, factor, parent_index in queue:  # the loop appends to the queue
            start = len(self.terms)
            self.terms += factor.argument
            self.nodes.append(
                SumNode(path, slice(start, len(self.terms)), factor.function, parent_index)
            )
            queue += [
                ((*path, term_index, factor_index), child, start + term_index)
                for term_index, term in enumerate(factor.argument)
                for factor_index, child in enumerate(term.factors)
            ]
        self.parameters = np.array(
            [term.coefficient for term in self.terms]
            + [factor.power for _, factor, _ in queue]
            + [power for term in self.terms for power in term.powers]
        )
        self.coefficients, self.powers, self.exponents = self.split_parameters(self.parameters)
        self._signs = (
            None if dataset.is_positive.all() else dataset.compute_monomial_signs(self.exponents)
        )
        self.evaluate_nodes()

    def split_parameters(self, vector: Any) -> tuple[Any, Any, Any]:
        """Return views of the coefficients, powers and exponents in a parameter-shaped `vector`."""
        start, stop = len(self.terms), len(self.terms) + len(self.nodes)
        return vector[:start], vector[start:stop], vector[stop:].reshape(len(self.terms), -1)

    def evaluate_nodes(self) -> None:
        """Run the forward pass at the current `parameters`.

        It sets `basis_values` (each term without its coefficient), `sum_values` (each node's sum),
        `base_values` (each node's function of its sum) and the weighted `residuals`.
        """
        self.basis_values = np.exp(self.exponents @ self.dataset.log_abs_x)
        if self._signs is not None:
            self.basis_values *= self._signs
        self.sum_values, self.base_values = np.empty((2, len(self.nodes), len(self.dataset.y)))
        for index in reversed(range(len(self.nodes))):
            _, terms, function, parent_index = self.nodes[index]
            self.sum_values[index] = total = self.coefficients[terms] @ self.basis_values[terms]
            if index:
                # The offset keeps the base nonzero, because `compute_jacobian` divides by it.
                self.base_values[index] = base = _FUNCTIONS[function][0](total) + 1e-150
                self.basis_values[parent_index] *= (
                    base if self.powers[index] == 1 else base ** self.powers[index]
                )
        self.residuals = (self.dataset.y - total) * self.dataset.weights

    @property
    def sum_squared_error(self) -> float:
        """The weighted sum of squared residuals, or infinity if it is NaN or huge."""
        total = float(self.residuals @ self.residuals)
        return total if total < _MAX_SUM_SQUARED_ERROR else np.inf

    def compute_jacobian(self, free_mask: Any) -> Array:
        """Return the derivatives of the weighted output, of shape (free parameters, rows).

        This reverse pass also sets `adjoints`, the derivatives with respect to each node's sum.
        """
        self.adjoints = np.empty_like(self.sum_values)
        self.adjoints[0] = self.dataset.weights
        # One row for each coefficient, then one for each node's power.
        partials = np.zeros((len(self.terms) + len(self.nodes), len(self.dataset.y)))
        for index, (_, terms, function, parent_index) in enumerate(self.nodes):
            if index:
                log_adjoint = partials[parent_index] * self.coefficients[parent_index]
                base = self.base_values[index]
                derivative = _FUNCTIONS[function][1](self.sum_values[index], base)
                self.adjoints[index] = log_adjoint / base * (self.powers[index] * derivative)
                if free_mask[len(self.terms) + index]:
                    partials[len(self.terms) + index] = log_adjoint * np.log(np.abs(base))
            partials[terms] = self.basis_values[terms] * self.adjoints[index]
        indices, axes = self.split_parameters(free_mask)[2].nonzero()
        jacobian = np.concatenate([
            partials[free_mask[: len(partials)]],
            partials[indices] * self.coefficients[indices, None] * self.dataset.log_abs_x[axes],
        ])  # fmt: skip
        return (
            jacobian if np.isfinite(jacobian.sum()) else np.nan_to_num(jacobian, posinf=0, neginf=0)
        )

    def compute_free_mask(self, *, relax_exponents: bool) -> Any:
        """Return the mask of the parameters to fit.

        `relax_exponents` also frees simple exponents, as far as the number of rows allows.
        """
        free_mask = np.array([not is_simple_exponent(value) for value in self.parameters.tolist()])
        free_coefficients, free_powers, free_exponents = self.split_parameters(free_mask)
        free_coefficients[:] = [not term.is_fixed for term in self.terms]
        if not relax_exponents:
            return free_mask
        can_vary = np.tile(self.dataset.free_exponent_mask, (len(self.terms), 1))
        for index, (_, terms, function, _) in enumerate(self.nodes[1:], 1):
            if function in ("", "abs"):
                free_powers[index] |= (self.base_values[index] > 0).all()
                can_vary[terms.start] &= self.exponents[terms.start] != 0
            elif function == "sin":  # its phase must stay constant
                can_vary[terms][[term.is_constant for term in self.terms[terms]]] = False
        for extra_mask in (can_vary, can_vary & (self.exponents != 0)):
            if free_mask.sum() + extra_mask.sum() <= min(len(self.dataset.y) / 2, 40):
                free_exponents |= extra_mask
                break
        return free_mask

    def fit(self, free_mask: Any, max_evaluations: int, tolerance: float) -> int:
        """Fit the free parameters by Levenberg-Marquardt. Return the number of evaluations."""
        if not 0 < free_mask.sum() <= len(self.dataset.y) or self.sum_squared_error == np.inf:
            return 0

        def set_free_parameters(values: Array) -> None:
            if (self.parameters[free_mask] != values).any():
                self.parameters[free_mask] = values
                self.evaluate_nodes()

        def compute_residuals(values: Array) -> Array:
            set_free_parameters(values)
            return (
                self.residuals
                if self.sum_squared_error < np.inf
                else np.full(len(self.residuals), 1e30)
            )

        def compute_residual_jacobian(values: Array) -> Array:
            set_free_parameters(values)
            return -self.compute_jacobian(free_mask)

        solution, _, details, *_ = optimize.leastsq(
            compute_residuals,
            self.parameters[free_mask],
            Dfun=compute_residual_jacobian,
            full_output=True,
            col_deriv=True,
            ftol=tolerance,
            xtol=1e-14,
            maxfev=max_evaluations,
        )
        set_free_parameters(solution)
        return int(details["nfev"])

    def to_expression(self, fixed_indices: Container[int] = ()) -> Sum:
        """Return the tree at the current `parameters`, marking terms in `fixed_indices` fixed."""
        factors: list[list[Factor]] = [[] for _ in self.terms]
        coefficients, powers, exponents = (
            view.tolist() for view in self.split_parameters(self.parameters)
        )
        for index in reversed(range(len(self.nodes))):
            _, terms, function, parent_index = self.nodes[index]
            argument = tuple(
                Term(
                    coefficients[i],
                    tuple(exponents[i]),
                    tuple(factors[i]),
                    self.terms[i].is_fixed or i in fixed_indices,
                )
                for i in range(terms.start, terms.stop)
            )
            # An absolute value is redundant if its argument has the same sign at every row.
            if function == "abs" and np.ptp(signs := np.sign(self.sum_values[index])) == 0:
                function, argument = "", tuple(t.multiply_by(float(signs[0])) for t in argument)
            if index:
                factors[parent_index].insert(0, Factor(function, argument, powers[index]))
        return argument
