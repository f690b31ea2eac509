"""`collective-strategy run`: starts a job's workers, each with its rank, cores and GPUs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from collective_strategy.cli import horovod_flags, placement
from collective_strategy.cli.arguments import Commands, positive, whole
from collective_strategy.cli.job import Job
from collective_strategy.cli.logs import LogFolder
from collective_strategy.cli.shares import Share


class _RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_command(commands: Commands) -> None:
    """Declares the command and its arguments."""
    parser = commands.add_parser("run", help="start a job's workers", allow_abbrev=False)
    _declare(parser)
    parser.add_argument(
        "-m",
        dest="module",
        nargs=argparse.REMAINDER,
        help="run this module, as `python -m` does, with the arguments that follow",
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, help="a Python script or a program, and its arguments"
    )
    parser.set_defaults(main=main)


def main(options: argparse.Namespace) -> int:
    """Runs the job, and returns its exit code."""
    words = options.command
    if options.module is not None:
        # argparse gives a "--" among the module's arguments, and all after it, to `command`.
        words = options.module and [sys.executable, "-m", *options.module, *words]
    elif words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise ValueError(
            "name a script or a module to run, as in: collective-strategy run -n 2 train.py"
        )
    return _job(options, words).run()


def job_for(arguments: Sequence[str], command: Sequence[str]) -> Job:
    """Returns the job in which `run`, given `arguments`, would run `command`."""
    parser = _RaisingParser(allow_abbrev=False, add_help=False)
    _declare(parser)
    return _job(parser.parse_args(arguments), command)


def _job(options: argparse.Namespace, command: Sequence[str]) -> Job:
    where = placement.place(options)
    share = Share(
        command,
        where.slots,
        where.host,
        where.meeting,
        variables={**horovod_flags.variables(options), **where.variables},
        pin=not options.no_pin,
        as_horovod=options.horovod,
        elastic=where.elastic,
    )
    if options.verbose:
        names = [host.name for host in where.hosts] or [
            f"host {x}" for x in range(len(share.slots))
        ]
        counts = ", ".join(f"{x} on {name}" for name, x in zip(names, share.slots, strict=True))
        print(
            f"collective-strategy: workers, in the order of their ranks: {counts}", file=sys.stderr
        )
    restarts = 0 if where.elastic else options.max_restarts or 0
    return Job(share, where.hosts, restarts, options.keep_repeats, _log_folder(options, share))


def _log_folder(options: argparse.Namespace, share: Share) -> LogFolder | None:
    """Makes the folder now, so that a bad path stops the job before it has begun."""
    if options.log_dir is not None and options.output_filename is not None:
        raise ValueError("--log-dir and --output-filename do the same, so give only one")
    if options.log_dir is not None:
        folder = LogFolder(Path(options.log_dir))
    elif options.output_filename is not None:
        folder = LogFolder(Path(options.output_filename), len(str(sum(share.slots) - 1)))
    else:
        return None
    if share.elastic and len(share.slots) > 1 and options.nodes:
        # Each host counts its workers from 0, and the hosts may share a disk.
        folder = folder._replace(path=folder.path / f"host-{share.host}")
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot keep logs in {folder.path}: {error.strerror}") from None
    return folder


def _declare(parser: argparse.ArgumentParser) -> None:
    """Adds all arguments but the command."""
    add = parser.add_argument
    add(
        *("-n", "-np", "--num-workers", "--num-proc"),
        type=positive,
        metavar="N",
        help="how many workers to start on this host, or with a list of hosts on them all",
    )
    add("--no-pin", action="store_true", help="let every worker use every core")
    add(
        *("--max-restarts", "--reset-limit"),
        type=whole,
        metavar="N",
        help="start a job that fails again, or in an elastic job replace a worker, at most N times",
    )
    add("--log-dir", metavar="DIR", help="also keep each worker's output in a file there")
    add("--keep-repeats", action="store_true", help="show each copy of a line that all print")

    add = parser.add_argument_group(
        "an elastic job", "It outlives its workers. These count those of all hosts."
    ).add_argument
    add("--min-np", "--min-num-proc", type=positive, metavar="N", help="the fewest to go on with")
    add("--max-np", "--max-num-proc", type=positive, metavar="N", help="the most to run")

    group = parser.add_argument_group("several hosts, over ssh", "Run the command once.")
    add = group.add_mutually_exclusive_group().add_argument
    add("-H", "--hosts", metavar="a:4,b:4", help="each host, and how many workers it takes")
    add("--hostfile", "-hostfile", metavar="FILE", help="the same, in lines such as: a slots=4")
    add("--host-discovery-script", metavar="PROGRAM", help="prints such lines for an elastic job")
    add = group.add_argument
    add(
        "--slots-per-host",
        "--slots",
        type=positive,
        default=1,
        metavar="N",
        help="where the list has none",
    )
    add("-p", "--ssh-port", type=positive, metavar="PORT", help="the hosts' port for ssh")
    add("-i", "--ssh-identity-file", metavar="FILE", help="the private key for ssh")

    add = parser.add_argument_group(
        "several hosts, without ssh", "Run the same command on each."
    ).add_argument
    add("--nodes", type=_nodes, metavar="M", help="how many hosts, or auto under srun or in a pod")
    add("--node-rank", type=whole, metavar="I", help="this one's number, from 0")
    add("--coordinator", metavar="HOST:PORT", help="where the first host will listen")
    horovod_flags.declare(parser)


def _nodes(text: str) -> int | str:
    return text if text == "auto" else positive(text)
