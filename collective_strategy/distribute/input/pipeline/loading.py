"""Takes a pipeline apart into what decides the rows of each batch, and what loads them.

A shuffle or a `take` picks elements by their position, so it does the same before a `map` as after
it. Maps are therefore put off until the batch is chosen. What is left is cheap, and gives *units*:
the records, paths or row numbers of each batch. Every worker reads all units, and loads a part.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.distribute.input.pipeline import draws, light
from collective_strategy.distribute.input.pipeline.functions import (
    OF_ORDER,
    Effect,
    downstream,
    effects_of,
    effects_of_node,
    producer,
)
from collective_strategy.distribute.input.pipeline.inlining import with_calls_inlined
from collective_strategy.distribute.input.pipeline.stages import (
    AttrValue,
    ColumnSpecs,
    Functions,
    Stage,
)

Columns: TypeAlias = Sequence[tf.Tensor]
Dataset: TypeAlias = tf.data.Dataset

MAPS = ("MapDataset", "ParallelMapDatasetV2")
_PLAIN_BATCHES = ("BatchDatasetV2", "ParallelBatchDataset")
_BY_POSITION = (
    *("ShuffleDataset", "ShuffleDatasetV3", "ShuffleAndRepeatDataset", "RepeatDataset"),
    *("TakeDataset", "SkipDataset", "ShardDataset", "AssertCardinalityDataset"),
    *("PrefetchDataset", "OptionsDataset"),
)
_MOST_BATCHES_AT_ONCE = 8
_DEEPEST = 150  # Stages to put off, within Python's limit on recursion.


@dataclasses.dataclass(frozen=True)
class Loading:
    """A dataset in two parts.

    Attributes:
        units: Has a tuple of columns for each of the dataset's elements.
        load: Given a unit, returns a dataset of the element's columns. Below the stage that makes
            batches, it is given the units of many rows, stacked, and the dataset has all those.
        drawn: For each column of a unit, whether it is a random draw, which may differ by worker.
        random: For each column of an element, whether it depends on chance.
        put_off: The stages that `load` runs.
        stopped_at: The stages that `units` reads, which every worker runs with all before them.
        load_rows: Like `load`, for a unit that is cut to some of its rows. It is None unless the
            rows of a batch are independent, which padding or a map of whole batches ends.
        at_once: How many units to load at a time, so that no thread idles at the end of each.
        load_stacked: Returns a dataset of what `load` would give as one batch, if there is a
            faster way to that than `batch`.
    """

    units: Dataset
    load: Callable[[Columns], Dataset]
    drawn: tuple[bool, ...]
    random: tuple[bool, ...]
    put_off: tuple[Stage, ...] = ()
    stopped_at: tuple[Stage, ...] = ()
    load_rows: Callable[[Columns], Dataset] | None = None
    at_once: int = 2
    load_stacked: Callable[[Columns], Dataset] | None = None


def take_apart(last: Stage, functions: Functions, options: tf.data.Options) -> Loading | None:
    """Returns the two parts of the dataset that `last` gives, or None if it has no such parts."""
    is_tuned = options.autotune.enabled is not False
    may_add_threads = (
        is_tuned and options.experimental_optimization.map_parallelization is not False
    )
    return _Splitter(functions, may_add_threads).split(last, are_rows=False, depth=0)


def in_box(columns: Columns) -> tf.Tensor:
    """Puts tensors into one scalar, which can be stacked with others whatever their shapes."""
    return tf.raw_ops.OptionalFromValue(components=list(columns))


def out_of_box(box: tf.Tensor, specs: ColumnSpecs) -> Columns:
    dtypes, shapes = [each.dtype for each in specs], [each.shape for each in specs]
    return tf.raw_ops.OptionalGetValue(optional=box, output_types=dtypes, output_shapes=shapes)


class _Splitter:
    """Splits a stage, given the parts of its sources. `are_rows` says that a batch follows it."""

    def __init__(self, functions: Functions, may_add_threads: bool) -> None:
        self._functions, self._may_add_threads = functions, may_add_threads

    def split(self, stage: Stage, are_rows: bool, depth: int) -> Loading | None:
        if stage.columns is None:
            return None
        below = functools.partial(self._split_input, depth=depth + 1)
        loading = None
        if stage.op == "TensorSliceDataset":
            loading = _of_arrays(stage, are_rows)
        elif stage.op == "TensorDataset" and not are_rows:
            loading = _of_constant(stage)
        elif stage.op == "ZipDataset":
            parts = [below(each, are_rows) for each in stage.inputs]
            loading = _zipped([each for each in parts if each]) if all(parts) else None
        elif stage.op in _BY_POSITION and (source := below(stage.inputs[0], are_rows)):
            units = stage.reading(source.units).with_columns(source.units.element_spec).build()
            loading = dataclasses.replace(source, units=units)
        elif stage.op in MAPS and (source := below(stage.inputs[0], are_rows)):
            loading = self._mapped(stage, source, are_rows)
        elif stage.op in (*_PLAIN_BATCHES, "PaddedBatchDatasetV2") and not are_rows:
            source = below(stage.inputs[0], True)
            loading = source and _batched(stage, source)
        return loading or _as_it_is(stage, are_rows)

    def _split_input(self, value: Stage | tf.Tensor, are_rows: bool, depth: int) -> Loading | None:
        can_split = isinstance(value, Stage) and depth < _DEEPEST
        return self.split(value, are_rows, depth) if can_split else None

    def _mapped(self, stage: Stage, source: Loading, are_rows: bool) -> Loading | None:
        random = self._random_results(stage, source.random)
        late: Stage = stage
        if effects_of([stage], self._functions) & OF_ORDER:
            if not (with_draws := self._with_draws(stage, source, are_rows)):
                return None
            late, source = with_draws
        calls = self._parallel_calls(stage)
        late = _with_parallel_calls(late, calls if are_rows else 1)
        cores = len(os.sched_getaffinity(0))
        wanted = 2 if are_rows else min(cores if calls < 0 else calls, _MOST_BATCHES_AT_ONCE)

        def load_stacked(unit: Columns) -> Dataset:
            return _with_batch(late.reading(source.load(unit)), tf.shape(unit[0], tf.int64)[0])

        return dataclasses.replace(
            source,
            load=lambda unit: late.reading(source.load(unit)).build(),
            random=random,
            put_off=(*source.put_off, stage),
            load_rows=None,
            at_once=1 if 1 in (calls, source.at_once) else max(wanted, source.at_once),
            load_stacked=load_stacked if late.op == MAPS[1] else None,
        )

    def _function_of(self, stage: Stage) -> _tf.FunctionDef:
        return with_calls_inlined(self._functions[stage.attrs["f"].func.name], self._functions)

    def _parallel_calls(self, stage: Stage) -> int:
        """Returns the map's `num_parallel_calls`. tf.data raises it only in the outer pipeline."""
        if stage.op != "MapDataset":
            return int(stage.tensors[-1])
        is_serial = "force_synchronous" in stage.attrs and stage.attrs["force_synchronous"].b
        return tf.data.AUTOTUNE if self._may_add_threads and not is_serial else 1

    def _random_results(self, stage: Stage, given: Sequence[bool]) -> tuple[bool, ...]:
        """Returns which of a map's results depend on chance, given which of its columns do."""
        function = self._function_of(stage)
        arguments = zip(function.signature.input_arg, given, strict=False)
        names = {each.name for each, is_random in arguments if is_random}
        names |= {each.name for each in draws.drawing_nodes(function, self._functions)}
        for node in function.node_def:
            if Effect.UNSEEDED in effects_of_node(node, function, self._functions):
                names.add(node.name)
        random, results = downstream(function, names), function.signature.output_arg
        return tuple(producer(function.ret[each.name]) in random for each in results)

    def _with_draws(
        self, stage: Stage, source: Loading, are_rows: bool
    ) -> tuple[Stage, Loading] | None:
        """Has the units make a map's draws. Returns the rest of the map, and its new source."""
        function, carried = self._function_of(stage), source.units.element_spec
        dtypes = [each.dtype for each in carried]
        halves = draws.split_off_draws(function, len(source.random), dtypes, self._functions)
        if not halves:
            return None
        early, late = (stage.with_attrs(f=AttrValue(func={"name": each})) for each in halves[:2])
        specs = tuple(tf.TensorSpec(None, each) for each in halves.dtypes)
        early = _with_parallel_calls(early, 1).with_columns(carried + specs)
        units, load_draws = _stackable(early.reading(source.units).build(), len(carried), are_rows)

        def load(unit: Columns) -> Dataset:
            rows = source.load(unit[: len(carried)])
            return _zip([rows, load_draws(unit[len(carried) :])]) if specs else rows

        drawn = source.drawn + (True,) * len(specs)
        return late, dataclasses.replace(source, units=units, load=load, drawn=drawn)


def _as_it_is(stage: Stage, are_rows: bool) -> Loading:
    """Makes units of the elements of a stage that cannot be put off."""
    units, load = _stackable(stage.build(), 0, are_rows)
    none = (False,) * len(units.element_spec)
    return Loading(units, load, drawn=none, random=none, stopped_at=(stage,))


def _stackable(
    dataset: Dataset, first: int, are_rows: bool
) -> tuple[Dataset, Callable[[Columns], Dataset]]:
    """Boxes the columns from `first` on whose shapes may vary, if they are to be stacked.

    Also returns the function that makes a dataset of those columns again.
    """
    specs = dataset.element_spec
    boxed = {i for i in range(first, len(specs)) if not specs[i].shape.is_fully_defined()}
    if not (are_rows and boxed):
        return dataset, lambda columns: _dataset_of(columns, are_rows)

    def box(*columns: tf.Tensor) -> Columns:
        return tuple(in_box([each]) if i in boxed else each for i, each in enumerate(columns))

    def unbox(*columns: tf.Tensor) -> Columns:
        numbered = enumerate(columns, first)
        return tuple(out_of_box(x, (specs[i],))[0] if i in boxed else x for i, x in numbered)

    return light.map_each(dataset, box), lambda own: light.map_each(_dataset_of(own, True), unbox)


def _dataset_of(columns: Columns, are_rows: bool) -> Dataset:
    return (Dataset.from_tensor_slices if are_rows else Dataset.from_tensors)(tuple(columns))


def _counting(count: int) -> Dataset:
    variant = tf.data.experimental.to_variant(Dataset.range(count))
    return tf.data.experimental.from_variant(variant, (tf.TensorSpec([], tf.int64),))


def _of_arrays(stage: Stage, are_rows: bool) -> Loading:
    """Makes units of the row numbers of `from_tensor_slices`."""
    arrays = stage.tensors

    def gather(unit: Columns) -> Columns:
        return [tf.gather(each, unit[0]) for each in arrays]

    return Loading(
        _counting(arrays[0].shape[0]),
        lambda unit: _dataset_of(gather(unit), are_rows),
        drawn=(False,),
        random=(False,) * len(arrays),
        put_off=(stage,),
        load_stacked=lambda unit: _dataset_of(gather(unit), are_rows=False),
    )


def _of_constant(stage: Stage) -> Loading:
    """Keeps what `from_tensors` holds out of the units. In Keras, that is all of the arrays."""
    none = (False,) * len(stage.inputs)
    return Loading(_counting(1), lambda _: stage.build(), (False,), none, put_off=(stage,))


def _zip(datasets: Sequence[Dataset]) -> Dataset:
    zipped = Dataset.zip(tuple(datasets))
    columns = tuple(tf.nest.flatten(zipped.element_spec))
    return tf.data.experimental.from_variant(tf.data.experimental.to_variant(zipped), columns)


def _zipped(parts: Sequence[Loading]) -> Loading:
    def load(unit: Columns) -> Dataset:
        rest = iter(unit)
        return _zip([part.load([next(rest) for _ in part.drawn]) for part in parts])

    rates = [each.at_once for each in parts]
    return Loading(
        _zip([each.units for each in parts]),
        load,
        drawn=sum((each.drawn for each in parts), ()),
        random=sum((each.random for each in parts), ()),
        put_off=sum((each.put_off for each in parts), ()),
        stopped_at=sum((each.stopped_at for each in parts), ()),
        at_once=1 if 1 in rates else max(rates),
    )


def _batched(stage: Stage, source: Loading) -> Loading:
    size, drops_remainder = stage.inputs[1], stage.inputs[-1]
    is_plain = stage.op in _PLAIN_BATCHES

    def load_rows(unit: Columns) -> Dataset:
        return source.load_stacked(unit) if source.load_stacked else source.load(unit).batch(size)

    return dataclasses.replace(
        source,
        units=source.units.batch(size, drop_remainder=drops_remainder),
        load=load_rows if is_plain else lambda unit: stage.reading(source.load(unit)).build(),
        put_off=(*source.put_off, stage),
        load_rows=load_rows if is_plain else None,
        load_stacked=None,
    )


def _with_batch(stage: Stage, size: tf.Tensor) -> Dataset:
    """Has a parallel map write its rows straight into a batch, as tf.data's optimizer would."""
    *inputs, calls = stage.inputs
    names = "f", "Targuments", "preserve_cardinality", "output_types"
    attrs = {key: value for key, value in stage.attrs.items() if key in names}
    fused = Stage("MapAndBatchDataset", (*inputs, size, calls, tf.constant(False)), attrs)
    return fused.with_columns(tuple(each._batch(None) for each in stage.columns or ())).build()


def _with_parallel_calls(stage: Stage, calls: int) -> Stage:
    """Returns a map that does the same with `calls` at a time."""
    count = len(stage.attrs["Targuments"].list.type)
    source, *captured = stage.inputs[: 1 + count]
    own = ("force_synchronous", "deterministic", "use_unbounded_threadpool")
    attrs = {key: value for key, value in stage.attrs.items() if key not in own}
    if calls == 1:
        return Stage("MapDataset", (source, *captured), attrs).with_attrs(
            force_synchronous=AttrValue(b=True)
        )
    if stage.op != "MapDataset":
        return stage
    return Stage(MAPS[1], (source, *captured, tf.constant(calls, tf.int64)), attrs)
