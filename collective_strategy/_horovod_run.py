"""Offers `horovod.run`. It is outside `horovod/`, so that launching does not import TensorFlow."""

import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar, cast

from collective_strategy._horovod_alias import FOLDER

_Result = TypeVar("_Result")
_Path: TypeAlias = str | os.PathLike[str]


def run(
    func: Callable[..., _Result],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    num_proc: int = 1,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: Sequence[int] | None = None,
    hosts: str | None = None,
    hostfile: _Path | None = None,
    host_discovery_script: _Path | None = None,
    start_timeout: float | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: _Path | None = None,
    disable_cache: bool | None = None,
    output_filename: _Path | None = None,
    verbose: int | None = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: Iterable[str] | None = None,
    executable: _Path | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[_Result]:
    """Calls a function on each of several new workers, and returns their results by rank.

    The workers start as under `collective-strategy run --horovod`, so `import horovod` works in
    them.

    Args:
        func: Usually begins with `hvd.init()`. It travels by cloudpickle, and so does its result.
        args, kwargs: Its arguments, the same on every worker.
        num_proc: The number of workers.
        min_num_proc, max_num_proc: The bounds of an elastic job.
        hosts: Where to start the workers, and how many on each, such as "a:2,b:2".
        hostfile: A file with the same, in lines such as "a slots=2".
        start_timeout: The seconds that the workers have to connect.
        ssh_port, ssh_identity_file: How to log in to the other hosts.
        output_filename: A folder for each worker's output.
        network_interfaces: The interfaces that the workers may use.
        host_discovery_script: A program that prints an elastic job's hosts. It is run once.
        slots: The number of workers on a host that is listed without one.
        reset_limit: How often a worker is replaced, or a job that is not elastic started again.
        verbose: Whether to say which host runs which ranks.
        cooldown_range, disable_cache, use_gloo, use_mpi, mpi_args: Have no effect, and say so.
        executable: Only this process's Python is accepted.
        np, min_np, max_np, network_interface: Deprecated names of the above.

    Returns:
        What `func` returned on each worker, in the order of the ranks. In an elastic job, a worker
        that was lost has no result.

    Raises:
        ValueError: If an option is invalid, or two contradict each other.
        Exception: What `func` raised on the first worker to fail.
    """
    from collective_strategy.cli.functions import run_function  # Workers have no use for it.

    if np is not None:
        num_proc = _deprecated("np", "num_proc", np)
    if min_np is not None:
        min_num_proc = _deprecated("min_np", "min_num_proc", min_np)
    if max_np is not None:
        max_num_proc = _deprecated("max_np", "max_num_proc", max_np)
    if network_interface:
        network_interfaces = _deprecated(
            "network_interface", "network_interfaces", network_interface
        )
    if network_interfaces is not None and not isinstance(network_interfaces, str):
        network_interfaces = ",".join(network_interfaces)
    if hosts is not None and hostfile is not None:
        raise ValueError("Give `hosts` or `hostfile`, not both.")
    if use_gloo and use_mpi:
        raise ValueError("Give `use_gloo` or `use_mpi`, not both.")
    if executable is not None and not _is_this_python(executable):
        raise ValueError(
            f"`executable` is {executable!r}, but the workers run this process's Python, "
            f"{sys.executable}. Start the program with the Python that you want."
        )

    values = {
        "--num-proc": num_proc,
        "--min-np": min_num_proc,
        "--max-np": max_num_proc,
        "--slots-per-host": slots,
        "--reset-limit": reset_limit,
        "--hosts": hosts,
        "--hostfile": hostfile,
        "--host-discovery-script": host_discovery_script,
        "--start-timeout": start_timeout,
        "--ssh-port": ssh_port,
        "--ssh-identity-file": ssh_identity_file,
        "--output-filename": output_filename,
        "--mpi-args": mpi_args,
        "--network-interfaces": network_interfaces or None,
    }
    switches = {
        "--horovod": True,
        "--disable-cache": disable_cache,
        "--verbose": verbose,
        "--gloo": use_gloo,
        "--mpi": use_mpi,
    }
    # With "=", a value that begins with a dash is not taken for a flag.
    flags = [f"{flag}={_text(value)}" for flag, value in values.items() if value is not None]
    if cooldown_range is not None:
        flags += ["--blacklist-cooldown-range", *map(str, cooldown_range)]
    flags += [flag for flag, is_on in switches.items() if is_on]
    sys.path.insert(0, FOLDER)  # The workers take over this process's path.
    try:
        return cast(list[_Result], run_function(func, tuple(args), dict(kwargs or {}), flags))
    finally:
        sys.path.remove(FOLDER)


def _deprecated(old: str, new: str, value: _Result) -> _Result:
    warnings.warn(f"`{old}` is deprecated; use `{new}`.", DeprecationWarning, stacklevel=3)
    return value


def _is_this_python(executable: _Path) -> bool:
    """Compares folders too, as the Pythons of two virtual environments link to one file."""
    found = shutil.which(executable)
    return found is not None and all(
        os.path.samefile(part(os.path.abspath(found)), part(sys.executable))
        for part in (str, os.path.dirname)
    )


def _text(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
