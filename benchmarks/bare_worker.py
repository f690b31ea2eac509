"""A worker of compare.py for the peers that do not run in TensorFlow."""

import sys

import numpy as np
from timing import Call, place_in_job, report, time_sums


def open_mpi(_: str) -> None:
    from mpi4py import MPI

    def make_chain(elements: int, length: int) -> Call:
        own, total = np.ones(elements, np.float32), np.empty(elements, np.float32)
        return lambda: [MPI.COMM_WORLD.Allreduce(own, total) for _ in range(length)]

    report(MPI.COMM_WORLD.rank, time_sums(make_chain))


def gloo(task: str) -> None:
    import torch
    from torch_models import time_models

    def make_chain(elements: int, length: int) -> Call:
        tensor = torch.zeros(elements)
        return lambda: [torch.distributed.all_reduce(tensor) for _ in range(length)]

    rank, count, address = place_in_job()
    torch.distributed.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=count)
    report(rank, time_models() if task == "models" else time_sums(make_chain))


if __name__ == "__main__":
    {"mpi": open_mpi, "gloo": gloo}[sys.argv[1]](sys.argv[2])
