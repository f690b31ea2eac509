"""Describes a job whose workers all run on this host and talk over the loopback interface."""

import contextlib
import json
import socket
from collections.abc import Sequence

from collective_strategy.cluster.description import address_of


def reserve_address(stack: contextlib.ExitStack, host: str = "127.0.0.1") -> str:
    """Returns a free `host:port`, which is kept from other programs until `stack` closes.

    The socket that holds the port is bound but does not listen, so a worker can still take it.
    """
    holder = stack.enter_context(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    return address_of(host, holder.getsockname()[1])


def tf_config(addresses: Sequence[str], rank: int) -> str:
    """Returns the TF_CONFIG of worker `rank` in a job with one worker at each address."""
    task = {"type": "worker", "index": rank}
    return json.dumps({"cluster": {"worker": list(addresses)}, "task": task})
