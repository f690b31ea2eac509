"""Prints the bus bandwidth of all-reduce on this host's GPUs, beside PyTorch's if that is here.

Both sides have one process a GPU, sum float32 in place, and wait for each sum before the next.
It needs only Python's own library. `make gpu-test` builds the program and runs this.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from timing import MARK

_SIZES = [4 << 10, 256 << 10, 4 << 20, 16 << 20, 64 << 20, 256 << 20, 1 << 30]
_WARM_UP, _TIMED = 5, 20
_DEADLINE_SECONDS = 900
_LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
_DESCRIBE_TORCH = """
import torch
if torch.cuda.is_available() and torch.distributed.is_nccl_available():
    print(torch.__version__, "with its NCCL", ".".join(map(str, torch.cuda.nccl.version())))
"""

Times = dict[int, float]  # Seconds for one sum, by its bytes.


def bus_gb_per_second(size: int, seconds: float, ranks: int) -> float:
    """As nccl-tests defines it: what each link carries, so it compares across numbers of ranks."""
    return size / seconds * 2 * (ranks - 1) / ranks / 1e9


def time_ours(program: str, ranks: int, sizes: Sequence[int]) -> Times:
    with socket.socket() as holder:  # Keeps the port from others, and lets rank 0 listen on it.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return _time([program], ranks, f"127.0.0.1:{holder.getsockname()[1]}", sizes)


def time_torch(backend: str, ranks: int, sizes: Sequence[int]) -> Times:
    script = Path(__file__).with_name("torch_all_reduce.py")
    with tempfile.TemporaryDirectory() as folder:
        return _time([sys.executable, str(script), backend], ranks, f"{folder}/store", sizes)


def _time(command: list[str], ranks: int, rendezvous: str, sizes: Sequence[int]) -> Times:
    rest = [str(ranks), rendezvous, str(_WARM_UP + _TIMED), *map(str, sizes)]
    return read_times(_run_together([[*command, str(rank), *rest] for rank in range(ranks)]))


def _run_together(commands: list[list[str]]) -> list[str]:
    """Returns each one's output. The first failure ends them all."""
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in commands]
        processes = []
        for command, output in zip(commands, outputs, strict=True):
            process = subprocess.Popen(command, stdout=output, env=os.environ | _LOOPBACK)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        deadline = time.monotonic() + _DEADLINE_SECONDS
        while None in (codes := [each.poll() for each in processes]) and not any(codes):
            if time.monotonic() > deadline:
                sys.exit(f"{' '.join(commands[0])} did not end in {_DEADLINE_SECONDS} seconds.")
            time.sleep(0.05)
        for command, code, output in zip(commands, codes, outputs, strict=True):
            output.seek(0)
            if code:
                sys.exit(f"{output.read()}{' '.join(command)} failed with status {code}.")
        return [output.read() for output in outputs]


def read_times(outputs: Sequence[str]) -> Times:
    """Checks every rank's sums of rank + 1, and takes the slowest rank's median time."""
    expected = sum(range(1, len(outputs) + 1))
    times: Times = {}
    for rank, output in enumerate(outputs):
        for line in filter(lambda line: line.startswith(MARK), output.splitlines()):
            result = json.loads(line.removeprefix(MARK))
            size, least, most = result["bytes"], result["least"], result["most"]
            if not least == most == expected:
                sys.exit(
                    f"Rank {rank}'s sums of {size} bytes are {least} to {most}, not {expected}."
                )
            times[size] = max(times.get(size, 0), statistics.median(result["seconds"][_WARM_UP:]))
    return times


def table(ranks: int, ours: Times, torch: Times | None) -> str:
    """The ratio is our bandwidth over PyTorch's."""
    rows = [["Bytes", "Time (us)", "Bus GB/s"]]
    rows[0] += ["PyTorch (us)", "PyTorch GB/s", "Ratio"] if torch else []
    for size in ours:
        rows.append([str(size)])
        for seconds in [ours[size], torch[size]] if torch else [ours[size]]:
            rows[-1] += [f"{seconds * 1e6:.1f}", f"{bus_gb_per_second(size, seconds, ranks):.4g}"]
        rows[-1] += [f"{torch[size] / ours[size]:.2f}x"] if torch else []
    return "\n".join("".join(cell.rjust(14) for cell in row) for row in rows)


def _output_of(*command: str) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=_DEADLINE_SECONDS)
    if result.returncode:
        sys.exit(f"{command[0]} failed with status {result.returncode}.")
    return result.stdout.strip()


def _size(text: str) -> int:
    if int(text) <= 0 or int(text) % 4:
        raise argparse.ArgumentTypeError(f"{text} bytes is not a positive number of float32 values")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="gpu_all_reduce.cc, built")
    parser.add_argument("--sizes", type=_size, nargs="+", default=_SIZES, metavar="BYTES")
    options = parser.parse_args()
    ranks = int(_output_of(options.program))
    if ranks < 2:
        print(f"Bus bandwidth needs two GPUs, and this machine shows {ranks}.")
        return
    ours = time_ours(options.program, ranks, options.sizes)
    version = importlib.util.find_spec("torch") and _output_of(
        sys.executable, "-c", _DESCRIBE_TORCH
    )
    torch = None
    try:
        torch = time_torch("nccl", ranks, options.sizes) if version else None
    finally:  # Our own figures are worth having even if PyTorch fails.
        print(f"All-reduce of float32 on {ranks} GPUs, one process each. The sums were right.")
        print(table(ranks, ours, torch))
    if version:
        print(f"PyTorch is {version}. A ratio above 1 means that it is the slower.")
    else:
        print(f"No comparison: {sys.executable} has no PyTorch with CUDA and NCCL.")


if __name__ == "__main__":
    main()
