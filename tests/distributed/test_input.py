import threading
import time
import weakref

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import ParityWarning
from tests.support import layouts
from tests.support.layouts import ALL, local_replicas, on_each_worker

Dataset = tf.data.Dataset
Policy = tf.data.experimental.AutoShardPolicy


class Sentence(tf.experimental.BatchableExtensionType):
    number: tf.Tensor
    words: tf.RaggedTensor
    language: str


def with_policy(dataset, policy):
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = policy
    return dataset.with_options(options)


def global_batches(strategy, distributed):
    return [strategy.gather(batch, 0).numpy().tolist() for batch in distributed]


def distribute(strategy, dataset):
    return global_batches(strategy, strategy.experimental_distribute_dataset(dataset))


def text_files(*contents):
    """Writes each list of numbers to a file, in a folder of this worker's. Returns the paths."""
    folder = layouts.scratch_folder()
    for index, numbers in enumerate(contents):
        (folder / str(index)).write_text("\n".join(map(str, numbers)))
    return [str(folder / str(index)) for index in range(len(contents))]


def numbers_in(files):
    return tf.data.TextLineDataset(files).map(tf.strings.to_number)


def shared_folder(strategy):
    return strategy.broadcast_object(layouts.scratch_folder())


def aligned_ones(*shape):
    """TensorFlow takes such an array from a generator without copying it."""
    spare = np.ones(np.prod(shape) + 16, "float32")
    return spare[-spare.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)


class SharedBatchTest(parameterized.TestCase):
    @on_each_worker(["1x2", "2x1"], ragged=[False, True], policy=[Policy.DATA, Policy.OFF])
    def test_a_step_cannot_overwrite_the_arrays_of_a_generator(strategy, ragged, policy):
        rows = aligned_ones(8, 16)
        spec = tf.TensorSpec([None, 16])
        dataset = Dataset.from_generator(lambda: iter([rows] * 4), output_signature=spec)
        if ragged:
            dataset = dataset.map(lambda x: tf.RaggedTensor.from_row_lengths(x, [2] * 4))

        def step(own):
            return tf.reduce_sum(tf.exp(own.flat_values if ragged else own))

        iterator = iter(strategy.experimental_distribute_dataset(with_policy(dataset, policy)))
        run = tf.function(lambda: strategy.run(step, (next(iterator),)))
        for _ in range(4):
            run()
        np.testing.assert_array_equal(rows, 1)

    @on_each_worker(ALL)
    def test_batches_are_split_evenly_and_in_order(strategy):
        count = strategy.num_replicas_in_sync
        distributed = strategy.experimental_distribute_dataset(Dataset.range(11).batch(5))
        assert distributed.cardinality == 3
        for _ in range(2):
            for batch, whole in zip(distributed, np.split(np.arange(11), [5, 10]), strict=True):
                parts = strategy.experimental_local_results(batch)
                expected = [
                    np.array_split(whole, count)[r].tolist() for r in local_replicas(strategy)
                ]
                assert [part.numpy().tolist() for part in parts] == expected

    @on_each_worker()
    def test_iteration_inside_functions(strategy):
        distributed = strategy.experimental_distribute_dataset(Dataset.range(7).shuffle(7).batch(3))

        @tf.function
        def loop(iterable):
            total = tf.constant(0, tf.int64)
            for batch in iterable:
                total += strategy.reduce("SUM", batch, 0)
            return total

        step = tf.function(lambda iterator: strategy.reduce("SUM", next(iterator), 0))
        assert loop(distributed) == loop(iter(distributed)) == 21
        for _ in range(2):
            iterator = iter(distributed)
            assert sum(step(iterator) for _ in range(3)) == 21
            with pytest.raises(tf.errors.OutOfRangeError):
                step(iterator)
        assert step.experimental_get_tracing_count() == 1

    @on_each_worker(["1x1", "2x1", "2x1gpu"])
    def test_enumerate_inside_a_function(strategy):
        distributed = strategy.experimental_distribute_dataset(Dataset.range(6).batch(2))

        @tf.function
        def weighted(iterator):
            total = tf.constant(0, tf.int64)
            for step, batch in enumerate(iterator, 1):
                total += step * strategy.reduce("SUM", batch, 0)
            return total

        assert weighted(iter(distributed)) == weighted(iter(distributed)) == 1 + 2 * 5 + 3 * 9

    @on_each_worker(["1x1"])
    def test_a_loop_that_cannot_be_traced_is_an_error(strategy):
        iterator = iter(strategy.experimental_distribute_dataset(Dataset.range(6).batch(2)))
        with pytest.raises(ValueError, match="would never end"):
            tf.function(lambda: [each for each in iterator])()

    @on_each_worker(["2x1", "2x2"])
    def test_workers_follow_rank_0_where_their_copies_differ(strategy):
        own = Dataset.range(8 - 3 * strategy.rank).map(lambda x: x + 100 * strategy.rank).batch(3)
        with pytest.warns(ParityWarning, match="rank 1 has other rows than rank 0"):
            assert distribute(strategy, own) == [[0, 1, 2], [3, 4, 5], [6, 7]]
        with pytest.warns(ParityWarning, match="rank 1 has more batches than rank 0"):
            assert distribute(strategy, Dataset.range(2 + 2 * strategy.rank).batch(2)) == [[0, 1]]

    @on_each_worker(["2x1", "2x2"], loads=["all", "rows", "batches", "other rows"])
    def test_an_eager_worker_meets_a_traced_one(strategy, loads):
        rows = Dataset.range(8).shuffle(8)
        rows = {
            "all": rows.batch(4),
            "rows": rows.map(tf.identity).batch(4),
            "batches": rows.batch(4).map(tf.identity),
            "other rows": Dataset.range(strategy.rank, 8).map(tf.identity).batch(4),
        }[loads]
        iterator = iter(strategy.experimental_distribute_dataset(rows))
        advance = tf.function(lambda each: next(each)) if strategy.rank else next
        seen = [strategy.gather(advance(iterator), 0).numpy() for _ in range(2)]
        assert sorted(np.concatenate(seen)) == list(range(8))
        with pytest.raises(tf.errors.OutOfRangeError if strategy.rank else StopIteration):
            advance(iterator)

    @on_each_worker(["2x1"])
    def test_any_difference_between_copies_is_noticed(strategy):
        for copies in (
            (["ab", "c"], ["a", "bc"]),
            (np.zeros((2, 6)), np.zeros((4, 3))),
            (np.zeros(999, "int8"), np.eye(1, 999, 998, "int8")[0]),
        ):
            first, own = tf.constant(copies[0]), tf.constant(copies[strategy.rank])
            spec = tf.TensorSpec([None] * own.shape.rank, own.dtype)
            dataset = Dataset.from_generator(lambda own=own: [own], output_signature=spec)
            assert distribute(strategy, dataset) == [first.numpy().tolist()]

    @on_each_worker(["1x1", "2x1"])
    def test_an_iterator_that_is_slow_to_end_holds_nobody_up(strategy):
        may_end, ended = threading.Event(), threading.Event()
        iterator = iter(strategy.experimental_distribute_dataset(Dataset.range(4).batch(2)))
        next(iterator), next(iterator)
        weakref.finalize(iterator._source, lambda: may_end.wait(60) and ended.set())
        del iterator
        may_end.set()
        assert ended.wait(60)

    @on_each_worker(["2x1"])
    def test_an_abandoned_iterator_has_let_go_of_its_source(strategy):
        def slowly():
            while True:
                time.sleep(0.05)
                yield [1, 2]

        generator, spec = slowly(), tf.TensorSpec([2], tf.int32)
        dataset = Dataset.from_generator(lambda: generator, output_signature=spec)
        distributed = strategy.experimental_distribute_dataset(dataset)
        for _ in range(3):
            assert strategy.gather(next(iter(distributed)), 0).numpy().tolist() == [1, 2]

    @on_each_worker(differ=[False, True])
    def test_structures(strategy, differ):
        ragged = tf.ragged.range(np.arange(1, 6))
        features = {"ragged": ragged, "sparse": (ragged + 1).to_sparse(), "text": list("abcde")}
        dataset = Dataset.from_tensor_slices(features).skip(differ * strategy.rank).batch(5)
        [batch] = strategy.experimental_distribute_dataset(dataset.map(lambda x: (x, None)))

        def describe(x, nothing):
            assert nothing is None
            sizes = x["ragged"].row_lengths(), tf.reduce_max(tf.sparse.to_dense(x["sparse"]), 1)
            return tf.strings.join([x["text"], *map(tf.strings.as_string, sizes)])

        rows = strategy.gather(strategy.run(describe, batch), 0).numpy()
        assert sorted(rows) == [b"a11", b"b22", b"c33", b"d44", b"e55"]

    @on_each_worker(differ=[False, True])
    def test_extension_types_are_split_like_their_fields(strategy, differ):
        dataset = Dataset.range(1 + differ * strategy.rank, 8).batch(4)
        dataset = dataset.map(lambda number: Sentence(number, tf.ragged.range(number), "Welsh"))

        def describe(sentences):
            assert sentences.language == "Welsh"
            return sentences.number * 10 + sentences.words.row_lengths()

        rows = [
            strategy.gather(strategy.run(describe, (batch,)), 0).numpy()
            for batch in strategy.experimental_distribute_dataset(dataset)
        ]
        assert sorted(np.concatenate(rows)) == [11, 22, 33, 44, 55, 66, 77]

    @on_each_worker(["1x2"])
    def test_element_spec_and_unbatched_input(strategy):
        for size, rows in ((4, (2, 2)), (3, (2, 1))):
            dataset = Dataset.range(12).batch(size, drop_remainder=True)
            distributed = strategy.experimental_distribute_dataset(dataset)
            assert distributed.element_spec._value_specs == tuple(
                tf.TensorSpec([n], tf.int64) for n in rows
            )
            step = tf.function(
                lambda x: strategy.gather(x, 0), input_signature=[distributed.element_spec]
            )
            assert step(next(iter(distributed))).numpy().tolist() == list(range(size))
        with pytest.raises(ValueError, match="Call its `batch` method"):
            strategy.experimental_distribute_dataset(Dataset.range(4))

    @on_each_worker()
    def test_v1_graph(strategy):
        with layouts.session() as sess:
            dataset = Dataset.range(5).batch(4)
            iterator = strategy.experimental_distribute_dataset(
                dataset
            ).make_initializable_iterator()
            batch = strategy.gather(iterator.get_next(), 0)
            sess.run(iterator.initializer)
            assert [sess.run(batch).tolist() for _ in range(2)] == [[0, 1, 2, 3], [4]]
            with pytest.raises(tf.errors.OutOfRangeError):
                sess.run(batch)


class OwnDataTest(parameterized.TestCase):
    @on_each_worker(["2x1", "2x2"])
    def test_each_worker_reads_its_own_files(strategy):
        names = text_files(range(0, 9), range(100, 103), range(200, 202))
        if strategy.rank:
            names.reverse()  # As another host may list them.
        cache = shared_folder(strategy) / "cache"
        in_memory = numbers_in(names).cache()
        list(in_memory)
        for rows in (numbers_in(names), in_memory, numbers_in(names).cache(str(cache))):
            dataset = with_policy(rows.batch(4), Policy.FILE)
            distributed = strategy.experimental_distribute_dataset(dataset)
            for _ in range(2):
                own = np.concatenate(tf.nest.flatten(list(distributed), expand_composites=True))
                assert sorted(own) == [[*range(9), 200, 201], [100, 101, 102]][strategy.rank]
        assert len(list(in_memory)) == 14

    @on_each_worker(["2x1"])
    def test_sharding_by_file_says_when_it_changes_the_rows(strategy):
        names = text_files(range(4), range(4, 8), range(8, 12))
        for rows, text in (
            (numbers_in(names).take(4), "`take` counts only the rows of each worker's own files"),
            (numbers_in(names[strategy.rank :]), "rank 0 lists 3 files, and rank 1 lists 2"),
        ):
            with pytest.warns(ParityWarning, match=text):
                strategy.experimental_distribute_dataset(with_policy(rows.batch(2), Policy.FILE))

    @on_each_worker(["2x1"])
    def test_without_sharding_the_global_batch_size_holds(strategy):
        own = Dataset.range(6).map(lambda x: x + 100 * strategy.rank).batch(3)
        batches = distribute(strategy, with_policy(own, Policy.OFF))
        assert [len(batch) for batch in batches] == [3] * 4
        assert sorted(np.concatenate(batches)) == [*range(6), *range(100, 106)]

    @on_each_worker(["2x1", "2x2"])
    def test_datasets_from_a_function_may_end_at_different_steps(strategy):
        def make(context):
            assert context.num_input_pipelines == 2 and context.input_pipeline_id == strategy.rank
            return Dataset.range(1 + 4 * strategy.rank).batch(1)

        batches = global_batches(strategy, strategy.distribute_datasets_from_function(make))
        assert sorted(np.concatenate(batches)) == [0, 0, 1, 2, 3, 4]
