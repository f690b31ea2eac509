#!/usr/bin/env bash
# Runs the native NCCL tests on this machine's GPUs, with NCCL from its wheel. Then it measures bus
# bandwidth, beside PyTorch's if $PYTHON has that. Arguments go to benchmarks/gpu_bandwidth.py.
# Set COLLECTIVE_NCCL_LIBRARY and COLLECTIVE_CUDA_LIBRARY to test other builds. With them and
# UCX_DIR, a folder that has UCX in include/ and lib/, nothing is downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -z "${COLLECTIVE_NCCL_LIBRARY:-}" ]; then
  "${PYTHON:-python3}" -m venv .venv-gpu
  .venv-gpu/bin/pip install --quiet nvidia-nccl-cu12 nvidia-cuda-runtime-cu12
  wheels=$(.venv-gpu/bin/python -c 'import nvidia; print(nvidia.__path__[0])')
  export COLLECTIVE_NCCL_LIBRARY=$wheels/nccl/lib/libnccl.so.2
  export COLLECTIVE_CUDA_LIBRARY=$wheels/cuda_runtime/lib/libcudart.so.12
fi

if [ -z "${UCX_DIR:-}" ]; then
  "${PYTHON:-python3}" -m venv .venv-gpu
  .venv-gpu/bin/pip install --quiet libucx-cu12
  UCX_DIR=$(.venv-gpu/bin/python -c 'import libucx; print(libucx.__path__[0])')
fi

mkdir -p build/gpu
compile() {
  "${CXX:-c++}" -std=c++17 -ffp-contract=off -pthread -I. -isystem "$UCX_DIR/include" "$@"
}
core=(-Lbuild/gpu -lcollective_core '-Wl,-rpath,$ORIGIN' -ldl)
# The core is optimized as the package's is, because it is timed.
compile -O3 -DNDEBUG -fPIC -shared -o build/gpu/libcollective_core.so \
  native/*.cc native/{core,control,shm,nccl,ucx}/*.cc -ldl -lrt
googletest=third_party/googletest
compile -O1 -isystem $googletest/include -isystem $googletest -o build/gpu/native_tests \
  tests/native/*.cc $googletest/src/gtest-all.cc "${core[@]}"
compile -O2 -o build/gpu/gpu_all_reduce benchmarks/gpu_all_reduce.cc "${core[@]}"

export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 UCX_NET_DEVICES=lo
export COLLECTIVE_UCX_LIBRARY=${COLLECTIVE_UCX_LIBRARY:-$UCX_DIR/lib/libucp.so.0}
(
  # The largest test has four ranks.
  if [ "$(build/gpu/gpu_all_reduce)" -lt 4 ]; then
    export NCCL_MULTI_RANK_GPU_ENABLE=1
  fi
  build/gpu/native_tests --gtest_filter='*/nccl_*:*Nccl*'
)
"${PYTHON:-python3}" benchmarks/gpu_bandwidth.py build/gpu/gpu_all_reduce "$@"
