PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

NATIVE_SOURCES = $(shell find kernels plugins tests examples -name '*.h' -o -name '*.cc' -o -name '*.cu')
# The test builds reuse the headers that the release build downloaded.
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DROIDEPLOY_TESTS=ON -DROIDEPLOY_WERROR=ON \
	-DROIDEPLOY_HIGHWAY_ROOT=$(CURDIR)/build/release/headers/highway \
	-DROIDEPLOY_ONNXRUNTIME_ROOT=$(CURDIR)/build/release/headers/onnxruntime

.PHONY: demo test install native lint format clean

demo: install
	python examples/demo.py build/demo
	roideploy bench fpn-box

test: lint native
	OMP_WAIT_POLICY=passive pytest -n 2 --dist loadfile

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
