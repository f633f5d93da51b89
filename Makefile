# Each target first sets up what it needs in .venv. docs/building.md describes them.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
JOBS ?= auto
FUZZ_CASES ?= 100000
FUZZ_GRAPHS ?= 3000
ARM_EXAMPLES ?= 10
TIDL_ZOO ?= build/zoo
ZOO_VENV ?= build/zoo-venv
export TIDL_ZOO_PYTHON ?= $(ZOO_VENV)/bin/python
NPU_VENV ?= build/npu-venv
FLOORS_VENV ?= build/floors-venv
PHOTOS ?= $(or $(TIDL_TEST_DATA),../shared/data)/imagenet/calibration
CROSS ?= build/cross
WHEELS := $(addprefix wheel-,linux-64 linux-aarch64 win-64 osx-arm64)
CORE := setup.py $(shell find tidl -name '*.pyx' -o -name '*.pxd' -o -name '*.[ch]')
PLANNER_TESTS := $(wildcard tests/backends/acc/test_kernels*.py) tests/backends/plan
THREADED_TESTS := tests/backends/udl tests/runtime tests/_core/test_waking.py \
	$(patsubst %,tests/ti/test_%.py,executor pipeline subgraph diagnostics)

.PHONY: demo test build lint format zoo bench bench-zoo bench-quantized bench-arm bench-growth bench-sizes
.PHONY: test-slow test-memory test-threads test-arm test-arm-full test-dist test-models test-floors
.PHONY: accuracy fuzz soak dist clean test-clients test-readme test-npu test-tutorials docs
.PHONY: wheels $(WHEELS) test-windows

demo: $(VENV)/demo.stamp
	$(BIN)/tidl demo

test: build
	$(BIN)/pytest -n $(JOBS) -m "not slow" $(TESTS)

test-slow: build
	$(BIN)/pytest -n $(JOBS) -m slow $(TESTS)

# A second make, so that it sees the stamps that installing has just left.
build: $(VENV)/test.stamp
	@$(MAKE) --silent $(VENV)/core.stamp

# cython-lint finds pycodestyle on the PATH.
lint: export PATH := $(abspath $(BIN)):$(PATH)
lint: build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint $(filter %.pyx %.pxd,$(CORE))
	$(BIN)/mypy
	$(BIN)/stubtest --concise --mypy-config-file pyproject.toml --ignore-disjoint-bases \
		--allowlist .ci/stubtest-allowlist.txt tidl._core

format: build
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

zoo: $(ZOO_VENV)/zoo.stamp
	$(ZOO_VENV)/bin/python -m bench.make_zoo $(TIDL_ZOO) $(PHOTOS)
	$(ZOO_VENV)/bin/python -m bench.make_nncf $(TIDL_ZOO) $(PHOTOS) convnext_atto deit_tiny mobilevit_xs

bench-zoo: override BENCH += --part zoo
bench-quantized: override BENCH += --part quantized
bench bench-zoo bench-quantized: build $(VENV)/bench.stamp
	$(BIN)/pytest bench -q --benchmark-columns=median,min,rounds --benchmark-sort=name $(BENCH)

bench-arm: build $(VENV)/bench.stamp
	.ci/arm $(BIN)/python build onnxruntime ai-edge-litert
	$(BIN)/python -m bench.arm $(MODELS)

bench-growth: build
	$(BIN)/python -m bench.growth

bench-sizes: build
	$(BIN)/pip install --quiet --no-deps --group ocr
	$(BIN)/python -m bench.sizes

accuracy: build $(VENV)/bench.stamp
	$(BIN)/python -m bench.accuracy $(BENCH)

# It shares a build folder with test-memory, so it waits if both are asked for.
fuzz: build | $(filter test-memory,$(MAKECMDGOALS))
	$(BIN)/python -m tests.sanitized_build address -- -m tests.fuzz --cases $(FUZZ_CASES)
	$(BIN)/python -m tests.sanitized_build address -- \
		-m tests.fuzz --readers graphs --cases $(FUZZ_GRAPHS)

# --capture=sys lets the message of an assertion or a sanitizer out before the process aborts.
test-memory: build
	$(BIN)/python -m tests.sanitized_build address -- \
		-m pytest -q -p no:xdist --capture=sys $(PLANNER_TESTS)

soak: build
	$(BIN)/python -m tests.runtime.soak

test-threads: build
	$(BIN)/python -m tests.sanitized_build thread -- \
		-m pytest -q -p no:xdist $(THREADED_TESTS) -m "not slow"

test-models: build
	$(BIN)/python -m bench.agreement $(MODELS)

test-clients: build $(ZOO_VENV)/clients.stamp
	$(ZOO_VENV)/bin/python -m tests.compat.clients $(or $(TIDL_TEST_DATA),../shared/data)

test-npu: build $(NPU_VENV)/npu.stamp
	TIDL_NPU_VENV=$(NPU_VENV) TIDL_REQUIRE_TEST_DATA=1 $(BIN)/pytest tests/formats/tflite/consumers.py

test-tutorials: build $(ZOO_VENV)/zoo.stamp $(NPU_VENV)/npu.stamp
	TIDL_NPU_VENV=$(NPU_VENV) TIDL_REQUIRE_TEST_DATA=1 $(BIN)/pytest tests/docs/tutorials.py

test-floors: build $(FLOORS_VENV)/floors.stamp
	PYTHONPATH=$(CURDIR) $(FLOORS_VENV)/bin/pytest -n $(JOBS) -m "not slow" $(TESTS)

test-arm: build
	TIDL_TEST_EXAMPLES=$(ARM_EXAMPLES) .ci/arm $(BIN)/python test

test-arm-full: build
	TIDL_TEST_EXAMPLES=$(ARM_EXAMPLES) .ci/arm $(BIN)/python full

test-dist: build $(VENV)/dist.stamp
	$(BIN)/pytest tests/distribution -m "not slow"

test-readme: build $(VENV)/dist.stamp
	$(BIN)/pytest tests/distribution/test_readme.py

# It reads the source without importing it, so nothing is compiled.
docs: $(VENV)/docs.stamp
	$(BIN)/zensical build --strict --clean

dist: $(VENV)/dist.stamp
	$(BIN)/python -m build

wheels: $(WHEELS)

# After the build, so that two of these never run Cython at once.
$(WHEELS): wheel-%: build $(VENV)/wheels.stamp
	.ci/wheel $(BIN)/python $(CROSS) $*

test-windows: wheel-win-64
	TIDL_ZOO=$(TIDL_ZOO) .ci/windows $(BIN)/python $(CROSS) bits
	.ci/windows $(BIN)/python $(CROSS) test $(TESTS)

clean:
	rm -rf build dist tidl/_core/*.so tidl/_core/*/*.so $(VENV)/*.stamp

# Dependency groups need pip 25.1.
$(BIN)/pip $(ZOO_VENV)/bin/pip $(FLOORS_VENV)/bin/pip $(NPU_VENV)/bin/pip: %/bin/pip:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet "pip>=25.1"

$(ZOO_VENV)/zoo.stamp $(ZOO_VENV)/clients.stamp: $(ZOO_VENV)/%.stamp: pyproject.toml | $(ZOO_VENV)/bin/pip
	$(ZOO_VENV)/bin/pip install --quiet --group $*
	touch $@

$(NPU_VENV)/npu.stamp: pyproject.toml | $(NPU_VENV)/bin/pip
	$(NPU_VENV)/bin/pip install --quiet --group npu
	touch $@

$(FLOORS_VENV)/floors.stamp: pyproject.toml | $(FLOORS_VENV)/bin/pip
	$(FLOORS_VENV)/bin/python -m tests.floors > $(FLOORS_VENV)/floors.txt
	$(FLOORS_VENV)/bin/pip install --quiet --group test --requirement $(FLOORS_VENV)/floors.txt
	touch $@

$(VENV)/demo.stamp: pyproject.toml $(CORE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Cython comes first, or later builds would take the generated C to be out of date.
$(VENV)/test.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group test
	$(BIN)/pip install --quiet --editable ".[vision,report,metrics,cluster]"
	touch $@ $(VENV)/core.stamp $(VENV)/demo.stamp

$(patsubst %,$(VENV)/%.stamp,bench dist docs wheels): $(VENV)/%.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group $*
	touch $@

# pip builds every extension afresh. After an edit, this builds only those that changed.
$(VENV)/core.stamp: $(CORE)
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@ $(VENV)/demo.stamp
