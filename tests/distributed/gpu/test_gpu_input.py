"""Each replica's rows cross to its GPU once, before they are asked for, and never come back.

The features have a prime width, so their size tells their copies from all others in the journal.
"""

import collections
import contextlib
import time

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy.cli import resources
from tests import simulator
from tests.distributed.test_input import Policy, global_batches, with_policy
from tests.support import layouts
from tests.support.layouts import ON_GPUS, combinations, local_replicas, on_each_worker

Dataset = tf.data.Dataset
Options = tf.distribute.InputOptions
WIDTH, ROWS, STEPS = 251, 3, 4  # ROWS are one replica's in one step.
PIECE_BYTES = 4 * WIDTH * ROWS
EVERY_LAYOUT = ("1x1gpu", *ON_GPUS)


def run_simulated(layout, body, *args):
    """Only the simulator has a journal, so a machine's own GPUs will not do."""
    settings = {"SIMULATOR_JOURNAL": "0"} if resources.visible_gpus() else {}
    return layouts.run(layout, body, *args, **settings)


def input_copies(entries):
    """How many replicas' pieces were copied, by direction."""
    counts = collections.Counter()
    for _, direction, size in (entry for entry in entries if entry[0] == "copy"):
        if int(size) and int(size) % PIECE_BYTES == 0:
            counts[direction] += int(size) // PIECE_BYTES
    return counts


@contextlib.contextmanager
def crossing_once(strategy, steps=STEPS):
    with simulator.journal() as entries:
        yield
    copies = input_copies(entries)
    assert copies == {"HtoD": steps * len(local_replicas(strategy))}, copies


def features(strategy):
    """Each row holds its own number."""
    count = STEPS * ROWS * strategy.num_replicas_in_sync
    return np.repeat(np.arange(count, dtype="float32")[:, None], WIDTH, 1)


def batches(data, size):
    with tf.device("CPU:0"):  # Elsewhere TensorFlow makes tensors of the arrays on a GPU.
        return Dataset.from_tensor_slices(data).batch(size)


def shared(strategy, **options):
    dataset = batches(features(strategy), ROWS * strategy.num_replicas_in_sync)
    return strategy.experimental_distribute_dataset(dataset, Options(**options))


def unsharded(strategy):
    own = np.split(features(strategy), strategy.num_workers)[strategy.rank]
    dataset = with_policy(batches(own, ROWS * strategy.num_replicas_in_sync), Policy.OFF)
    return strategy.experimental_distribute_dataset(dataset)


def from_function(strategy, **options):
    def make(context):
        pieces = batches(features(strategy), ROWS)
        return pieces.shard(context.num_input_pipelines, context.input_pipeline_id)

    return strategy.distribute_datasets_from_function(make, Options(**options))


def for_each_replica(strategy):
    mode = tf.distribute.InputReplicationMode.PER_REPLICA
    return from_function(strategy, experimental_replication_mode=mode)


def total(strategy, batch):
    return strategy.reduce("SUM", strategy.run(lambda own: tf.reduce_sum(own), (batch,)), None)


def loop(strategy, iterable):
    result = 0.0
    for batch in iterable:
        result += total(strategy, batch)
    return result


def by_next(strategy, iterator):
    return total(strategy, next(iterator))


def by_optional(strategy, iterator):
    return total(strategy, iterator.get_next_as_optional().get_value())


def _every_kind_of_loop(strategy, distribute):
    distributed, expected = distribute(strategy), features(strategy).sum()
    traced = tf.function(loop)
    for run in (loop, traced, lambda strategy, dataset: traced(strategy, iter(dataset))):
        with crossing_once(strategy):
            assert run(strategy, distributed) == expected
    for step in (tf.function(by_next), by_optional, tf.function(by_optional)):
        with crossing_once(strategy):
            iterator = iter(distributed)
            assert sum(step(strategy, iterator) for _ in range(STEPS)) == expected
            assert not iterator.get_next_as_optional().has_value()


def _copies_before_each_step(strategy, distribute):
    count, copied = len(local_replicas(strategy)), collections.Counter()
    with simulator.journal():
        iterator = iter(distribute(strategy))
        next(iterator)  # tf.data starts on the first request.
        for step in range(1, STEPS):
            deadline = time.monotonic() + 30
            while copied["HtoD"] < (step + 1) * count:
                assert time.monotonic() < deadline, f"step {step} was not copied ahead: {copied}"
                time.sleep(0.005)
                copied += input_copies(simulator.take_journal())
            parts = strategy.experimental_local_results(next(iterator))
            assert tuple(part.backing_device for part in parts) == strategy.extended.worker_devices
        copied += input_copies(simulator.take_journal())
    assert copied == {"HtoD": STEPS * count}


def _keras(strategy, steps_per_execution):
    import keras

    x, size = features(strategy), ROWS * strategy.num_replicas_in_sync
    y = x[:, :1].astype("int32")

    class Pages(keras.utils.PyDataset):
        def __len__(self):
            return STEPS

        def __getitem__(self, index):
            return np.split(x, STEPS)[index], np.split(y, STEPS)[index]

    with strategy.scope():
        model = keras.Sequential([keras.Input([WIDTH]), keras.layers.Dense(1, None, False, "ones")])
        model.compile(keras.optimizers.SGD(0.0), "mae", steps_per_execution=steps_per_execution)
    loss = pytest.approx((WIDTH - 1) * y.mean())
    for data in (
        {"x": x, "y": y, "batch_size": size},
        {"x": batches((x, y), size)},
        {"x": Pages()},
    ):
        with crossing_once(strategy):
            assert model.fit(**data, shuffle=False, verbose=0).history["loss"] == [loss]
    with crossing_once(strategy):
        assert model.evaluate(x, y, size, verbose=0) == loss
    with crossing_once(strategy):
        np.testing.assert_array_equal(model.predict(x, size, verbose=0), WIDTH * y)
    if steps_per_execution == 1:
        with crossing_once(strategy, steps=1):
            model.train_on_batch(x[:size], y[:size])


class CopiesTest(parameterized.TestCase):
    @combinations(layout=EVERY_LAYOUT, distribute=[shared, from_function])
    def test_every_kind_of_loop(self, layout, distribute):
        run_simulated(layout, _every_kind_of_loop, distribute)

    @combinations(
        layout=EVERY_LAYOUT, distribute=[shared, unsharded, from_function, for_each_replica]
    )
    def test_rows_arrive_before_they_are_asked_for(self, layout, distribute):
        run_simulated(layout, _copies_before_each_step, distribute)

    @combinations(layout=EVERY_LAYOUT, steps_per_execution=[1, 3])
    def test_keras(self, layout, steps_per_execution):
        run_simulated(layout, _keras, steps_per_execution)

    @combinations(distribute=[shared, from_function])
    def test_nothing_is_copied_if_the_user_says_so(self, distribute):
        def body(strategy):
            with simulator.journal() as entries:
                steps = list(distribute(strategy, experimental_fetch_to_device=False))
            assert len(steps) == STEPS and not input_copies(entries)
            assert all("CPU" in part.backing_device for part in steps[0].values)

        run_simulated("1x2gpu", body)

    def test_the_buffer_size_is_how_many_batches_wait_on_the_gpu(self):
        def body(strategy):
            with crossing_once(strategy, steps=1 + 2):
                iterator = iter(shared(strategy, experimental_per_replica_buffer_size=2))
                next(iterator)
                time.sleep(1)  # For the two to arrive, and a third if it were coming.

        run_simulated("1x2gpu", body)

    def test_rank_0s_rows_cross_once_where_the_workers_differ(self):
        def body(strategy):
            own = batches(features(strategy) + strategy.rank, 2 * ROWS)
            with simulator.journal() as entries:
                result = loop(strategy, strategy.experimental_distribute_dataset(own))
            assert result == features(strategy).sum()
            return input_copies(entries)

        # Rank 1 has copied its own rows by the time it learns that they are not the batch.
        self.assertEqual(run_simulated("2x1gpu", body), [{"HtoD": STEPS}, {"HtoD": 2 * STEPS}])


class StagedInputTest(parameterized.TestCase):
    @on_each_worker(["1x2gpu", "2x2gpu"], shuffled=[False, True])
    def test_structures(strategy, shuffled):
        with tf.device("CPU:0"):
            ragged = tf.ragged.range(np.arange(1, 6))
            columns = {"ragged": ragged, "sparse": ragged.to_sparse(), "text": list("abcde")}
            columns |= {"int32": np.arange(5, dtype="int32"), "bool": np.arange(5) > 2}
            rows = Dataset.from_tensor_slices(columns).shuffle(5 if shuffled else 1)
        dataset = rows.batch(5).map(lambda x: (x, None))
        distributed, seen = strategy.experimental_distribute_dataset(dataset), []
        for x, nothing in (
            next(iter(distributed)),
            tf.function(lambda it: next(it))(iter(distributed)),
        ):
            assert nothing is None
            for own in strategy.experimental_local_results(x):
                assert "CPU" in own["int32"].backing_device and "GPU" in own["bool"].backing_device
                numbers = own["int32"].numpy().tolist()
                assert own["text"].numpy().tolist() == [b"abcde"[n : n + 1] for n in numbers]
                assert own["bool"].numpy().tolist() == [n > 2 for n in numbers]
                assert own["ragged"].to_list() == [list(range(n + 1)) for n in numbers]
                assert own["sparse"].values.numpy().tolist() == [
                    i for n in numbers for i in range(n + 1)
                ]
            seen.append(sorted(strategy.gather(x["int32"], 0).numpy()))
        assert seen == [list(range(5))] * 2

    @on_each_worker(["2x2gpu"], traced=[False, True])
    def test_workers_follow_rank_0_where_their_copies_differ(strategy, traced):
        own = Dataset.range(8 - 3 * strategy.rank).map(lambda x: x + 100 * strategy.rank).batch(3)
        iterator = iter(strategy.experimental_distribute_dataset(own))
        advance = tf.function(lambda each: next(each)) if traced else next
        steps = [advance(iterator) for _ in range(3)]
        assert global_batches(strategy, steps) == [[0, 1, 2], [3, 4, 5], [6, 7]]
        with pytest.raises(tf.errors.OutOfRangeError if traced else StopIteration):
            advance(iterator)

    @on_each_worker(["1x2gpu", "2x2gpu"])
    def test_a_replica_whose_data_has_ended_gets_no_rows(strategy):
        def make(context):
            return Dataset.range(1, 4 + 4 * strategy.rank).batch(1)

        distributed = strategy.distribute_datasets_from_function(make)
        expected = (
            [[1, 2], [3]] if strategy.num_workers == 1 else [[1, 2, 1, 2], [3, 3, 4], [5, 6], [7]]
        )
        assert global_batches(strategy, distributed) == expected
        iterator = iter(distributed)
        step = tf.function(lambda: strategy.gather(next(iterator), 0))
        assert [step().numpy().tolist() for _ in expected] == expected

    @on_each_worker(["1x1gpu", "1x2gpu", "2x1gpu"], endless=[False, True])
    def test_specs_and_lengths_are_those_of_input_on_the_host(strategy, endless):
        dataset = Dataset.range(12).batch(3, drop_remainder=True).repeat(-1 if endless else 1)
        for distribute in (
            lambda options: strategy.experimental_distribute_dataset(dataset, options),
            lambda options: strategy.distribute_datasets_from_function(lambda _: dataset, options),
        ):
            staged, on_host = (distribute(Options(fetch)) for fetch in (True, False))
            assert staged.cardinality == on_host.cardinality
            assert staged.element_spec == iter(staged).element_spec == on_host.element_spec
            step = tf.function(lambda x: strategy.gather(x, 0), [staged.element_spec])
            assert step(next(iter(staged))).numpy().tolist()[:3] == [0, 1, 2]

    @on_each_worker(["1x2gpu"])
    def test_an_iterator_does_not_make_a_step_trace_again(strategy):
        for distribute in (shared, from_function):
            step, distributed = tf.function(lambda it: by_next(strategy, it)), distribute(strategy)
            for _ in range(2):
                assert step(iter(distributed)) == features(strategy)[: 2 * ROWS].sum()
            assert step.experimental_get_tracing_count() == 1

    @on_each_worker(["1x2gpu"])
    def test_constant_rows_are_not_folded_into_the_graph(strategy):
        from collective_strategy.distribute.input.staging import stage

        device = strategy.extended.worker_devices[1]
        rows = tf.function(lambda: stage(tf.constant([1.0, 2.0]), device).open_on(device))()
        assert rows.backing_device == device and rows.numpy().tolist() == [1, 2]

    @on_each_worker(["1x2gpu"])
    def test_rows_cannot_be_opened_on_another_gpu(strategy):
        from collective_strategy.distribute.input.staging import stage

        first, second = strategy.extended.worker_devices
        with pytest.raises(tf.errors.InternalError, match=r"staged on .*GPU:0 reached .*GPU:1"):
            stage(tf.constant([1.0]), first).open_on(second)
