"""Makes `evaluate` and `predict` answer for the rows that this worker gave them.

The workers share the work if they all gave the same rows. Otherwise each does the call alone.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

import keras

from collective_strategy.context_variables import setting
from collective_strategy.cross_device.regrouping import may_have_peers
from collective_strategy.distribute.input.differences import DataDiffersError, needs_own_rows
from collective_strategy.keras.context import strategy_of
from collective_strategy.keras.fit import calls
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.logs import warn_once

_MOST_BATCHES_KEPT = 32


def answer(
    model: keras.Model,
    name: str,
    together: Callable[..., object],
    by_keras: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> object:
    """Calls Keras's method `name` through `together`, or `by_keras` if the workers' rows differ."""
    strategy, is_predicting = strategy_of(model), name.startswith("predict")
    if not strategy or not may_have_peers(strategy.group):
        return together(*args, **kwargs)
    if strategy.extended.has_own_data and is_predicting:
        if is_sharded(model):
            raise ValueError(
                f"A model with a sharded table cannot `{name}` each worker's own rows, since every "
                "lookup needs all workers. Give all the same rows."
            )
        with calls.alone(model), _naming_empty_input(strategy.rank):
            return by_keras(*args, **kwargs)

    x = args[0] if args else kwargs.get("x")
    recording = _Recording(x) if isinstance(x, Iterator) else None

    def call(method: Callable[..., object]) -> object:
        if not recording:
            return method(*args, **kwargs)
        return method(recording.play(), *args[1:], **{k: v for k, v in kwargs.items() if k != "x"})

    try:
        with setting(needs_own_rows, True):
            return call(together)
    except DataDiffersError:
        if is_sharded(model) or (recording and not recording.is_whole):
            raise
    warn_once(
        f"The workers gave `{name}` different rows, or another order, so each computes its own "
        "answer, alone. `strategy.set_seed()` makes shuffles agree. For one answer over different "
        "rows, call `evaluate` in `strategy.own_data()`."
    )
    with calls.alone(model):
        return call(by_keras)


@contextlib.contextmanager
def _naming_empty_input(rank: int) -> Iterator[None]:
    """Explains the error that Keras's `predict` ends in if it gets no batch."""
    try:
        yield
    except UnboundLocalError as error:
        if "batch_outputs" not in str(error):
            raise
        raise ValueError(
            f"Rank {rank} gave `predict` no rows. In `strategy.own_data()` each worker predicts "
            "alone, so one that has none can leave the call out."
        ) from None


class _Recording:
    """Keeps the first batches of a generator, so that a call can begin again."""

    def __init__(self, source: Iterator[object]) -> None:
        self._source, self._lock = source, threading.Lock()
        self._kept: list[object] = []
        self._player: object = None
        self.is_whole = True

    def play(self) -> Iterator[object]:
        """Returns a generator of all batches. The one before, which may be read ahead, ends."""
        with self._lock:
            self._player = object()
            return self._batches(self._player, list(self._kept))

    def _batches(self, player: object, kept: list[object]) -> Iterator[object]:
        yield from kept
        for count in itertools.count(len(kept)):
            with self._lock:
                batch = next(self._source, None) if self._player is player else None
                if batch is None:
                    return
                self.is_whole = count < _MOST_BATCHES_KEPT
                self._kept = [*self._kept, batch] if self.is_whole else []
            yield batch
