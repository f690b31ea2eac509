"""A strategy that is dropped or closed gives back what it holds, whatever it was used for."""

import gc
import os
import pathlib
import time
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy
from tests.support.layouts import on_each_worker, scratch_folder

TRIALS = 25
X, Y = np.arange(8).reshape(4, 2), np.ones((4, 1))


def fit(strategy, table_scope=None, is_built=False, **arguments):
    """Unless `is_built`, the first step makes the variables, inside a tf.function."""
    with (table_scope or strategy.scope)():
        embedding = keras.layers.Embedding(8, 2)
    with strategy.scope():
        model = keras.Sequential([embedding, keras.layers.Flatten(), keras.layers.Dense(1)])
        if is_built:
            model.build(X.shape)
        model.compile("adam", "mse", metrics=["mae"])
    model.fit(X, Y, verbose=0, **arguments)
    return model


def everything_of_keras(strategy):
    folder = strategy.broadcast_object(scratch_folder())
    callbacks = [keras.callbacks.BackupAndRestore(folder), keras.callbacks.EarlyStopping()]
    model = fit(strategy, is_built=True, validation_data=(X, Y), callbacks=callbacks)
    model.predict(X, verbose=0), model.train_on_batch(X, Y)


def own_loop(strategy):
    with strategy.scope():
        weight = tf.Variable(1.0, aggregation=tf.VariableAggregation.MEAN)
    half = strategy.group.split(lambda rank: rank % 2)

    def step(x):
        with tf.GradientTape() as tape:
            loss = half.all_reduce(tf.reduce_sum(strategy.group.all_gather(x * weight)))
        weight.assign_sub(tape.gradient(loss, weight))
        return loss

    for batch in strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors([1.0] * 4)):
        strategy.run(step, (batch,)), strategy.run(tf.function(step), (batch,))
        tf.function(lambda x: strategy.reduce("SUM", strategy.run(step, (x,)), None))(batch)


USES = {
    "fit": fit,
    "keras": everything_of_keras,
    "tables": lambda strategy: fit(strategy, strategy.embedding_scope),
    "loop": own_loop,
}


def held():
    """The numbers of descriptors, threads and mappings of our shared memory."""
    maps = pathlib.Path("/proc/self/maps").read_text()
    return *(len(os.listdir(f"/proc/self/{each}")) for each in ("fd", "task")), maps.count(
        "/dev/shm"
    )


def assert_back_to(before):
    """Threads take a moment to end, and rank 0 waits to hear that the others have left."""
    deadline = time.monotonic() + 20
    while any(now > then for now, then in zip(held(), before, strict=True)):
        assert time.monotonic() < deadline, (held(), before)
        time.sleep(0.05), gc.collect()


def settled(strategy):
    gc.collect(), strategy.barrier(), time.sleep(0.3)
    return held()


@pytest.mark.slow
class LifetimeTest(parameterized.TestCase):
    @on_each_worker(["1x2", "2x1", "2x2"], use=list(USES))
    def test_a_dropped_strategy_is_freed(outer, use):
        def trial():
            strategy = CollectiveStrategy(outer.group.devices)
            USES[use](strategy)
            return [weakref.ref(each) for each in (strategy, *strategy.group.launchers)]

        trial()  # TensorFlow makes its pools.
        before, references = settled(outer), trial()
        gc.collect(), gc.collect()
        assert not any(each() for each in references)
        assert_back_to(before)

    @on_each_worker(["2x1", "2x2"])
    def test_a_closed_strategy_is_freed_while_its_model_lives_on(outer):
        wanted = fit(outer).get_weights()[0].shape
        before = settled(outer)
        strategy = CollectiveStrategy(outer.group.devices)
        model = fit(strategy)
        strategy.close()
        assert_back_to(before)
        model.save(path := scratch_folder() / "model.keras")
        loaded = keras.saving.load_model(path)
        assert loaded.get_weights()[0].shape == wanted
        np.testing.assert_array_equal(loaded(X), model(X))


@pytest.mark.slow
class SweepTest(parameterized.TestCase):
    @on_each_worker(["2x1"])
    def test_a_sweep_gains_nothing(outer):
        def trial():
            with CollectiveStrategy().scope():
                model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
                model.compile("sgd", "mse")
            model.fit(X, Y, verbose=0)

        trial(), trial()
        before, objects = settled(outer), len(gc.get_objects())
        for _ in range(TRIALS):
            trial()
        assert_back_to(before)
        gc.collect(), gc.collect()
        assert len(gc.get_objects()) - objects < TRIALS * 50
