"""Horovod's collectives, against NumPy."""

import sys

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
import collective_strategy.horovod.keras as hvd_keras
from tests.support import layouts
from tests.support.horovod_workers import adasum, close, on_ranks, sample
from tests.support.layouts import evaluate

MODES = ["eager", "function", "graph"]
ORACLES = {
    hvd.Average: lambda x: np.mean(x, 0),
    hvd.Sum: lambda x: np.sum(x, 0),
    hvd.Adasum: adasum,
    hvd.Min: lambda x: np.min(x, 0),
    hvd.Max: lambda x: np.max(x, 0),
    hvd.Product: lambda x: np.prod(x, 0),
}


def slices(rank, rows=5):
    return tf.IndexedSlices(
        tf.constant(sample(rank, rank + 1, 2)), tf.range(rank + 1), tf.constant([rows, 2])
    )


def dense_sum(size, rows=5):
    return sum(np.pad(sample(r, r + 1, 2), [(0, rows - r - 1), (0, 0)]) for r in range(size))


def gradient(function, x, upstream):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x, tf.constant(upstream))


class CollectivesTest(parameterized.TestCase):
    @on_ranks(mode=MODES)
    def test_allreduce(rank, size, mode):
        everyone, own = [sample(r, 2, 3) for r in range(size)], sample(rank, 2, 3)
        got = evaluate(mode, lambda: [hvd.allreduce(own, op=op) for op in ORACLES])
        close(got, [oracle(everyone) for oracle in ORACLES.values()])

        def others():
            scaled = {"op": hvd.Sum, "prescale_factor": 0.5, "postscale_factor": 3}
            mixed = hvd.grouped_allreduce([slices(rank), own, slices(rank, 4), [rank]], **scaled)
            return [
                hvd.allreduce([1, -4, 3 * rank]),
                hvd.allreduce(own * (rank == 1), op=hvd.Adasum),
                tf.convert_to_tensor(hvd.allreduce(slices(rank))),
                *map(tf.convert_to_tensor, mixed),
                *(
                    hvd.allreduce([1.001], compression=each)
                    for each in (hvd.Compression.fp16, hvd.Compression.bf16)
                ),
            ]

        whole = [
            1.5 * dense_sum(size),
            1.5 * sum(everyone),
            1.5 * dense_sum(size, 4),
            [3 * (size - 2)],
        ]
        expected = [[1, -4, 3 * (size - 1) // 2], everyone[1], dense_sum(size) / size, *whole]
        close(evaluate(mode, others), [*expected, [np.float16(1.001)], [1]])

    @on_ranks([2], on_gpus=False, mode=["eager", "function"], dtype=["float16", "bfloat16"])
    def test_factors_are_not_rounded_to_half_precision(rank, size, mode, dtype):
        half = tf.as_dtype(dtype).as_numpy_dtype
        cases = [(20000, 1e-8), (0.001, 1e5), (3, 0.1), (7, 1.003)]

        def every_way(x, **options):
            rows = tf.IndexedSlices(x, tf.range(2), tf.constant([2]))
            with tf.GradientTape(persistent=True) as tape:
                tape.watch(x)
                whole, part = hvd.allreduce(x, **options), hvd.reducescatter(x, **options)
            return [
                whole[0],
                part[0],
                tf.convert_to_tensor(hvd.allreduce(rows, **options))[0],
                tape.gradient(whole, x, x)[0],
                tape.gradient(part, x, x[:1])[0],
            ]

        def calls():
            return [
                every_way(tf.constant(np.full(2, value, half)), op=hvd.Sum, **{which: factor})
                for value, factor in cases
                for which in ("prescale_factor", "postscale_factor")
            ]

        got = np.float32(evaluate(mode, calls)).reshape(len(cases), -1)
        for results, (value, factor) in zip(got, cases, strict=True):
            exact = half(2 * np.float32(half(value)) * np.float32(factor))
            np.testing.assert_array_equal(results, np.float32(exact))

    @on_ranks([2], on_gpus=False)
    def test_adasum_of_a_small_and_a_large_half_precision_tensor(rank, size):
        everyone = np.float16([[0.001, 0], [1000, 1000]])
        got = hvd.allreduce(everyone[rank], op=hvd.Adasum)
        close([got], [adasum(list(np.float64(everyone)))], 1e-3)

    @on_ranks(mode=MODES)
    def test_moving_rows(rank, size, mode):
        uneven = [sample(r, r, 2) for r in range(size)]
        even = [sample(r, 2 * size + 1, 2) for r in range(size)]
        splits = [1 + 2 * (to == rank) + (to != rank) for to in range(size)]

        def calls():
            return [
                hvd.allgather(uneven[rank], name="rows"),
                *hvd.grouped_allgather([[rank], [rank > 0]]),
                hvd.broadcast(even[rank], size - 1),
                hvd.reducescatter(even[rank]),
                *hvd.grouped_reducescatter([even[rank]], op=hvd.Sum, postscale_factor=2),
                hvd.alltoall(even[rank][1:]),
                *hvd.alltoall(tf.fill([2 * size + 1], rank), splits),
            ]

        part = np.array_split(sum(even), size)[rank]
        swapped = np.concatenate([x[1 + 2 * rank :][:2] for x in even])
        gathered = [np.concatenate(uneven), np.arange(size), np.arange(size) > 0]
        expected = [
            even[-1],
            part / size,
            2 * part,
            swapped,
            np.repeat(range(size), splits),
            splits,
        ]
        close(evaluate(mode, calls), gathered + expected)

    @on_ranks(mode=MODES)
    def test_gradients_are_horovods(rank, size, mode):
        x, rows = sample(9, size, 2), size * size
        ups, longs, shorts = (
            [sample(r, count, 2) for r in range(size)] for count in (size, rows, 1)
        )

        def calls():
            return [
                gradient(hvd.allreduce, x, ups[rank]),
                gradient(
                    lambda x: hvd.grouped_allreduce([x, x], op=hvd.Sum, prescale_factor=2)[1],
                    x,
                    ups[rank],
                ),
                gradient(hvd.allgather, x, longs[rank]),
                gradient(lambda x: hvd.broadcast(x, 1), x, ups[rank]),
                gradient(hvd.alltoall, x, ups[rank]),
                gradient(hvd.reducescatter, x, shorts[rank]),
                gradient(lambda x: hvd.reducescatter(x, op=hvd.Sum), x, shorts[rank]),
            ]

        mean, whole = np.mean(ups, 0), np.concatenate(shorts)
        own_rows = np.mean(longs, 0)[rank * size :][:size]
        returned = np.stack([each[rank] for each in ups])
        expected = [
            mean,
            2 * size * mean,
            own_rows,
            mean * (rank == 1),
            returned,
            whole,
            size * whole,
        ]
        close(evaluate(mode, calls), expected)

    @on_ranks(mode=MODES)
    def test_join(rank, size, mode):
        def step():
            return [
                hvd.allreduce([6.0]),
                tf.convert_to_tensor(hvd.allreduce(slices(0), op=hvd.Sum)),
            ]

        for done in range(rank):
            active = size - 1 - done
            close(evaluate(mode, step), [[6 * active / size], active * dense_sum(1)])
        if rank == size - 1:
            with pytest.raises(tf.errors.InvalidArgumentError, match="rank 0: it has joined"):
                hvd.broadcast(1.0, 0)
        assert evaluate(mode, hvd.join) == size - 1

    @on_ranks()
    def test_join_in_the_function_that_reduces(rank, size):
        @tf.function
        def work(steps):
            total = 0.0
            for _ in tf.range(steps):
                total += hvd.allreduce(1.0, op=hvd.Sum)
            return total, hvd.join()

        close(work(tf.constant(rank)), [sum(range(size - rank, size)), size - 1])

    @on_ranks()
    def test_variables_and_objects(rank, size):
        variables = [
            tf.Variable([rank]),
            tf.keras.Variable(np.float32(rank)),
            tf.Variable(str(rank)),
        ]
        assert [each.numpy() for each in hvd.broadcast_(variables[1:], 1)] == [1, b"1"]
        tf.function(lambda: hvd.broadcast_variables(variables[:1], size - 1, inplace=True))()
        assert [each.numpy() for each in variables] == [[size - 1], 1, b"1"]
        assert hvd.broadcast_object(lambda: rank, 1)() == 1
        assert hvd.allgather_object({rank: "x" * rank}) == [{r: "x" * r} for r in range(size)]
        with pytest.raises(TypeError, match=r"rank 1 could not send its object.*pickle"):
            hvd.broadcast_object(sys._getframe(), 1)
        with pytest.raises(RuntimeError, match="Eager mode has no global variables"):
            hvd.broadcast_global_variables(0)

        close(
            [hvd_keras.allreduce(2.0 * rank), hvd_keras.allgather([rank])], [size - 1, range(size)]
        )
        close([hvd_keras.broadcast(rank, 1), hvd_keras.reducescatter(np.ones(size))], [1, [1]])
        with layouts.session() as session:
            first, second = (
                tf.compat.v1.Variable(rank),
                tf.compat.v1.Variable(rank, use_resource=False),
            )
            session.run(tf.compat.v1.global_variables_initializer())
            hvd_keras.broadcast_global_variables(1)
            assert session.run([first, second]) == [1, 1] and hvd_keras.allreduce(1.0) == 1
            assert hvd.allgather_object(rank) == list(range(size))
            share = hvd.broadcast_object_fn(1)
            session.graph.finalize()
            assert [share(rank), share([rank])] == [1, [1]]
        with tf.Graph().as_default():
            variable, hook = tf.compat.v1.Variable(rank), hvd.BroadcastGlobalVariablesHook(1)
            with tf.compat.v1.train.MonitoredTrainingSession(hooks=[hook]) as session:
                assert session.run(variable) == 1

    @on_ranks()
    def test_bad_input_raises_on_every_rank(rank, size):
        odd, invalid, mismatch = (
            rank == 1,
            tf.errors.InvalidArgumentError,
            tf.errors.FailedPreconditionError,
        )
        for call, error, message in [
            (
                lambda: hvd.allreduce(tf.ones(1 + odd), name=f"n{rank}"),
                mismatch,
                r"\[1\] and named it 'n0'.*\[2\] and named it 'n1'",
            ),
            (
                lambda: hvd.allreduce(1.0, name="ab"[odd]),
                mismatch,
                "named it 'a', rank 1 named it 'b'",
            ),
            (lambda: hvd.broadcast(1.0, int(odd)), mismatch, "rank 1 named root 1"),
            (lambda: hvd.broadcast(1.0, size * odd), invalid, f"rank 1: root {size} is not one"),
            (lambda: hvd.broadcast_object(1, -1), invalid, "root -1 is not one"),
            (
                lambda: hvd.alltoall(tf.ones(size + odd), [1] * size),
                invalid,
                "rank 1.*do not add up",
            ),
            (lambda: hvd.alltoall(tf.ones(size + odd)), invalid, "rank 1.*do not add up"),
            (lambda: hvd.reducescatter(1.0), invalid, "has no axis 0"),
            (lambda: hvd.reducescatter([1.0], op=hvd.Min), tf.errors.AbortedError, "only Average"),
            (
                lambda: hvd.allreduce(slices(0), op=hvd.Adasum),
                NotImplementedError,
                "sparse_as_dense",
            ),
            (lambda: hvd.allreduce(1.0, True, op=hvd.Sum), ValueError, "not both"),
            (lambda: hvd.allreduce(1.0, op="sum"), ValueError, "`op` is 'sum'"),
            (lambda: hvd.add_process_set([rank % 2]), ValueError, r"gave \[0\], and rank 1 \[1\]"),
            (lambda: hvd.add_process_set([size]), ValueError, f"from 0 to {size - 1}"),
            (lambda: hvd.add_process_set(range(size)), ValueError, "duplicate"),
            (
                lambda: hvd.allreduce(1.0, process_set=hvd.ProcessSet([0])),
                ValueError,
                "not been given",
            ),
        ]:
            with pytest.raises(error, match=message):
                call()
        with pytest.warns(DeprecationWarning):
            assert float(hvd.allreduce(1.0, average=False)) == size

    @on_ranks([2])
    def test_a_rank_that_shuts_down_is_named(rank, size):
        if rank == 0:
            with pytest.raises(tf.errors.UnknownError, match="rank 1 has left"):
                hvd.allreduce(1.0)
