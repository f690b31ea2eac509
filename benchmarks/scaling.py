"""Compares how `fit` and PyTorch's DDP scale from one worker to two, also over a slow link."""

import contextlib
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from model_sizes import ROWS_A_WORKER
from peers import Link, Peers

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import hosts

_BITS_A_SECOND = 10**9
_TITLES = {"collective": "this strategy", "sharded": "sharded", "gloo": "PyTorch DDP"}


@contextlib.contextmanager
def shaped_link() -> Iterator[Link]:
    """Yields two network namespaces, between which each direction carries 1 Gbit/s."""
    with hosts.two_hosts() as both:
        shaping = "tbf", "rate", f"{_BITS_A_SECOND}bit", "burst", "128kb", "latency", "50ms"
        for host in both:
            host.run("tc", "qdisc", "add", "dev", "eth0", "root", *shaping, check=True)
        yield Link([host.prefix for host in both], "eth0", "10.0.0.1:2222")


def compare_scaling(peers: Peers, repeats: int) -> None:
    """Prints how many times one worker's rows a second two workers train on."""
    print()
    if missing := peers.what_is_missing("gloo"):
        print(f"scaling leaves out PyTorch, which needs: {missing}")
    if no_link := hosts.why_not():
        print(f"scaling leaves out the slow link, as {no_link}")
    names = [name for name in _TITLES if not (name == "gloo" and missing)]
    rows: dict[tuple[str, str], list[list[float]]] = {}
    with contextlib.nullcontext() if no_link else shaped_link() as link:
        for _ in range(repeats):
            for name in names:
                if name != "sharded":  # On one worker that is the same as the strategy before it.
                    one = peers.measure(name, "models", 1, {})
                two = peers.measure(name, "models", 2, {})
                apart = peers.measure(name, "models", 2, {}, link) if link else None
                for model in ROWS_A_WORKER:
                    row = [one[model] * 1e3, 2 * one[model] / two[model]]
                    if apart:
                        # With two workers, each direction carries the weights' size once.
                        on_wire = 8 * two[f"{model} bytes"] / _BITS_A_SECOND
                        hidden = 1 - (apart[model] - two[model]) / on_wire
                        row += [2 * one[model] / apart[model], on_wire * 1e3, 100 * hidden]
                    rows.setdefault((model, name), []).append(row)
    titles = "one worker", "two workers", "at 1 Gbit/s", "on the wire", "hidden"
    units = "{:>11,.0f} ms", "{:>13.2f}x", "{:>13.2f}x", "{:>11,.0f} ms", "{:>13.0f}%"
    print(f"{'scaling':28}", *(f"{each:>14}" for each in titles[: 2 if no_link else None]))
    for (model, name), runs in sorted(rows.items(), key=lambda each: each[0][0]):
        medians = map(statistics.median, zip(*runs, strict=True))
        cells = (unit.format(each) for unit, each in zip(units, medians, strict=False))
        print(f"{f'{model}, {_TITLES[name]}':28}", *cells, flush=True)
