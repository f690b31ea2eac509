"""Shares this host's cores and GPUs out among the workers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from collective_strategy.cluster.host_gpus import count_driver_gpus

_Item = TypeVar("_Item")


def share_cores(num_workers: int) -> list[list[int]] | None:
    """Divides the cores that this process may use, and returns each worker's.

    Returns None with more workers than cores, where the kernel does better than any fixed share.
    """
    cores = sorted(os.sched_getaffinity(0), key=_place)
    return _share(cores, num_workers) if len(cores) >= num_workers else None


def share_gpus(num_workers: int) -> list[list[str]] | None:
    """Divides the visible GPUs, and returns each worker's, or None if there is no GPU."""
    gpus = visible_gpus()
    if 0 < len(gpus) < num_workers:
        raise ValueError(
            f"{num_workers} workers cannot share {len(gpus)} GPU(s). Start at most one worker for "
            "each GPU, or set CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    return _share(gpus, num_workers) if gpus else None


def visible_gpus() -> list[str]:
    """Returns the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return [str(index) for index in range(count_driver_gpus())]
    gpus = []
    for name in map(str.strip, listed.split(",")):
        if not (name.isdecimal() or name.startswith(("GPU-", "MIG-"))):
            break  # CUDA, too, stops at the first entry that names no GPU.
        gpus.append(name)
    return gpus


def _place(core: int) -> tuple[int, ...]:
    """Returns a sort key that keeps a core's threads together, and a socket's cores."""
    topology = Path(f"/sys/devices/system/cpu/cpu{core}/topology")
    try:
        ids = [int((topology / name).read_text()) for name in ("physical_package_id", "core_id")]
    except (OSError, ValueError):
        ids = [0, core]
    return (*ids, core)


def _share(items: Sequence[_Item], parts: int) -> list[list[_Item]]:
    """Cuts `items` into `parts` consecutive runs, whose lengths differ by at most one."""
    bounds = [-(-len(items) * part // parts) for part in range(parts + 1)]
    return [list(items[bounds[part] : bounds[part + 1]]) for part in range(parts)]
