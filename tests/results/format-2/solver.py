def solve(a, b):
    if a > 0.95:
        raise RuntimeError("no convergence")
    return {"lift": a * b, "drag": a * a + b}
