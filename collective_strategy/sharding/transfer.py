"""Moves whole sharded variables between the workers, a block at a time."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.shared_errors import Task
from collective_strategy.distribute.base import GroupStrategy

if TYPE_CHECKING:
    from collective_strategy.sharding.variable import ShardedVariable

_LABEL = "saving, loading or reading a sharded variable, which all workers must do together"
_ADVICE = (
    "Each worker holds only its own part of a sharded table or optimizer, so all workers must make "
    "this call."
)
_LIBC = ctypes.CDLL(None)


@contextlib.contextmanager
def transferring(strategy: GroupStrategy, description: str) -> Iterator["Transfer"]:
    """Begins work on whole variables that all workers do together. One's error is everyone's."""
    transfer = Transfer(strategy, description)
    with transfer.running():
        yield transfer


class Transfer(Task):
    """Reads and fills whole variables, with all workers taking part.

    The workers check in before each block, which is where they hear of a failure.
    """

    def __init__(self, strategy: GroupStrategy, description: str) -> None:
        super().__init__(strategy.group, description, _LABEL, _ADVICE)
        self.strategy, self.rank, self.size = (
            strategy,
            strategy.group.worker,
            strategy.group.num_workers,
        )

    def read_blocks(
        self, variable: "ShardedVariable", readers: Sequence[int]
    ) -> Iterator[tuple[int, tf.Tensor]]:
        """Divides the variable among `readers`, and yields this worker's blocks.

        Each comes with its first row's number. All workers must run it to its end.
        """
        for block in self.rounds(variable, readers):
            rows = variable.fetch_blocks(self.check_in([block.start, block.stop]))
            if block:
                yield block.start, rows

    def rounds(self, variable: "ShardedVariable", workers: Sequence[int]) -> Iterator[range]:
        """Yields this worker's block for each round, which is empty if only others have one."""
        parts = [variable.blocks(part, len(workers)) for part in range(len(workers))]
        own = parts[workers.index(self.rank)] if self.rank in workers else []
        longest = max(parts, key=len)
        rounds = itertools.zip_longest(own, longest, fillvalue=range(0))
        for number, (block, _) in enumerate(rounds):
            if number:
                release_memory()
            yield block


def release_memory() -> None:
    """Gives back the last block's freed buffers, which glibc keeps and often fails to reuse."""
    _LIBC.malloc_trim(0)


def require_eager(task: str) -> None:
    """Raises NotImplementedError in any graph but that of a SavedModel."""
    if not tf.executing_eagerly() and not _tf.in_save_context():
        raise NotImplementedError(
            f"{task} goes block by block, which a graph cannot do. Call it outside any tf.function."
        )
