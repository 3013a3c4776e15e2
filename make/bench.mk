.PHONY: bench mosaic-requirements

bench: setup  ## Trimtab beside its peers; ARGS="--only reading" runs a part
	scripts/ensure-fashion-mnist.sh
	PYTHONPATH=benchmarks:tests $(BIN)/python -m suite $(ARGS)

# pip installs PyTorch, since pip's own settings may lead to a CPU build, which saves some 3 GB.
.venvs/mosaic/.installed: requirements/mosaic.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.11 .venvs/mosaic
	.tools/bin/python -m pip --python .venvs/mosaic/bin/python install --quiet --no-compile torch==2.13.0
	$(UV) pip install --quiet --python .venvs/mosaic --no-deps -r requirements/mosaic.txt
	@touch $@

mosaic-requirements: $(UV)
	$(UV) pip compile --quiet --no-header --no-annotate --python-version 3.11 requirements/mosaic.in \
		--excludes requirements/mosaic-unused.in -o requirements/mosaic.txt
