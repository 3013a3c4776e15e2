.PHONY: bench-healthy bench-verdicts bench-budget

bench-healthy: setup  ## How often the checks reject a healthy run, or cannot judge it
	scripts/ensure-fashion-mnist.sh
	$(BIN)/python benchmarks/healthy_runs.py $(ARGS)

bench-verdicts: setup  ## The bad models that parity must not pass, on three seeds each
	VERDICT_SEEDS=3 $(PYTEST) -n 2 tests/slow/test_verdicts.py

bench-budget: setup  ## Parity's verdicts on a short budget, beside those of whole fits
	scripts/ensure-fashion-mnist.sh
	$(BIN)/python benchmarks/short_budget.py $(ARGS)
