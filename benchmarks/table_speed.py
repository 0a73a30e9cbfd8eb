"""Time to load a million rows into a `Task`, compared with reading them with pandas."""

from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np
import pandas as pd
from timing import print_table

from approxbench import Task

ROW_COUNT = 10**6


def make_tables() -> dict[str, pd.DataFrame]:
    """Return the tables by file name. The target is the last column."""
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(ROW_COUNT, 10)), columns=[*"abcdefghi", "y"])
    narrow = numbers[["a", "y"]].round(3)
    regions = pd.Series(rng.choice(["north", "south", "east"], ROW_COUNT), name="region")
    timestamps = pd.Series(pd.date_range("2020", periods=ROW_COUNT, freq="min"), name="moment")
    return {
        "ten-numbers.csv": numbers,
        "ten-numbers.parquet": numbers,
        "two-numbers.csv": narrow,
        "category.csv": pd.concat([regions, numbers[["a", "b", "y"]]], axis=1),
        "dates.csv": pd.concat([timestamps, numbers[["a", "b", "y"]]], axis=1),
    }


def measure_load_times(path: Path, table: pd.DataFrame) -> list[float]:
    """Return the median seconds of pandas, which also parses any dates, and of a `Task`."""
    if path.suffix == ".parquet":
        table.to_parquet(path)
        read = partial(pd.read_parquet, path)
    else:
        table.to_csv(path, index=False)
        read = partial(pd.read_csv, path, parse_dates=["moment"] if "moment" in table else None)
    load = partial(Task, data=path, inputs=list(table)[:-1], target="y")
    rounds = [(timeit(read, number=1), timeit(load, number=1)) for _ in range(7)]
    return list(map(median, zip(*rounds, strict=True)))


if __name__ == "__main__":
    with TemporaryDirectory() as temp_directory:
        seconds = {
            name: measure_load_times(Path(temp_directory, name), table)
            for name, table in make_tables().items()
        }
    rows = [
        [name, pandas_time, task_time, task_time / pandas_time]
        for name, (pandas_time, task_time) in seconds.items()
    ]
    print_table(["file", "pandas, s", "Task, s", "ratio"], rows)
