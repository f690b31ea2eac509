"""Work on whole tables that all workers do together, and in which one's error is everyone's."""

import builtins
import contextlib
import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.embedding import routing

_LABEL = "saving, loading or reading a sharded table, which all workers must do together"
_LIBC = ctypes.CDLL(None)


class Team:
    """Workers meet in `ask` before every transfer, which is where they hear of a failure."""

    def __init__(self, strategy: Any, task: str) -> None:
        self.strategy = strategy
        self.rank: int = strategy.rank
        self.size: int = strategy.num_workers
        self._ops = strategy.extended.cross_device_ops
        self._task = task

    @classmethod
    @contextlib.contextmanager
    def working(cls, strategy: Any, task: str) -> Iterator["Team"]:
        team = cls(strategy, task)
        tasks = team.ask(task)
        if other := next((rank for rank, each in enumerate(tasks) if each != tasks[0]), None):
            raise _known_to_all(
                ValueError(f"rank 0 is {tasks[0]}, but rank {other} is {tasks[other]}.")
            )
        try:
            yield team
        except Exception as error:
            if not hasattr(error, "_known_to_all"):
                with contextlib.suppress(tf.errors.OpError):
                    failure = [type(error).__name__, getattr(error, "message", str(error))]
                    team._ops.from_each_worker([failure, None], _LABEL)
            _known_to_all(error)
            raise
        team.ask()

    def ask(self, value: Any = None) -> list[Any]:
        """Returns every worker's value."""
        try:
            answers = self._ops.from_each_worker([None, value], _LABEL)
        except tf.errors.OpError as error:
            message = (
                f"rank {self.rank} is {self._task}. Each worker holds only its own rows of a "
                f"sharded table, so all workers must make this call. {error.message}"
            )
            raise _known_to_all(type(error)(None, None, message)) from None
        for rank, (failure, _) in enumerate(answers):
            if failure:
                raise _known_to_all(_like(f"rank {rank} failed while {self._task}", *failure))
        return [value for _, value in answers]

    def read_blocks(self, table: Any, readers: Sequence[int]) -> Iterator[tuple[int, tf.Tensor]]:
        """Divides the table among `readers`, and yields this worker's blocks with their first ids.
        All workers must run it to its end."""
        for block in self._rounds(table, readers):
            self.ask()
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
            self.ask()
            first, *others = table.values
            idle = [(shard, range(0), layout.no_rows()) for shard in others]
            self._ops.on_each_replica(store, [(first, block, values), *idle])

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


def _known_to_all(error: Exception) -> Exception:
    vars(error)["_known_to_all"] = True
    return error


def _like(context: str, kind: str, message: str) -> Exception:
    """An error that the same `except` catches on every worker."""
    if hasattr(tf.errors, kind) and kind != "OpError":
        return getattr(tf.errors, kind)(None, None, f"{context}: {message}")
    with contextlib.suppress(AttributeError, TypeError):
        return getattr(builtins, kind)(f"{context}: {message}")
    return RuntimeError(f"{context}: {kind}: {message}")
