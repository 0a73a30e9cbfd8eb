BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

# Hundreds of processes would each compile our source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test manual lint gate baseline leaderboard reference upgrade

# A .venv of another Python version is out of date, whatever its timestamp.
ifeq (,$(findstring Python $(shell cat .python-version).,$(shell $(BIN)/python --version 2>&1 || true)))
.PHONY: .venv/installed
endif

bench: .venv/installed
	$(BIN)/approxbench run tour

test: .venv/installed
	$(BIN)/pytest -n 2 --dist worksteal --ignore tests/docs

# The manual's code and examples run, and its studies' claims hold.
manual: .venv/installed
	$(BIN)/pytest -n 2 --dist worksteal tests/docs

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy needs the package under its own name, whatever the checkout is called.
	mkdir -p .view && ln -sfn .. .view/approxbench
	cd .view && ../$(BIN)/mypy --config-file ../pyproject.toml
	$(BIN)/lint-imports

gate: .venv/installed
	$(BIN)/approxbench run tour --no-plots --baseline .ci/tour-baseline.json

# Accuracy only: CI's machines are shared, and benchmarks/ measures our speed.
baseline: .venv/installed
	$(BIN)/approxbench run tour --no-plots --baseline .ci/tour-baseline.json --update
	$(BIN)/python .ci/strip_timings.py .ci/tour-baseline.json

leaderboard: .venv/installed
	$(BIN)/approxbench run catalogue --seeds 2 --out approx-report/catalogue
	$(BIN)/approxbench run engineering --seeds 2 --out approx-report/engineering
	$(BIN)/approxbench run feynman --out approx-report/feynman
	$(BIN)/python benchmarks/publish_leaderboard.py approx-report

reference: .venv/installed
	$(BIN)/python docs/make_reference.py

upgrade:
	.ci/create_environment --upgrade

.venv/installed: pyproject.toml constraints.txt
	.ci/create_environment
