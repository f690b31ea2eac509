"""One host's share of a job: which workers it runs, and the variables, cores and GPUs of each."""

import contextlib
import dataclasses
import os
import secrets
import shutil
import socket
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from collective_strategy import _debugger, _horovod_alias
from collective_strategy.cli import calling, resources
from collective_strategy.cli.elastic import Sizes, supervise_elastic
from collective_strategy.cli.events import Audience, Outcome
from collective_strategy.cli.supervisor import running_crew, supervise
from collective_strategy.cli.worker import Plan
from collective_strategy.cluster import loopback, settings
from collective_strategy.cluster.elastic import reports

# Not inherited, since they describe a job that `run` itself is in. A cluster manager's variables
# stay, as the script may read them.
_OUTER_JOB = (
    *("TF_CONFIG", "COLLECTIVE_RANK", "COLLECTIVE_NUM_WORKERS", reports.FOLDER),
    *(settings.MIN_WORKERS, settings.JOB_ID, settings.OTHER_HOSTS, settings.PLACE_TAKEN),
)


@dataclasses.dataclass(frozen=True)
class Share:
    """All that a host needs to know to run its workers.

    Attributes:
        command: A script or a program, and its arguments.
        slots: How many workers each host of the job can have. Ranks follow the order of the hosts.
        host: This host's index in `slots`.
        meeting: The variables by which workers find rank 0, or None if they meet on loopback.
        variables: Further ones for all workers.
        pin: Whether to confine each worker to its own cores.
        as_horovod: Whether `import horovod` is to give this package.
        elastic: The sizes of a job that outlives its workers.
        call: Under `launch`, the pickled call that `command` is to make.
    """

    command: Sequence[str]
    slots: Sequence[int]
    host: int = 0
    meeting: Mapping[str, str] | None = None
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pin: bool = True
    as_horovod: bool = False
    elastic: Sizes | None = None
    call: bytes | None = None

    @property
    def ranks(self) -> range:
        first = sum(self.slots[: self.host])
        return range(first, first + self.slots[self.host])


def run_share(share: Share, restarts: int, audience: Audience, signals: list[int]) -> Outcome:
    """Makes one attempt at this host's share, after `restarts` attempts that have failed."""
    with contextlib.ExitStack() as stack:
        plans = _plan(stack, share, restarts)
        with running_crew(audience, signals) as crew:
            if share.call:
                calling.leave_call(crew.scratch, share.call)
            if share.elastic:
                outcome = supervise_elastic(crew, plans, share.elastic)
            else:
                outcome = supervise(crew, plans)
            names = [worker.name for worker in crew.workers]
            return outcome._replace(returns=calling.collect_returns(crew.scratch, names))


def _plan(stack: contextlib.ExitStack, share: Share, restarts: int) -> list[Plan]:
    """Decides each worker's environment, and its part of the host's cores and GPUs."""
    command, count = _program(share.command), len(share.ranks)
    cores, gpus = resources.share_cores(count), resources.share_gpus(count)
    common = {**_common_variables(share), "COLLECTIVE_RESTARTS": str(restarts)}
    plans = []
    for index, place in enumerate(_places(stack, share)):
        environment = {**common, **place, **_horovod_variables(share, index)}
        if share.pin:
            environment.setdefault("OMP_NUM_THREADS", str(len(cores[index]) if cores else 1))
        if gpus:
            own, everyones = ",".join(gpus[index]), ",".join(map(",".join, gpus))
            environment.update(
                CUDA_VISIBLE_DEVICES=own, COLLECTIVE_HOST_GPUS=f"{own} of {everyones}"
            )
        own_cores = cores[index] if share.pin and cores else None
        plans.append(Plan(share.ranks[index], command, environment, own_cores))
    return plans


def _common_variables(share: Share) -> dict[str, str]:
    """Returns the environment that all of this host's workers have."""
    variables = {
        "PYTHONUNBUFFERED": "1",
        **{name: value for name, value in os.environ.items() if name not in _OUTER_JOB},
        "PATH": _search_path(),
        settings.STARTED_BY_RUN: "1",
        settings.HOROVOD_BY_RUN: "1",
        **share.variables,
    }
    if not variables.get("PYTHONBREAKPOINT"):
        variables["PYTHONBREAKPOINT"] = f"{_debugger.__name__}.set_trace"
    # A set of strings then has one order in all workers, on all hosts, and after a restart.
    if variables.get("PYTHONHASHSEED", "") in ("", "random"):
        variables["PYTHONHASHSEED"] = "0"
    if len(share.slots) == 1 and not settings.token():  # Other hosts would not know it.
        variables["COLLECTIVE_TOKEN"] = secrets.token_hex(32)
    if share.elastic:
        variables[settings.MIN_WORKERS] = str(share.elastic.least)
    if share.as_horovod:
        folders = [_horovod_alias.FOLDER, variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return variables


def _places(stack: contextlib.ExitStack, share: Share) -> list[dict[str, str]]:
    """Returns the variables that tell each worker its place in the job. `stack` holds the ports."""
    if share.meeting is None:
        addresses = [loopback.reserve_address(stack) for _ in share.ranks]
        return [{"TF_CONFIG": loopback.tf_config(addresses, rank)} for rank in share.ranks]
    job = {**share.meeting, "COLLECTIVE_NUM_WORKERS": str(sum(share.slots))}
    return [{**job, "COLLECTIVE_RANK": str(rank)} for rank in share.ranks]


def _horovod_variables(share: Share, index: int) -> dict[str, str]:
    """Returns what scripts written for horovodrun read, for this host's worker number `index`."""
    across = [host for host, slots in enumerate(share.slots) if slots > index]
    values = {
        "RANK": share.ranks[index],
        "SIZE": sum(share.slots),
        "LOCAL_RANK": index,
        "LOCAL_SIZE": len(share.ranks),
        "CROSS_RANK": across.index(share.host),
        "CROSS_SIZE": len(across),
        "HOSTNAME": socket.gethostname(),
    }
    return {f"HOROVOD_{name}": str(value) for name, value in values.items()}


def _program(words: Sequence[str]) -> list[str]:
    """Returns the workers' command: a script is run by this Python, and a program as it is."""
    program = shutil.which(words[0], path=_search_path())
    if Path(words[0]).is_file() and (words[0].endswith(".py") or not program):
        return [sys.executable, "--", *words]
    if not program:
        raise FileNotFoundError(f"there is no script or program named {words[0]!r}")
    return list(words)


def _search_path() -> str:
    """Returns the workers' PATH, with our virtual environment even if that is not activated."""
    path, own = os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)
    outside = sys.prefix != sys.base_prefix and own not in path.split(os.pathsep)
    return own + os.pathsep + path if outside else path
