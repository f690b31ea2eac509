"""Has the workers agree on each step's batch, and gives each its rows of it.

Rank 0's batch is the global batch. The workers compare marks. While those are equal, each uses what
its pipeline has loaded, or has traded for. Otherwise rank 0 sends every worker its rows.
"""

import contextlib
import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import exchange, exchange_now, trade
from collective_strategy.distribute.input import differences
from collective_strategy.distribute.input.cells import Cell
from collective_strategy.distribute.input.elements import Element, Layout, Sharing
from collective_strategy.distribute.input.parcels import fingerprint, for_each_worker, unpack
from collective_strategy.distribute.input.staging import stage
from collective_strategy.errors import blame

_NEXT_BATCH = "the next batch"
# In place of a mark, and as long.
_END, _FAILED = b"the end.", b"failed: "
_LENGTHS = tf.TensorSpec([None], tf.int64)


class Trust(enum.IntEnum):
    """Whether workers that load a part each are known to load from the same data."""

    UNCHECKED = 0  # The next mark is to cover `Element.sample`.
    TRUSTED = 1
    LOST = 2  # A difference may not show in every mark, so this lasts.


class Step(NamedTuple):
    """One global batch, as a worker has it once all have agreed on it."""

    rows: tuple[Nest, ...]  # Those of each local replica, in host memory or staged.
    batch: Nest = None  # The whole batch, if every worker has it.
    lengths: tf.Tensor | None = None  # Otherwise, what `lengths_of` gives for it.
    notes: Sequence[bytes] = ()  # One from each worker.


class Agreement:
    """Takes one iterator's elements through the comparison. Call it with the host as the device.

    Args:
        cells: Unless the workers load whole batches, one for the `Trust` and one for the parcels
            of the round.
    """

    def __init__(self, group: Group, layout: Layout, cells: Sequence[Cell] = ()) -> None:
        self._group, self._layout, self._cells = group, layout, cells
        self.has_differed = False

    @property
    def trust(self) -> Trust:
        return Trust(int(self._cells[0].read())) if self._cells else Trust.TRUSTED

    def now(self, read: Callable[[], Element | None], note: bytes) -> Step | None:
        """Agrees on the element that `read` returns, eagerly. None is the end of the data.

        `note` reaches the other workers at no cost.
        """
        if self._group.num_workers == 1:
            own = read()
            return Step(own.rows, own.batch, notes=[note]) if own else None
        trust = self.trust
        try:
            own = read()
            mark = self._mark(own, trust == Trust.UNCHECKED).numpy() if own else _END
        except tf.errors.OpError as error:
            with contextlib.suppress(tf.errors.OpError):
                exchange_now(self._group, _FAILED + _as_text(error), _NEXT_BATCH)
            raise
        messages = exchange_now(self._group, mark + note, _NEXT_BATCH)
        marks, notes = zip(*((x[: len(_END)], x[len(_END) :]) for x in messages), strict=True)
        if _FAILED in marks:
            raise _from_text(notes[marks.index(_FAILED)], marks.index(_FAILED))
        others = [rank for rank, each in enumerate(marks) if each != marks[0]]
        if self._cells and trust != Trust.LOST and (others or trust == Trust.UNCHECKED):
            self._cells[0].write(Trust.LOST if others else Trust.TRUSTED)
        if not others and trust != Trust.LOST:
            return self._own(own)._replace(notes=notes) if own else None

        how = _how(marks[0], marks[others[0]]) if others else ""
        if others and not self._layout.differs_by_chance:
            differences.refuse_if_needed(others[0], how)
        step = None if marks[0] == _END else self._from_first_worker(lambda: own)
        if others and not self.has_differed:
            self.has_differed = True
            differences.warn(others, how, self._layout.differs_by_chance)
        return step._replace(notes=notes) if step else None

    def in_graph(
        self, own: tf.experimental.Optional
    ) -> tuple[tf.Tensor, Callable[[], tuple[Nest, ...]]]:
        """Returns whether rank 0 has a batch, and a function for this worker's rows of it."""
        if self._group.num_workers == 1:
            return own.has_value(), lambda: own.get_value().rows
        trust = self._cells[0].read() if self._cells else tf.constant(Trust.TRUSTED, tf.int64)
        trust = tf.reshape(trust, [])
        mark = tf.cond(
            own.has_value(),
            lambda: self._mark(own.get_value(), tf.equal(trust, Trust.UNCHECKED)),
            lambda: tf.constant(_END),
        )
        marks = exchange(self._group, mark, _NEXT_BATCH)
        same = tf.reduce_all(tf.equal(marks, marks[0]) | tf.equal(marks, ""))
        is_by_chance = self._layout.differs_by_chance
        tf.cond(same, lambda: True, lambda: differences.warn_in_graph(is_by_chance))
        if self._cells:
            same &= tf.not_equal(trust, Trust.LOST)
            self._cells[0].write(tf.cast(tf.where(same, Trust.TRUSTED, Trust.LOST), tf.int64))

        def rows() -> tuple[Nest, ...]:
            return tf.cond(
                same,
                lambda: self._own(own.get_value()).rows,
                lambda: self._from_first_worker(own.get_value).rows,
            )

        return tf.not_equal(marks[0], _END), rows

    def _mark(self, own: Element, with_sample: bool | tf.Tensor) -> tf.Tensor:
        if with_sample is False or not tf.is_tensor(own.sample):
            return own.mark
        spec = tf.TensorSpec([], tf.string)
        return tf.cond(
            with_sample, lambda: fingerprint([own.mark, _only(own.sample, spec)]), lambda: own.mark
        )

    def _own(self, own: Element) -> Step:
        """Returns the step when all workers mean the same batch."""
        if self._layout.sharing == Sharing.WHOLE:
            return Step(own.rows, own.batch)
        if self._layout.sharing == Sharing.ROWS:
            return Step(own.rows, lengths=own.lengths)
        received = self._cells[1]

        def begin_round() -> tf.Tensor:
            parcels = trade(self._group, own.parcels, "a round of batches")
            received.write(parcels)
            return parcels

        parcels = tf.cond(tf.equal(own.turn, 0), begin_round, received.read)
        return self._opened(tf.gather(parcels, own.turn))

    def _from_first_worker(self, own: Callable[[], Element | None]) -> Step:
        """Has rank 0 send each worker its rows. No other needs to have an element."""
        group, layout = self._group, self._layout
        first = own() if group.worker == 0 else None
        if first is None:
            parcels = tf.constant([""] * group.num_workers)
        else:
            is_loaded = layout.sharing == Sharing.WHOLE
            batch = first.batch if is_loaded else _only(first.later, layout.batch)
            parcels = for_each_worker(group, batch)
        parcel = trade(group, parcels, "rank 0's batch")[0]
        if first and layout.is_staged and layout.sharing == Sharing.WHOLE:  # They are on the GPUs.
            return Step(first.rows, lengths=unpack(parcel, [*layout.rows, _LENGTHS])[-1])
        return self._opened(parcel)

    def _opened(self, parcel: tf.Tensor) -> Step:
        *rows, lengths = unpack(parcel, [*self._layout.rows, _LENGTHS])
        if self._layout.is_staged:
            rows = list(map(stage, rows, self._group.devices, self._layout.rows))
        return Step(tuple(rows), lengths=lengths)


def _only(dataset: tf.Tensor, spec: Nest) -> Nest:
    return tf.data.experimental.from_variant(dataset, spec).get_single_element()


def _how(first: bytes, theirs: bytes) -> str:
    if _END in (first, theirs):
        return f"has {'more' if first == _END else 'fewer'} batches"
    return "has other rows"


def _as_text(error: tf.errors.OpError) -> bytes:
    return f"{error.error_code} {error.message}".encode(errors="replace")


def _from_text(text: bytes, rank: int) -> tf.errors.OpError:
    code, message = text.decode().split(" ", 1)
    kind = tf.compat.v1.errors.exception_type_from_error_code(int(code))
    return blame(
        kind(None, None, f"rank {rank} could not read its input: {message}"), "raised", rank
    )
