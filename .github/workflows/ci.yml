# This passes actionlint, but has never run on GitHub.
name: Tests and wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - name: Make room for PyTorch and the other environments
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test
        env:
          PIP_NO_CACHE_DIR: "1"
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends wine wine64
      - run: make test-windows

  # With MSVC, which has never compiled this code.
  windows:
    strategy:
      fail-fast: false
      matrix:
        cuda: ["OFF", "ON"]
    runs-on: windows-2025
    timeout-minutes: 60
    env:
      CMAKE_GENERATOR: Ninja
      ROIDEPLOY_CUDA: ${{ matrix.cuda }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: ilammy/msvc-dev-cmd@v1
      - if: matrix.cuda == 'ON'
        run: |
          pip install --target nvcc -r requirements-nvcc.txt
          git clone --depth 1 https://github.com/NVIDIA/TensorRT
          "CUDA_HOME=$PWD/nvcc/nvidia/cu13", "TensorRT_ROOT=$PWD/TensorRT" >> $env:GITHUB_ENV
      - run: pip install --verbose ".[cpu]"
      - run: python tests/production/run_stored_models.py (python -c "import roideploy; print(roideploy.ort_library_path())")

  # pyproject.toml says how each wheel is built and tested.
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install cibuildwheel==4.4.0
      - run: cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error
