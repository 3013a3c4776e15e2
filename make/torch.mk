.PHONY: test-torch

test-torch: setup .venvs/torch/.installed  ## to_torch under real DataLoader workers and a real process group
	PYTHONPATH=$(CURDIR)/.venvs/torch $(PYTEST) tests/torch_suite

# Only PyTorch and what it imports, to be used beside .venv. pip installs it, since pip's own settings may lead to a
# CPU build, which saves some 3 GB.
.venvs/torch/.installed: make/torch.mk | .venv/.installed
	rm -rf $(@D)
	.tools/bin/python -m pip --python $(BIN)/python install --quiet --no-compile --target $(@D) torch==2.13.0
	@touch $@
