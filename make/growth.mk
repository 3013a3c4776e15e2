.PHONY: bench-growth

bench-growth: setup  ## Time and memory at 1 and 10 times the rows, the columns and the files
	$(BIN)/python benchmarks/growth.py $(ARGS)
