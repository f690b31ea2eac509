"""Moves whole tables between the workers, a block at a time."""

import contextlib
import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.shared_errors import Task
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.embedding import routing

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
    """The workers check in before each block, which is where they hear of a failure."""

    def __init__(self, strategy: GroupStrategy, description: str) -> None:
        super().__init__(strategy.group, description, _LABEL, _ADVICE)
        self.strategy, self.rank, self.size = strategy, strategy.rank, strategy.num_workers

    def read_blocks(self, table: Any, readers: Sequence[int]) -> Iterator[tuple[int, tf.Tensor]]:
        """Divides the table among `readers`, and yields this worker's blocks with their first ids.
        All workers must run it to its end."""
        for block in self._rounds(table, readers):
            self.check_in(None)
            rows = table.fetch_for_worker(routing.ids_of(block), distinct=False)
            if block:
                yield block.start, rows

    def fill(self, table: Any, source: Callable[[range], Any], suppliers: Sequence[int]) -> None:
        """Sets the table's rows, each block from the `source` of one of `suppliers`."""
        layout = table.layout

        def store(launcher: Any, own: tuple[tf.Variable, range, tf.Tensor]) -> None:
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

    def _rounds(self, table: Any, workers: Sequence[int]) -> Iterator[range]:
        parts = [table.layout.blocks(part, len(workers)) for part in range(len(workers))]
        own = parts[workers.index(self.rank)] if self.rank in workers else []
        rounds = itertools.zip_longest(own, max(parts, key=len), fillvalue=range(0))
        for number, (block, _) in enumerate(rounds):
            if number:
                # glibc keeps the last block's freed buffers, and often fails to reuse them.
                _LIBC.malloc_trim(0)
            yield block


def require_eager(task: str) -> None:
    if not tf.executing_eagerly() and not _tf.in_save_context():
        raise NotImplementedError(
            f"{task} goes block by block, which a graph cannot do. Call it outside any tf.function."
        )
