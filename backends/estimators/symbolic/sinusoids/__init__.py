"""A specialized search for long sums of monomials and sinusoids, which are nearly linear models."""

from ...legendre import enumerate_powers
from ..dataset import Dataset
from ..expression_tree import Factor, Sum, Term
from ..simplification import simplify_expression
from .search import StepwiseSearch, find_comparable_polynomial
from .terms import BasisTerm, TermFitter

_MAX_SEARCH_SAMPLES = 10_000


def fit_sinusoid_sum(dataset: Dataset, max_terms: int) -> Sum:
    """Return the best sum of about `max_terms` monomials, each optionally times a sinusoid."""
    x_scales = abs(dataset.x).max(axis=0)
    # Without centering, variation around a large mean would be mistaken for round-off.
    y_offset = float(dataset.y.mean()) if abs(dataset.y.mean()) > 10 * dataset.y.std() else 0.0
    y_scale = float(((dataset.y - y_offset) ** 2).mean() ** 0.5) or 1.0
    x = dataset.x[:_MAX_SEARCH_SAMPLES] / x_scales
    y = (dataset.y[:_MAX_SEARCH_SAMPLES] - y_offset) / y_scale

    fast, precise = TermFitter(x, y, high_precision=False), TermFitter(x, y, high_precision=True)
    finalists = [StepwiseSearch(fast, max_terms).run()]
    polynomial = find_comparable_polynomial(fast, finalists[0])
    finalists += [polynomial] if polynomial and len(polynomial.terms) <= max_terms else []
    best = min(
        (precise.prune_terms(precise.fit(fit.terms)) for fit in finalists),
        key=lambda fit: fit.score,
    )
    # The criterion needs residual degrees of freedom, which a small factorial design lacks.
    plane = precise.fit(
        [BasisTerm(tuple(row)) for row in enumerate_powers(1, precise.level_counts).tolist()]
    )
    if (
        plane.sum_squared_error <= precise.error_floor < best.sum_squared_error
        and len(plane.terms) <= max_terms
    ):
        best = plane

    zero_powers, terms = (0.0,) * len(x_scales), []
    for term, amplitude, phase in best.iter_components():
        factors: tuple[Factor, ...] = ()
        if term.axis is not None:
            powers = tuple(float(axis == term.axis) for axis in range(len(x_scales)))
            angle = Term(term.frequency / x_scales[term.axis], powers), Term(phase, zero_powers)
            factors = (Factor("sin", angle),)
        coefficient = y_scale * amplitude / (x_scales**term.powers).prod()
        terms.append(Term(coefficient, tuple(map(float, term.powers)), factors))
    return simplify_expression((*terms, Term(y_offset, zero_powers)), dataset.is_positive)
