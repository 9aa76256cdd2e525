PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

NATIVE_SOURCES = $(shell find kernels plugins tests examples -name '*.h' -o -name '*.cc' -o -name '*.cu')
# The test builds reuse the headers that the release build downloaded.
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DROIDEPLOY_TESTS=ON -DROIDEPLOY_WERROR=ON -DROIDEPLOY_CUDA=OFF \
	-DROIDEPLOY_HIGHWAY_ROOT=$(CURDIR)/build/release/headers/highway \
	-DROIDEPLOY_ONNXRUNTIME_ROOT=$(CURDIR)/build/release/headers/onnxruntime
PYTEST = OMP_WAIT_POLICY=passive pytest -n 2 --dist loadfile
WITH_GPU_RUNTIME = PYTHONPATH=$(CURDIR)/.venv/runtimes/onnxruntime-gpu

.PHONY: demo test test-gpu install native runtimes lint format clean

demo: install
	python examples/demo.py build/demo
	roideploy bench fpn-box

test: lint native runtimes
	$(PYTEST) -m "not gpu"
	$(WITH_GPU_RUNTIME) $(PYTEST) -k "gpu or onnxruntime or test_export.py"

test-gpu: install runtimes
	python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA device was found.')"
	$(WITH_GPU_RUNTIME) $(PYTEST) -m gpu

.venv/ready: requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -r requirements-dev.txt
	touch $@

install: .venv/ready
	.venv/bin/python -m pip install --quiet --no-build-isolation --editable . -Cbuild-dir=build/release \
		-Ccmake.define.ROIDEPLOY_WERROR=ON -Ccmake.define.ROIDEPLOY_TESTS=ON

native: install
	$(CONFIGURE) -B build/asan -DROIDEPLOY_SANITIZE=address,undefined,float-cast-overflow
	cmake --build build/asan

# Other releases of the runtimes, each in a folder of its own, since they cannot share one.
runtimes: $(patsubst tests/runtimes/requirements/%.txt,.venv/runtimes/%,$(wildcard tests/runtimes/requirements/*.txt))

.venv/runtimes/%: tests/runtimes/requirements/%.txt | .venv/ready
	rm -rf $@
	.venv/bin/python -m pip install --quiet --no-deps --target $@ -r $<

lint: install
	ruff check
	ruff format --check
	mypy
	clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/ready
	ruff check --fix-only
	ruff format
	clang-format -i $(NATIVE_SOURCES)

clean:
	rm -rf build dist
