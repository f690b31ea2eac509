"""collective-strategy doctor"""

import argparse
import importlib.metadata
import json
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from collective_strategy import _build, native
from collective_strategy.cli import resources
from collective_strategy.cli.bench import PROBE
from collective_strategy.cli.interpreter import python_running
from collective_strategy.cli.run import launch, positive
from collective_strategy.cluster import find_cluster, settings

# In a process of its own, so that a TensorFlow that crashes is reported like any other problem.
_ASK_TENSORFLOW = """
import json
import tensorflow as tf
from collective_strategy import CollectiveStrategy, gpu_sharing
gpus = tf.config.list_physical_devices("GPU")
print(json.dumps([tf.__version__, len(gpus), gpu_sharing.missing_gpus_problem()]))
"""
_SMALL_SHM = 256 << 20  # NCCL takes tens of MiB for each GPU.


def add_command(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="show what is installed and what would be used")
    parser.add_argument(
        "-n", type=positive, metavar="N", help="also run an all-reduce on N workers"
    )
    parser.set_defaults(main=main)


def main(options: argparse.Namespace) -> int:
    """Returns 1 if something would keep a strategy from starting."""
    problems = []
    devices = ["CPU:0"]

    def show(title: str, find: Callable[[], str], needed: bool = True) -> None:
        try:
            text = find()
        except (native.Error, ValueError, ImportError, OSError, subprocess.TimeoutExpired) as error:
            text = f"{'PROBLEM' if needed else 'not available'}: {error}"
            problems.extend([title] * needed)
        print(f"{title:<21}{text}", flush=True)

    def tensorflow() -> str:
        version, num_gpus, warning = _ask_tensorflow()
        devices[:] = [f"GPU:{index}" for index in range(num_gpus)] or devices
        return (
            f"{version}, which sees {num_gpus} GPU(s); the ops were built for {_build.built_for()}"
        ) + (f"\n{'':<21}WARNING: {warning}" if warning else "")

    show(
        "collective-strategy",
        lambda: f"{importlib.metadata.version('collective-strategy')} in {_build.PACKAGE}",
    )
    show("Python", lambda: f"{platform.python_version()} at {sys.executable}")
    show("TensorFlow", tensorflow)
    show("Keras", lambda: importlib.metadata.version("keras"))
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
    if options.n:
        print(f"{'All-reduce':<21}", end="", flush=True)
        problems.extend(["All-reduce"] * bool(launch([*PROBE, "check"], options.n)))
    return 1 if problems else 0


def _ask_tensorflow() -> tuple[str, int, str | None]:
    """Its version, how many GPUs it sees, and why it misses the driver's, if it does."""
    answer = subprocess.run(
        python_running(_ASK_TENSORFLOW), capture_output=True, text=True, timeout=300
    )
    if answer.returncode:
        raise ImportError(answer.stderr.strip().rpartition("\n")[2] or "it crashed on import")
    version, num_gpus, warning = json.loads(answer.stdout.splitlines()[-1])
    return version, num_gpus, warning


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
