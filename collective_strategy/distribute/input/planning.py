"""Chooses how the workers share the loading of a dataset, and has them agree on it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.regrouping import may_have_peers, regrouper_of
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.input import differences, elements
from collective_strategy.distribute.input.elements import Delivery, Sharing, Source
from collective_strategy.distribute.input.feeds import Feed, Replay
from collective_strategy.distribute.input.pipeline import caches, file_lists, reasons
from collective_strategy.distribute.input.pipeline.counters import Counters
from collective_strategy.distribute.input.pipeline.digests import digest_of
from collective_strategy.distribute.input.pipeline.functions import (
    Effect,
    effects_of,
)
from collective_strategy.distribute.input.pipeline.loading import MAPS, Loading, take_apart
from collective_strategy.distribute.input.pipeline.shuffles import Shuffles, States, made_repeatable
from collective_strategy.distribute.input.pipeline.stages import Stage, read_stages
from collective_strategy.distribute.input.splitting import can_be_sent, is_dense
from collective_strategy.logs import warn_once

# Copying a row for each worker takes less time than picking this worker's, up to this size in all.
_MOST_BYTES_TO_COPY = 4096
_RESEEDED = (
    "A shuffle with reshuffle_each_iteration=False has another seed on each worker, and now takes "
    "rank 0's. Rows that the others read from it before, such as held-out ones, were picked by "
    "their own seeds. Give it a seed to avoid that."
)
_OPAQUE = {Effect.READS, Effect.PURE_PYTHON}
_WITH_STATE = {Effect.WRITES, Effect.PYTHON, Effect.UNKNOWN}


class _Description(NamedTuple):
    """What a worker tells the others of its dataset."""

    work: str
    chance: str
    states: States


def plan(
    group: Group, dataset: tf.data.Dataset, delivery: Delivery, of_arrays: bool = False
) -> Feed:
    """Returns the feed of an eager dataset. All workers must call it, with the host as the device.

    `of_arrays` says that the dataset only gathers rows of arrays, by batches of row numbers. In an
    elastic job the feed is a draft, which takes no collective: `Feed.renewed` makes the plan.
    """
    if not regrouper_of(group):
        return _plan(group, _Pipeline(group, dataset, of_arrays), delivery)

    def elastic(is_draft: bool) -> Feed:
        pipeline = _Pipeline(group, dataset, of_arrays, is_draft)
        feed = _plan(group, pipeline, delivery)
        feed.counters, feed.replan = pipeline.counters(), functools.partial(elastic, False)
        return feed

    return elastic(is_draft=True)


def _plan(group: Group, pipeline: "_Pipeline", delivery: Delivery) -> Feed:
    dataset = pipeline.dataset
    if group.num_workers == 1 or pipeline.is_draft:
        source = functools.partial(pipeline.source, Sharing.WHOLE, delivery, False)
        return Feed(group, dataset, source, pipeline.shuffles, pipeline.replay)

    sharing, reason = pipeline.choose()
    own = pipeline.describe_work(sharing), pipeline.describe_if_random(), pipeline.shuffles.read()
    told = from_each_worker(group, own, "how a dataset is read")
    first, *others = (_Description(*each) for each in told)
    if unlike := [rank for rank, each in enumerate(others, 1) if each.work != first.work]:
        sharing = Sharing.WHOLE
        reason = f"the dataset of rank {unlike[0]} holds other arrays or code than that of rank 0"
    is_by_chance = bool(first.chance) and all(each.chance == first.chance for each in others)
    has_like_shuffles = all(len(each.states) == len(first.states) for each in others)
    if has_like_shuffles:
        for rank, theirs in enumerate(others, 1):
            if any(theirs.states[i] != first.states[i] for i in pipeline.shuffles.fixed):
                differences.refuse_if_needed(rank, "has shuffled its rows into another order")
                warn_once(_RESEEDED)
        pipeline.shuffles.write(first.states)
    if reason and not pipeline.of_arrays:
        say_why_all_load(reason)
    source = functools.partial(pipeline.source, sharing, delivery, is_by_chance)
    syncs = has_like_shuffles and bool(first.states) and not regrouper_of(group)
    return Feed(group, dataset, source, pipeline.shuffles, pipeline.replay, syncs)


def say_why_all_load(reason: str) -> None:
    warn_once(
        "The result is right, but the workers cannot share all the work of loading this dataset, "
        f"because {reason}."
    )


class _Pipeline:
    """This worker's copy of a dataset, changed where needed to give every worker the same rows."""

    def __init__(
        self, group: Group, dataset: tf.data.Dataset, of_arrays: bool, is_draft: bool = False
    ) -> None:
        self._group, self.of_arrays, self.is_draft = group, of_arrays, is_draft
        self.dataset = self._batches = dataset
        self._options = dataset.options()
        last, self._functions = read_stages(dataset)
        if may_have_peers(group) and not (is_draft or differences.needs_own_rows.get()):
            last, _ = file_lists.in_common_order(group, last)
        self._common = self._last = last
        if may_have_peers(group) and last:
            self._last = last.rewritten(lambda each: self._with_own_cache(made_repeatable(each)))
            self._batches = self._last.build(dataset.element_spec)
        self.shuffles = Shuffles(self._last)

    def _with_own_cache(self, stage: Stage) -> Stage:
        if regrouper := regrouper_of(self._group):
            return caches.in_slot(stage, regrouper.member.peer.slot)
        return caches.with_own_files(stage, self._group.worker)

    def counters(self) -> Counters:
        return Counters(self._last, self._functions)

    @functools.cached_property
    def _loading(self) -> Loading | None:
        """The dataset's two parts, or None if nothing is gained by putting any stage off."""
        loading = self._parts
        if not loading:
            return None
        if self.of_arrays:
            return dataclasses.replace(loading, load_rows=loading.load)
        return loading if self._has_work(loading) else None

    @functools.cached_property
    def _parts(self) -> Loading | None:
        return take_apart(self._last, self._functions, self._options) if self._last else None

    def _has_work(self, loading: Loading) -> bool:
        ops = {each.op for each in loading.put_off}
        copies_rows = "TensorSliceDataset" in ops and loading.load_rows and self._has_large_rows()
        return bool(ops & set(MAPS) or copies_rows)

    def _has_large_rows(self) -> bool:
        spec = self._batches.element_spec
        leaves = tf.nest.flatten(spec, expand_composites=True) if is_dense(spec) else []
        size = sum(
            (x.shape[1:].num_elements() or 0) * x.dtype.size for x in leaves if x.dtype.is_numeric
        )
        return size * self._group.num_workers > _MOST_BYTES_TO_COPY

    def choose(self) -> tuple[Sharing, str | None]:
        """Returns the best way to share the work, and why some of it cannot be shared."""
        if self.of_arrays and not self._has_large_rows():
            return Sharing.WHOLE, None
        loading, spec = self._loading, self._batches.element_spec
        reason = reasons.repeated_work(self._stopped_at, self._functions)
        if not loading:
            return Sharing.WHOLE, reason
        if Effect.UNSEEDED in self._effects_on_order():
            return Sharing.WHOLE, "unseeded random numbers decide the rows. Give them a seed"
        if regrouper_of(self._group) and self.replay().has_hidden_state:
            return Sharing.WHOLE, reason or "an elastic job cannot run its Python code over again"
        if loading.load_rows and is_dense(spec):
            return Sharing.ROWS, reason
        if can_be_sent(spec):
            return Sharing.TRADE, reason
        return Sharing.WHOLE, "its batches hold more than tensors"

    def describe_work(self, sharing: Sharing) -> str:
        """Returns text that is equal on workers that would load the same rows for a unit."""
        stages = self._loading.put_off if self._loading and sharing != Sharing.WHOLE else ()
        return f"{sharing.name} {digest_of(stages, self._functions)}"

    def describe_if_random(self) -> str:
        """Returns text that is equal on workers whose batches can differ only by chance."""
        stages = self._common.walk() if self._common else []
        effects = effects_of(stages, self._functions)
        is_known = Effect.UNSEEDED in effects and not effects & {Effect.PYTHON, Effect.UNKNOWN}
        is_known = is_known and Effect.UNSEEDED in self._effects_on_order()
        return digest_of(stages, self._functions) if is_known else ""

    @property
    def _stopped_at(self) -> Sequence[Stage]:
        return self._parts.stopped_at if self._parts else [self._last] if self._last else []

    def _effects_on_order(self) -> set[Effect]:
        stages = [each for stop in self._stopped_at for each in stop.walk()]
        return effects_of(stages, self._functions)

    def source(self, sharing: Sharing, delivery: Delivery, is_by_chance: bool, skip: int) -> Source:
        if sharing == Sharing.ROWS:
            return self._shared_work.of_own_rows(skip, delivery)
        if sharing == Sharing.TRADE:
            return self._shared_work.of_trades(skip, delivery)
        batches = self._batches
        if skip and self._loading:
            batches = elements.loaded(self._loading, skip, batches.element_spec)
        elif skip:
            batches = batches.skip(skip)
        dataset, layout = elements.of_whole_batches(self._group, batches, delivery)
        return Source(dataset, layout._replace(differs_by_chance=is_by_chance))

    @functools.cached_property
    def _shared_work(self) -> elements.SharedWork:
        loading = self._loading
        assert loading
        steady = [index for index, is_random in enumerate(loading.random) if not is_random]
        checked = steady if effects_of(loading.put_off, self._functions) & _OPAQUE else []
        return elements.SharedWork(
            self._group, self._batches, loading, checked, self._buffer_size()
        )

    def _buffer_size(self) -> int:
        """Returns the size of the user's `prefetch` at the end, which is meant for loaded rows."""
        stage = self._last
        while stage and stage.op == "OptionsDataset":
            stage = next(iter(stage.sources), None)
        return (int(stage.tensors[-1]) or 1) if stage and stage.op == "PrefetchDataset" else 1

    def replay(self) -> Replay:
        stages = self._last.walk() if self._last else []
        effects = effects_of(stages, self._functions)
        must_finish = Effect.WRITES in effects or bool(self.shuffles.cached)
        units = self._loading.units if self._loading else self._batches if must_finish else None
        is_harmless = bool(self._loading) and not effects & _WITH_STATE
        is_by_chance = Effect.UNSEEDED in self._effects_on_order()
        is_opaque = not self._last or bool(effects & {Effect.PYTHON, Effect.UNKNOWN})
        return Replay(units, is_harmless, must_finish, is_by_chance, is_opaque)
