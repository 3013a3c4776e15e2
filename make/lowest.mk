LOWEST := all airflow kubeflow

.PHONY: test-lowest

test-lowest: setup $(LOWEST:%=.venvs/lowest-%/.installed)  ## Whole runs with every dependency at its declared lower bound
	$(PYTEST) tests/lowest

# An environment for each extra, since the orchestrators would raise the other bounds.
.venvs/lowest-%/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.11 $(@D)
	$(PIN) --resolution lowest-direct --extra $* | $(UV) pip sync --quiet --python $(@D) -
	$(UV) pip install --quiet --python $(@D) --no-deps --editable .
	@touch $@
