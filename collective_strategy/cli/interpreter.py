"""Builds the command lines of this package's own Python subprocesses."""

import sys


def python_running(code: str) -> list[str]:
    """Returns a command that runs `code` in this Python, with this process's `sys.path`.

    Left to itself, Python would look in the current folder first, which in a checkout may hold
    sources that were never built. It adds no line break, which csh would refuse over ssh.
    """
    return [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))!a}; {code}"]
