"""The COLLECTIVE_* environment variables."""

import math
import os

TRANSPORTS = ("auto", "nccl", "shm", "ucx")
MIN_WORKERS = "COLLECTIVE_MIN_WORKERS"
# `run` and `launch` set it to 1 in their workers. A cluster manager's variables that those inherit
# then describe `run` itself, and not the worker.
STARTED_BY_RUN = "COLLECTIVE_STARTED_BY_RUN"
# It says that HOROVOD_RANK is from `run`, even to a child that has been rid of all COLLECTIVE_*.
HOROVOD_BY_RUN = "HOROVOD_SET_BY_RUN"
JOB_ID = "COLLECTIVE_JOB_ID"  # Tells apart jobs that have the same COLLECTIVE_COORDINATOR.
OTHER_HOSTS = "COLLECTIVE_OTHER_HOSTS"  # Where rank 0 may be, if not at COLLECTIVE_COORDINATOR.
PLACE_TAKEN = "COLLECTIVE_PLACE_TAKEN"  # A worker sets it, to mark the processes that it starts.


def startup_timeout() -> float:
    return _seconds("COLLECTIVE_STARTUP_TIMEOUT", default=300)


def heartbeat_timeout() -> float:
    return _seconds("COLLECTIVE_HEARTBEAT_TIMEOUT", default=10, least=1)


def warning_interval() -> float:
    return _seconds("COLLECTIVE_WARNING_INTERVAL", default=60)


def min_workers() -> int:
    """The fewest workers that an elastic job trains with. It is 0 in any other job."""
    text = os.environ.get(MIN_WORKERS, "").strip()
    if text and not (text.isascii() and text.isdecimal() and int(text)):
        raise ValueError(f"{MIN_WORKERS} is {text!r}, but must be a whole number from 1.")
    return int(text or 0)


def token() -> bytes:
    """Secrets that come from files often end in a newline, on some hosts and not others."""
    return os.environb.get(b"COLLECTIVE_TOKEN", b"").strip()


def timeline() -> bytes:
    return os.environb.get(b"COLLECTIVE_TIMELINE", b"")


def replays_input() -> bool:
    """Whether a resumed `fit` reads its input up to where it had got."""
    return _is_on("COLLECTIVE_REPLAY_INPUT")


def orders_scatters() -> bool:
    """Whether sparse updates are given a fixed order when there are several replicas."""
    return _is_on("COLLECTIVE_ORDER_SCATTERS")


def check_all() -> None:
    """Raises a ValueError now for a setting that would raise one later."""
    startup_timeout(), heartbeat_timeout(), warning_interval(), replays_input(), orders_scatters()
    min_workers()


def transport(requested: str = "auto") -> str:
    """The transport to ask for. The environment decides where the program has left it open."""
    source, name = "transport", requested
    if requested == "auto":
        source = "COLLECTIVE_TRANSPORT"
        name = os.environ.get(source, "").strip().lower() or "auto"
    if name not in TRANSPORTS:
        raise ValueError(f"{source} is {name!r}, but must be one of {', '.join(TRANSPORTS)}.")
    return name


def _is_on(variable: str) -> bool:
    text = os.environ.get(variable, "").strip() or "1"
    if text not in ("0", "1"):
        raise ValueError(f"{variable} is {text!r}, but must be 0 or 1.")
    return text == "1"


def _seconds(variable: str, default: float, least: float = 0) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        seconds = float(text or default)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError(f"{variable} is {text!r}, but must be a positive number of seconds.")
    if seconds < least:
        raise ValueError(f"{variable} is {text!r}, but must be at least {least} s.")
    return seconds
