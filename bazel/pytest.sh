#!/usr/bin/env bash
# Usage: pytest.sh FILE_THAT_NAMES_THE_INTERPRETER TEST_FILE
set -euo pipefail
python=$(cat "$1")
export PATH="$(dirname "$python"):$PATH" HOME=$TEST_TMPDIR PYTHONDONTWRITEBYTECODE=1
# The tests and their workers must import the package that Bazel built, from this folder.
export PYTHONPATH=$PWD
cp libsimulator.so libsimulator_kernels.so "$TEST_TMPDIR"
export SIMULATOR_FOLDER=$TEST_TMPDIR
exec "$python" -m pytest -p no:cacheprovider -m 'not slow' "$2"
