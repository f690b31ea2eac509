"""One rank of gpu_bandwidth.py: does with torch.distributed what gpu_all_reduce.cc does.

torch_all_reduce.py BACKEND RANK RANKS STORE_FILE CALLS BYTES...
"""

import datetime
import json
import sys
import time

import torch
from timing import MARK

_TIMEOUT = datetime.timedelta(seconds=120)


def sum_and_wait(tensor: torch.Tensor) -> float:
    """Returns the seconds until the sum was complete."""
    start = time.perf_counter()
    torch.distributed.all_reduce(tensor)
    if tensor.is_cuda:
        torch.cuda.current_stream().synchronize()
    return time.perf_counter() - start


def main(backend: str, rank: str, ranks: str, store_file: str, calls: str, *sizes: str) -> None:
    """The backend "gloo" runs on the CPU, which lets this script be tried without a GPU."""
    if backend == "nccl":
        torch.cuda.set_device(int(rank))
    # A file, because PyTorch's TCP store listens on every interface.
    torch.distributed.init_process_group(
        backend, f"file://{store_file}", _TIMEOUT, world_size=int(ranks), rank=int(rank)
    )
    device = "cuda" if backend == "nccl" else "cpu"
    for size in map(int, sizes):
        tensor = torch.full([size // 4], int(rank) + 1, dtype=torch.float32, device=device)
        sum_and_wait(tensor)
        result = {"bytes": size, "least": tensor.min().item(), "most": tensor.max().item()}
        tensor.zero_()  # Anything else would overflow.
        seconds = [sum_and_wait(tensor) for _ in range(int(calls))]
        print(MARK + json.dumps({**result, "seconds": seconds}), flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
