"""Divides a host's GPUs among its workers after the rendezvous, and warns of any misuse."""

import json
import os
from collections.abc import Iterable

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cluster import host_gpus
from collective_strategy.devices import gpu_visibility
from collective_strategy.devices.gpu_visibility import Gpus, ordinal_of
from collective_strategy.logs import warn_once


def take_share(job: native.Job, wanted: bool) -> Gpus:
    """Returns this worker's GPUs, and hides the rest if there is still time.

    mpirun and others show all of a host's GPUs to each of its workers. All workers must call it;
    those with devices of their own choice get none.
    """
    gpu_visibility.cancel_narrowing()
    visible = tf.config.get_visible_devices("GPU") if wanted else []
    offered = _identities(gpu_visibility.gpus_before_narrowing()) if wanted else []
    claimed = _identities(visible) if gpu_visibility.is_narrowed() else []
    claims = {
        rank: their_claim
        for rank, (their_offer, their_claim) in _exchange_on_host(job, offered, claimed).items()
        if their_offer == offered
    }
    if claimed or not 1 < len(claims) <= len(visible):
        return visible
    taken = {identity for claim in claims.values() for identity in claim}
    free = [gpu for gpu in visible if _identity(gpu) not in taken]
    undecided = [rank for rank, claim in claims.items() if not claim]
    # With none left, NCCL's set-up names the workers that are on one GPU.
    share = free[undecided.index(job.rank) :: len(undecided)] or visible
    if not gpu_visibility.have_devices_started():
        gpu_visibility.narrow(share)
    return share


def find_others_gpus(job: native.Job, own: Gpus) -> Gpus:
    """Returns this process's GPUs on which only other workers compute. All must call it."""
    everyone = _exchange_on_host(job, _identities(own))
    used = {identity for (identities,) in everyone.values() for identity in identities}
    gpus = gpu_visibility.gpus_before_narrowing()
    return [gpu for gpu in gpus if gpu not in own and _identity(gpu) in used]


def warn_if_visible(others: Gpus, remedy: str) -> None:
    """Warns if TensorFlow can see, and so takes memory on, any of the other workers' GPUs."""
    visible = [gpu for gpu in tf.config.get_visible_devices("GPU") if gpu in others]
    if visible:
        warn_once(
            f"TensorFlow takes memory on {_names(visible)}, where other workers of this host "
            f"compute and may run out of it. {remedy}, or give each worker its own "
            "CUDA_VISIBLE_DEVICES."
        )


def warn_if_idle(own: Gpus, others: Gpus) -> None:
    """Warns of GPUs that this worker gave up, and that no other uses.

    That can happen to a share taken from the cluster manager's variables, before the rendezvous.
    """
    idle = [gpu for gpu in gpu_visibility.gpus_before_narrowing() if gpu not in own + others]
    if idle and gpu_visibility.is_narrowed():
        warn_once(
            f"No worker uses {_names(idle)}, which this one left to the others of its host when "
            "TensorFlow started. Create the strategy before any TensorFlow op."
        )


def missing_gpus_problem() -> str | None:
    """Says why TensorFlow has no GPU although the driver has some, or else returns None."""
    count = 0 if tf.config.list_physical_devices("GPU") else host_gpus.count_driver_gpus()
    if not count:
        return None
    install = f"pip install 'tensorflow[and-cuda]=={tf.__version__}'"
    remedy = (
        f"It probably lacks CUDA's libraries: {install}"
        if tf.test.is_built_with_cuda()
        else f"It was built without CUDA: uninstall it, and {install}"
    )
    return (
        f"NVIDIA's driver has {count} GPU(s), but TensorFlow sees none, and so uses the CPU. "
        f"{remedy}. If the CPU is what you want, set CUDA_VISIBLE_DEVICES to an empty string."
    )


def warn_if_gpus_are_missing() -> None:
    if not gpu_visibility.were_gpus_chosen() and (problem := missing_gpus_problem()):
        warn_once(problem)


def _exchange_on_host(job: native.Job, *lists: list[str]) -> dict[int, list[list[str]]]:
    """Sends `lists` to all workers, and returns those of this host's workers by rank."""
    hosts, everyone = job._hosts, job.exchange(json.dumps(lists).encode())
    local = [rank for rank, host in enumerate(hosts) if host == hosts[job.rank]]
    return {rank: json.loads(everyone[rank]) for rank in local}


def _identities(gpus: Iterable[tf.config.PhysicalDevice]) -> list[str]:
    return [_identity(gpu) for gpu in gpus]


def _identity(gpu: tf.config.PhysicalDevice) -> str:
    """Returns a name for the GPU that is the same in every process of its host."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    try:
        bus = native._bus_id(ordinal_of(gpu))
    except native.Error:  # With no CUDA runtime of our own, nothing is known to be shared.
        return f"{ordinal_of(gpu)} of process {os.getpid()}"
    return f"{bus} {listed}" if "MIG-" in listed else bus  # A card's MIG instances share its bus.


def _names(gpus: Gpus) -> str:
    return ", ".join(f"GPU:{ordinal_of(gpu)}" for gpu in gpus)
