"""Use a slow scalar function as the target, and fit a surrogate of it. Run it with python."""

import math

from approxbench import Task, fit, run


def simulate_throw(speed, angle):
    """Return the range of a projectile with air drag, in meters."""
    x, y, vx, vy = 0.0, 0.0, speed * math.cos(angle), speed * math.sin(angle)
    while y >= 0:
        drag = 1 - 0.0001 * math.hypot(vx, vy)
        x, y, vx, vy = x + 0.005 * vx, y + 0.005 * vy, vx * drag, vy * drag - 0.005 * 9.81
    return x


task = Task(
    target=simulate_throw,
    train={"speed": (10, 25), "angle": (0.3, 1.2)},
    extrapolate={"speed": (25, 40)},
    bounds={"speed": (5, 45), "angle": (0.1, 1.5)},  # limits the horizon probes
    samples=150,
    test_samples=100,
    relative_noise=0.01,
)
print(run(task, ["poly", "gp"], seeds=3))

surrogate = fit(task, "poly")
prediction = surrogate.predict([[20, 0.7]])[0]
print(f"simulated {simulate_throw(20, 0.7):.2f} m, predicted {prediction:.2f} m")
