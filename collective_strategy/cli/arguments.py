"""What the subcommands share in declaring their arguments."""

import argparse
from typing import Protocol


class Commands(Protocol):
    """What `ArgumentParser.add_subparsers` returns, for which argparse has no public type."""

    def add_parser(
        self, name: str, *, help: str, allow_abbrev: bool = ...
    ) -> argparse.ArgumentParser: ...


def positive(text: str) -> int:
    """Parses an argument that must be 1 or more."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def whole(text: str) -> int:
    """Parses an argument that must be 0 or more."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
