"""Eager calls from several threads, on GPUs whose transfers are shuffled by random sleeps."""

import concurrent.futures
import threading

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests.support import layouts
from tests.support.layouts import combinations, replica_id

context = tf.distribute.get_replica_context


def with_jitter(layout, body):
    layouts.run(layout, body, SIMULATOR_JITTER_MICROSECONDS="1000")


class EagerThreadsTest(parameterized.TestCase):
    @combinations(layout=["1x2gpu", "2x1gpu"])
    def test_two_threads_keep_their_lanes(self, layout):
        def body(strategy):
            def sums(scale, values):
                threading.current_thread().name = f"scale {scale}"
                for _ in range(100):
                    summed = strategy.run(lambda own: context().all_reduce("SUM", own), (values,))
                    assert float(strategy.experimental_local_results(summed)[0]) == 2 * scale

            inputs = {scale: strategy.run(tf.identity, (scale,)) for scale in (1.0, 100.0)}
            with concurrent.futures.ThreadPoolExecutor(2) as pool:
                list(pool.map(sums, inputs, inputs.values()))

        with_jitter(layout, body)

    def test_local_replicas_keep_their_own_int32_rows(self):
        def body(strategy):
            ids = strategy.run(lambda: tf.range(replica_id() + 1))
            for _ in range(50):
                assert strategy.gather(ids, 0).numpy().tolist() == [0, 0, 1]

        with_jitter("1x2gpu", body)

    def test_sharded_tables_are_made_and_restored_whole(self):
        path = self.create_tempdir().full_path + "/table"

        def body(strategy):
            for length in range(1000, 1012):
                whole = np.arange(length, dtype="float32")[:, None]
                with strategy.embedding_scope():
                    table, restored = tf.Variable(whole), tf.Variable(0 * whole)
                tf.train.Checkpoint(table=restored).read(
                    tf.train.Checkpoint(table=table).write(path)
                )
                np.testing.assert_array_equal(restored.numpy(), whole)

        with_jitter("1x2gpu", body)
