.PHONY: bench-growth

bench-growth: setup  ## Time and memory at 1 and 10 times the rows, columns, files, classes and models
	$(BIN)/python benchmarks/growth.py $(ARGS)
