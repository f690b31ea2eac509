"""How `run -H` reaches another host."""

import functools
import math
import shlex
import subprocess
from collections.abc import Mapping, Sequence

from collective_strategy.cli.hosts import Host
from collective_strategy.cluster import settings
from collective_strategy.cluster.environment import without_job

NEEDS = (
    "ssh must reach it without a password, and it must have this Python and this package at the "
    "same paths as here."
)
# It must never ask a question, and must notice a host that has vanished.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=30", "ServerAliveCountMax=6")
_CONFIG_SECONDS = 30
# Variables that describe a host or a login, and not the job.
_OWN_NAMES = frozenset(
    {"HOME", "USER", "LOGNAME", "SHELL", "MAIL", "HOSTNAME", "DISPLAY", "TMPDIR", "KRB5CCNAME"}
)
_OWN_PREFIXES = ("SSH_", "XDG_", "DBUS_", "BASH_FUNC_")


def command(host: Host, words: Sequence[str]) -> list[str]:
    """Returns a command that runs `words` on the host, each as it is."""
    options = [*_OPTIONS, f"ServerAliveInterval={math.ceil(settings.heartbeat_timeout() / 2)}"]
    # Nobody can be asked about a new host's key. A key that has changed is still refused.
    if _configuration(host).get("stricthostkeychecking") == "ask":
        options.append("StrictHostKeyChecking=accept-new")
    flags = [word for option in options for word in ("-o", option)]
    return ["ssh", "-T", *flags, *_destination(host), shlex.join(words)]


def real_name(host: Host) -> str:
    """Returns the host's name on the network, where the user gave an alias from ~/.ssh/config."""
    return _configuration(host).get("hostname", host.name)


def portable(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that workers on other hosts should have too."""
    return {
        name: value
        for name, value in without_job(variables).items()
        if name not in _OWN_NAMES and not name.startswith(_OWN_PREFIXES)
        # A list names this host's GPUs, but an empty one means the CPU.
        if not (name == "CUDA_VISIBLE_DEVICES" and value not in ("", "-1"))
    }


def _destination(host: Host) -> list[str]:
    assert host.login
    port = ["-p", str(host.login.port)] if host.login.port else []
    identity = ["-i", host.login.identity_file] if host.login.identity_file else []
    return [*port, *identity, f"{host.login.user}@{host.name}" if host.login.user else host.name]


@functools.cache
def _configuration(host: Host) -> dict[str, str]:
    """Returns the settings that ssh would use for the host. It does not connect."""
    listed = subprocess.run(
        ["ssh", "-G", *_destination(host)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_CONFIG_SECONDS,
    )
    return dict(line.partition(" ")[::2] for line in listed.stdout.splitlines())
