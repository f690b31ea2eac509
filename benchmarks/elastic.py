"""Times what being elastic costs a healthy job, which is less than this machine's own unrest.

So each worker has a plain strategy and an elastic one, whose calls of `fit` take turns.
"""

import os
import statistics
import time

import keras
import numpy as np
import tensorflow as tf

from collective_strategy import CollectiveStrategy

# The width of the layers, the steps in an epoch, and how many turns each strategy has.
_CASES = {"small": (128, 100, 15), "large": (1024, 8, 12)}
_ROWS_A_WORKER, _EPOCHS = 64, 5


def time_elastic(plain: tf.distribute.Strategy) -> dict[str, float]:
    """Returns each case's seconds a step, and under "NAME elastic" those of the other strategy."""
    os.environ["COLLECTIVE_MIN_WORKERS"] = "1"
    strategies, found = (plain, CollectiveStrategy()), {}
    for name, (width, steps, turns) in _CASES.items():
        models = [_model(each, width) for each in strategies]
        times = [[_seconds_a_step(each, steps) for each in models] for _ in range(turns)]
        found[name] = statistics.median(own for own, _ in times)
        found[f"{name} elastic"] = found[name] * statistics.median(b / a for a, b in times)
    return found


def _model(strategy: tf.distribute.Strategy, width: int) -> keras.Model:
    with strategy.scope():
        hidden = [keras.layers.Dense(width, "tanh") for _ in range(3)]
        head = [keras.layers.Dropout(0.1), keras.layers.Dense(10, "softmax")]
        model = keras.Sequential([keras.Input((256,)), *hidden, *head])
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def _seconds_a_step(model: keras.Model, steps: int) -> float:
    batch, ends = _ROWS_A_WORKER * model.distribute_strategy.num_replicas_in_sync, list[float]()
    random = np.random.default_rng(0)
    x, y = random.random((steps * batch, 256), "float32"), random.integers(0, 10, steps * batch)
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(x, y, batch, _EPOCHS, verbose=0, callbacks=[clock])
    return float(np.diff(ends).min()) / steps
