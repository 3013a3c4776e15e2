.PHONY: bench-healthy

bench-healthy: setup  ## How often the checks reject a healthy run, or cannot judge it
	scripts/ensure-fashion-mnist.sh
	$(BIN)/python benchmarks/healthy_runs.py $(ARGS)
