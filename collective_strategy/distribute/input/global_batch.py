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
from collective_strategy.distribute.input.agreement import Agreement, Step
from collective_strategy.distribute.input.concatenation import Leaf, concatenate_replicas, rejoin
from collective_strategy.distribute.input.elements import Layout, Sharing, whole_element
from collective_strategy.distribute.input.shared_batches import SharedBatchIterator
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
        fetch: Returns the leaves at some indices, of the whole batch. It may be a collective.

    Attributes:
        notes: What each worker sent along with this batch.
        dataset_specs: The specs of the leaves that all batches of its dataset fit. None if it is
            not from a dataset that one device could have read.
        structure: The batch, with whether each leaf is data in its place.
        outline: The structure as text.
    """

    def __init__(
        self,
        own: Sequence[Nest],
        counts: Sequence[int],
        shapes: Sequence[_Shape | None],
        fetch: Callable[[Sequence[int]], list[Leaf]],
    ) -> None:
        self.counts = tuple(counts)
        self.notes: Sequence[bytes] = ()
        self.dataset_specs: tuple[tf.TypeSpec, ...] | None = None
        self._own = [_leaves(each) for each in own]
        self._shapes, self._fetch = shapes, fetch
        self.structure = tf.nest.map_structure(_is_leaf, own[0])
        self.outline = repr(self.structure)

    @functools.cached_property
    def whole(self) -> list[Leaf]:
        """The leaves of the whole batch. The first read may be a collective."""
        return self._fetch(range(len(self._shapes)))

    @functools.cached_property
    def _others(self) -> dict[int, Leaf]:
        """The leaves that are not rows, whole, by index. The first read may be a collective."""
        indices = [index for index, shape in enumerate(self._shapes) if shape is None]
        return dict(zip(indices, self._fetch(indices) if indices else [], strict=True))

    def specs(self) -> list[tf.TypeSpec]:
        """Returns the spec of each leaf of the whole batch."""
        return [
            tf.type_spec_from_value(self._others[index])
            if shape is None
            else tf.TensorSpec(shape, self._own[0][index].dtype)
            for index, shape in enumerate(self._shapes)
        ]

    def component_shapes(self) -> list[tuple[_Shape, bool]]:
        """Returns the shape of each tensor in the leaves, and whether that tensor is rows."""
        found = []
        for index, shape in enumerate(self._shapes):
            if shape is None:
                found += [(tuple(each.shape), False) for each in _components(self._others[index])]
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
        return rows + _components(list(self._others.values()))


def restructured(structure: Nest, leaves: Sequence[Leaf]) -> Nest:
    """Returns a batch of these leaves, given the `structure` of a `GlobalBatch`."""
    rest = iter(leaves)
    return tf.nest.map_structure(lambda is_leaf: next(rest) if is_leaf else None, structure)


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
    is_shared = isinstance(source, SharedBatchIterator)
    if not (step := source.read(note) if is_shared else _agree_on(group, batch, note)):
        return None
    own = [
        rows.open_on(device) if isinstance(rows, Staged) else rows
        for rows, device in zip(step.rows, group.devices, strict=True)
    ]
    if step.lengths is None:
        result = _from_whole(group, own, step.batch)
    else:
        result = _from_shared_rows(group, own, step.lengths)
    result.notes = step.notes
    result.dataset_specs = source.batch_specs if is_shared else None
    return result


def _agree_on(group: Group, batch: Nest, note: bytes) -> Step | None:
    """Shares a single eager batch, without the cost of making a dataset."""
    with tf.device(HOST):
        own = whole_element(group, tf.nest.map_structure(_as_leaf, batch))
        specs = tf.nest.map_structure(tf.type_spec_from_value, own.rows)
        return Agreement(group, Layout(Sharing.WHOLE, None, specs)).now(lambda: own, note)


def _from_whole(group: Group, own: Sequence[Nest], batch: Nest) -> GlobalBatch:
    """Describes a batch that every worker has whole."""
    leaves = _leaves(batch)
    shapes = [tuple(leaf.shape) if isinstance(leaf, tf.Tensor) else () for leaf in leaves]
    has_dense_rows = any(shapes) or all(isinstance(leaf, tf.Tensor) for leaf in leaves)
    count = 0 if has_dense_rows else int(count_rows(leaves))
    return _described(group, own, shapes, count, lambda indices: [leaves[i] for i in indices])


def _from_shared_rows(group: Group, own: Sequence[Nest], lengths: tf.Tensor) -> GlobalBatch:
    """Describes a batch that `split_batch` has cut up, of which no worker need have the whole."""
    pairs = zip(tf.nest.flatten(own[0]), lengths.numpy().tolist(), strict=True)
    known = [(leaf, length) for leaf, length in pairs if _is_leaf(leaf)]
    shapes = [
        (length, *leaf.shape[1:]) if isinstance(leaf, tf.Tensor) and length >= 0 else ()
        for leaf, length in known
    ]

    def fetch(indices: Sequence[int]) -> list[Leaf]:
        return rejoin(group, [[leaves[i] for i in indices] for leaves in map(_leaves, own)])

    count = next((length for _, length in known if length >= 0), 0)
    return _described(group, own, shapes, count, fetch)


def _described(
    group: Group,
    own: Sequence[Nest],
    shapes: Sequence[_Shape],
    count: int,
    fetch: Callable[[Sequence[int]], list[Leaf]],
) -> GlobalBatch:
    """Takes the commonest length of the dense leaves for the number of rows, or else `count`."""
    lengths = collections.Counter(shape[0] for shape in shapes if shape)
    total = lengths.most_common(1)[0][0] if lengths else count
    each, remainder = divmod(total, group.size)
    counts = [each + (rank < remainder) for rank in range(group.size)]
    return GlobalBatch(own, counts, [x if x[:1] == (total,) else None for x in shapes], fetch)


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

    def concatenate(indices: Sequence[int]) -> list[Leaf]:
        leaves, problem = concatenate_replicas(group, list(map(_leaves, own)))
        if problem:
            warnings.warn(problem, ParityWarning, stacklevel=1)
        return [leaves[each] for each in indices]

    pairs = zip(counts, everyone, strict=True)
    if all(counts) and all(
        theirs == [[count, *each] for each in widths] for count, theirs in pairs
    ):
        result = GlobalBatch(own, counts, [(sum(counts), *each) for each in widths], concatenate)
    else:  # Such as when a worker's data has ended. The rows are dealt out anew.
        rest = iter(concatenate(range(len(widths))))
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
