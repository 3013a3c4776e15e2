.PHONY: test-gpu bench-large bench-shards bench-link

test-gpu: setup  ## Training and the checks on a real GPU. Writes build/gpu-report.xml
	$(UV) pip install --quiet --python .venv --constraints requirements/dev.txt --editable '.[gpu]'
	$(PYTEST) tests/gpu --junitxml build/gpu-report.xml -o junit_logging=all

bench-large: setup  ## Memory, averaging time and stored bytes for 25 million weights
	$(BIN)/python benchmarks/large_weights.py $(ARGS)

bench-shards: setup  ## Averaging on 16 to 64 shards, with SGD, AdamW, attention and a large embedding
	PYTHONPATH=tests $(BIN)/python benchmarks/many_shards.py $(ARGS)

bench-link: setup  ## Averaging beside summing gradients, on two hosts with a slow link. Needs iproute2
	scripts/ensure-fashion-mnist.sh
	PYTHONPATH=tests $(BIN)/python benchmarks/slow_link.py $(ARGS)
