"""Builds the C++ tests and the simulator with CMake."""

import fcntl
import functools
import importlib.util
import os

from tests.support.processes import ROOT, run


def package_folder(name):
    return importlib.util.find_spec(name).submodule_search_locations[0]


@functools.cache
def build(sanitizer, target, prefix=()):
    """Returns the folder that holds native/ and simulator/. TensorFlow cannot run under a
    sanitizer, so only the plain build has the simulator's part for it."""
    tree = ROOT / "build" / f"tests-{sanitizer.split(',')[0] or 'plain'}"
    settings = {
        "COLLECTIVE_PACKAGE": "OFF",
        "COLLECTIVE_TESTS": "ON",
        "COLLECTIVE_SANITIZER": sanitizer,
        "NVIDIA_DIR": package_folder("nvidia"),
        "UCX_DIR": package_folder("libucx"),
        "TENSORFLOW_DIR": "" if sanitizer else package_folder("tensorflow"),
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    tree.mkdir(parents=True, exist_ok=True)
    with open(tree / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several test processes may want the same build.
        for command in (
            ["-S", ROOT, "-B", tree, "-G", "Ninja", *defines],
            ["--build", tree, "--target", target, "--parallel", len(os.sched_getaffinity(0))],
        ):
            result = run(*prefix, "cmake", *command, timeout=3000)
            assert result.returncode == 0, result.stdout + result.stderr
    return tree / "tests"
