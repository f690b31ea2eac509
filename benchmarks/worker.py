"""A worker of compare.py for the implementations that run in TensorFlow."""

import functools
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from timing import Call, median_times, place_in_job, report, time_sums

Strategy = tf.distribute.Strategy
Times = dict[str, float]


def collective_strategy(shard_optimizer: bool = False) -> Strategy:
    from collective_strategy import CollectiveStrategy  # Horovod's environment does not have it.

    return CollectiveStrategy(shard_optimizer=shard_optimizer)


STRATEGIES = {
    "collective": collective_strategy,
    "sharded": functools.partial(collective_strategy, shard_optimizer=True),
    "one": collective_strategy,  # One worker, on one core.
    "mwms": tf.distribute.MultiWorkerMirroredStrategy,
    "alone": tf.distribute.get_strategy,  # The ceiling: all workers compute, and never talk.
}
HOROVODS = {"collective-hvd": "collective_strategy.horovod", "horovod": "horovod.tensorflow"}
MODELS = {"wide": (1024, 6), "deep": (128, 80), "sparse": (64, 1, 200_000)}
hvd: Any = None
rank = 0


def summed(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    if not tf.distribute.has_strategy():
        return tensors
    return tf.distribute.get_replica_context().all_reduce("SUM", tensors)


def as_call(strategy: Strategy, step: Callable[[], tf.Tensor]) -> Call:
    run = tf.function(lambda: strategy.run(step))
    return lambda: run().numpy()


def sum_chain(strategy: Strategy, elements: int, length: int) -> Call:
    """Each sum feeds the next, so that the cost of entering the function is spread over many."""
    data = tf.ones([elements])

    def step() -> tf.Tensor:
        tensors = [tf.identity(data)]
        for _ in range(length):
            tensors = summed(tensors)
        return tensors[0][0]

    return as_call(strategy, step)


def training_step(
    strategy: Strategy, width: int, depth: int, rows: int = 0, sharded: bool = False
) -> Call:
    """A step of SGD on `depth` dense layers, with an embedding table in front if it has rows."""

    def variable(*shape: int) -> tf.Variable:
        return tf.Variable(lambda: tf.random.normal(shape, stddev=0.02))

    with strategy.scope():
        weights = [variable(*shape) for shape in [[width, width], [width]] * depth]
    with strategy.embedding_scope() if sharded else strategy.scope():
        weights += [variable(rows, width)] if rows else []
    dense_input = tf.ones([64, width])
    ids = tf.constant(np.random.default_rng(rank).zipf(1.2, (256, 32)) % (rows or 1))

    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            x = tf.reduce_sum(tf.gather(weights[-1], ids), 1) if rows else dense_input
            for layer in range(depth):
                x = tf.tanh(x @ weights[2 * layer] + weights[2 * layer + 1])
            loss = tf.reduce_mean(x * x)
        gradients = (hvd.DistributedGradientTape(tape) if hvd else tape).gradient(loss, weights)
        if sharded:
            weights[-1].scatter_sub(tf.math.scalar_mul(1e-3, gradients.pop()))
        for index, gradient in enumerate(summed(gradients)):
            [own] = strategy.experimental_local_results(weights[index])
            if isinstance(gradient, tf.IndexedSlices):
                own.scatter_sub(tf.math.scalar_mul(1e-3, gradient))
            else:
                tf.raw_ops.ResourceApplyGradientDescent(var=own.handle, alpha=1e-3, delta=gradient)
        return loss

    return as_call(strategy, step)


def time_all_reduce(strategy: Strategy) -> Times:
    return time_sums(functools.partial(sum_chain, strategy))


def time_training(strategy: Strategy, repeats: int = 31) -> Times:
    return {
        name: median_times({name: training_step(strategy, *model)}, repeats)[name]
        for name, model in MODELS.items()
    }


def time_table(strategy: Strategy) -> Times:
    sharded = hasattr(strategy, "embedding_scope")
    width, depth, rows = MODELS["sparse"]
    sizes = [rows, 10 * rows] if sharded else [rows]
    steps = {f"{n:,} rows": training_step(strategy, width, depth, n, sharded) for n in sizes}
    return median_times(steps, 61)


def time_fit(strategy: Strategy) -> Times:
    """The fastest epoch, because TensorFlow alone can stall for seconds between two."""
    import keras

    def seconds_a_step(width: int, epochs: int) -> float:
        steps, batch = 100, 64 * strategy.num_replicas_in_sync
        x, y = np.ones((steps * batch, 256), "float32"), np.zeros(steps * batch, "int32")
        with strategy.scope():
            hidden = [keras.layers.Dense(width, "tanh") for _ in range(3)]
            output = keras.layers.Dense(10, "softmax")
            model = keras.Sequential([keras.Input((256,)), *hidden, output])
            model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: ends.append(time.perf_counter())
        )
        model.fit(x, y, batch_size=batch, epochs=epochs, verbose=0, callbacks=[clock])
        return float(np.diff(ends).min()) / steps

    return {"small": seconds_a_step(128, 8), "large": seconds_a_step(1024, 4)}


def time_start(strategy: Strategy) -> Times:
    """From no model to the end of its first step."""
    import keras

    class Offsets(keras.layers.Layer):
        def __init__(self, count: int) -> None:
            super().__init__()
            self.offsets = [self.add_weight((4,)) for _ in range(count)]

        def call(self, x: tf.Tensor) -> tf.Tensor:
            for offset in self.offsets:
                x = tf.tanh(x + offset)
            return x

    def offsets(count: int) -> keras.Model:
        return keras.Sequential([keras.Input((4,)), Offsets(count)])

    def seconds(make_model: Callable[[], keras.Model]) -> float:
        start = time.perf_counter()
        with strategy.scope():
            model = make_model()
            model.compile("sgd", "mse")
        x, y = (
            np.ones((8, *shape[1:]), "float32") for shape in (model.input_shape, model.output_shape)
        )
        model.fit(x, y, verbose=0)
        return time.perf_counter() - start

    seconds(lambda: offsets(2))
    return {
        "500 variables": seconds(lambda: offsets(500)),
        "2,000 variables": seconds(lambda: offsets(2000)),
        "ResNet-50": seconds(
            lambda: keras.applications.ResNet50(weights=None, input_shape=(64, 64, 3))
        ),
    }


def time_images(strategy: Strategy) -> Times:
    import images  # It needs Keras 3.

    return images.time_images(strategy)


def time_models(strategy: Strategy) -> Times:
    import keras_models  # It needs Keras 3.

    return keras_models.time_models(strategy)


def time_elastic(strategy: Strategy) -> Times:
    import elastic

    return elastic.time_elastic(strategy)


TASKS: dict[str, Callable[[Strategy], Times]] = {
    "all_reduce": time_all_reduce,
    "train": time_training,
    "train_briefly": functools.partial(time_training, repeats=5),
    "table": time_table,
    "fit": time_fit,
    "start": time_start,
    "images": time_images,
    "models": time_models,
    "elastic": time_elastic,
}


def main(implementation: str, task: str) -> None:
    global hvd, rank
    tf.config.threading.set_intra_op_parallelism_threads(1)
    if implementation in HOROVODS:
        hvd = importlib.import_module(HOROVODS[implementation])
        hvd.init()
    rank = hvd.rank() if hvd else place_in_job()[0]
    report(rank, TASKS[task](STRATEGIES["alone" if hvd else implementation]()))


if __name__ == "__main__":
    main(*sys.argv[1:])
