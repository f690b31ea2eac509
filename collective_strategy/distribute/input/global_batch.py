"""Reads one step's batch as a whole: its shapes, this worker's rows, and all rows if needed."""

import collections
import functools
import json
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import exchange_now
from collective_strategy.distribute.input.concatenation import Leaf, concatenate_replicas
from collective_strategy.distribute.input.shared_batches import SharedBatchIterator, share_one_batch
from collective_strategy.distribute.input.splitting import count_rows, split_batch
from collective_strategy.distribute.input.staging import Staged
from collective_strategy.distribute.input.unstaging import on_host
from collective_strategy.logs import ParityWarning

_Shape: TypeAlias = tuple[int, ...]


class GlobalBatch:
    """Describes one step's batch over all replicas, and holds this worker's rows of it.

    A leaf of the batch is *rows* if it is a dense tensor with one row for each example.

    Args:
        own: Each local replica's part of the batch.
        counts: How many rows each replica of the job has.
        shapes: For each leaf that is rows, its shape in the whole batch. None for the others.
        fetch_whole: Returns the leaves of the whole batch. It may be a collective.

    Attributes:
        notes: What each worker sent along with this batch.
        outline: The batch's structure, as text.
    """

    def __init__(
        self,
        own: Sequence[Nest],
        counts: Sequence[int],
        shapes: Sequence[_Shape | None],
        fetch_whole: Callable[[], list[Leaf]],
    ) -> None:
        self.counts = tuple(counts)
        self.notes: Sequence[bytes] = ()
        self._own = [_leaves(each) for each in own]
        self._shapes, self._fetch_whole = shapes, fetch_whole
        self._structure = tf.nest.map_structure(_is_leaf, own[0])
        self.outline = repr(self._structure)

    @functools.cached_property
    def whole(self) -> list[Leaf]:
        """The leaves of the whole batch. The first read may be a collective."""
        return self._fetch_whole()

    def restructurer(self) -> Callable[[Sequence[Leaf]], Nest]:
        """Returns a function that gives leaves the batch's structure, and keeps no tensor alive."""
        structure = self._structure

        def restructure(leaves: Sequence[Leaf]) -> Nest:
            rest = iter(leaves)
            return tf.nest.map_structure(lambda is_leaf: next(rest) if is_leaf else None, structure)

        return restructure

    def specs(self) -> list[tf.TypeSpec]:
        """Returns the spec of each leaf of the whole batch."""
        return [
            tf.type_spec_from_value(self.whole[index])
            if shape is None
            else tf.TensorSpec(shape, self._own[0][index].dtype)
            for index, shape in enumerate(self._shapes)
        ]

    def component_shapes(self) -> list[tuple[_Shape, bool]]:
        """Returns the shape of each tensor in the leaves, and whether that tensor is rows."""
        found = []
        for index, shape in enumerate(self._shapes):
            if shape is None:
                found += [(tuple(each.shape), False) for each in _components(self.whole[index])]
            else:
                found.append((shape, True))
        return found

    def signature(self) -> Hashable:
        """Returns a key that is equal for batches of one structure, shapes, dtypes and split."""
        kinds = (getattr(leaf, "dtype", None) for leaf in self._own[0])
        others = () if all(self._shapes) else self.specs()
        return self.outline, self.counts, *self.component_shapes(), *kinds, *others

    def arguments(self, is_split: bool) -> list[tf.Tensor]:
        """Returns the tensors to call a partitioned step with.

        If the step is split, each local replica's rows come first. All other tensors follow, whole.
        """
        if not is_split:
            return _components(self.whole)
        rows = [leaf for own in self._own for leaf, s in zip(own, self._shapes, strict=True) if s]
        return rows + _components([self.whole[i] for i, s in enumerate(self._shapes) if not s])


def read_batch(group: Group, iterator: Iterator[Nest], note: bytes = b"") -> GlobalBatch | None:
    """Reads the next global batch, or returns None at the end.

    The iterator may be a distributed one, or give whole batches. `note` reaches all workers along
    with the batch. It must have no line break.
    """
    source = on_host(iterator)
    if not isinstance(source, SharedBatchIterator):
        batch = next(iterator, None)
        if batch is None:
            return None
        is_per_replica = isinstance(iterator, tf.distribute.DistributedIterator) or any(
            isinstance(leaf, tf.distribute.DistributedValues) for leaf in tf.nest.flatten(batch)
        )
        if is_per_replica:
            return _from_own_rows(group, batch, note)
        with tf.device(HOST):
            tensors = tf.nest.map_structure(_as_leaf, batch)
        # tf.data would take a list for one tensor.
        element = share_one_batch(group, tuple(tf.nest.flatten(tensors))).read(note)
        assert element
        parts = [tf.nest.pack_sequence_as(batch, each) for each in (*element.rows, element.batch)]
        element = element._replace(rows=tuple(parts[:-1]), batch=parts[-1])
    elif not (element := source.read(note)):
        return None
    own = [
        rows.open_on(device) if isinstance(rows, Staged) else rows
        for rows, device in zip(element.rows, group.devices, strict=True)
    ]
    result = _from_whole(group, own, element.batch)
    result.notes = element.notes
    return result


def _from_whole(group: Group, own: Sequence[Nest], batch: Nest) -> GlobalBatch:
    """Describes a batch that every worker has whole. Its commonest length is its row count."""
    leaves = _leaves(batch)
    shapes = [tuple(leaf.shape) if isinstance(leaf, tf.Tensor) else () for leaf in leaves]
    lengths = collections.Counter(shape[0] for shape in shapes if shape)
    total = lengths.most_common(1)[0][0] if lengths else 0
    if not lengths and not all(isinstance(leaf, tf.Tensor) for leaf in leaves):
        total = int(count_rows(leaves))
    each, remainder = divmod(total, group.size)
    counts = [each + (rank < remainder) for rank in range(group.size)]
    of_rows = [shape if shape[:1] == (total,) else None for shape in shapes]
    return GlobalBatch(own, counts, of_rows, lambda: leaves)


def _from_own_rows(group: Group, batch: Nest, note: bytes) -> GlobalBatch:
    """Describes a batch of which each replica has read only its own rows.

    The global batch is all replicas' rows, in the order of their ranks.
    """
    own = [_tf.distribute_utils.select_replica(i, batch) for i in range(len(group.devices))]
    own = [tf.nest.map_structure(_as_leaf, each) for each in own]
    shapes = [
        [list(leaf.shape) if isinstance(leaf, tf.Tensor) else [] for leaf in _leaves(each)]
        for each in own
    ]
    messages = exchange_now(group, note + b"\n" + json.dumps(shapes).encode(), "the batch's shapes")
    notes, texts = zip(*(each.split(b"\n", 1) for each in messages), strict=True)
    everyone = [each for text in texts for each in json.loads(text)]
    counts = [each[0][0] if each[0] else 0 for each in everyone]
    widths = [shape[1:] for shape in everyone[0]]

    def concatenate() -> list[Leaf]:
        leaves, problem = concatenate_replicas(group, list(map(_leaves, own)))
        if problem:
            warnings.warn(problem, ParityWarning, stacklevel=1)
        return leaves

    pairs = zip(counts, everyone, strict=True)
    if all(counts) and all(
        theirs == [[count, *each] for each in widths] for count, theirs in pairs
    ):
        result = GlobalBatch(own, counts, [(sum(counts), *each) for each in widths], concatenate)
    else:  # Such as when a worker's data has ended. The rows are dealt out anew.
        rest = iter(concatenate())
        whole = tf.nest.map_structure(lambda leaf: next(rest) if _is_leaf(leaf) else None, own[0])
        with tf.device(HOST):
            rows = split_batch(whole, [each.rank for each in group.launchers], group.size)
        result = _from_whole(group, rows, whole)
    result.notes = notes
    return result


def _is_leaf(value: object) -> bool:
    """Whether `value` is data: neither None, nor the empty Optional that a dataset has for it."""
    return value is not None and not isinstance(value, tf.experimental.Optional)


def _as_leaf(value: object) -> Leaf | None:
    if not _is_leaf(value):
        return None
    is_composite = isinstance(value, tf.__internal__.CompositeTensor)
    return (
        value
        if is_composite and not isinstance(value, tf.Variable)
        else tf.convert_to_tensor(value)
    )


def _leaves(batch: Nest) -> list[Leaf]:
    return list(filter(_is_leaf, tf.nest.flatten(batch)))


def _components(leaves: Nest) -> list[tf.Tensor]:
    return tf.nest.flatten(leaves, expand_composites=True)
