"""The batch of one step as a whole: its shapes, this worker's rows, and all rows where needed."""

import collections
import functools
import json
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveCrossDeviceOps
from collective_strategy.distribute.input import joining
from collective_strategy.distribute.input.shared_batches import SharedBatchIterator, share_one_batch
from collective_strategy.distribute.input.splitting import count_rows, split_batch
from collective_strategy.distribute.input.staging import HOST, Nest, Staged
from collective_strategy.distribute.input.unstaging import on_host
from collective_strategy.logs import ParityWarning

_Leaf: TypeAlias = tf.Tensor | tf.__internal__.CompositeTensor
_Shape: TypeAlias = tuple[int, ...]


class GlobalBatch:
    """A leaf of the batch is *rows* if it is a dense tensor with one row for each example.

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
        fetch_whole: Callable[[], list[_Leaf]],
    ) -> None:
        self.counts = tuple(counts)
        self.notes: Sequence[bytes] = ()
        self._own = [_leaves(each) for each in own]
        self._shapes, self._fetch_whole = shapes, fetch_whole
        self._structure = tf.nest.map_structure(_is_leaf, own[0])
        self.outline = repr(self._structure)

    @functools.cached_property
    def whole(self) -> list[_Leaf]:
        return self._fetch_whole()

    def packer(self) -> Callable[[Sequence[_Leaf]], Nest]:
        """A function that gives leaves the batch's structure, and keeps no tensor alive."""
        structure = self._structure

        def pack(leaves: Sequence[_Leaf]) -> Nest:
            rest = iter(leaves)
            return tf.nest.map_structure(lambda is_leaf: next(rest) if is_leaf else None, structure)

        return pack

    def specs(self) -> list[tf.TypeSpec]:
        return [
            tf.type_spec_from_value(self.whole[index])
            if shape is None
            else tf.TensorSpec(shape, self._own[0][index].dtype)
            for index, shape in enumerate(self._shapes)
        ]

    def component_shapes(self) -> list[tuple[_Shape, bool]]:
        """The shape of each tensor that the leaves consist of, and whether it is rows."""
        found = []
        for index, shape in enumerate(self._shapes):
            if shape is None:
                found += [(tuple(each.shape), False) for each in _components(self.whole[index])]
            else:
                found.append((shape, True))
        return found

    def signature(self) -> Hashable:
        kinds = (getattr(leaf, "dtype", None) for leaf in self._own[0])
        others = () if all(self._shapes) else self.specs()
        return self.outline, self.counts, *self.component_shapes(), *kinds, *others

    def arguments(self, is_split: bool) -> list[tf.Tensor]:
        """If the step is split, each local replica's rows. Then all other tensors, whole."""
        if not is_split:
            return _components(self.whole)
        rows = [leaf for own in self._own for leaf, s in zip(own, self._shapes, strict=True) if s]
        return rows + _components([self.whole[i] for i, s in enumerate(self._shapes) if not s])


def read_batch(
    ops: CollectiveCrossDeviceOps, iterator: Iterator[Nest], note: bytes = b""
) -> GlobalBatch | None:
    """Returns None at the end. The iterator may be a distributed one, or give whole batches.

    `note` reaches all workers along with the batch. It must have no line break.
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
            return _from_own_rows(ops, batch, note)
        with tf.device(HOST):
            tensors = tf.nest.map_structure(_as_leaf, batch)
        # tf.data would take a list for one tensor.
        element = share_one_batch(ops, tuple(tf.nest.flatten(tensors))).read(note)
        assert element
        parts = [tf.nest.pack_sequence_as(batch, each) for each in (*element.rows, element.batch)]
        element = element._replace(rows=tuple(parts[:-1]), batch=parts[-1])
    elif not (element := source.read(note)):
        return None
    own = [
        rows.open_on(device) if isinstance(rows, Staged) else rows
        for rows, device in zip(element.rows, ops.devices, strict=True)
    ]
    result = _from_whole(ops, own, element.batch)
    result.notes = element.notes
    return result


def _from_whole(ops: CollectiveCrossDeviceOps, own: Sequence[Nest], batch: Nest) -> GlobalBatch:
    leaves = _leaves(batch)
    shapes = [tuple(leaf.shape) if isinstance(leaf, tf.Tensor) else () for leaf in leaves]
    lengths = collections.Counter(shape[0] for shape in shapes if shape)
    total = lengths.most_common(1)[0][0] if lengths else 0
    if not lengths and not all(isinstance(leaf, tf.Tensor) for leaf in leaves):
        total = int(count_rows(leaves))
    each, remainder = divmod(total, ops.num_replicas)
    counts = [each + (rank < remainder) for rank in range(ops.num_replicas)]
    of_rows = [shape if shape[:1] == (total,) else None for shape in shapes]
    return GlobalBatch(own, counts, of_rows, lambda: leaves)


def _from_own_rows(ops: CollectiveCrossDeviceOps, batch: Nest, note: bytes) -> GlobalBatch:
    """Each replica has rows that the others have not seen. The batch is all of them in turn."""
    own = [_tf.distribute_utils.select_replica(i, batch) for i in range(len(ops.devices))]
    own = [tf.nest.map_structure(_as_leaf, each) for each in own]
    shapes = [
        [list(leaf.shape) if isinstance(leaf, tf.Tensor) else [] for leaf in _leaves(each)]
        for each in own
    ]
    messages = ops.exchange_now(note + b"\n" + json.dumps(shapes).encode(), "the batch's shapes")
    notes, texts = zip(*(each.split(b"\n", 1) for each in messages), strict=True)
    everyone = [each for text in texts for each in json.loads(text)]
    counts = [each[0][0] if each[0] else 0 for each in everyone]
    widths = [shape[1:] for shape in everyone[0]]

    def join() -> list[_Leaf]:
        leaves, problem = joining.join_replicas(ops, list(map(_leaves, own)))
        if problem:
            warnings.warn(problem, ParityWarning, stacklevel=1)
        return leaves

    pairs = zip(counts, everyone, strict=True)
    if all(counts) and all(
        theirs == [[count, *each] for each in widths] for count, theirs in pairs
    ):
        result = GlobalBatch(own, counts, [(sum(counts), *each) for each in widths], join)
    else:  # Such as when a worker's data has ended. The rows are dealt out anew.
        rest = iter(join())
        whole = tf.nest.map_structure(lambda leaf: next(rest) if _is_leaf(leaf) else None, own[0])
        with tf.device(HOST):
            rows = split_batch(whole, [each.rank for each in ops.launchers], ops.num_replicas)
        result = _from_whole(ops, rows, whole)
    result.notes = notes
    return result


def _is_leaf(value: object) -> bool:
    """In a dataset, an empty Optional stands for None."""
    return value is not None and not isinstance(value, tf.experimental.Optional)


def _as_leaf(value: object) -> _Leaf | None:
    if not _is_leaf(value):
        return None
    is_composite = isinstance(value, tf.__internal__.CompositeTensor)
    return (
        value
        if is_composite and not isinstance(value, tf.Variable)
        else tf.convert_to_tensor(value)
    )


def _leaves(batch: Nest) -> list[_Leaf]:
    return list(filter(_is_leaf, tf.nest.flatten(batch)))


def _components(leaves: Nest) -> list[tf.Tensor]:
    return tf.nest.flatten(leaves, expand_composites=True)
