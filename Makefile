# Each target sets up what it needs. `PYTHON=/path/to/python make ...` chooses the interpreter.
SHAPES ?= shapes
WORKERS ?= 2
ARGS ?=

PLAIN := .venv
FULL := .venv-ttnn
# An environment holds absolute paths, so a checkout that has moved needs a new one.
READY := ready-$(firstword $(shell pwd | cksum))

# Without cached bytecode, every process takes ten seconds to import torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: generate verify test kernels lint clean

generate: $(PLAIN)/$(READY)
	$(PLAIN)/bin/shardwright generate $(SHAPES) $(ARGS)

verify: $(FULL)/$(READY)
	$(FULL)/bin/shardwright verify $(SHAPES) $(ARGS)

test: $(FULL)/$(READY)
	OMP_NUM_THREADS=1 $(FULL)/bin/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

# Needs SFPI and ttsim: see docs/kernels.md.
kernels: $(FULL)/$(READY)
	OMP_NUM_THREADS=1 $(FULL)/bin/python -m pytest --kernels -rs tests/real_kernels $(ARGS)

lint: $(FULL)/$(READY)
	$(FULL)/bin/ruff check .
	$(FULL)/bin/mypy

clean:
	rm -rf $(PLAIN) $(FULL) .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(PLAIN)/$(READY): pyproject.toml
	@sh scripts/make-venv.sh $(PLAIN) any .
	@touch $@

$(FULL)/$(READY): pyproject.toml
	@sh scripts/make-venv.sh $(FULL) ttnn '.[verify,dev]'
	@touch $@
