"""Fit and pickle a surrogate of a costly simulator. `epidemic.approx.toml` compares and gates it.

python epidemic.py
pytest epidemic.approx.toml --approx-baseline epidemic.json --approx-update
pytest epidemic.approx.toml --approx-baseline epidemic.json
"""

import pickle
from pathlib import Path

from scipy.integrate import solve_ivp

from approxbench import Task, fit


def simulate(beta: float, latent_days: float, sick_days: float, i0: float) -> dict[str, float]:
    """Solve an SEIR model. Return the peak infectious fraction, its day, and the final size."""

    def compute_derivatives(_: float, state: list[float]) -> list[float]:
        susceptible, exposed, infectious = state
        infections, onsets = beta * susceptible * infectious, exposed / latent_days
        return [-infections, infections - onsets, onsets - infectious / sick_days]

    def detect_peak(t: float, state: list[float]) -> float:
        return compute_derivatives(t, state)[2]

    solution = solve_ivp(
        compute_derivatives, (0, 1000), [1 - i0, i0, 0], events=detect_peak, rtol=1e-8, atol=1e-12
    )
    return {
        "peak": solution.y_events[0][0][2],
        "peak_day": solution.t_events[0][0],
        "ever_ill": 1 - solution.y[0, -1],
    }


if __name__ == "__main__":
    train = {"beta": (0.4, 1), "latent_days": (2, 6), "sick_days": (4, 9), "i0": (1e-6, 1e-2)}
    task = Task(
        target=simulate, train=train, extrapolate={"beta": (1, 1.3)}, log="i0", budget=150,
        cache=Path(__file__).with_name("epidemic-runs.csv"), holdout=0,
    )  # fmt: skip
    Path("surrogate.pkl").write_bytes(pickle.dumps(fit(task, "gp")))

    surrogate = pickle.loads(Path("surrogate.pkl").read_bytes())
    point = {"beta": 0.7, "latent_days": 3, "sick_days": 6, "i0": 1e-4}
    for name, value in zip(surrogate.outputs, surrogate.predict(point)[0], strict=True):
        print(f"{name}: simulated {simulate(**point)[name]:.3g}, predicted {value:.3g}")
