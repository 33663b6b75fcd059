# Each target sets up what it needs in .venv and build/.
PYTHON ?= python3
JOBS ?= $(shell nproc)
BUILD := build/release
export PATH := $(CURDIR)/.venv/bin:$(PATH)

CXX_FILES = $(shell find include src python tests bench examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')
# Threads that spin would take the cores from the other workers.
PYTEST = OMP_WAIT_POLICY=passive pytest --numprocesses $(JOBS) --dist worksteal

# The quicker Python tests run again, with each table on the pretend GPU.
ON_SIMT ?= $(patsubst %,tests/python/test_%.py,arguments ascend collection modules optimizers)

.PHONY: demo test test-neon bench bench-fused bench-peers bench-registers bench-scaling \
	bench-survey bench-sweep contenders lint format install

demo: install
	python examples/movielens.py

test: install .venv/test.group
	cmake -S . -B $(BUILD) -DKEYROW_TESTS=ON
	cmake --build $(BUILD) --target keyrow_tests --parallel $(JOBS)
	ctest --test-dir $(BUILD) --output-on-failure --parallel $(JOBS)
	$(PYTEST)
	PYTHONPATH=tests/python $(PYTEST) -p on_gpu --simt=$(BUILD)/tests/simt/libcore_on_simt.so $(ON_SIMT)

# Needs Debian's g++-aarch64-linux-gnu, qemu-user and googletest.
test-neon: .venv/build.group
	cmake -S . -B build/neon -G Ninja --toolchain cmake/aarch64.cmake -DKEYROW_TESTS=ON
	cmake --build build/neon --target keyrow_tests --parallel $(JOBS)
	ctest --test-dir build/neon --output-on-failure --parallel

bench-fused: install
	python bench/fused.py $(ARGS)

bench-scaling: install
	python bench/scaling.py $(ARGS)

bench-registers: install
	cmake -S . -B $(BUILD) -DKEYROW_BENCH=ON
	cmake --build $(BUILD) --target register_bench
	$(BUILD)/bench/register_bench

contenders: install .venv/bench.group
	cmake -S . -B $(BUILD) -DKEYROW_BENCH=ON
	cmake --build $(BUILD) --target contenders

# For example: make bench ARGS="update step --dims 64"
bench: contenders
	python bench/run.py --library $(BUILD)/bench/libcontenders.so $(ARGS)

# Installs the optional peers, several GB. `make bench` then includes them.
bench-peers: build/peers/fbgemm/ready build/peers/tfra/ready

build/peers/%/ready: | .venv/ready
	python -m venv --without-pip $(@D)
	python -m pip --python $(@D)/bin/python install --quiet --no-compile --group $*
	touch $@

bench-sweep bench-survey: bench-%: contenders
	python bench/$*.py --library $(BUILD)/bench/libcontenders.so $(ARGS)

lint: install .venv/lint.group .venv/bench.group
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff check
	ruff format --check
	mypy
	cmake -S . -B $(BUILD) -DKEYROW_TESTS=ON -DKEYROW_BENCH=ON
	python scripts/clang_tidy.py $(BUILD)

format: .venv/lint.group
	clang-format -i $(CXX_FILES)
	ruff check --select I --fix
	ruff format

install: .venv/build.group .venv/demo.group
	@echo "Building keyrow (about three minutes the first time)"
	python -m pip install --quiet --no-build-isolation --no-deps -Cbuild-dir=$(BUILD) --editable .

.venv/%.group: pyproject.toml | .venv/ready
	python -m pip install --group $*
	touch $@

.venv/ready:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet "pip>=25.1"
	touch $@
