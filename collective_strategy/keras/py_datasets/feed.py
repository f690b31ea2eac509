"""Feeds a PyDataset to the workers, deciding anew for each pass whether they can share the work."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

import keras
import tensorflow as tf
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.values import Nest
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.input import elements
from collective_strategy.distribute.input.elements import Delivery, Source
from collective_strategy.distribute.input.feeds import Feed, Pass
from collective_strategy.distribute.input.pipeline.loading import Columns, Dataset, Loading
from collective_strategy.distribute.input.planning import say_why_all_load
from collective_strategy.keras.py_datasets.generators import (
    drawing_like_first_worker,
    generators_of,
)
from collective_strategy.keras.py_datasets.loader import ENDLESS, Loader, order_of_pass
from collective_strategy.keras.py_datasets.probing import Prober, Verdict


class _OpenPasses:
    """Tells the pipelines what to load. That of an abandoned pass may still be reading ahead."""

    def __init__(self) -> None:
        self._loaders: weakref.WeakValueDictionary[int, Loader] = weakref.WeakValueDictionary()
        self._number, self._positions = 0, range(0)

    def add(self, loader: Loader, positions: range) -> None:
        self._number, self._positions = self._number + 1, positions
        self._loaders[self._number] = loader

    def pause(self) -> None:
        for loader in list(self._loaders.values()):
            loader.pause()

    def newest(self) -> Iterator[tuple[int, int, int]]:
        yield self._number, self._positions.start, self._positions.stop

    def batches_of_newest(self) -> Iterator[Nest]:
        number, positions = self._number, self._positions
        for position in positions:
            if number not in self._loaders:
                return
            yield from self.batch(number, position)

    def batch(self, number: int, position: int) -> Iterator[Nest]:
        if loader := self._loaders.get(int(number)):
            yield loader.load(int(position))


class PyDatasetFeed(Feed):
    """Reads a PyDataset in place of Keras's adapter, in the same order.

    Args:
        batches: The dataset that the adapter has made. Only its spec is used.
        steps: Keras's `steps_per_epoch`.
    """

    def __init__(
        self,
        group: Group,
        adapter: PyDatasetAdapter,
        batches: Dataset,
        delivery: Delivery,
        steps: int | None,
    ) -> None:
        self.adapter, self.prober = adapter, Prober(group, adapter)
        self.passes, self.lock, self._delivery = _OpenPasses(), threading.Lock(), delivery
        has_pool, adapter.enqueuer = adapter.enqueuer is not None, None
        # Keras's pool takes an endless dataset up where the pass before left it.
        self._stride = (steps or 0) if has_pool and adapter.num_batches is None else 0
        self._first_position = 0
        spec = batches.element_spec
        whole = Dataset.from_generator(self.passes.batches_of_newest, output_signature=spec)
        whole = whole if has_pool else whole.prefetch(tf.data.AUTOTUNE)
        super().__init__(
            group, batches, lambda _: elements.of_whole_batches(group, whole, delivery)
        )

    def renewed(self) -> Feed:
        with self.lock:
            self.passes.pause()
        self.first = self.source(0)
        vars(self).pop("of_trades", None)
        return self

    def begin(self) -> Pass:
        return _Pass(self)

    def next_start(self) -> int:
        """Returns the position at which a pass that opens now begins."""
        start, self._first_position = self._first_position, self._first_position + self._stride
        return start

    @functools.cached_property
    def of_trades(self) -> Source:
        passes, spec = self.passes, self.batches.element_spec

        def positions(number: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> Dataset:
            return Dataset.zip(Dataset.from_tensors(number).repeat(), Dataset.range(start, stop))

        def load(unit: Columns) -> Dataset:
            return Dataset.from_generator(passes.batch, args=tuple(unit), output_signature=spec)

        numbers = (tf.TensorSpec([], tf.int64),) * 3
        units = Dataset.from_generator(passes.newest, output_signature=numbers).flat_map(positions)
        # The number of a pass may differ by worker, as a draw may.
        loading = Loading(units, load, drawn=(True, False), random=(), at_once=1)
        return elements.SharedWork(self.group, self.batches, loading).of_trades(0, self._delivery)

    def call_hook(self, name: str) -> None:
        """Calls the adapter's `on_epoch_begin` or `on_epoch_end`, with nothing being loaded.

        A hook that shuffles gives the same order on every worker, even with no seed.
        """
        dataset, hook = self.adapter.py_dataset, getattr(self.adapter, name)
        is_default = getattr(type(dataset), name) is getattr(keras.utils.PyDataset, name)
        with self.lock:
            if name == "on_epoch_end" or not is_default:
                self.passes.pause()
            self.prober.warn_of_late_draws()
            if is_default or self.group.num_workers == 1:
                return hook()
            with drawing_like_first_worker(self.group, generators_of(dataset)):
                hook()


class AdapterWithFeed:
    """Stands in for Keras's adapter, whose hooks the feed has to call."""

    def __init__(self, feed: PyDatasetFeed) -> None:
        self._feed = feed

    def __getattr__(self, name: str) -> Callable[[], None] | object:
        if name in ("on_epoch_begin", "on_epoch_end"):
            return functools.partial(self._feed.call_hook, name)
        return getattr(self._feed.adapter, name)


class _Pass(Pass):
    """Begins at its first step, since Keras makes an iterator before it calls the hooks."""

    must_open = True
    _trades = False
    feed: PyDatasetFeed

    def __init__(self, feed: PyDatasetFeed) -> None:
        super().__init__(feed, [])

    @functools.cached_property
    def _order(self) -> Sequence[int]:
        return order_of_pass(self.feed.adapter)

    @functools.cached_property
    def _first_position(self) -> int:
        return self.feed.next_start()

    @property
    def can_reopen(self) -> bool:
        return self._trades  # Only then is a batch known to depend on nothing but its index.

    def count_steps(self) -> Iterator[object]:
        return iter(self._order)

    def rehearse(self) -> bool:
        return self._order is not None  # Older versions of Keras draw it from `random`.

    def open(self, skip: int) -> Source:
        feed, group, order = self.feed, self.feed.group, self._order
        start = self._first_position + skip
        verdict, loaded = Verdict(False), dict[int, Future[Nest]]()
        if group.num_workers > 1 or skip:
            told = order if group.worker == 0 and order is not ENDLESS else None
            lengths, orders = zip(
                *from_each_worker(group, (len(order), told), "a PyDataset's order"), strict=True
            )
            if len(set(lengths)) == 1 and start < len(order):
                order = self._order = orders[0] or order
                with feed.lock:
                    loaded[start], verdict = feed.prober.probe(order[start])
        if verdict.why_not and group.num_workers > 1:
            say_why_all_load(verdict.why_not)
        if verdict.is_stateful and skip:  # The probe counts as one of the batches to skip.
            loaded.clear()
            for index in order[start - skip + 1 : start]:
                feed.adapter.py_dataset[index]
        trades = self._trades = verdict.can_share and group.num_workers > 1
        positions = range(start, len(order))
        own = positions[group.worker :: group.num_workers] if trades else positions
        loaded = {position: batch for position, batch in loaded.items() if position in own}
        watch = feed.prober.watching_draws if trades else contextlib.nullcontext
        self._loader = Loader(feed.adapter, order, own, loaded, feed.lock, watch)
        feed.passes.add(self._loader, positions)
        return feed.of_trades if trades else feed.first
