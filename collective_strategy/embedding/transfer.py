"""Moves whole tables between the workers, a block at a time."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.shared_errors import Task
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.embedding import routing
from collective_strategy.embedding.sources import BlockSource

if TYPE_CHECKING:
    from collective_strategy.embedding.table import ShardedTable

_LABEL = "saving, loading or reading a sharded table, which all workers must do together"
_ADVICE = (
    "Each worker holds only its own rows of a sharded table, so all workers must make this call."
)
_LIBC = ctypes.CDLL(None)


@contextlib.contextmanager
def transferring(strategy: GroupStrategy, description: str) -> Iterator["TableTransfer"]:
    """Begins work on whole tables that all workers do together. One's error is everyone's."""
    transfer = TableTransfer(strategy, description)
    with transfer.running():
        yield transfer


class TableTransfer(Task):
    """Reads and fills whole tables, with all workers taking part.

    The workers check in before each block, which is where they hear of a failure.
    """

    def __init__(self, strategy: GroupStrategy, description: str) -> None:
        super().__init__(strategy.group, description, _LABEL, _ADVICE)
        self.strategy, self.rank, self.size = strategy, strategy.rank, strategy.num_workers

    def read_blocks(
        self, table: "ShardedTable", readers: Sequence[int]
    ) -> Iterator[tuple[int, tf.Tensor]]:
        """Divides the table among `readers`, and yields this worker's blocks with their first ids.

        All workers must run it to its end.
        """
        for block in self._rounds(table, readers):
            self.check_in(None)
            rows = table.fetch_for_worker(routing.ids_of(block), distinct=False)
            if block:
                yield block.start, rows

    def fill(self, table: "ShardedTable", source: BlockSource, suppliers: Sequence[int]) -> None:
        """Sets the table's rows, each block from the `source` of one of `suppliers`."""
        layout = table.layout

        def store(
            launcher: CollectiveReplicaLauncher, own: tuple[tf.Variable, range, tf.Tensor]
        ) -> None:
            shard, block, values = own
            rows, [values] = routing.deliver(
                launcher, layout, routing.ids_of(block), [values], merge=False
            )
            shard.scatter_update(tf.IndexedSlices(values, rows))

        for block in self._rounds(table, suppliers):
            values = tf.convert_to_tensor(source(block)) if block else layout.no_rows()
            self.check_in(None)
            first, *others = table.values
            idle = [(shard, range(0), layout.no_rows()) for shard in others]
            on_each_replica(self.group, store, [(first, block, values), *idle])

    def _rounds(self, table: "ShardedTable", workers: Sequence[int]) -> Iterator[range]:
        """Yields this worker's block for each round, which is empty if only others have one."""
        parts = [table.layout.blocks(part, len(workers)) for part in range(len(workers))]
        own = parts[workers.index(self.rank)] if self.rank in workers else []
        longest = max(parts, key=len)
        rounds = itertools.zip_longest(own, longest, fillvalue=range(0))
        for number, (block, _) in enumerate(rounds):
            if number:
                # glibc keeps the last block's freed buffers, and often fails to reuse them.
                _LIBC.malloc_trim(0)
            yield block


def require_eager(task: str) -> None:
    """Raises NotImplementedError in any graph but that of a SavedModel."""
    if not tf.executing_eagerly() and not _tf.in_save_context():
        raise NotImplementedError(
            f"{task} goes block by block, which a graph cannot do. Call it outside any tf.function."
        )
