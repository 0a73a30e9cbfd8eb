"""Stacked training of many seeds, against the stock Torch loop that trains one after another.

Usage: stacked_training.py [DEVICE [SEEDS [STACK_SIZE ...]]], by default `cpu 20` in one stack. It
needs only Torch and NumPy, and runs on Python 3.12. The stock loop computes in float32, and the
stack in float64. The stock loop's time is the median of three fits, on one core or on DEVICE,
whichever is faster.
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import torch
from torch import nn

# By path, since importing the package needs a newer Python.
STACKED = runpy.run_path(str(Path(__file__).parents[1] / "backends/adapters/torch/stacked.py"))
SAMPLE_COUNT, BATCH_SIZE, EPOCH_COUNT, LEARNING_RATE = 1000, 100, 200, 0.01
EPOCHS_PER_CHUNK = 20


class ResidualNetwork(nn.Module):
    """A small module as a user might write it."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.last = nn.Linear(1, 12), nn.Linear(12, 12), nn.Linear(12, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the outputs for `x`."""
        hidden = torch.tanh(self.first(x))
        return self.last(hidden + torch.tanh(self.second(hidden)))


def build_mlp(*widths: int) -> nn.Module:
    """Return a tanh network with one input and one output."""
    layers = [(nn.Linear(*sizes), nn.Tanh()) for sizes in pairwise([1, *widths, 1])]
    return nn.Sequential(*[module for layer in layers for module in layer][:-1])


def time_stock_fit(build: Callable[[], nn.Module], device: str) -> float:
    """Return the seconds of one fit with a plain `torch.optim` loop."""
    x = torch.linspace(-1, 1, SAMPLE_COUNT, device=device)[:, None]
    y, start = torch.sin(3 * x), perf_counter()
    network = build().to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    for _ in range(EPOCH_COUNT):
        for batch in torch.randperm(SAMPLE_COUNT, device=device).split(BATCH_SIZE):
            loss = nn.functional.mse_loss(network(x[batch]), y[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    loss.item()  # waits for the device
    return perf_counter() - start


def train_stack(build: Callable[[], nn.Module], device: str, size: int) -> float:
    """Build and train `size` networks, and return their median training RMSE."""
    x = torch.rand(size, SAMPLE_COUNT, 1, dtype=torch.float64, device=device) * 2 - 1
    modules = [build().to(device, torch.float64) for _ in range(size)]
    kind = "mlp" if isinstance(modules[0], nn.Sequential) else "module"
    forward, rule = STACKED[f"make_{kind}_forward"](modules), STACKED["UpdateRule"]()
    trainer = STACKED["StackedTrainer"](modules, forward, x, torch.sin(3 * x), rule, [BATCH_SIZE])
    rngs = [np.random.default_rng(seed) for seed in range(size)]
    epochs = np.tile(np.arange(SAMPLE_COUNT), (EPOCHS_PER_CHUNK, 1))
    for _ in range(EPOCH_COUNT // EPOCHS_PER_CHUNK):
        rows = np.stack([rng.permuted(epochs, axis=1).reshape(-1, BATCH_SIZE) for rng in rngs])
        step_count = rows.shape[1]
        trainer.train_steps(
            torch.from_numpy(rows), [BATCH_SIZE] * step_count, [LEARNING_RATE] * step_count
        )
    trainer.release_modules()
    with torch.no_grad():
        pairs = zip(modules, x, strict=True)
        return median((net(z) - torch.sin(3 * z)).square().mean().sqrt().item() for net, z in pairs)


def main(device: str = "cpu", seeds: str = "20", *stack_sizes: str) -> None:
    """Print each network's times and speed-up, for each of `stack_sizes`."""
    torch.set_num_threads(1)
    print(torch.__version__, torch.cuda.get_device_name() if device == "cuda" else device)
    for name, build in {
        "1-10-1": partial(build_mlp, 10),
        "1-32-32-1": partial(build_mlp, 32, 32),
        "a residual module": ResidualNetwork,
    }.items():
        stock_seconds = {
            stock_device: round(median(time_stock_fit(build, stock_device) for _ in range(3)), 3)
            for stock_device in {"cpu", device}
        }
        print(f"{name}: one stock fit takes {stock_seconds} s")
        for size in map(int, stack_sizes or [seeds]):
            start = perf_counter()
            rmse = train_stack(build, device, size)
            seconds_per_fit = (perf_counter() - start) / size
            print(
                f"  stacks of {size}: {int(seeds) * seconds_per_fit:.3g} s for {seeds} seeds, "
                f"{min(stock_seconds.values()) / seconds_per_fit:.3g}x, RMSE {rmse:.2g}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
