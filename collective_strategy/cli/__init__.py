"""The collective-strategy command. Launching does not import TensorFlow."""

import argparse
import sys
from collections.abc import Sequence

from collective_strategy import __version__
from collective_strategy.cli import bench, doctor, run


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="collective-strategy")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (run, doctor, bench):
        command.add_command(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        return int(options.main(options))
    except (ValueError, OSError) as error:
        print(f"collective-strategy: {error}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 2
