"""Works out from the arguments of `run` how many workers there are, and on which hosts."""

import argparse
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from collective_strategy.cli import hosts
from collective_strategy.cli.elastic import Sizes
from collective_strategy.cli.hosts import Host
from collective_strategy.cluster import settings
from collective_strategy.cluster.description import checked_address
from collective_strategy.cluster.outer_job import find_outer_job

_ELASTIC_REPLACEMENTS = 10  # The default of --max-restarts in an elastic job.
_DISCOVERY_SECONDS = 60


class Placement(NamedTuple):
    """Where the workers go. `hosts` is as in `Job`, and the rest as in `Share`."""

    slots: Sequence[int]
    host: int = 0
    meeting: Mapping[str, str] | None = None
    elastic: Sizes | None = None
    hosts: Sequence[Host] = ()
    variables: Mapping[str, str] = {}


class _Nodes(NamedTuple):
    """The hosts of a job for which `run` is started on each."""

    total: int = 1
    own: int = 0
    meeting: Mapping[str, str] | None = None
    workers_each: int | None = None  # If a cluster manager says.


def place(options: argparse.Namespace) -> Placement:
    """Returns the placement, or raises a ValueError for arguments that do not go together."""
    listed = _listed_hosts(options)
    if listed is None:
        return _place_on_nodes(options, _nodes(options))
    if options.nodes or options.node_rank is not None:
        raise ValueError(
            "a list of hosts starts them all, so it goes without --nodes and --node-rank"
        )
    return _place_on_hosts(options, listed)


def _place_on_nodes(options: argparse.Namespace, nodes: _Nodes) -> Placement:
    """Here, -n counts the workers of one host."""
    if nodes.meeting and "TF_CONFIG" in nodes.meeting:
        print(
            "collective-strategy: this task is an evaluator, which is one worker", file=sys.stderr
        )
        return Placement([1], 0, nodes.meeting)
    least, most = options.min_np or settings.min_workers(), options.max_np
    count = options.num_workers or nodes.workers_each
    count = count or (most or 0) // nodes.total or -(-least // nodes.total)
    if not count:
        raise ValueError(
            "say how many workers to start, as in: collective-strategy run -n 2 train.py"
        )
    counts = [count] * nodes.total
    if not (least or most):
        return Placement(counts, nodes.own, nodes.meeting)
    given = f"-n {count} on {nodes.total} hosts" if nodes.total > 1 else f"-n {count}"
    least, most = _bounds(least, sum(counts), most, given)
    slots = [most // nodes.total] * nodes.total
    return Placement(slots, nodes.own, nodes.meeting, _sizes(options, slots, counts, least))


def _place_on_hosts(options: argparse.Namespace, listed: Mapping[Host, int]) -> Placement:
    """Here, -n counts the workers of all hosts, as it does for horovodrun."""
    room = list(listed.values())
    least, most = options.min_np or settings.min_workers(), options.max_np
    first = options.num_workers or min(most or sum(room), sum(room))
    if first > sum(room):
        raise ValueError(f"-n is {first}, but the hosts have only {sum(room)} slot(s) in all")
    slots, sizes = hosts.fill(room, first), None
    if least or most or options.host_discovery_script:
        least, most = _bounds(least, first, most, f"the {first} workers")
        # Spread out, so that the loss of a host costs least, and each has a founder.
        counts = hosts.spread(room, first)
        slots = hosts.spread(room[: len(counts)], most)
        sizes = _sizes(options, slots, counts, least)
    used = list(listed)[: len(slots)]
    if len(used) == 1 and not used[0].login:
        return Placement(slots, 0, _meeting_at(options.coordinator), sizes)
    token = settings.token().decode(errors="surrogateescape") or secrets.token_hex(32)
    meeting = _meeting_at(options.coordinator)
    return Placement(slots, 0, meeting, sizes, used, {"COLLECTIVE_TOKEN": token})


def _bounds(least: int, first: int, most: int | None, given: str) -> tuple[int, int]:
    """Returns the fewest and the most workers of an elastic job that starts with `first`."""
    least, most = least or first, most or first
    if not least <= first <= most:
        raise ValueError(f"{given} must lie between --min-np {least} and --max-np {most}")
    return least, most


def _sizes(options: argparse.Namespace, slots: list[int], counts: list[int], least: int) -> Sizes:
    """Describes an elastic job whose hosts each start with `counts` of their `slots` filled."""
    founders = [sum(slots[:host]) + x for host, count in enumerate(counts) for x in range(count)]
    replacements = _ELASTIC_REPLACEMENTS if options.max_restarts is None else options.max_restarts
    return Sizes(founders, least, replacements, has_other_hosts=len(slots) > 1)


def _meeting_at(coordinator: str | None) -> dict[str, str] | None:
    if coordinator is None:
        return None
    return {"COLLECTIVE_COORDINATOR": checked_address(coordinator, "--coordinator")}


def _nodes(options: argparse.Namespace) -> _Nodes:
    """Reads --nodes, --node-rank and --coordinator."""
    meeting, own = _meeting_at(options.coordinator), options.node_rank
    if options.nodes == "auto":
        return _nodes_of_outer_job(meeting, own)
    total = options.nodes or 1
    if (own or 0) >= total:
        raise ValueError(f"--node-rank is {own}, but with --nodes {total} the last is {total - 1}")
    if total > 1 and (own is None or meeting is None):
        raise ValueError(f"--nodes {total} needs --node-rank and --coordinator")
    if options.nodes is None:
        _warn_of_outer_job()
    return _Nodes(total, own or 0, meeting)


def _nodes_of_outer_job(meeting: dict[str, str] | None, node_rank: int | None) -> _Nodes:
    os.environ.update(meeting or {})  # mpirun does not say where its first task is.
    outer = find_outer_job()
    if outer is None:
        raise ValueError(
            "--nodes auto finds no job to join: there is no TF_CONFIG, and no cluster manager "
            "started this command. In a Slurm batch script, put srun before it"
        )
    if node_rank not in (None, outer.node_rank):
        raise ValueError(f"--node-rank is {node_rank}, but {outer.source} says {outer.node_rank}")
    meeting = {**outer.variables, **(meeting or {})} or None
    return _Nodes(outer.nodes, outer.node_rank, meeting, outer.workers_per_node)


def _warn_of_outer_job() -> None:
    try:
        outer = find_outer_job()
    except ValueError as error:
        said = f"This command seems to be a task of a larger job: {error}"
    else:
        if not outer or outer.nodes == 1:
            return
        said = f"This command is task {outer.node_rank} of {outer.nodes}, says {outer.source}."
    print(
        f"collective-strategy: warning: {said} Its workers will be a job of their own. Pass "
        "--nodes auto to make one job of all tasks, or --nodes 1 if they are to stay apart.",
        file=sys.stderr,
    )


def _listed_hosts(options: argparse.Namespace) -> dict[Host, int] | None:
    """Returns the hosts that this command is to start, with their slots, if any are listed."""
    if options.hosts is not None:
        source, text = "-H", options.hosts
    elif options.hostfile is not None:
        source, data = options.hostfile, Path(options.hostfile).read_bytes()
        text = data.decode("utf-8-sig", errors="replace")
    elif options.host_discovery_script is not None:
        source, text = "--host-discovery-script", _discover(options.host_discovery_script)
    else:
        return None
    login = hosts.Login(None, options.ssh_port, options.ssh_identity_file)
    return hosts.parse(text, source, login, options.slots_per_host)


def _discover(script: str) -> str:
    """Returns what the user's program prints. It is a file, or a command with arguments."""
    words = [os.path.abspath(script)] if os.path.isfile(script) else shlex.split(script)
    try:
        # Through sh, which also runs a script that has no "#!" line.
        command = ["sh", "-c", '"$@"', "sh", *words]
        text = subprocess.check_output(command, text=True, timeout=_DISCOVERY_SECONDS)
    except subprocess.SubprocessError as error:
        raise ValueError(f"--host-discovery-script has failed: {error}") from None
    print(
        "collective-strategy: --host-discovery-script is run only once, so hosts that come later "
        "will not be used",
        file=sys.stderr,
    )
    return text
