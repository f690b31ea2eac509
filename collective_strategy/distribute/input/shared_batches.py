"""The distributed dataset whose global batches are those that one device would read."""

import functools
import itertools
import json
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import from_survivors
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import from_first_worker
from collective_strategy.distribute.input import per_replica
from collective_strategy.distribute.input.agreement import Agreement, Step, Trust
from collective_strategy.distribute.input.cells import Cell
from collective_strategy.distribute.input.disposal import dispose
from collective_strategy.distribute.input.elements import Element, Layout, Sharing, Source
from collective_strategy.distribute.input.feeds import Feed, Pass
from collective_strategy.distribute.input.iterators import BaseIterator
from collective_strategy.distribute.input.staging import StagedSpec
from collective_strategy.logs import ParityWarning

_POSITION_FORMAT = 1
_NOT_REPEATABLE = (
    "Unseeded random numbers within a stage choose the dataset's rows, so the restored iterator "
    "goes on at the same step but in another order. Give them a seed."
)
# Those of an iterator's cells: the steps that graphs have read, and then `Agreement`'s.
_CELL_DTYPES = tf.int64, tf.int64, tf.string

# Type specs can hold only plain values, so they refer to their group by number.
_groups_by_id: "weakref.WeakValueDictionary[int, Group]" = weakref.WeakValueDictionary()

_Components: TypeAlias = tuple[tf.data.Dataset | tf.data.Iterator | tf.Tensor, ...]


class _Spec(tf.TypeSpec):
    """Describes a `SharedBatches` or its iterator, so that a tf.function can take one."""

    def __init__(self, group_id: int, layout: Layout, components: tuple[tf.TypeSpec, ...]) -> None:
        self._group_id, self._layout, self._components = group_id, Layout(*layout), components

    @property
    def value_type(self) -> type:
        return SharedBatchIterator if len(self._components) > 1 else SharedBatches

    def _serialize(self) -> tuple[int, Layout, tuple[tf.TypeSpec, ...]]:
        return self._group_id, self._layout, self._components

    @property
    def _component_specs(self) -> tuple[tf.TypeSpec, ...]:
        return self._components

    def _to_components(self, value: "_OverSource") -> _Components:
        return value._components()

    def _from_components(self, components: _Components) -> "_OverSource":
        group, (source, *handles) = _groups_by_id[self._group_id], components
        if not handles:
            return SharedBatches(group, Source(source, self._layout))
        return SharedBatchIterator(group, self._layout, source, [*map(Cell, handles, _CELL_DTYPES)])


class _OverSource(tf.__internal__.CompositeTensor):
    """Holds what the dataset and its iterator have in common."""

    def __init__(self, group: Group, layout: Layout) -> None:
        self._group, self._layout = group, layout
        _groups_by_id[id(group)] = group

    @property
    def element_spec(self) -> Nest:
        specs = self._layout.rows
        if self._layout.is_staged:
            specs = tuple(map(StagedSpec, specs))
        return specs[0] if self._group.size == 1 else per_replica.specs(specs)

    def _components(self) -> _Components:
        """Returns a tf.data dataset or iterator of `Element`s, and the handles of any cells."""
        raise NotImplementedError

    @property
    def _type_spec(self) -> _Spec:
        source, *handles = self._components()
        specs = source._type_spec, *[Cell.SPEC] * len(handles)
        return _Spec(id(self._group), self._layout, specs)


# Keras recognises a distributed dataset by this base class.
class SharedBatches(_OverSource, _tf.input_lib.DistributedDataset):
    """A distributed dataset whose global batches are rank 0's.

    It has no feed if it was made in a tf.function, or has passed through one.
    """

    own_length: int | None = None  # Keras may know it where tf.data does not.

    def __init__(self, group: Group, source: Source, feed: Feed | None = None) -> None:
        super().__init__(group, source.layout)
        self._source, self._feed = source.dataset, feed

    def _components(self) -> _Components:
        return (self._source,)

    def __iter__(self) -> "SharedBatchIterator":
        feed = self._feed if tf.executing_eagerly() else None
        with tf.device(HOST):
            current = feed.begin() if feed else None
            cells = new_cells(self._layout, feed)
            iterator = SharedBatchIterator(self._group, self._layout, iter(self._source), cells)
        iterator.current_pass = current
        if feed:
            iterator.unread = self.own_length or feed.length
        return iterator

    @functools.cached_property
    def cardinality(self) -> int:
        """Rank 0's number of batches. With several workers, reading it is a collective."""
        if not tf.executing_eagerly():
            return tf.data.UNKNOWN_CARDINALITY
        own = (self._feed.batches if self._feed else self._source).cardinality()
        return int(from_first_worker(self._group, own, "dataset length")[0])


class SharedBatchIterator(_OverSource, BaseIterator):
    """Reads the batches of one pass. Its position is the same on any number of workers.

    Attributes:
        current_pass: None if the iterator was made in a tf.function, or has passed through one.
        unread: At most so many of this worker's batches are left.
    """

    current_pass: Pass | None = None
    unread = tf.data.UNKNOWN_CARDINALITY

    def __init__(
        self, group: Group, layout: Layout, source: tf.data.Iterator, cells: Sequence[Cell]
    ) -> None:
        super().__init__(group, layout)
        self._source, self._cells = source, cells
        self._agreement = Agreement(group, layout, cells[1:])
        self._steps = 0  # Those that were skipped, or read eagerly.
        self._has_begun = False
        self._counted: Iterator[object] | None = None

    def __del__(self) -> None:
        if self.unread == 0:
            dispose([self.__dict__.pop("_source")])

    def _components(self) -> _Components:
        self._begin()
        return self._source, *(each.handle for each in self._cells)

    @functools.cached_property
    def batch_specs(self) -> tuple[tf.TypeSpec, ...]:
        """The dataset's own specs for the leaves of a whole batch, less those that are None."""
        specs = tf.nest.flatten(self._layout.batch)
        return tuple(x for x in specs if not isinstance(x, tf.NoneTensorSpec | tf.OptionalSpec))

    # Reading

    def get_next(self, name: str | None = None) -> Nest:
        _require_outside_replica()
        if tf.executing_eagerly():
            return self.distribute((self.read() or _out_of_range()).rows)
        if self._group.num_workers == 1:
            self._begin()
            rows = self._source.get_next().rows
            with tf.device(HOST):
                self._cells[0].add(1)
            return self.distribute(rows)
        element = self.get_next_as_optional()
        with tf.device(HOST):
            checked = tf.cond(element.has_value(), lambda: tf.constant(0, tf.int64), _out_of_range)
        with tf.control_dependencies([checked]):
            return element.get_value()

    def get_next_as_optional(self) -> tf.experimental.Optional:
        _require_outside_replica()
        with tf.device(HOST):
            if tf.executing_eagerly():
                if step := self.read():
                    return tf.experimental.Optional.from_value(self.distribute(step.rows))
                return tf.experimental.Optional.empty(self.element_spec)
            self._begin()
            has_value, rows = self._agreement.in_graph(self._source.get_next_as_optional())
            self._cells[0].add(has_value)
            return tf.cond(
                has_value,
                lambda: tf.experimental.Optional.from_value(self.distribute(rows())),
                lambda: tf.experimental.Optional.empty(self.element_spec),
            )

    def read(self, note: bytes = b"") -> Step | None:
        """Returns the next batch, or None at the end.

        It is for eager mode, where every op costs as much as a small layer. `note` reaches the
        other workers at no cost.
        """
        self._begin()
        with tf.device(HOST):
            step = self._agreement.now(self._read_own, note)
            if step and self.current_pass and not self.current_pass.feed.is_trusted:
                self.current_pass.feed.is_trusted = self._agreement.trust == Trust.TRUSTED
        self._steps += step is not None
        return step

    def _read_own(self) -> Element | None:
        own = self._source.get_next_as_optional()
        element = self._open(own) if own.has_value() else None
        self.unread = self.unread - (self.unread > 0) if element else 0
        return element

    @functools.cached_property
    def _open(self) -> Callable[[tf.experimental.Optional], Element]:
        """A function that returns the value of one of the source's Optionals.

        It avoids `get_value`, which checks every tensor against its spec. That takes longer than
        making the batch did.
        """
        spec = self._source.element_spec
        if not all(isinstance(leaf, tf.TensorSpec | StagedSpec) for leaf in tf.nest.flatten(spec)):
            return lambda own: own.get_value()
        leaves = tf.nest.flatten(spec, expand_composites=True)
        dtypes, shapes = [leaf.dtype for leaf in leaves], [None] * len(leaves)

        def unchecked(own: tf.experimental.Optional) -> Element:
            tensors = tf.raw_ops.OptionalGetValue(
                optional=own._variant_tensor, output_types=dtypes, output_shapes=shapes
            )
            return tf.nest.pack_sequence_as(spec, tensors, expand_composites=True)

        return unchecked

    def distribute(self, rows: tuple[Nest, ...]) -> Nest:
        """Combines the local replicas' rows into one value that `strategy.run` takes."""
        if self._layout.to_device:
            rows = tuple(map(_move, rows, self._group.devices))
        if self._group.size == 1:
            return rows[0]
        return per_replica.values(rows)

    # Position

    def skip(self, count: int) -> None:
        """Moves past `count` steps, which are not loaded unless one has been read already."""
        if self._has_begun or not self.current_pass:
            self._read_past(count)
        else:
            self._steps += count

    def skip_if_any(self, count: int) -> bool:
        """Like `skip`, where the data may end first. Returns whether there was any step."""
        if self._has_begun or not self.current_pass:
            return self._read_past(count) > 0
        found = count
        if self.current_pass.feed.length != tf.data.INFINITE_CARDINALITY:
            with tf.device(HOST):
                self._counted = self._counted or self.current_pass.count_steps()
                if self._counted is None:
                    return self._read_past(count) > 0
                found = sum(1 for _ in itertools.islice(self._counted, count))
        found = from_survivors(self._group, found, "the steps that are skipped")[0]
        self._steps += found
        return found > 0

    def rehearse(self) -> None:
        """Does to the dataset's state what this pass would, in place of reading it."""
        with tf.device(HOST):
            if not (self.current_pass and self.current_pass.rehearse()):
                self.read()

    def _read_past(self, count: int) -> int:
        return sum(self.read() is not None for _ in range(count))

    def _begin(self) -> None:
        """Starts the source anew if it has steps to skip, before anything is read from it."""
        if self._has_begun or not self.current_pass:
            return
        self._has_begun, self._counted = True, None
        self.current_pass.feed.note_start(self.current_pass.states)
        if self._steps or self.current_pass.must_open:
            with tf.init_scope(), tf.device(HOST):
                self._open_at(self._steps)

    def _open_at(self, step: int) -> None:
        current = self._require_pass()
        dataset, self._layout = current.open(step)
        self._source = iter(dataset)
        self._cells = new_cells(self._layout, current.feed)
        self._agreement = Agreement(self._group, self._layout, self._cells[1:])
        self.__dict__.pop("_open", None)

    def serialize(self) -> str:
        """Returns the position for a checkpoint: the state of the shuffles, and the steps since."""
        current, steps = self._require_pass(), self._steps + int(self._cells[0].read())
        states = current.feed.states_to_save(current.states)
        return json.dumps({"format": _POSITION_FORMAT, "shuffles": states, "steps": steps})

    def deserialize(self, string_value: str) -> None:
        """Moves to a position in place, since a tf.function may have captured this iterator."""
        current, position = self._require_pass(), json.loads(string_value)
        if position["format"] != _POSITION_FORMAT:
            raise ValueError("The iterator was saved by a newer version of collective_strategy.")
        if len(position["shuffles"]) != len(current.states):
            raise ValueError(
                f"The checkpoint is of a dataset with {len(position['shuffles'])} shuffles, but "
                f"this iterator's has {len(current.states)}. Restore it into the same dataset."
            )
        if current.feed.replay().is_by_chance:
            warnings.warn(_NOT_REPEATABLE, ParityWarning, stacklevel=1)
        current.states, self._steps = position["shuffles"], position["steps"]
        self._has_begun, self._counted, self.unread = True, None, tf.data.UNKNOWN_CARDINALITY
        with tf.init_scope(), tf.device(HOST):
            # The old pipeline must stop first, as it may draw seeds or hold a cache's lock.
            _restart(self._source, current.feed.first.dataset.take(0))
            _restart(self._source, current.open(self._steps).dataset)
            self._cells[0].write(0)

    def _require_pass(self) -> Pass:
        if not self.current_pass:
            raise ValueError(
                "A checkpoint can hold only an iterator that was made outside any tf.function, of "
                "a dataset that was distributed outside one."
            )
        return self.current_pass


def new_cells(layout: Layout, feed: Feed | None) -> list[Cell]:
    """Returns the cells of an iterator that has read nothing."""
    trust = Trust.TRUSTED if feed and feed.is_trusted else Trust.UNCHECKED
    values = [0] if layout.sharing == Sharing.WHOLE else [0, int(trust), [""]]
    return list(map(Cell.holding, values, _CELL_DTYPES))


def _restart(iterator: tf.data.Iterator, dataset: tf.data.Dataset) -> None:
    variant = tf.data.experimental.to_variant(dataset)
    tf.raw_ops.MakeIterator(dataset=variant, iterator=iterator._iterator_resource)


def _move(rows: Nest, device: str) -> Nest:
    """Copies `rows` to `device`, except for strings and variants, which stay on the host."""
    if device.endswith(HOST):
        return rows

    def move(part: tf.Tensor | None) -> tf.Tensor | None:
        return part if part is None or part.dtype in (tf.string, tf.variant) else tf.identity(part)

    with tf.device(device):
        return tf.nest.map_structure(move, rows, expand_composites=True)


def _out_of_range() -> tf.Tensor:
    """Raises TensorFlow's OutOfRangeError, or in a graph adds an op that does."""
    return iter(tf.data.Dataset.range(0)).get_next()


def _require_outside_replica() -> None:
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        raise ValueError(
            "A distributed iterator must be advanced outside the replica function, as in "
            "strategy.run(step, args=(next(iterator),))."
        )
