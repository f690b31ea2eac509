# Every target sets up what it needs in .venv.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The tests start hundreds of processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

NATIVE := $(shell find native -type f)
CXX_FILES := $(shell find native tests benchmarks -name '*.cc' -o -name '*.h')
TOOLS := .venv/tools-installed
BUILT := .venv/package-built

.PHONY: build demo gpu-demo test slow-test bazel-test gpu-test soak docs lint format bench clean

build: $(BUILT)

demo: $(BUILT)
	collective-strategy run -n 2 examples/digits.py

# The same on two simulated GPUs over NCCL, in one process and in two.
gpu-demo: export CUDA_VISIBLE_DEVICES = 0,1
gpu-demo: export COLLECTIVE_TRANSPORT = nccl
gpu-demo: $(BUILT)
	python -m tests.simulator python examples/digits.py
	python -m tests.simulator collective-strategy run -n 2 examples/digits.py

# A file's tests stay in one process, so that they share their workers.
PYTEST := python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

test: $(BUILT)
	$(PYTEST) -m 'not slow' $(ARGS)

slow-test: $(BUILT)
	$(PYTEST) -m slow $(ARGS)

# Builds every target, and runs the C++ tests and one test of the Python file that BUILD.bazel tags.
bazel-test: $(BUILT)
	bazel/run test //... --test_tag_filters=ci --local_test_jobs=3 \
		--test_env=PYTEST_ADDOPTS=-ktest_all_reduce_gradient $(ARGS)

# The native suite on real GPUs, and then bus bandwidth. It needs no TensorFlow.
gpu-test:
	PYTHON=$(PYTHON) tests/run_on_gpus.sh

soak: $(BUILT)
	python -m tests.support.soak
	python -m tests.support.chaos

# The manual, as a site in build/site. A broken link, anchor or docstring fails it.
docs: $(TOOLS)
	NO_MKDOCS_2_WARNING=1 mkdocs build --strict

lint: $(TOOLS)
	ruff check .
	ruff format --check .
	clang-format --dry-run --Werror $(CXX_FILES)
	mypy
	lint-imports

format: $(TOOLS)
	ruff check --fix --quiet .
	ruff format --quiet .
	clang-format -i $(CXX_FILES)

bench: $(BUILT)
	python -m pip install --quiet matplotlib mpi4py pillow
	python benchmarks/compare.py $(ARGS)

clean:
	rm -rf build dist *.egg-info collective_strategy/*.so collective_strategy/*.txt $(BUILT)

$(TOOLS): requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -r requirements-dev.txt
	.venv/bin/python -m pip install --quiet --no-deps --upgrade --target .venv/oldest-keras \
		'keras==3.12.*' 'keras-hub==0.25.*' 'keras-rs==0.3.*'
	.venv/bin/python -m pip install --quiet --no-deps --ignore-installed --prefix .venv/mpich mpich
	touch $@

$(BUILT): $(TOOLS) $(NATIVE) CMakeLists.txt setup.py pyproject.toml
	.venv/bin/python -m pip install --quiet --no-build-isolation --editable .
	touch $@
