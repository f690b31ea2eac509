"""Hosts of the test's own making: network namespaces, each with its own /dev/shm."""

import contextlib
import ctypes
import functools
import os
import pathlib
import shutil
import subprocess
import tempfile
import time
import unittest

from tests.support.processes import DEADLINE, ENVIRONMENT, ROOT, run

# UCX finds its devices in /sys.
_MOUNT = 'mount -t sysfs sysfs /sys && mount -t tmpfs -o "$1" tmpfs /dev/shm && shift && exec "$@"'
_CLONE_FS = 0x200
_SEGMENT_BYTES = 1448  # What TCP fits in an Ethernet frame.


@functools.cache
def why_not():
    missing = [name for name in ("ip", "unshare", "nsenter") if not shutil.which(name)]
    if missing:
        return f"network namespaces need {missing[0]}"
    if os.geteuid() != 0 or run("unshare", "--net", "--mount", "true").returncode:
        return "network namespaces need root"
    return None


class Host:
    """The namespaces have no name, and vanish with the last process in them."""

    def __init__(self, stack, shm="size=64m"):
        if why_not():
            raise unittest.SkipTest(why_not())
        self._stack = stack
        unshare = ["unshare", "--net", "--mount", "--uts", "sh", "-c", _MOUNT, "sh", shm]
        keeper = subprocess.Popen(
            [*unshare, "sh", "-c", "echo; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        stack.callback(keeper.communicate, timeout=DEADLINE)
        assert keeper.stdout.readline()
        self.pid = keeper.pid
        self.prefix = [
            "nsenter",
            f"--target={self.pid}",
            "--net",
            "--mount",
            "--uts",
            f"--wd={ROOT}",
        ]
        self._names = None
        self.ip("link", "set", "lo", "up")

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)

    def ip(self, *words):
        return self.run("ip", *words, check=True).stdout

    def set_names(self, **addresses):
        """Replaces what this host's /etc/hosts says, also for the processes that run already."""
        if not self._names:
            self._names = self._stack.enter_context(tempfile.NamedTemporaryFile("w"))  # noqa: SIM115
            self.run("mount", "--bind", self._names.name, "/etc/hosts", check=True)
        lines = [f"{ip} {name}\n" for name, ip in {"localhost": "127.0.0.1", **addresses}.items()]
        pathlib.Path(self._names.name).write_text("".join(lines))

    def start(self, *command, env=None):
        """UCX is left to choose its device: there are only the test's."""
        env = {**ENVIRONMENT, "UCX_NET_DEVICES": None, **(env or {})}
        errors = self._stack.enter_context(tempfile.TemporaryFile("a+"))  # noqa: SIM115
        process = subprocess.Popen(
            [*self.prefix, *map(str, command)],
            env={name: value for name, value in env.items() if value is not None},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        process.errors = errors
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def bytes_sent(self, device):
        lines = self.run("cat", "/proc/net/dev").stdout.splitlines()
        return int(next(line for line in lines if f"{device}:" in line).split()[9])

    def bytes_resent(self):
        """At most. A veth reorders packets between cores, which TCP takes for loss."""
        lines = self.run("cat", "/proc/net/snmp").stdout.splitlines()
        names, counts = (line.split() for line in lines if line.startswith("Tcp:"))
        return int(counts[names.index("RetransSegs")]) * _SEGMENT_BYTES


def enter(pid):
    """Moves this thread, and those that it starts, to the host that has the process."""
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.unshare(_CLONE_FS) == 0, ctypes.get_errno()
    for kind in ("net", "mnt"):
        with open(f"/proc/{pid}/ns/{kind}") as namespace:
            assert libc.setns(namespace.fileno(), 0) == 0, ctypes.get_errno()


def finish(process):
    """Returns its exit code, output and errors."""
    output, _ = process.communicate(timeout=DEADLINE)
    process.errors.seek(0)
    return process.returncode, output, process.errors.read()


def connect(first, second, device, prefix):
    """Gives the hosts the addresses `prefix`1 and `prefix`2."""
    first.ip("link", "add", device, "type", "veth", "peer", "name", device, "netns", second.pid)
    for number, host in enumerate((first, second), 1):
        options = [f"{prefix}{number}/64", "nodad"] if ":" in prefix else [f"{prefix}{number}/24"]
        host.ip("address", "add", *options, "dev", device)
        host.ip("link", "set", device, "up")
    deadline = time.monotonic() + DEADLINE
    while not all("state UP" in host.ip("link", "show", device) for host in (first, second)):
        assert time.monotonic() < deadline  # The kernel may take a second to notice the carrier.
        time.sleep(0.02)


@contextlib.contextmanager
def two_hosts():
    """They have the same name. `eth0` joins them as 10.0.0.x, and `eth1` as 10.0.1.x."""
    with contextlib.ExitStack() as stack:
        hosts = Host(stack), Host(stack)
        for number in (0, 1):
            connect(*hosts, f"eth{number}", f"10.0.{number}.")
        yield hosts
