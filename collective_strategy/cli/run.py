"""`collective-strategy run`: starts this host's workers, each with its rank, cores and GPUs."""

import argparse
import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from collective_strategy.cli import resources
from collective_strategy.cli.arguments import Commands, positive, whole
from collective_strategy.cli.elastic import Sizes, supervise_elastic
from collective_strategy.cli.supervisor import Plan, supervise
from collective_strategy.cluster import loopback, settings
from collective_strategy.cluster.description import checked_address
from collective_strategy.cluster.elastic import reports

_ELASTIC_REPLACEMENTS = 10  # The default of --max-restarts in an elastic job.


def add_command(commands: Commands) -> None:
    """Declares the command and its arguments."""
    parser = commands.add_parser(
        "run", help="start a job's workers on this host", allow_abbrev=False
    )
    parser.add_argument(
        "-n",
        "-np",
        "--num-workers",
        type=positive,
        metavar="N",
        help="how many workers to start on this host",
    )
    parser.add_argument("--no-pin", action="store_true", help="let every worker use every core")
    parser.add_argument(
        "--max-restarts",
        type=whole,
        metavar="N",
        help="start a job that fails again, or in an elastic job replace a worker, at most N times",
    )
    sizes = parser.add_argument_group(
        "an elastic job", "It outlives its workers. These count those of all hosts."
    )
    sizes.add_argument(
        "--min-np", type=positive, metavar="N", help="the fewest workers to go on with"
    )
    sizes.add_argument("--max-np", type=positive, metavar="N", help="the most to run")
    hosts = parser.add_argument_group("several hosts", "Run the same command on each.")
    hosts.add_argument("--nodes", type=positive, default=1, metavar="M", help="how many hosts")
    hosts.add_argument("--node-rank", type=whole, metavar="I", help="this one's number, from 0")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where host 0 will listen")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, help="a Python script or a program, and its arguments"
    )
    parser.set_defaults(main=main)


def main(options: argparse.Namespace) -> int:
    """Runs the job, which is elastic if --min-np or --max-np is given. Returns its exit code."""
    hosts = _hosts(options.nodes, options.node_rank, options.coordinator)
    command = _program(options.command)
    least, most = options.min_np or settings.min_workers(), options.max_np
    count = options.num_workers or (most or 0) // options.nodes or -(-least // options.nodes)
    if not count:
        raise ValueError(
            "say how many workers to start, as in: collective-strategy run -n 2 train.py"
        )
    if not (least or most):
        return run_job(command, count, not options.no_pin, options.max_restarts or 0, hosts)

    first = count * options.nodes
    least, most = least or first, most or first
    if not least <= first <= most:
        given = f"-n {count} on {options.nodes} hosts" if options.nodes > 1 else f"-n {count}"
        raise ValueError(f"{given} must lie between --min-np {least} and --max-np {most}")
    slots = most // options.nodes
    founders = [slot for slot in range(slots * options.nodes) if slot % slots < count]
    replacements = _ELASTIC_REPLACEMENTS if options.max_restarts is None else options.max_restarts
    with contextlib.ExitStack() as stack:
        places = _across(hosts, slots) if hosts else _on_loopback(stack, slots)
        elastic = [(slot, {**place, settings.MIN_WORKERS: str(least)}) for slot, place in places]
        plans = _plan(command, elastic, not options.no_pin, makes_token=options.nodes == 1)
        return supervise_elastic(plans, Sizes(founders, least, replacements, options.nodes > 1))


class Hosts(NamedTuple):
    """The hosts of a job for which `run` is started on each."""

    total: int
    own: int  # This host's number, from 0.
    coordinator: str  # Where rank 0 listens.


def _hosts(nodes: int, node_rank: int | None, coordinator: str | None) -> Hosts | None:
    """Checks the arguments for several hosts. Returns None for a job on loopback."""
    if (node_rank or 0) >= nodes:
        raise ValueError(
            f"--node-rank is {node_rank}, but with --nodes {nodes} the last is {nodes - 1}"
        )
    if nodes > 1 and (node_rank is None or coordinator is None):
        raise ValueError(f"--nodes {nodes} needs --node-rank and --coordinator")
    if coordinator is None:
        return None
    return Hosts(nodes, node_rank or 0, checked_address(coordinator, "--coordinator"))


def run_job(
    command: Sequence[str],
    num_workers: int,
    pin: bool = True,
    max_restarts: int = 0,
    hosts: Hosts | None = None,
) -> int:
    """Runs this host's part of a job to its end, and returns its exit code."""
    with contextlib.ExitStack() as stack:
        places = _across(hosts, num_workers) if hosts else _on_loopback(stack, num_workers)
        plans = _plan(command, list(places), pin, makes_token=not hosts or hosts.total == 1)
        return supervise(plans, max_restarts)


def _plan(
    command: Sequence[str], places: list[tuple[int, dict[str, str]]], pin: bool, makes_token: bool
) -> list[Plan]:
    """Decides each worker's environment and its share of the host's cores and GPUs.

    Args:
        command: What every worker runs.
        places: Each worker's rank, and the variables that tell it its place in the job.
        pin: Whether to confine each worker to its own cores.
        makes_token: Whether to invent a COLLECTIVE_TOKEN if none is set. Other hosts would not
            know it.
    """
    cores = resources.share_cores(len(places))
    gpus = resources.share_gpus(len(places))
    outer_job = ("TF_CONFIG", reports.FOLDER, settings.MIN_WORKERS)
    inherited = {name: value for name, value in os.environ.items() if name not in outer_job}
    if makes_token and not settings.token():
        inherited["COLLECTIVE_TOKEN"] = secrets.token_hex(32)
    plans = []
    for index, (rank, place) in enumerate(places):
        environment = {
            "PYTHONUNBUFFERED": "1",
            **({"OMP_NUM_THREADS": str(len(cores[index]) if cores else 1)} if pin else {}),
            **inherited,
            "PATH": _search_path(),
            **place,
        }
        if gpus:
            own, everyones = ",".join(gpus[index]), ",".join(map(",".join, gpus))
            environment.update(
                CUDA_VISIBLE_DEVICES=own, COLLECTIVE_HOST_GPUS=f"{own} of {everyones}"
            )
        plans.append(Plan(rank, command, environment, cores[index] if pin and cores else None))
    return plans


def _on_loopback(stack: contextlib.ExitStack, count: int) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each rank and its variables, for a job on this host. `stack` holds the ports."""
    addresses = [loopback.reserve_address(stack) for _ in range(count)]
    for rank in range(count):
        yield rank, {"TF_CONFIG": loopback.tf_config(addresses, rank)}


def _across(hosts: Hosts, count: int) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each of this host's ranks and its variables, where every host has `count` workers."""
    job = {
        "COLLECTIVE_NUM_WORKERS": str(hosts.total * count),
        "COLLECTIVE_COORDINATOR": hosts.coordinator,
    }
    for rank in range(hosts.own * count, (hosts.own + 1) * count):
        yield rank, {**job, "COLLECTIVE_RANK": str(rank)}


def _program(words: list[str]) -> list[str]:
    """Returns the workers' command: a script is run by this Python, and a program as it is."""
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise ValueError("name a script to run, as in: collective-strategy run -n 2 train.py")
    program = shutil.which(words[0], path=_search_path())
    if Path(words[0]).is_file() and (words[0].endswith(".py") or not program):
        return [sys.executable, "--", *words]
    if not program:
        raise FileNotFoundError(f"there is no script or program named {words[0]!r}")
    return words


def _search_path() -> str:
    """Returns the workers' PATH, with our virtual environment even if that is not activated."""
    path, own = os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)
    outside = sys.prefix != sys.base_prefix and own not in path.split(os.pathsep)
    return own + os.pathsep + path if outside else path
