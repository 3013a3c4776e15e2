PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest
PIN := $(UV) pip compile --quiet --no-header --no-annotate --python-version 3.11 pyproject.toml

# The tests start hundreds of processes, and each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

include $(wildcard make/*.mk)
.DEFAULT_GOAL := setup

.PHONY: setup java demo test test-slow lint format docs bench-sparse bench-scale bench-convergence bench-waves bench-summing soak petastorm requirements clean

setup: .venv/.installed java  ## The environment; the command is then .venv/bin/trimtab

demo: setup  ## Train on the New York flights of 2013
	@test -f demo/pipeline.yaml || $(BIN)/trimtab init demo --example flights
	$(BIN)/trimtab run demo/pipeline.yaml

test: setup  ## The main suite
	$(PYTEST) -n 2 --dist loadfile

test-slow: setup petastorm  ## Real data sets, installs from a wheel, killed processes
	scripts/ensure-fashion-mnist.sh
	scripts/ensure-chromium.sh
	$(PYTEST) -n 2 --dist loadfile tests/slow

lint: .venv/.installed  ## ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.installed  ## Regenerate the reference pages and the chart's list of steps
	$(BIN)/python scripts/pipeline_reference.py > docs/pipeline-file.md
	$(BIN)/python scripts/command_reference.py > docs/commands.md
	$(BIN)/python scripts/python_reference.py > docs/python.md
	$(BIN)/python scripts/chart_steps.py > helm/trimtab/files/steps.yaml

bench-sparse: setup  ## Memory for sparse rows a million wide
	$(BIN)/python benchmarks/sparse_memory.py

bench-scale: setup  ## 16.5 million rows from Spark to a trained model, beside a tenth of them
	$(BIN)/python benchmarks/scale.py

bench-convergence: setup  ## Averaging and hopping beside in-memory fit
	scripts/ensure-fashion-mnist.sh
	$(BIN)/python benchmarks/convergence.py

bench-waves: setup  ## A worker's memory for 32 models beside 8
	scripts/ensure-fashion-mnist.sh
	$(BIN)/python benchmarks/waves.py

bench-summing: setup  ## The sum among local workers beside the sum among pods
	$(BIN)/python benchmarks/summing.py

soak: setup  ## A long run
	$(BIN)/python benchmarks/soak.py

petastorm: .venvs/petastorm/.installed  ## The environment for `train.reader: petastorm`

requirements: $(UV)  ## Pin again after a change to pyproject.toml
	$(PIN) --universal --extra all --extra connect --extra airflow --group dev -o requirements/dev.txt
	$(PIN) --extra petastorm -o requirements/petastorm.txt
	$(PIN) --extra kubeflow --group dev -o requirements/kubeflow.txt
	$(MAKE) image-requirements mosaic-requirements

clean:
	rm -rf .tools .venv .venvs

java:
	@scripts/ensure-java.sh

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet 'uv>=0.9'

.venv/.installed: requirements/dev.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python '>=3.11,<3.14' .venv
	$(UV) pip sync --quiet --python .venv requirements/dev.txt
	$(UV) pip install --quiet --python .venv --no-deps --editable .
	@touch $@

# The real Petastorm library, which the tests build on first use.
.venvs/petastorm/.installed: requirements/petastorm.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.11 .venvs/petastorm
	$(UV) pip sync --quiet --python .venvs/petastorm requirements/petastorm.txt
	$(UV) pip install --quiet --python .venvs/petastorm --no-deps --editable .
	@touch $@

# The Kubeflow SDK needs older kubernetes and protobuf packages than Airflow allows.
.venvs/kubeflow/.installed: requirements/kubeflow.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.11 .venvs/kubeflow
	$(UV) pip sync --quiet --python .venvs/kubeflow requirements/kubeflow.txt
	$(UV) pip install --quiet --python .venvs/kubeflow --no-deps --editable .
	@touch $@
