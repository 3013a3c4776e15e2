KUBEFLOW_BIN := .venvs/kubeflow/bin

.PHONY: kubeflow test-kubeflow

kubeflow: .venvs/kubeflow/.installed  ## Compile components/kubeflow/ again
	rm -f components/kubeflow/*.yaml
	$(KUBEFLOW_BIN)/trimtab kubeflow components components/kubeflow --registry localhost
	$(KUBEFLOW_BIN)/trimtab kubeflow compile components/trimtab/examples/table/pipeline.yaml --registry localhost \
		--output components/kubeflow/pipeline.yaml

test-kubeflow: setup .venvs/kubeflow-protos/.installed  ## The compiled pipeline's commands, and uploads to a mock server
	$(KUBEFLOW_BIN)/python -m pytest tests/kubeflow_suite $(PYTEST_FLAGS)

# The protos of older servers, as SERVER:kfp-pipeline-spec:kfp-kubernetes.
SERVERS := 2.5:0.6.0:1.5.0 2.14.3:2.14.3:2.14.3 2.15.0:2.15.0:2.15.0 2.16.0:2.16.0:2.16.0

.venvs/kubeflow-protos/.installed: make/kubeflow.mk .venvs/kubeflow/.installed
	for server in $(SERVERS); do set -- $$(echo $$server | tr : ' '); \
	  $(UV) pip install --quiet --python .venvs/kubeflow --no-deps --target $(@D)/$$1 \
	    kfp-pipeline-spec==$$2 kfp-kubernetes==$$3 || exit; done
	@touch $@
