"""Finds out whether workers may load different batches of a PyDataset, by all loading the first.

They may if a batch depends only on its index and on chance, and all have the same data.
"""

import contextlib
import inspect
import itertools
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

from collective_strategy.compat import _tf
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.input.differences import needs_own_rows
from collective_strategy.distribute.input.parcels import fingerprint
from collective_strategy.keras.py_datasets.contents import DataDigest
from collective_strategy.keras.py_datasets.generators import (
    Generator,
    drawing_like_first_worker,
    generators_of,
    states_of,
)
from collective_strategy.logs import ParityWarning

_SEEDED = (
    "the PyDataset draws seeded random numbers, which depend on the batches before. Draw from a "
    "generator that is seeded by the batch's index and the epoch, or give it `workers=2`"
)
_CURSOR = "the PyDataset counts its batches itself. Have `__getitem__` go by its index alone"
_HIDDEN = (
    "The PyDataset gave two different batches for one index, from some state that is not among its "
    "attributes. It had to be asked twice to find that out, so it is one batch ahead of where it "
    "would be on one device. Have `__getitem__` go by its index alone."
)
_LATE_DRAWS = (
    "The PyDataset drew seeded random numbers for a later batch, but none for its first. In this "
    "pass they were not those that one device would draw. Draw from a generator that is seeded by "
    "the batch's index and the epoch."
)
# How far a counter is moved, to see whether a batch depends on it. The load then takes it to a
# multiple of every usual period, and to the count before that.
_BATCHES_AHEAD = 36_036_000 - 1, 36_036_000 - 2


class Verdict(NamedTuple):
    """What all workers have found."""

    can_share: bool
    why_not: str | None = None
    is_stateful: bool = False  # A batch depends on those that were loaded before it.


class _Finding(NamedTuple):
    """What one worker has seen. The lists have an item for each leaf of the batch."""

    data: dict[str, bytes]  # The digest of each attribute that holds any.
    marks: list[bytes]
    has_unlike_rows: list[bool]
    is_unsteady: list[bool]  # It was different when the batch was loaded again.
    draws: bool  # From a generator that the workers could not be made to share.
    is_seeded: bool
    has_cursor: bool


class Prober:
    """Probes one PyDataset, at the start of each pass, since its hooks may have reordered it."""

    def __init__(self, group: Group, adapter: PyDatasetAdapter) -> None:
        self._group, self._adapter, self._dataset = group, adapter, adapter.py_dataset
        self._data = DataDigest(self._dataset)
        self._is_unsteady: list[bool] | None = None
        self._has_cursor = False
        self._seeded: list[Generator] = []
        self._has_drawn_late = self._has_warned = False

    def probe(self, index: int) -> tuple["Future[Nest]", Verdict]:
        """Loads a batch on all workers. An exception is kept, to be raised where it is read."""
        batch: Future[Nest] = Future()
        own, generators, data = None, generators_of(self._dataset), self._data.by_attribute()
        with drawing_like_first_worker(self._group, generators) as are_seeded:
            self._seeded = list(itertools.compress(generators, are_seeded))
            try:
                loaded, own = self._load_and_watch(index, generators, data)
                batch.set_result(loaded)
            except Exception as error:
                batch.set_exception(error)
        everyone = self._group.gather_objects(own)
        findings = [each for each in everyone if each]
        return batch, self._judge(findings) if len(findings) == len(everyone) else Verdict(False)

    @contextlib.contextmanager
    def watching_draws(self) -> Iterator[None]:
        """Notes whether the block, which loads a later batch, draws from a seeded generator."""
        watched = self._seeded if self._dataset.workers < 2 else []
        before = states_of(watched)
        yield
        self._has_drawn_late |= states_of(watched) != before

    def warn_of_late_draws(self) -> None:
        if self._has_drawn_late and not self._has_warned:
            self._has_warned = True
            warnings.warn(_LATE_DRAWS, ParityWarning, stacklevel=1)

    def _load(self, index: int) -> Nest:
        return self._adapter._standardize_batch(self._dataset[index])

    def _load_and_watch(
        self, index: int, generators: list[Generator], data: dict[str, bytes]
    ) -> tuple[Nest, _Finding]:
        before, seeded_before = states_of(generators), states_of(self._seeded)
        counters = self._counters()
        with _stateful_ops() as ops:
            batch = self._load(index)
        data = self._data.without_scratch(data)
        marks, draws = _marks(batch), bool(ops) or states_of(generators) != before
        self._has_cursor |= any(map(_is_iterator_in_use, vars(self._dataset).values()))
        if self._is_unsteady is None and not (draws or self._has_cursor):
            self._load_again(index, marks, counters)
        return batch, _Finding(
            data,
            marks,
            has_unlike_rows=list(map(_has_unlike_rows, _leaves(batch))),
            is_unsteady=self._is_unsteady or [False] * len(marks),
            draws=bool(ops),
            is_seeded=states_of(self._seeded) != seeded_before or self._has_drawn_late,
            has_cursor=self._has_cursor,
        )

    def _load_again(self, index: int, marks: list[bytes], before: dict[str, float]) -> None:
        """Loads the batch as if many had been loaded since, and leaves the attributes unchanged."""
        attributes = vars(self._dataset)
        kept, now = dict(attributes), self._counters()
        steps = {name: now[name] - before.get(name, now[name] - 1) for name in now}
        steps = {name: step for name, step in steps.items() if step}
        for ahead in _BATCHES_AHEAD:
            attributes.update({name: now[name] + (ahead - 1) * x for name, x in steps.items()})
            try:
                self._is_unsteady = list(map(bytes.__ne__, marks, _marks(self._load(index))))
            except Exception:
                if not steps:
                    raise
                self._is_unsteady = [True] * len(marks)
            finally:
                attributes.update(kept)
            self._has_cursor = bool(steps) and any(self._is_unsteady)
            if self._has_cursor or not steps:
                return

    def _counters(self) -> dict[str, float]:
        return {
            name: x.item() if isinstance(x, np.generic) else x
            for name, x in vars(self._dataset).items()
            if type(x) in (int, float) or isinstance(x, np.integer | np.floating)
        }

    def _judge(self, everyone: list[_Finding]) -> Verdict:
        first = everyone[0]
        if any(each.has_cursor for each in everyone):
            return Verdict(False, _CURSOR, is_stateful=True)
        if len({len(each.marks) for each in everyone}) > 1:
            return Verdict(False)
        are_equal = [len(set(x)) == 1 for x in zip(*(each.marks for each in everyone), strict=True)]
        is_seeded = any(each.is_seeded for each in everyone) or (first.draws and all(are_equal))
        # Several threads draw in no fixed order, so one device has no single result either.
        if is_seeded and self._dataset.workers < 2:
            return Verdict(False, _SEEDED, is_stateful=True)
        for name, digest in first.data.items():
            if any(each.data.get(name, digest) != digest for each in everyone):
                return Verdict(False, f"the PyDataset's `{name}` is not the same on all workers")
        if all(are_equal) and any(first.is_unsteady) and len(everyone) > 1:  # So it is not chance.
            warnings.warn(_HIDDEN, ParityWarning, stacklevel=1)
            return Verdict(False, is_stateful=True)
        is_chance = all(
            is_equal or first.draws or any(each.is_unsteady[index] for each in everyone)
            for index, is_equal in enumerate(are_equal)
        )
        # Chance may hide other data. That is unlikely with equal labels or attributes.
        is_likely_same = any(map(min, are_equal, first.has_unlike_rows)) or bool(first.data)
        return Verdict(
            all(are_equal) or (is_chance and is_likely_same and not needs_own_rows.get())
        )


def _is_iterator_in_use(value: object) -> bool:
    is_unused = inspect.isgenerator(value) and inspect.getgeneratorstate(value) == "GEN_CREATED"
    return isinstance(value, Iterator) and not is_unused


@contextlib.contextmanager
def _stateful_ops() -> Iterator[list[str]]:
    """Yields a list of the ops in the block that draw random numbers or change a variable."""
    found: list[str] = []

    def note(name: str | bytes, *args: object, **kwargs: object) -> None:
        op = tf.compat.as_str(name)
        definition = _tf.op_def_registry.get(op)
        is_random = definition and any(each.name == "seed2" for each in definition.attr)
        if is_random or op.startswith(("AssignVariable", "AssignAddVariable", "Rng")):
            found.append(op)

    _tf.add_op_callback(note)
    try:
        yield found
    finally:
        _tf.remove_op_callback(note)


def _leaves(batch: Nest) -> list[Nest]:
    return [each for each in keras.tree.flatten(batch) if each is not None]


def _marks(batch: Nest) -> list[bytes]:
    return [fingerprint(_as_tensor(each)).numpy() for each in _leaves(batch)]


def _as_tensor(leaf: Nest) -> Nest:
    if data_adapter_utils.is_scipy_sparse(leaf):
        return data_adapter_utils.scipy_sparse_to_tf_sparse(leaf)
    return leaf if tf.is_tensor(leaf) else tf.convert_to_tensor(np.asarray(leaf))


def _has_unlike_rows(leaf: Nest) -> bool:
    """Whether the leaf says which rows it is of, as labels do and constant weights do not."""
    is_dense = isinstance(leaf, np.ndarray | tf.Tensor) and len(leaf.shape) > 0
    return is_dense and bool(np.any(np.asarray(leaf) != np.asarray(leaf)[:1]))
