"""Looks at the processes that started this one."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple


class Ancestor(NamedTuple):
    pid: int
    variables: dict[str, str]  # Those that it was started with.


def nearest_without(variable: str) -> Ancestor | None:
    """Returns the nearest ancestor that lacks `variable`, and so set it, if that can be seen."""
    process = os.getppid()
    with contextlib.suppress(OSError):
        while True:
            entries = os.fsdecode(Path(f"/proc/{process}/environ").read_bytes()).split("\0")
            variables = dict(entry.partition("=")[::2] for entry in entries)
            if variable not in variables:
                return Ancestor(process, variables)
            after_name = Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2]
            process = int(after_name.split()[1])
    return None
