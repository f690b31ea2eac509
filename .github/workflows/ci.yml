name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      USE_BAZEL_VERSION: 7.x # The runner's `bazel` is Bazelisk.
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        tensorflow: ["2.20", "2.21", "2.22"] # As SUPPORTED_VERSIONS in setup.py.
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/wheel ${{ matrix.tensorflow }}
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-tensorflow-${{ matrix.tensorflow }}
          path: dist/*.whl
          if-no-files-found: error
