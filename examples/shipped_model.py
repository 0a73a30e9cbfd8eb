"""Score a trained pipeline without refitting it, and compare baselines. The data is synthetic."""

from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from approxbench import Pretrained, Task, run

train = pd.read_csv(Path(__file__).with_name("buildings.csv"))
test = pd.read_csv(Path(__file__).with_name("held.csv"))
inputs = ["area", "climate", "age", "degree_days"]

encoder = make_column_transformer((OneHotEncoder(), ["climate"]), remainder="passthrough")
pipeline = make_pipeline(encoder, HistGradientBoostingRegressor()).fit(train[inputs], train.heating)

task = Task(data=train, test=test, inputs=inputs, target="heating", groups="building")
print(run(task, [Pretrained(pipeline), "poly", "gp"]))
