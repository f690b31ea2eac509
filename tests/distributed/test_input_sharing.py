"""Workers share the work of loading a tf.data dataset, and keep their place in it."""

import contextlib
import gc
import logging
import random
import warnings
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import ParityWarning, logs
from tests.distributed.test_input import (
    distribute,
    global_batches,
    numbers_in,
    shared_folder,
    text_files,
)
from tests.support import layouts
from tests.support.layouts import combinations, on_each_worker

Dataset = tf.data.Dataset
ROWS, BATCH = 96, 8


class Decoder:
    """A costly stage that counts the rows that it is given."""

    def __init__(self, stateful=False):
        self.rows, self._stateful = [], stateful

    def __call__(self, number):
        def decode(each):
            self.rows += np.ravel(each).tolist()
            return each

        decoded = tf.numpy_function(decode, [number], number.dtype, stateful=self._stateful)
        return tf.ensure_shape(decoded, number.shape)


@contextlib.contextmanager
def messages():
    """Yields a function that returns what has been logged. A ParityWarning is an error."""
    logs.warn_once.cache_clear()
    logger = logging.getLogger("collective_strategy")
    with warnings.catch_warnings(), mock.patch.object(logger, "warning") as log:
        warnings.simplefilter("error", ParityWarning)
        yield lambda: [each.args[0] for each in log.call_args_list]


def flipped(number):
    return number * tf.where(tf.random.uniform([]) < 0.5, tf.ones_like(number), -1)


def shared_pipelines(decode):
    import keras

    numbers, layer = Dataset.range(ROWS), keras.layers.RandomFlip(seed=1)

    def by_layer(number):
        return layer(tf.reshape([number, number + 1], [1, 2, 1]))[0, 0, 0]

    yield numbers.shuffle(ROWS).map(decode).batch(BATCH)
    yield numbers.map(decode, tf.data.AUTOTUNE).shuffle(ROWS).batch(BATCH).prefetch(2)
    yield numbers.shuffle(ROWS).batch(BATCH).map(decode)
    yield numbers.map(decode).map(flipped).shuffle(9).padded_batch(BATCH)
    yield numbers.map(lambda each: flipped(decode(each))).batch(BATCH)
    yield numbers.map(tf.function(lambda each: flipped(decode(each)))).batch(BATCH)
    yield numbers.map(lambda each: by_layer(decode(each))).batch(BATCH)
    yield Dataset.zip(numbers.map(decode), numbers).map(tf.maximum).batch(BATCH)
    yield Dataset.sample_from_datasets([numbers.take(9), numbers.skip(9)]).map(decode).batch(BATCH)


class SharingTest(parameterized.TestCase):
    @on_each_worker(["3x1"])
    def test_each_worker_loads_its_share_of_the_rows_of_one_device(strategy):
        decode = Decoder()
        tf.random.set_seed(1)
        expected = [[each.numpy().tolist() for each in x] for x in shared_pipelines(decode)]
        tf.random.set_seed(1)
        for index, dataset in enumerate(shared_pipelines(decode)):
            decode.rows.clear()
            with messages() as logged:
                assert distribute(strategy, dataset) == expected[index], index
            most = ROWS // BATCH * -(-BATCH // strategy.num_workers) + BATCH
            assert len(decode.rows) <= most and not logged(), index

    @on_each_worker(["2x1"])
    def test_unseeded_shuffles_get_one_seed(strategy):
        decode = Decoder()
        numbers = Dataset.range(ROWS).shuffle(ROWS, reshuffle_each_iteration=False)
        mixed = Dataset.sample_from_datasets([numbers.take(40), numbers.skip(40).take(24)])
        dataset = mixed.shuffle(9).map(decode).map(flipped).batch(BATCH)
        with messages():
            distributed = strategy.experimental_distribute_dataset(dataset)
            first = np.abs(global_batches(strategy, distributed)).ravel()
            assert len(decode.rows) <= 32 + BATCH
            if strategy.rank:
                next(iter(dataset))  # It draws from the shuffle on one worker only.
            second = np.abs(global_batches(strategy, distributed)).ravel()
        assert sorted(first) == sorted(second) == sorted(map(int, numbers.take(64)))
        assert list(first) != list(second)

    @on_each_worker(["2x1"])
    def test_files_give_the_rows_of_one_device(strategy):
        names = text_files(range(16), range(16, 32), range(32, 48), range(48, 64))
        first = numbers_in(names)
        listed = random.Random(strategy.rank).sample(names, 4)
        cached = first.cache(str(shared_folder(strategy) / "cache"))
        for rows, expected in (
            (first.take(32), range(32)),
            (first.skip(32), range(32, 64)),
            (
                Dataset.zip(first, Dataset.range(64, output_type=tf.float32)).map(tf.add),
                range(0, 128, 2),
            ),
            (numbers_in(listed), list(numbers_in(random.Random(0).sample(names, 4)))),
            *[(cached, range(64))] * 2,
        ):
            with messages():
                distributed = strategy.experimental_distribute_dataset(rows.batch(BATCH))
                for _ in range(2):
                    assert np.ravel(global_batches(strategy, distributed)).tolist() == list(
                        expected
                    )
            strategy.barrier()

    @on_each_worker(["2x1"])
    def test_it_says_once_why_work_is_repeated(strategy):
        numbers, spec = Dataset.range(16), tf.TensorSpec([], tf.int64)
        for rows, reason in (
            (numbers.map(Decoder()).filter(lambda x: x >= 0), "its `filter` has to see every row"),
            (numbers.map(Decoder(stateful=True)), "stateful=False"),
            (Dataset.from_generator(lambda: range(16), output_signature=spec), "it is a generator"),
        ):
            with messages() as logged:
                for _ in range(2):
                    assert np.ravel(distribute(strategy, rows.batch(4))).tolist() == list(range(16))
            assert len(logged()) == 1 and reason in logged()[0]

    @on_each_worker(["2x1"])
    def test_rank_0_decides_where_chance_picks_the_rows(strategy):
        rows = Dataset.range(4).flat_map(lambda x: Dataset.range(8 * x, 8 * x + 8).shuffle(8))
        with messages() as logged:
            batches = distribute(strategy, rows.map(tf.identity).batch(4))
        assert sorted(np.ravel(batches)) == list(range(32))
        assert "Rank 0 sends its own" in logged()[-1]

    @on_each_worker(["2x1"], batched_first=[False, True], traced=[False, True])
    def test_a_difference_that_only_loading_shows_is_noticed(strategy, batched_first, traced):
        def look_up(number):
            shifted = tf.numpy_function(lambda x: x + strategy.rank, [number], tf.int64, False)
            return tf.ensure_shape(shifted, number.shape)

        rows = Dataset.range(16)
        rows = rows.batch(4).map(look_up) if batched_first else rows.map(look_up).batch(4)
        iterator = iter(strategy.experimental_distribute_dataset(rows))
        advance = tf.function(lambda: next(iterator)) if traced else iterator.get_next
        with contextlib.nullcontext() if traced else pytest.warns(ParityWarning, match="rank 1"):
            seen = [strategy.gather(advance(), 0) for _ in range(4)]
        assert np.ravel(seen).tolist() == list(range(16))

    @on_each_worker(["2x1"])
    def test_tables_and_variables_are_compared_whole(strategy):
        keys = tf.range(16, dtype=tf.int64)
        for last in (15, 15 + strategy.rank):
            values = tf.concat([keys[:-1], [last]], 0)
            table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), -1)
            for look_up in (table.lookup, tf.Variable(values).sparse_read):
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", ParityWarning)
                    batches = distribute(strategy, Dataset.range(16).map(look_up).batch(4))
                assert np.ravel(batches).tolist() == list(range(16))
                assert bool(caught) == (len(set(strategy.gather_objects(last))) > 1)

    @on_each_worker(["2x1"])
    def test_labels_move_with_a_list_of_files_that_python_shuffled(strategy):
        order, decode = np.random.default_rng(strategy.rank).permutation(32), Decoder()
        paths = Dataset.from_tensor_slices([f"{each}" for each in order])
        numbers = paths.map(lambda each: decode(tf.strings.to_number(each, tf.int64)))
        pairs = Dataset.zip(numbers, Dataset.from_tensor_slices(order).map(tf.negative))
        with messages() as logged:
            dataset = pairs.map(lambda x, y: (x + y, None)).batch(BATCH)
            steps = list(strategy.experimental_distribute_dataset(dataset))
        assert not np.any([strategy.gather(x, 0) for x, _ in steps])
        assert len(decode.rows) <= 16 + 4 and not logged()

    @on_each_worker(["2x1"])
    def test_a_dataset_may_outlive_the_function_that_made_it(strategy):
        dataset = tf.function(lambda: Dataset.range(8).map(lambda x: x + 1).batch(4))()
        distributed = strategy.experimental_distribute_dataset(dataset)
        gc.collect()
        iterator = iter(distributed)
        iterator.skip(1)
        assert global_batches(strategy, iterator) == [[5, 6, 7, 8]]

    @on_each_worker(["2x1"])
    def test_a_row_that_cannot_be_loaded_is_an_error_on_every_worker(strategy):
        text = Dataset.from_tensor_slices(["1", "2", "3", "four"])
        distributed = strategy.experimental_distribute_dataset(
            text.map(tf.strings.to_number).batch(2)
        )
        with pytest.raises(tf.errors.InvalidArgumentError, match="four") as raised:
            list(distributed)
        if strategy.rank == 0:
            assert "rank 1 could not read its input" in raised.value.message
            assert (raised.value.worker, raised.value.cause) == (1, "raised")

    @on_each_worker(["2x1", "2x2"])
    def test_a_scalar_beside_the_rows_goes_to_every_replica(strategy):
        dataset = Dataset.range(12).batch(4).map(lambda x: (x, tf.reduce_sum(x)))
        for index, (_, total) in enumerate(strategy.experimental_distribute_dataset(dataset)):
            assert set(map(int, strategy.experimental_local_results(total))) == {6 + 16 * index}


def make_iterator(strategy, decode, batched_first):
    rows = Dataset.range(ROWS // 2).shuffle(ROWS).repeat()
    rows = rows.batch(BATCH).map(decode) if batched_first else rows.map(decode).batch(BATCH)
    distributed = strategy.experimental_distribute_dataset(rows)
    iter(distributed)  # The next pass has another order.
    return iter(distributed)


class PositionTest(parameterized.TestCase):
    @combinations(batched_first=[False, True])
    def test_a_checkpoint_restores_on_any_number_of_workers(self, batched_first):
        path = self.create_tempdir().full_path

        def read(strategy, iterator, count):
            return [strategy.gather(next(iterator), 0).numpy().tolist() for _ in range(count)]

        def save(strategy):
            iterator = make_iterator(strategy, Decoder(), batched_first)
            step = tf.function(lambda: strategy.gather(next(iterator), 0))
            read(strategy, iterator, 2), [step() for _ in range(3)]
            checkpoint = tf.train.Checkpoint(iterator=iterator)
            own = checkpoint.write(f"{path}/{strategy.rank}")
            rest = read(strategy, iterator, 4)
            checkpoint.read(own).assert_consumed()
            assert [step().numpy().tolist() for _ in range(4)] == rest
            return rest

        def restore(strategy):
            decode = Decoder()
            iterator = make_iterator(strategy, decode, batched_first)
            tf.train.Checkpoint(iterator=iterator).read(f"{path}/0").assert_consumed()
            return read(strategy, iterator, 4)

        expected = layouts.run("2x1", save)[0]
        for layout in ("1x1", "3x1", "1x2gpu"):
            self.assertEqual(layouts.run(layout, restore)[0], expected)

    @on_each_worker(["1x1", "2x1"])
    def test_what_a_checkpoint_skips_is_not_loaded(strategy):
        decode = Decoder()
        distributed = strategy.experimental_distribute_dataset(
            Dataset.range(ROWS).map(decode).batch(BATCH)
        )
        iterator = iter(distributed)
        iterator.deserialize('{"format": 1, "shuffles": [], "steps": 10}')
        assert np.ravel(global_batches(strategy, iterator)).tolist() == list(range(80, ROWS))
        assert min(decode.rows) >= 80
        with pytest.raises(ValueError, match="of a dataset with 1 shuffles"):
            iterator.deserialize('{"format": 1, "shuffles": [[1, 2, 0]], "steps": 0}')
