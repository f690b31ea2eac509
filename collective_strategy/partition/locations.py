"""Finds the line of the user's program that made a node."""

import pathlib
import sysconfig

from collective_strategy._build import PACKAGE
from collective_strategy.partition.program import Node

_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(PACKAGE))


def where(node: Node) -> str:
    """Says where a node was made, such as "in 'model/head/Sort', at train.py:12"."""
    frames = list(node.op.traceback or ()) if node.op is not None else []
    for frame in reversed(frames):
        path = pathlib.Path(frame.filename)
        if not (any(map(path.is_relative_to, _LIBRARIES)) or path.name.startswith("<frozen")):
            return f"in {node.name!r}, at {path}:{frame.lineno}"
    return f"in {node.name!r}"
