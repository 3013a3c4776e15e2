KUBEFLOW_BIN := .venvs/kubeflow/bin

.PHONY: kubeflow test-kubeflow

kubeflow: .venvs/kubeflow/.installed  ## Compile components/kubeflow/ again
	rm -f components/kubeflow/*.yaml
	$(KUBEFLOW_BIN)/trimtab kubeflow components components/kubeflow --registry localhost
	$(KUBEFLOW_BIN)/trimtab kubeflow compile components/trimtab/examples/table/pipeline.yaml --registry localhost \
		--output components/kubeflow/pipeline.yaml

test-kubeflow: setup .venvs/kubeflow/.installed  ## The compiled pipeline's commands, and uploads to a mock server
	$(KUBEFLOW_BIN)/python -m pytest tests/kubeflow_suite $(PYTEST_FLAGS)
