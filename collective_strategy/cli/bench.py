"""`collective-strategy bench`: times all-reduce between workers on this host."""

import argparse

from collective_strategy.cli.arguments import Commands, positive
from collective_strategy.cli.interpreter import python_running
from collective_strategy.cli.job import Job
from collective_strategy.cli.shares import Share

# The command of a worker that runs `probe.main` with the arguments that follow.
PROBE = python_running(
    "import runpy; runpy.run_module('collective_strategy.cli.probe', run_name='__main__')"
)
_SIZES = [4, 256, 4 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20]


def add_command(commands: Commands) -> None:
    """Declares the command and its arguments."""
    parser = commands.add_parser(
        "bench", help="time all-reduce on this host, on its GPUs if it has any"
    )
    parser.add_argument("-n", type=positive, default=2, metavar="N", help="how many workers")
    parser.add_argument("--sizes", type=_size, nargs="+", default=_SIZES, metavar="BYTES")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.set_defaults(main=main)


def main(options: argparse.Namespace) -> int:
    """Runs the workers, of which rank 0 prints the results. Returns their exit code."""
    command = [*PROBE, "json" if options.json else "table", *map(str, options.sizes)]
    return Job(Share(command, [options.n])).run()


def _size(text: str) -> int:
    """Parses a size in bytes, which must suit a float32 array."""
    if positive(text) % 4:
        raise argparse.ArgumentTypeError(f"{text} bytes is not a whole number of float32 values")
    return int(text)
