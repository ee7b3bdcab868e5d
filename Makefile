# Each target sets up what it needs: .venv for the project, and .tools for vLLM and SeaweedFS.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# Many tests wait for processes, so two workers fit on two cores. A file keeps to one of them.
IN_PARALLEL := --numprocesses 2 --dist loadfile

.PHONY: demo test test-slow test-long test-vllm test-official lint bench

demo: .venv/.installed
	@$(BIN)/rollout run demo
	@echo
	@$(BIN)/rollout show runs/demo --problem arithmetic-0-0 --samples 1
	@$(BIN)/rollout report runs/demo
	@echo "Next, make a training set of the right solutions:"
	@echo "  $(BIN)/rollout export runs/demo --format sft --to data/sft"

test: .venv/.installed-dev
	$(BIN)/pytest $(IN_PARALLEL)

test-slow: test-long test-vllm test-official

test-long: .venv/.installed-dev .tools/seaweedfs/bin/weed .tools/peers/.installed \
		.tools/verl/.installed
	$(BIN)/pytest $(IN_PARALLEL) -m "slow and not vllm"

test-vllm: .tools/seaweedfs/bin/weed .tools/vllm/.installed
	.tools/vllm/bin/python -m pytest -m vllm tests/engines tests/verifiers tests/benchmarks \
		tests/jobs/test_on_vllm.py

test-official: .tools/official/.installed
	.tools/official/bin/python -m pytest -m official tests/official tests/engines/test_contract.py \
		tests/benchmarks/test_gpu.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev .tools/vllm/.installed .tools/peers/.installed
	$(BIN)/python -m benchmarks.scheduler
	$(BIN)/python -m benchmarks.session
	$(BIN)/python -m benchmarks.endpoint
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.survival
	$(BIN)/python -m benchmarks.long_beam
	$(BIN)/python -m benchmarks.programs
	$(BIN)/python -m benchmarks.verifier
	$(BIN)/python -m benchmarks.generator --engine transformers
	.tools/vllm/bin/python -m benchmarks.generator --engine vllm
	.tools/vllm/bin/python -m benchmarks.shepherd
	.tools/vllm/bin/python -m benchmarks.beam

.tools/peers/.installed: .ci/peers-env constraints.txt
	PYTHON=$(PYTHON) .ci/peers-env
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[dev]"
	touch $@ .venv/.installed

.tools/seaweedfs/bin/weed:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/seaweedfs --channel conda-forge seaweedfs

.tools/verl/.installed: | $(BIN)/pip
	$(BIN)/pip download --quiet --no-deps --dest .tools/verl verl==0.9.1
	touch $@

.tools/vllm/.installed: .ci/vllm-env pyproject.toml
	PYTHON=$(PYTHON) .ci/vllm-env
	touch $@

.tools/official/.installed: .ci/official-env pyproject.toml constraints.txt
	PYTHON=$(PYTHON) .ci/official-env
	touch $@
