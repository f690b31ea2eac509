"""Simulated GPUs: one library that is CUDA and NCCL to TensorFlow and to the product.

Settings are read from SIMULATOR_<NAME>, and `changed` alters them in a running process.

    GPUS, MEGABYTES      How many there are (2), and the memory of each (16384).
    JOURNAL              1 keeps the journal from the start.
    LENIENT              1 notes a broken rule in the journal, where it would end the process.
    JITTER_MICROSECONDS  The longest random sleep before a Send, to interleave threads.
    DROP_WAIT            As `drop_wait`, counting from the process's start.
    NCCL_VERSION         What NCCL says that it is.
    NCCL_MEMORY          1 makes NCCL take about as much GPU memory as on an H100.
    PTX_FILE             Where to write the PTX that is loaded.
    FAULT                hang: no NCCL kernel ends. locked: and cudaStreamQuery blocks behind it.
                         stuck: set-up never ends. abort_hangs: nor does ncclCommAbort.
                         no_compiler: PTX does not load. corrupt, error, slow: rank 1 gets wrong
                         sums, an asynchronous error, or kernels that start a second late.

The journal has an entry for each of these, in the order of the calls. G is a CUDA ordinal.

    kernel G NAME             One of TensorFlow's kernels was launched.
    copy KIND BYTES           HtoD, DtoH, DtoD or peer.
    launch G CALL:BYTES...    One launch of NCCL's, with the calls in its group.
    event G                   The product recorded an event,
    stream_wait G             made a stream wait for one,
    host_wait G               or waited for a stream on the host.
    dropped                   The simulator skipped such a wait; see `drop_wait`.
    context N                 The process began to use the machine's GPU number N.
    breach RULE...
"""

import contextlib
import ctypes
import functools
import os

from tests.support.building import build

# One file has all these names, so there is one state. TensorFlow wants each to open.
_NVIDIA_LIBRARIES = """cuda.so.1 cudart.so.12 nccl.so.2 nvidia-ml.so.1 cublas.so.12 cublasLt.so.12
    cufft.so.11 cusolver.so.11 cusparse.so.12 cudnn.so.9"""


def environment(folder=None, **settings):
    """The variables that put a process, and all that it starts, on simulated GPUs."""
    folder = folder or os.environ.get("SIMULATOR_FOLDER")
    folder = os.path.abspath(folder or build("", "simulator_kernels") / "simulator")
    for name in _NVIDIA_LIBRARIES.split():
        with contextlib.suppress(FileExistsError):
            os.symlink("libsimulator.so", f"{folder}/lib{name}")
    return {
        "LD_LIBRARY_PATH": ":".join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")])),
        "COLLECTIVE_NCCL_LIBRARY": f"{folder}/libsimulator.so",
        "COLLECTIVE_CUDA_LIBRARY": f"{folder}/libsimulator.so",
        "XLA_FLAGS": "--xla_gpu_enable_command_buffer=",  # CUDA graphs are not simulated.
        **{f"SIMULATOR_{name}": str(value) for name, value in settings.items()},
    }


# The rest is for a process that has that environment.


def is_in_use():
    return os.environ.get("COLLECTIVE_CUDA_LIBRARY", "").endswith("libsimulator.so")


@functools.cache
def _library():
    library = ctypes.CDLL(os.environ["COLLECTIVE_CUDA_LIBRARY"])
    library.simulator_take_journal.restype = ctypes.c_char_p
    return library


@contextlib.contextmanager
def changed(**settings):
    for name, value in settings.items():
        _library().simulator_set(name.encode(), str(value).encode())
    try:
        yield
    finally:
        for name in settings:
            _library().simulator_set(name.encode(), os.getenvb(b"SIMULATOR_" + name.encode(), b""))


def take_journal():
    """The entries since the last call, each as a list of words."""
    return [line.split() for line in _library().simulator_take_journal().decode().splitlines()]


@contextlib.contextmanager
def journal():
    """Yields a list, to which the entries are added when the block ends."""
    entries = []
    take_journal()
    with changed(JOURNAL=1):
        yield entries
    entries += take_journal()


def drop_wait(number):
    """Skips the product's `number`th wait from now on GPU 0, as if it had been left out."""
    _library().simulator_drop_wait(number)
