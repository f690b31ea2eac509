"""An error says in fields which worker is at fault and why, and in the user's terms what it did."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized
from tensorflow.core.protobuf import config_pb2

import collective_strategy.horovod as hvd
from collective_strategy import CollectiveStrategy
from collective_strategy.errors import fault_of
from collective_strategy.horovod import _world
from tests.support.horovod_workers import on_ranks
from tests.support.layouts import evaluate, on_each_worker, replica_id, session

MODES = ["eager", "function", "graph", "xla"]
X, Y = np.ones((8, 2), "float32"), np.ones((8, 1), "float32")


def run(strategy, mode, step):
    if mode == "xla":
        return strategy.run(tf.function(step, jit_compile=True))
    return evaluate(mode, lambda: strategy.experimental_local_results(strategy.run(step)))


def fields(caught):
    return caught.value.cause, caught.value.worker


def compiled_model(strategy):
    with strategy.scope():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    return model


class FieldTest(parameterized.TestCase):
    @on_each_worker(["2x2"], mode=MODES[:3])
    def test_the_worker_is_blamed_and_not_the_replica(strategy, mode):
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            run(strategy, mode, lambda: strategy.group.all_reduce(tf.ones(1 + replica_id() // 3)))
        assert fields(caught) == ("mismatch", 1)

    @on_each_worker(["2x1", "2x1gpu"], mode=MODES)
    def test_a_worker_that_has_left(strategy, mode):
        if strategy.rank == 1:
            return strategy.close()
        if mode == "xla" and "GPU" in strategy.group.devices[0]:
            return None  # The simulator runs no XLA kernels.
        with pytest.raises(tf.errors.UnavailableError, match="rank 1") as caught:
            run(strategy, mode, lambda: strategy.group.all_reduce(tf.ones(2)))
        assert fields(caught) == ("left", 1)

    @on_each_worker(["2x2"])
    def test_a_worker_that_is_late(strategy):
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=0.5)
        other = CollectiveStrategy(["CPU:0", "CPU:1"], communication_options=options)
        if strategy.is_chief:
            with pytest.raises(tf.errors.DeadlineExceededError) as caught:
                other.barrier()
            assert fields(caught) == ("timeout", 1)
        strategy.barrier()

    @on_each_worker(["2x2"], mode=MODES[:3], padding=[0, 1, 2])
    def test_a_long_reason_in_any_script_stays_text(strategy, mode, padding):
        if strategy.rank == 1:
            strategy.group.launchers[1].abort("x" * padding + "語" * 5000)
        with pytest.raises(tf.errors.AbortedError, match="語語語") as caught:
            run(strategy, mode, lambda: strategy.group.all_reduce(tf.ones(2)))
        assert fields(caught) == ("aborted", 1)

    @on_each_worker(["2x1"])
    def test_a_message_that_xla_has_cut(strategy):
        own = tf.ones(1 + strategy.rank)
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            run(strategy, "xla", lambda: strategy.group.all_reduce(own, name="語" * 1000))
        assert fields(caught) == ("mismatch", 1)

    @on_each_worker(["2x1"])
    def test_fields_are_found_behind_the_copy_that_a_keras_layer_raises(strategy):
        layer = keras.layers.Lambda(strategy.group.all_reduce)
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            layer(tf.ones([1, 1 + strategy.rank]))
        assert fault_of(caught.value) == ("mismatch", 1)

    @on_each_worker(["3x1"])
    def test_a_bad_argument_on_one_worker(strategy):
        with pytest.raises(ValueError) as caught:
            CollectiveStrategy(compression="zip" if strategy.rank == 2 else None)
        assert strategy.rank == 2 or fields(caught) == ("raised", 2)

    @on_ranks([2], on_gpus=False, mode=MODES[:3])
    def test_horovods_types_have_them_too(rank, size, mode):
        with pytest.raises(tf.errors.FailedPreconditionError) as caught:
            evaluate(mode, lambda: hvd.allreduce(tf.ones(1 + rank)))
        assert fields(caught) == ("mismatch", 1)
        if rank == 0:
            with pytest.raises(tf.errors.UnknownError) as caught:
                evaluate(mode, lambda: hvd.allreduce(tf.ones(1)))
            assert fields(caught) == ("left", 1)

    @on_ranks([2], on_gpus=False)
    def test_a_sessions_callables_give_them(rank, size):
        with session() as sess:
            total = hvd.allreduce(tf.ones(1 + rank))
            options = config_pb2.CallableOptions(fetch=[total.name])
            for call in [sess.make_callable(total), sess._make_callable_from_options(options)]:
                with pytest.raises(tf.errors.FailedPreconditionError) as caught:
                    call()
                assert fields(caught) == ("mismatch", 1)

    @on_ranks([2], on_gpus=False)
    def test_a_fault_inside_a_py_function_is_still_known(rank, size):
        assert _world.find_fault() is None
        hvd.allreduce(1.0)
        if rank == 0:
            with pytest.raises(tf.errors.UnknownError):
                tf.function(lambda: tf.py_function(lambda: hvd.allreduce(1.0), [], tf.float32))()
            assert _world.find_fault() == ("left", 1)


class KerasCallTest(parameterized.TestCase):
    @on_each_worker(["2x1", "2x2"], argument=["epochs", "steps_per_epoch", "validation_data"])
    def test_other_arguments_are_named(strategy, argument):
        usual, other = {"validation_data": (None, (X, Y))}.get(argument, (1, 2))
        given = {argument: other if strategy.rank else usual}
        wanted = f"called `fit` differently: `{argument}` is {usual} on rank 0, but .* on rank 1"
        with pytest.raises(tf.errors.InvalidArgumentError, match=wanted) as caught:
            compiled_model(strategy).fit(X, Y, batch_size=2, verbose=0, **given)
        assert fields(caught) == ("mismatch", 1)

    @on_each_worker(["2x1"])
    def test_another_batch_size_is_named(strategy):
        wanted = "`batch_size` is 4 on rank 0, but 2 on rank 1"
        with pytest.raises(tf.errors.OpError, match=wanted) as caught:
            compiled_model(strategy).fit(X, Y, batch_size=4 - 2 * strategy.rank, verbose=0)
        strategy.close()
        assert fields(caught) == ("mismatch" if strategy.rank else "left", 1)

    @on_each_worker(["2x1"])
    def test_another_call_is_named(strategy):
        model = compiled_model(strategy)
        with pytest.raises(ValueError, match=r"start of `fit`.*start of `evaluate`") as caught:
            (model.evaluate if strategy.rank else model.fit)(X, Y, verbose=0)
        assert fields(caught) == ("mismatch", 1)

    @on_each_worker(["2x1"])
    def test_a_callbacks_own_collective_is_placed(strategy):
        chiefs = [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: strategy.barrier())]
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=r"`barrier`.*the end of an epoch of `fit`"
        ):
            compiled_model(strategy).fit(X, Y, verbose=0, callbacks=chiefs * strategy.is_chief)
