"""Makes the tf.data dataset that a worker reads, which has one element for each step.

There are three ways to share the work of loading. All of it happens in the pipeline's threads, so
that a step only has to compare marks.
"""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.input.parcels import fingerprint, for_each_worker
from collective_strategy.distribute.input.pipeline import light
from collective_strategy.distribute.input.pipeline.loading import (
    Columns,
    Dataset,
    Loading,
    in_box,
    out_of_box,
)
from collective_strategy.distribute.input.splitting import lengths_of, split_batch, stretch, whole
from collective_strategy.distribute.input.staging import stage

_SAMPLE_ROWS = 4
_to_variant, _from_variant = tf.data.experimental.to_variant, tf.data.experimental.from_variant


class Sharing(enum.IntEnum):
    """What each worker loads."""

    WHOLE = 0  # Every batch, whole.
    ROWS = 1  # Its own rows of every batch.
    TRADE = 2  # One batch in each round of as many batches as there are workers.


class Element(NamedTuple):
    """What a worker's pipeline gives for a step. A field that its `Sharing` has no use for is ().

    Attributes:
        rows: Those of each local replica, in host memory or staged.
        batch: The whole batch.
        mark: Eight bytes that are equal on workers that mean the same batch.
        lengths: What `lengths_of` gives for the whole batch.
        later: A dataset that loads the whole batch, in case the workers' marks differ.
        sample: A dataset that loads a few rows and gives their fingerprint. Marks are made before
            loading, so they say nothing of the files, tables and Python code that it uses.
        parcels: What `for_each_worker` made of the batch that this worker loaded in this round.
        turn: The step's number in its round, which is that of the worker that loaded it.
    """

    rows: tuple[Nest, ...] = ()
    batch: Nest = ()
    mark: Nest = ()
    lengths: Nest = ()
    later: Nest = ()
    sample: Nest = ()
    parcels: Nest = ()
    turn: Nest = ()


class Delivery(NamedTuple):
    """How rows reach their devices."""

    to_device: bool = False  # They are copied as they are read.
    staged: int | None = None  # They are a `Staged`, and so many batches wait on the GPUs.


class Layout(NamedTuple):
    """What a reader must know of the elements. It has only values that a type spec can hold."""

    sharing: int
    batch: Nest  # The spec of a whole batch.
    rows: tuple[Nest, ...]  # The spec of each local replica's rows.
    is_staged: bool = False
    to_device: bool = False
    differs_by_chance: bool = False  # The workers' batches are known to differ, in nothing else.


class Source(NamedTuple):
    """A dataset of `Element`s, and their layout."""

    dataset: Dataset
    layout: Layout


def whole_element(group: Group, batch: Nest) -> Element:
    mark = fingerprint(batch) if group.num_workers > 1 else ()
    return Element(rows=_own_rows(group, batch), batch=batch, mark=mark)


def of_whole_batches(group: Group, batches: Dataset, delivery: Delivery) -> Source:
    """Returns the source of a worker that loads everything."""
    elements = batches.map(lambda *parts: whole_element(group, whole(batches, parts)))
    rows = elements.element_spec.rows
    return _delivered(group, elements, Layout(Sharing.WHOLE, batches.element_spec, rows), delivery)


def loaded(loading: Loading, skip: int, spec: Nest) -> Dataset:
    """Returns the dataset's own batches, without loading the first `skip`."""
    batches = light.flat_map(
        loading.units.skip(skip), lambda *unit: loading.load(unit), loading.at_once
    )
    return _from_variant(_to_variant(batches), spec)


class SharedWork:
    """Makes the sources of a worker that loads only a part.

    Args:
        batches: The dataset that `loading` is made of. It is not read.
        checked: The columns of a batch that `Element.sample` covers.
        buffer_size: How many batches to load ahead, as `prefetch` takes it.
    """

    def __init__(
        self,
        group: Group,
        batches: Dataset,
        loading: Loading,
        checked: Sequence[int] = (),
        buffer_size: int = 1,
    ) -> None:
        self._group, self._loading = group, loading
        self._checked, self._buffer_size = checked, buffer_size
        self._batch_spec = batches.element_spec
        cut = batches.map(lambda *parts: _own_rows(group, whole(batches, parts)))
        self._row_specs = cut.element_spec

    def of_own_rows(self, skip: int, delivery: Delivery) -> Source:
        """Returns a source that loads only this worker's rows of each batch."""
        group, load_rows = self._group, self._loading.load_rows
        assert load_rows

        def stretches(unit: Columns) -> list[tuple[tf.Tensor, tf.Tensor]]:
            return [stretch(_count(unit), each.rank, group.size) for each in group.launchers]

        def load_own(*unit: tf.Tensor) -> Dataset:
            own = stretches(unit)
            # With no rows of its own, a worker loads one for its shapes.
            begin = tf.minimum(own[0][0], _count(unit) - 1)
            rows = load_rows(_cut(unit, begin, tf.maximum(sum(own[-1]), begin + 1)))
            return Dataset.zip(rows, Dataset.from_tensors(unit))

        def finish(columns: Columns, unit: Columns) -> Element:
            own, rows = stretches(unit), []
            for (begin, count), spec in zip(own, self._row_specs, strict=True):
                parts = [each[begin - own[0][0] :][:count] for each in columns]
                shapes = [each.shape for each in tf.nest.flatten(spec, expand_composites=True)]
                parts = list(map(tf.ensure_shape, parts, shapes))
                rows.append(tf.nest.pack_sequence_as(spec, parts, expand_composites=True))
            return Element(
                rows=tuple(rows),
                mark=fingerprint([self._chosen(unit), [tf.shape(x)[1:] for x in columns]]),
                lengths=tf.where(lengths_of(rows[0]) < 0, tf.constant(-1, tf.int64), _count(unit)),
                later=_to_variant(_lazily(self._loading.load, unit)),
                sample=self._sample(load_rows, _cut(unit, 0, _SAMPLE_ROWS)),
            )

        own = light.flat_map(self._loading.units.skip(skip), load_own, self._loading.at_once)
        elements = light.map_each(own, finish)
        if self._buffer_size != 1:
            elements = elements.prefetch(self._buffer_size)
        return _delivered(group, elements, self._layout(Sharing.ROWS), delivery)

    def of_trades(self, skip: int, delivery: Delivery) -> Source:
        """Returns a source that loads this worker's batch of each round, cut up for all."""
        group, loading, count = self._group, self._loading, self._group.num_workers
        specs = loading.units.element_spec

        def load_round(boxes: tf.Tensor, marks: tf.Tensor) -> Dataset:
            own = Dataset.from_tensor_slices(boxes[group.worker :][:1])  # The last may have none.
            columns = light.flat_map(own, lambda box: loading.load(out_of_box(box, specs)))
            batch = _from_variant(_to_variant(columns), self._batch_spec)
            parcels = light.map_each(
                batch, lambda *parts: for_each_worker(group, whole(batch, parts))
            )
            parcels = parcels.concatenate(Dataset.from_tensors([""] * count)).take(1)
            return Dataset.zip(parcels, Dataset.from_tensors((boxes, marks)))

        def steps(parcels: tf.Tensor, units: tuple[tf.Tensor, tf.Tensor]) -> Dataset:
            def step(turn: tf.Tensor, box: tf.Tensor, mark: tf.Tensor) -> Element:
                unit = out_of_box(box, specs)
                later = _to_variant(_lazily(loading.load, unit))
                sample = self._sample(loading.load, unit)
                return Element(mark=mark, later=later, sample=sample, parcels=parcels, turn=turn)

            turns = tf.range(tf.size(units[1]))
            return light.map_each(Dataset.from_tensor_slices((turns, *units)), step)

        boxed = light.map_each(
            loading.units.skip(skip), lambda *unit: (in_box(unit), fingerprint(self._chosen(unit)))
        )
        ahead = self._buffer_size if self._buffer_size < 0 else -(-self._buffer_size // count)
        elements = light.flat_map(boxed.batch(count), load_round, loading.at_once).prefetch(ahead)
        return _delivered(
            group, light.flat_map(elements, steps), self._layout(Sharing.TRADE), delivery
        )

    def _layout(self, sharing: Sharing) -> Layout:
        return Layout(sharing, self._batch_spec, self._row_specs)

    def _chosen(self, unit: Columns) -> Columns:
        """Returns the columns of a unit that say which rows it has."""
        return [x for x, is_drawn in zip(unit, self._loading.drawn, strict=True) if not is_drawn]

    def _sample(self, load: Callable[[Columns], Dataset], unit: Columns) -> Nest:
        if not self._checked:
            return ()
        rows = _lazily(load, unit)
        return _to_variant(
            light.map_each(rows, lambda *each: fingerprint([each[i] for i in self._checked]))
        )


def _own_rows(group: Group, batch: Nest) -> tuple[Nest, ...]:
    return split_batch(batch, [launcher.rank for launcher in group.launchers], group.size)


def _count(unit: Columns) -> tf.Tensor:
    return tf.shape(unit[0], tf.int64)[0]


def _cut(unit: Columns, begin: int | tf.Tensor, end: int | tf.Tensor) -> Columns:
    """Returns some rows of a unit. A scalar in it is for all rows."""
    return [each[begin:end] if each.shape.rank != 0 else each for each in unit]


def _lazily(load: Callable[[Columns], Dataset], unit: Columns) -> Dataset:
    return light.flat_map(Dataset.from_tensors(tuple(unit)), lambda *columns: load(columns))


def _delivered(group: Group, elements: Dataset, layout: Layout, delivery: Delivery) -> Source:
    def stage_rows(element: Element) -> Element:
        return element._replace(rows=tuple(map(stage, element.rows, group.devices, layout.rows)))

    is_staged = delivery.staged is not None
    if is_staged and layout.sharing != Sharing.TRADE:
        elements = light.map_each(elements, stage_rows).prefetch(delivery.staged)
    else:
        elements = elements.prefetch(1)
    if group.num_workers > 1:
        options = tf.data.Options()
        options.deterministic = True
        elements = elements.with_options(options)
    layout = layout._replace(sharing=int(layout.sharing), is_staged=is_staged)
    return Source(elements, layout._replace(to_device=delivery.to_device))
