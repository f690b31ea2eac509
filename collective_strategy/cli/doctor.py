"""collective-strategy doctor"""

import argparse
import importlib.metadata
import json
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable

from collective_strategy import __version__, _build, native
from collective_strategy.cli import resources
from collective_strategy.cli.arguments import Commands, positive
from collective_strategy.cli.bench import PROBE
from collective_strategy.cli.interpreter import python_running
from collective_strategy.cli.job import Job
from collective_strategy.cli.shares import Share
from collective_strategy.cluster import find_cluster, settings
from collective_strategy.compat.patches import PATCHES
from collective_strategy.compat.patching import untested_keras_warning

# In a process of its own, so that a TensorFlow that crashes is reported like any other problem.
_ASK_TENSORFLOW = """
import json
import tensorflow as tf
from collective_strategy import CollectiveStrategy
from collective_strategy.compat import patching
from collective_strategy.devices import gpu_sharing
gpus, warning = tf.config.list_physical_devices("GPU"), gpu_sharing.missing_gpus_problem()
print(json.dumps([tf.__version__, len(gpus), warning, patching.find_problems()]))
"""
_NEXT_LINE = "\n" + " " * 21
_SMALL_SHM = 256 << 20  # NCCL takes tens of MiB for each GPU.


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("doctor", help="show what is installed and what would be used")
    parser.add_argument(
        "-n", type=positive, metavar="N", help="also run an all-reduce on N workers"
    )
    parser.set_defaults(main=main)


def main(options: argparse.Namespace) -> int:
    """Returns 1 if something would keep a strategy from starting."""
    problems = []
    devices = ["CPU:0"]
    unfit_patches: list[str] = []

    def show(title: str, find: Callable[[], str], needed: bool = True) -> None:
        try:
            text = find()
        except (native.Error, ValueError, ImportError, OSError, subprocess.TimeoutExpired) as error:
            text = f"{'PROBLEM' if needed else 'not available'}: {error}"
            problems.extend([title] * needed)
        print(f"{title:<21}{text}", flush=True)

    def tensorflow() -> str:
        version, num_gpus, warning, unfit_patches[:] = _ask_tensorflow()
        devices[:] = [f"GPU:{index}" for index in range(num_gpus)] or devices
        built = f"the ops were built for {_build.built_for()}"
        return _with_warning(f"{version}, which sees {num_gpus} GPU(s); {built}", warning)

    show(
        "collective-strategy",
        lambda: f"{__version__} in {_build.PACKAGE}",
    )
    show("Python", lambda: f"{platform.python_version()} at {sys.executable}")
    show("TensorFlow", tensorflow)
    show("Keras", _keras)
    show("NCCL", lambda: "{1} at {0}".format(*native._find_nccl()), needed=False)
    show("CUDA runtime", native._find_cuda, needed=False)
    show("UCX", native._find_ucx, needed=False)
    show("GPUs", _gpus, needed=False)
    show("/dev/shm", _shared_memory)
    show("Cluster", _cluster)
    show("Devices", lambda: ", ".join(devices))
    show(
        "Transport",
        lambda: "{}, because {}".format(*native._choose_transport(devices, settings.transport())),
    )
    show("Patches", lambda: _patches(unfit_patches))
    if options.n:
        print(f"{'All-reduce':<21}", end="", flush=True)
        problems.extend(["All-reduce"] * bool(Job(Share([*PROBE, "check"], [options.n])).run()))
    return 1 if problems else 0


def _ask_tensorflow() -> tuple[str, int, str | None, list[str]]:
    """Returns its version, its number of GPUs, why it misses any, and which patches do not fit."""
    answer = subprocess.run(
        python_running(_ASK_TENSORFLOW), capture_output=True, text=True, timeout=300
    )
    if answer.returncode:
        raise ImportError(answer.stderr.strip().rpartition("\n")[2] or "it crashed on import")
    version, num_gpus, warning, unfit_patches = json.loads(answer.stdout.splitlines()[-1])
    return version, num_gpus, warning, unfit_patches


def _with_warning(text: str, warning: str | None) -> str:
    return f"{text}{_NEXT_LINE}WARNING: {warning}" if warning else text


def _keras() -> str:
    version = importlib.metadata.version("keras")
    return _with_warning(version, untested_keras_warning(version))


def _patches(problems: list[str]) -> str:
    """Lists the functions that are replaced, under the occasion on which they are."""
    if problems:
        raise ValueError(_NEXT_LINE.join(problems))
    lines = [f"{sum(map(len, PATCHES.values()))} in all"]
    for occasion, patches in PATCHES.items():
        lines += [f"{occasion.value}:", *(f"  {patch.target}" for patch in patches)]
    return _NEXT_LINE.join(lines)


def _gpus() -> str:
    count = len(resources.visible_gpus())
    return ", ".join(f"GPU:{gpu} at {native._bus_id(gpu)}" for gpu in range(count)) or "none"


def _shared_memory() -> str:
    usage = shutil.disk_usage("/dev/shm")
    advice = "; NCCL may need more (docker run --shm-size)" if usage.free < _SMALL_SHM else ""
    return f"{usage.free >> 20:,} MiB free of {usage.total >> 20:,}{advice}"


def _cluster() -> str:
    cluster = find_cluster()
    settings.check_all()
    if cluster.num_workers == 1:
        return "one worker"
    place = f"rank {cluster.rank} of {cluster.num_workers} workers"
    token = "with a token" if settings.token() else "with no COLLECTIVE_TOKEN"
    return f"{place}, which meet at {cluster.addresses[0]} {token}"
