"""The flags of `horovodrun` that are not also our own, so that scripts may keep them."""

import argparse
import sys

from collective_strategy.cli.arguments import positive, whole

# Horovod's engine, and its choice of MPI or Gloo, have no counterpart here.
_IDLE_SWITCHES = """
    --gloo --mpi --jsrun --tcp --disable-cache --stall-check --mpi-threads-disable
    --no-mpi-threads-disable --autotune --no-autotune --hierarchical-allreduce
    --no-hierarchical-allreduce --hierarchical-allgather --no-hierarchical-allgather
    --torus-allreduce --no-torus-allreduce --timeline-mark-cycles --no-timeline-mark-cycles
    --log-with-timestamp --log-without-timestamp --log-hide-timestamp --no-log-hide-timestamp
    -prefix-timestamp --prefix-output-with-timestamp
"""
_IDLE_SETTINGS = """
    --config-file --fusion-threshold-mb --cycle-time-ms --cache-capacity --autotune-log-file
    --autotune-warmup-samples --autotune-steps-per-sample --autotune-bayes-opt-max-samples
    --autotune-gaussian-process-noise --stall-check-shutdown-time-seconds --mpi-args --binding-args
    --num-nccl-streams --thread-affinity --gloo-timeout-seconds --log-level
"""
_NEVER_SECONDS = 10**9


class _Idle(argparse.Action):
    """Says that a flag has no effect."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        print(f"collective-strategy: {option_string} has no effect here", file=sys.stderr)


def declare(parser: argparse.ArgumentParser) -> None:
    """Adds the flags."""
    group = parser.add_argument_group(
        "from horovodrun", "Its flags for tuning and for MPI are accepted, and have no effect."
    )
    add = group.add_argument
    add("--horovod", action="store_true", help="make `import horovod` give this package")
    add(
        "--start-timeout",
        "--elastic-timeout",
        type=positive,
        metavar="SECONDS",
        help="how long to wait for all workers to arrive",
    )
    add(
        "--network-interfaces",
        "--network-interface",
        action="append",
        metavar="NAMES",
        help="the interfaces for UCX and NCCL, between commas",
    )
    add("--output-filename", metavar="DIR", help="as --log-dir, with horovodrun's file names")
    add("--timeline-filename", metavar="FILE", help="write a trace of all collectives")
    add(
        "--stall-check-warning-time-seconds",
        type=whole,
        dest="stall_seconds",
        metavar="SECONDS",
        help="how often a collective that waits says so",
    )
    add(
        "--no-stall-check",
        action="store_const",
        const=_NEVER_SECONDS,
        dest="stall_seconds",
        help="never say so",
    )
    add("--verbose", action="store_true", help="say which host runs which ranks")
    for flags, count in (
        (_IDLE_SWITCHES.split(), 0),
        (_IDLE_SETTINGS.split(), 1),
        (["--blacklist-cooldown-range"], 2),
    ):
        add(*flags, action=_Idle, nargs=count, help=argparse.SUPPRESS)


def variables(options: argparse.Namespace) -> dict[str, str]:
    """Returns the settings that the flags stand for."""
    interfaces = ",".join(options.network_interfaces or ())
    values = {
        "COLLECTIVE_STARTUP_TIMEOUT": options.start_timeout,
        "COLLECTIVE_TIMELINE": options.timeline_filename,
        "COLLECTIVE_WARNING_INTERVAL": options.stall_seconds,
        "UCX_NET_DEVICES": interfaces,
        "NCCL_SOCKET_IFNAME": interfaces and f"={interfaces}",  # Else it matches by prefix.
    }
    return {name: str(value) for name, value in values.items() if value}
