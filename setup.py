"""Builds the native libraries with CMake, against the TensorFlow that will load them."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
DEFAULT_VERSION = "2.22"
SUPPORTED_VERSIONS = ("2.20", "2.21", DEFAULT_VERSION)
UCX = "libucx-cu12"  # It needs no CUDA.
VERSION_FILE = "tensorflow_version.txt"

FIND_TENSORFLOW = """
import importlib.metadata, json
for name in ("tensorflow", "tensorflow-cpu"):
    for found in importlib.metadata.distributions(name=name):
        print(json.dumps([name, found.version, str(found.locate_file("tensorflow"))]))
"""


class TensorFlow(NamedTuple):
    distribution: str
    version: str
    folder: str


def find_tensorflow(*python_flags: str) -> TensorFlow | None:
    command = [sys.executable, *python_flags, "-c", FIND_TENSORFLOW]
    for line in subprocess.check_output(command, text=True).splitlines():
        distribution, version, folder = json.loads(line)
        minor = ".".join(version.split(".")[:2])
        if minor in SUPPORTED_VERSIONS:
            return TensorFlow(distribution, minor, folder)
    return None


# -I looks past pip's build isolation, at what the user has installed.
TENSORFLOW = find_tensorflow("-I") or find_tensorflow()
REQUIREMENT = (
    f"{TENSORFLOW.distribution}=={TENSORFLOW.version}.*"
    if TENSORFLOW
    else f"tensorflow=={DEFAULT_VERSION}.*"
)
# tensorflow-cpu has the same files as tensorflow, so the one must not be installed over the other.
CUDA_FOR_TENSORFLOW = (
    [REQUIREMENT.replace("==", "[and-cuda]==")] if REQUIREMENT.startswith("tensorflow==") else []
)


class BuildWithCMake(build_ext):
    def run(self) -> None:
        import pybind11

        if TENSORFLOW is None:
            raise RuntimeError(f"The build needs TensorFlow: pip install '{REQUIREMENT}'")
        package = Path(self.get_ext_fullpath("collective_strategy.native")).resolve().parent
        tree = ROOT / "build" / f"{sys.implementation.cache_tag}-tf{TENSORFLOW.version}"
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "TENSORFLOW_DIR": TENSORFLOW.folder,
            "UCX_DIR": importlib.metadata.distribution(UCX).locate_file("libucx"),
        }
        # The cache names tools in pip's temporary environment, which is gone by the next build.
        (tree / "CMakeCache.txt").unlink(missing_ok=True)
        definitions = [f"-D{name}={value}" for name, value in settings.items()]
        subprocess.check_call(["cmake", "-S", ROOT, "-B", tree, "-G", "Ninja", *definitions])
        jobs = str(len(os.sched_getaffinity(0)))
        subprocess.check_call(["cmake", "--build", tree, "--parallel", jobs])
        subprocess.check_call(["cmake", "--install", tree, "--prefix", package])
        (package / VERSION_FILE).write_text(TENSORFLOW.version + "\n")


setup(
    ext_modules=[Extension("collective_strategy.native", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
    setup_requires=[] if TENSORFLOW else [REQUIREMENT],
    install_requires=[
        REQUIREMENT,
        "keras>=3.12",
        "numpy",
        "h5py",
        "ml_dtypes",
        "cloudpickle",
        "absl-py",
        "packaging",
        "wrapt",
        f"{UCX}>=1.19",
    ],
    extras_require={
        "cuda": [*CUDA_FOR_TENSORFLOW, "nvidia-nccl-cu12>=2.26", "nvidia-cuda-runtime-cu12"],
        "examples": ["scikit-learn"],
    },
)
