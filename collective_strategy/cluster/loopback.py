"""Describes a job whose workers all run on this host and talk over the loopback interface."""

import contextlib
import json
import socket
from collections.abc import Sequence


def reserve_address(stack: contextlib.ExitStack) -> str:
    """Returns a free `127.0.0.1:port`, which is kept from other programs until `stack` closes.

    The socket that holds the port is bound but does not listen, so a worker can still take it.
    """
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def tf_config(addresses: Sequence[str], rank: int) -> str:
    """Returns the TF_CONFIG of worker `rank` in a job with one worker at each address."""
    task = {"type": "worker", "index": rank}
    return json.dumps({"cluster": {"worker": list(addresses)}, "task": task})
