"""An `mlp` as NumPy arrays: layer shapes, initial weights, and decomposition into hidden units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from ...core.arrays import Array
from ...core.expressions.builders import ONE, build_weighted_sum
from ...core.expressions.expression import MAX_FORMULA_LENGTH, Expression
from ...core.expressions.parser import parse_formula
from ...core.seeding import make_rng

Activation = Literal[
    "identity", "relu", "tanh", "sigmoid", "gelu", "silu", "leaky_relu", "sine", "snake", "product"
]
Layer = tuple[Array, Array]  # weights (inputs, outputs) and biases (outputs,)

LEAKY_RELU_SLOPE = 0.01

# For "product", `z` and `w` are the two halves of the linear layer's output.
_ACTIVATION_FORMULAS: dict[Activation, str] = {
    "identity": "z", "relu": "relu(z)", "tanh": "tanh(z)", "sigmoid": "sigmoid(z)",
    "gelu": "z*(1 + erf(z/sqrt(2)))/2", "silu": "z*sigmoid(z)",
    "leaky_relu": f"relu(z) - {LEAKY_RELU_SLOPE}*relu(-z)",
    "sine": "sin(omega*z)", "snake": "z + sin(omega*z)**2/omega", "product": "z*w",
}  # fmt: skip


@dataclass(frozen=True)
class MlpArchitecture:
    """The hidden layers and activation of a multilayer perceptron."""

    hidden_sizes: tuple[int, ...]
    activation: Activation
    omega: float  # the frequency of `sine` and `snake`

    @property
    def projection_count(self) -> int:
        """The number of linear projections per hidden unit."""
        return 2 if self.activation == "product" else 1

    def compute_layer_shapes(
        self, input_count: int, output_count: int = 1
    ) -> list[tuple[int, int]]:
        """Return the (fan_in, fan_out) of each linear layer."""
        widths = [input_count, *self.hidden_sizes]
        return [
            *((fan_in, self.projection_count * width) for fan_in, width in pairwise(widths)),
            (widths[-1], output_count),
        ]

    def count_parameters(self, input_count: int) -> int:
        """Return the number of weights and biases of a single-output network."""
        return sum(
            (fan_in + 1) * fan_out for fan_in, fan_out in self.compute_layer_shapes(input_count)
        )

    def initialize_weights(self, input_count: int, output_count: int, seed: int) -> list[Array]:
        """Return each layer's weights and biases: Glorot-uniform, or as in SIREN for `sine`."""
        rng = make_rng(seed, "initial weights")
        arrays: list[Array] = []
        for depth, (fan_in, fan_out) in enumerate(
            self.compute_layer_shapes(input_count, output_count)
        ):
            bound = np.sqrt(6 / (fan_in + fan_out))
            if self.activation == "sine":
                bound = np.sqrt(6 / fan_in) / self.omega if depth else 1 / fan_in
            weights, biases = rng.uniform(-bound, bound, (fan_in, fan_out)), np.zeros(fan_out)
            if depth == 0 and self.hidden_sizes:
                # Center each first-layer unit on a point of [-1, 1]. Zero biases would put every
                # kink at the origin, and independent ones would often leave ReLU units dead.
                biases = -(weights * rng.uniform(-1, 1, (fan_in, fan_out))).sum(axis=0)
            arrays += [weights, biases]
        return arrays


@dataclass(frozen=True)
class MlpDecomposition:
    """A `UnitDecomposition` of a trained single-output `mlp`, with standardization folded in."""

    architecture: MlpArchitecture
    read_layers: Callable[[], Sequence[Layer]]  # called on first use, when training has ended

    @cached_property
    def layers(self) -> Sequence[Layer]:
        return self.read_layers()

    @property
    def unit_count(self) -> int:
        return sum(self.architecture.hidden_sizes[-1:])

    @property
    def bias(self) -> float:
        return float(self.layers[-1][1][0])

    def compute_contributions(self, x: Array) -> Array:
        return self._compute_activations(x, len(self.layers) - 1) * self.layers[-1][0][:, 0]

    def find_kinks(self) -> Array | None:
        if self.architecture.activation != "relu" or len(self.layers[0][0]) != 1:
            return None
        knots: Array = np.empty(0)
        for depth, (weights, biases) in enumerate(self.layers[:-1]):
            # Between knots each pre-activation is linear, so it crosses zero at most once.
            edges = np.concatenate([[-np.inf], knots, [np.inf]])
            points = _select_interior_points(knots)
            slopes = self._compute_derivatives(points, depth)
            preactivations = self._compute_activations(points[:, None], depth) @ weights + biases
            with np.errstate(all="ignore"):
                roots = points[:, None] - preactivations / slopes
            knots = np.union1d(knots, roots[(roots > edges[:-1, None]) & (roots < edges[1:, None])])
        points = _select_interior_points(knots)
        slopes = self._compute_derivatives(points, len(self.layers) - 1)[:, 0]
        # A unit that feeds only inactive units switches without changing the output's slope.
        return knots.compress(np.abs(np.diff(slopes)) > 1e-12 * np.abs(slopes).max())

    def build_formula(self, variables: Sequence[str]) -> Expression | None:
        """Return the network as an expression in `variables`, or None if it would be too long."""
        terms = list(map(Expression.from_value, variables))
        activation = parse_formula(_ACTIVATION_FORMULAS[self.architecture.activation])
        for weights, biases in self.layers:
            if sum(len(str(term)) + 20 for term in terms) * len(biases) > MAX_FORMULA_LENGTH:
                return None
            sums = [
                build_weighted_sum([*column, bias], [*terms, ONE])
                for column, bias in zip(weights.T, biases, strict=True)
            ]
            width = len(sums) // self.architecture.projection_count
            terms = [
                activation.substitute_variables(
                    {"z": sums[unit], "w": sums[unit - width], "omega": self.architecture.omega}
                )
                for unit in range(width)
            ]
        return sums[0]

    def _compute_activations(self, x: Array, depth: int) -> Array:
        activation = parse_formula(_ACTIVATION_FORMULAS[self.architecture.activation])
        for weights, biases in self.layers[:depth]:
            projections = np.split(x @ weights + biases, self.architecture.projection_count, axis=1)
            x = activation(
                {"z": projections[0], "w": projections[-1], "omega": self.architecture.omega}
            )
        return x

    def _compute_derivatives(self, points: Array, depth: int) -> Array:
        """Return the derivatives of layer `depth`'s pre-activations at `points`, assuming ReLU."""
        values, slopes = points[:, None], np.ones((len(points), 1))
        for weights, biases in self.layers[:depth]:
            values = np.maximum(values @ weights + biases, 0)
            slopes = (slopes @ weights) * (values > 0)
        return slopes @ self.layers[depth][0]


def _select_interior_points(knots: Array) -> Array:
    """Return one point inside each interval into which the sorted `knots` divide the real line."""
    if not len(knots):
        return np.zeros(1)
    first, last = knots[0] - 1 - abs(knots[0]), knots[-1] + 1 + abs(knots[-1])
    return np.concatenate([[first], (knots[:-1] + knots[1:]) / 2, [last]])
