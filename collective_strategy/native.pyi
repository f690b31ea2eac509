"""Collectives on NumPy, DLPack and CUDA arrays. It does not import TensorFlow."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol, TypeAlias, TypeVar, final, type_check_only

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import CapsuleType

@type_check_only
class _DlpackArray(Protocol):
    def __dlpack__(self) -> object: ...

@type_check_only
class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Mapping[str, object]: ...

_Reduction: TypeAlias = Literal["sum", "mean", "min", "max", "product"]
_Tensor: TypeAlias = ArrayLike | _DlpackArray | _CudaArray | CapsuleType
_Result: TypeAlias = NDArray[np.generic] | DeviceArray  # The second on a GPU.
_Out = TypeVar(
    "_Out", bound=NDArray[np.generic] | DeviceArray | _DlpackArray | _CudaArray | CapsuleType
)
_Cause: TypeAlias = Literal[
    "invalid", "mismatch", "cancelled", "left", "silent", "timeout", "aborted", "closed", "system"
]

class Error(RuntimeError):
    """The base of all errors here. It is raised on every rank.

    Attributes:
        worker: The rank in the job of the worker at fault, or None if no single one is known to be.
        cause: The kind of fault.
    """

    worker: int | None
    cause: _Cause

class InvalidError(Error, ValueError):
    """An argument or a setting is bad. The communicator stays usable."""

class MismatchError(InvalidError):
    """The ranks made different calls. The communicator stays usable."""

class PeerError(Error):
    """A worker has left, died or fallen silent. The communicator has ended."""

class DeadlineError(Error, TimeoutError):
    """A rank did not arrive in time. The communicator has ended."""

class AbortedError(Error):
    """The group was aborted. The communicator has ended."""

@final
class DeviceArray:
    """A tensor in GPU memory, which offers DLPack and `__cuda_array_interface__`.

    Args:
        values: What to copy to the GPU.
        gpu: CUDA's number for the GPU.
    """

    def __init__(self, values: _Tensor, gpu: int = 0) -> None: ...
    def numpy(self) -> NDArray[np.generic]:
        """Returns a copy in host memory."""
    @property
    def __cuda_array_interface__(self) -> dict[str, object]: ...
    def __dlpack__(
        self,
        *,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
        **kwargs: object,
    ) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Communicator:
    """One rank's end of a group. `Job.connect` makes them, and each is for one thread.

    All ranks must make the same calls in the same order. A call's `timeout` is in seconds, and
    by default that of `Job.connect`. On a GPU, a call first waits for the work on `stream`, the
    address of a CUDA stream.
    """

    @property
    def rank(self) -> int:
        """This communicator's number in the group, from 0."""
    @property
    def size(self) -> int:
        """The number of ranks in the group."""
    @property
    def transport(self) -> str:
        """What carries the tensors: "nccl", "shm" or "ucx"."""
    @property
    def gpu(self) -> int | None:
        """CUDA's number for the GPU that tensors must be on, or None if they are on the host."""
    @property
    def group_key(self) -> str:
        """The group's name in messages: "0" for the job. A split appends its number and color."""
    @property
    def instance_key(self) -> int:
        """The number of calls made so far. Any thread may read it."""
    @property
    def _workers(self) -> list[int]: ...
    def all_reduce(
        self,
        tensor: _Tensor,
        op: _Reduction = "sum",
        *,
        out: _Out | None = None,
        stream: int = 0,
        timeout: float | None = None,
    ) -> _Out | _Result:
        """Combines the ranks' tensors element by element, and returns the result to each.

        The result is written to `out` if that is given, and `out` may be `tensor` itself.
        """
    def broadcast(
        self,
        tensor: _Tensor,
        root: int = 0,
        *,
        out: _Out | None = None,
        stream: int = 0,
        timeout: float | None = None,
    ) -> _Out | _Result:
        """Returns the tensor of the rank `root`, written to `out` if that is given."""
    def all_gather(
        self, tensor: _Tensor, axis: int = 0, *, stream: int = 0, timeout: float | None = None
    ) -> _Result:
        """Returns all ranks' tensors, concatenated along `axis`, where their lengths may differ."""
    def all_to_all(
        self,
        tensor: _Tensor,
        splits: Sequence[int] | None = None,
        *,
        stream: int = 0,
        timeout: float | None = None,
    ) -> tuple[_Result, list[int]]:
        """Sends `splits[r]` rows to each rank `r`. By default the rows are shared evenly.

        Returns:
            The rows received, and how many came from each rank.
        """
    def reduce_scatter(
        self,
        tensor: _Tensor,
        op: _Reduction = "sum",
        splits: Sequence[int] | None = None,
        *,
        stream: int = 0,
        timeout: float | None = None,
    ) -> _Result:
        """Combines the tensors as `all_reduce` does, and returns this rank's rows of the result.

        Rank `r` gets `splits[r]` rows. By default they are shared evenly.
        """
    def barrier(self, *, timeout: float | None = None) -> None:
        """Returns when all ranks have called it."""
    def join(self, *, timeout: float | None = None) -> int:
        """Waits until all ranks have called it, and returns the last rank to do so.

        Meanwhile this rank adds zeros to the others' all-reduces, and nothing to their gathers.
        """
    def exchange(self, data: bytes, *, timeout: float | None = None) -> list[bytes]:
        """Returns every rank's bytes, in the order of the ranks."""
    def split(
        self, color: int | None, key: int = 0, *, timeout: float | None = None
    ) -> Communicator | None:
        """Returns a communicator for the ranks of this `color`, ordered by `key`.

        A color of None gives None.
        """
    def abort(self, reason: str) -> None:
        """Ends the group for all ranks, whose errors quote `reason`. Any thread may call it."""
    def close(self) -> None:
        """Leaves the group, which ends it for all ranks. Any thread may call it."""

@final
class Job:
    """One worker's place in a job. The constructor returns when all workers have arrived.

    Args:
        rank: This worker's number, from 0.
        num_workers: The number of processes in the job.
        address: The "HOST:PORT" at which rank 0 listens. A job of one worker needs none.
        name: Identifies the job. A worker that gives another name is turned away.
        token: The secret that a worker must know to join.
        startup_timeout: The seconds to wait for all workers to arrive.
        heartbeat_timeout: The seconds of silence after which a worker is lost.
        warning_interval: The seconds between the warnings of a call that waits.
    """

    def __init__(
        self,
        rank: int = 0,
        num_workers: int = 1,
        address: str = "",
        *,
        name: str = "",
        token: str | bytes = "",
        startup_timeout: float = 300,
        heartbeat_timeout: float = 10,
        warning_interval: float = 60,
        _other_addresses: Sequence[str] = (),
        _on_one_host: bool = False,
        _abandon: Callable[[], bool] | None = None,
    ) -> None: ...
    @property
    def rank(self) -> int:
        """This worker's number in the job, from 0."""
    @property
    def num_workers(self) -> int:
        """The number of processes in the job."""
    @property
    def local_rank(self) -> int:
        """This worker's number among those on its host."""
    @property
    def _hosts(self) -> list[int]: ...
    @property
    def transport_reason(self) -> str:
        """Why `connect` chose the transport that it did."""
    def exchange(self, data: bytes) -> list[bytes]:
        """Returns every worker's bytes, by rank. All workers must call it."""
    def connect(
        self, devices: Sequence[str] = ("CPU:0",), *, transport: str = "auto", timeout: float = 1800
    ) -> list[Communicator]:
        """Forms a group of all workers' devices. All workers must call it.

        Args:
            devices: This worker's devices, such as "CPU:0" or "GPU:1".
            transport: "auto", or "nccl", "shm" or "ucx" to insist on one.
            timeout: The seconds that a call waits for the other ranks, unless it gives its own.

        Returns:
            One communicator for each of `devices`.
        """

@final
class _Queue:
    def __init__(self, communicator: Communicator) -> None: ...
    @property
    def key(self) -> int: ...
    @property
    def has_ended(self) -> bool: ...
    @property
    def failure(self) -> Error | None: ...
    def reopen(self, communicator: Communicator) -> None: ...
    def abort(self, reason: str) -> None: ...
    def close(self) -> None: ...

def _exchange(queues: list[_Queue], message: bytes, lane: bytes, label: str) -> list[bytes]: ...
def _roll_call(
    queues: list[_Queue], lane: bytes, label: str, patience_seconds: float | None
) -> bool: ...
def _find_nccl() -> tuple[str, str]: ...
def _find_cuda() -> str: ...
def _find_ucx() -> str: ...
def _why_listen_everywhere(address: str, on_one_host: bool, seconds: float) -> str: ...
def _leave_jobs() -> None: ...
def _set_main_lane_test(test: Callable[[int, bytes], bool]) -> None: ...
def _set_live_ranks(ranks: dict[str, int]) -> None: ...
def _take_compiled_failures() -> list[str]: ...
def _start_timeline(path: bytes | None) -> None: ...
def _stop_timeline() -> None: ...
def _bus_id(gpu: int) -> str: ...
def _choose_transport(devices: Sequence[str], transport: str) -> tuple[str, str]: ...
