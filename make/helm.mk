.PHONY: test-helm

test-helm: setup .venvs/light/.installed  ## helm lint, render tests, and the chart's own commands run without a cluster
	helm=$$(scripts/conda-tool.sh kubernetes-helm helm) && \
	  KUBECONFIG=/dev/null "$$helm" lint --strict helm/trimtab --set image.registry=registry.example
	$(PYTEST) tests/helm

# The light image's packages, from which the chart runs MLflow.
.venvs/light/.installed: requirements/image-light.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.11 .venvs/light
	$(UV) pip sync --quiet --python .venvs/light requirements/image-light.txt
	$(UV) pip install --quiet --python .venvs/light --no-deps --editable .
	@touch $@
