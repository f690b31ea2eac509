"""Programs written for one device, that an elastic job must finish with that device's results.

Each takes a strategy or None, and a folder that its workers share.
"""

import os
import signal

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tests.support.keras_scripts import X, Y, build, scope

STEPS, BATCH, ROWS = 6, 7, 37  # The last batch has fewer rows than three workers.
EPOCHS = 4


def shuffled():
    return tf.data.Dataset.from_tensor_slices((X[:ROWS], Y[:ROWS])).shuffle(ROWS, seed=1)


def noisy():
    return [layers.Dropout(0.3), layers.Lambda(lambda x: tf.nn.dropout(x, 0.1, seed=3), (5,))]


class Recorder(keras.callbacks.Callback):
    """Notes the events that it sees, and lowers the learning rate at each step."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def on_train_batch_end(self, batch, logs=None):
        self.seen.append((batch, logs["loss"]))
        self.model.optimizer.learning_rate.assign(self.model.optimizer.learning_rate * 0.999)

    def on_epoch_end(self, epoch, logs=None):
        self.seen.append((-epoch, logs["loss"]))


def outcome(model, history, **more):
    return {"weights": model.get_weights(), "history": history.history, **more}


def everyday(strategy, folder, epochs=EPOCHS):
    model = build(strategy, noisy, lambda: keras.optimizers.Adam(0.003), metrics=["mae"])
    schedule = keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.99)
    history = model.fit(
        shuffled().map(lambda x, y: (x * 2, y)).batch(BATCH),
        epochs=epochs,
        validation_data=(X[:10], Y[:10]),
        callbacks=[schedule],
        verbose=0,
    )
    return outcome(model, history)


def called_between_fits(strategy, folder, layer, is_traced):
    x = np.abs(X[:ROWS, :1]).astype("int32")
    with scope(strategy):
        first = layers.Dense(2) if layer == "Dense" else layers.Embedding(9, 2)
        model = keras.Sequential([keras.Input((1,)), first, layers.Flatten()])
        model.compile("sgd", "mse")
    call = tf.function(model) if is_traced else model
    call(x)  # The trace is made while the weights are still the job's.
    model.fit(x, Y[:ROWS], BATCH, verbose=0)
    call(x)
    return outcome(model, model.fit(x, Y[:ROWS], BATCH, 2, verbose=0))


def with_callbacks(strategy, folder):
    """It is built by its first step, and one callback predicts."""
    with scope(strategy):
        model = keras.Sequential([layers.Dense(5), layers.GaussianNoise(0.1), layers.Dense(2)])
        model.compile(keras.optimizers.AdamW(0.01, gradient_accumulation_steps=2), "mse")
    recorder = Recorder()
    predictions = Recorder()
    predictions.on_train_batch_end = lambda *_, **__: None
    predictions.on_epoch_end = lambda *_: predictions.seen.append(model.predict(X[:9], 4, 0))
    best = keras.callbacks.EarlyStopping("loss", 1e9, 99, mode="min", restore_best_weights=True)
    last = keras.callbacks.LambdaCallback(on_train_end=lambda _: kept.extend(model.get_weights()))
    kept, callbacks = [], [recorder, predictions, last, best]
    history = model.fit(X[:ROWS], Y[:ROWS], BATCH, EPOCHS, 0, callbacks, shuffle=False)
    return outcome(model, history, seen=recorder.seen, predicted=predictions.seen, last=kept)


class Batches(keras.utils.PyDataset):
    def __init__(self, **pool):
        super().__init__(**pool)
        self.order, self.draws = np.arange(ROWS), np.random.default_rng(0)

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        rows = self.order[index * BATCH :][:BATCH]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        self.draws.shuffle(self.order)


def endless():
    draws = np.random.default_rng(0)
    while True:
        rows = draws.integers(0, ROWS, BATCH)
        yield X[rows], Y[rows]


def augmented():
    noise = layers.GaussianNoise(0.3, seed=1)
    return shuffled().batch(BATCH).map(lambda x, y: (noise(x, training=True), y))


INPUTS = {
    "generator": lambda: (endless(), {"steps_per_epoch": STEPS}),
    "py_dataset": lambda: (Batches(), {"shuffle": False}),
    "repeated": lambda: (shuffled().repeat().batch(BATCH), {"steps_per_epoch": STEPS}),
    "unknown_length": lambda: (shuffled().filter(lambda *_: True).batch(BATCH), {}),
    "cached": lambda: (shuffled().cache().batch(BATCH), {}),
    "augmented": lambda: (augmented(), {}),
}


def of_input(strategy, folder, name, **compiled):
    model = build(strategy, lambda: [layers.Dropout(0.3)], **compiled)
    data, options = INPUTS[name]()
    return outcome(model, model.fit(data, epochs=EPOCHS, verbose=0, **options))


class Adversaries(keras.Model):
    """Its step updates one half before it reduces the gradients of the other."""

    def __init__(self, between=None):
        super().__init__()
        self._between = between
        self.halves = [layers.Dense(3, "tanh"), layers.Dense(2)]
        self.updaters = [keras.optimizers.Adam(0.05), keras.optimizers.Adam(0.02)]

    def call(self, x):
        return self.halves[1](self.halves[0](x))

    def train_step(self, data):
        for optimizer, half in zip(self.updaters, self.halves, strict=True):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self(data[0]) - data[1]) ** 2)
            optimizer.apply(tape.gradient(loss, half.weights), half.weights)
            if self._between and half is self.halves[0]:
                tf.numpy_function(self._between, [optimizer.iterations, half.kernel], [])
        return {"loss": loss}


def two_updates(strategy, folder, last_step_of_rank_1=None):
    def between(step, _):
        if step == last_step_of_rank_1 and strategy and strategy.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    with scope(strategy):
        model = Adversaries(last_step_of_rank_1 and between)
        model(X)
        model.compile()
    return outcome(model, model.fit(shuffled().batch(BATCH), epochs=EPOCHS, verbose=0))


def two_phases(strategy, folder):
    """The batch is sized by the job, and the second `fit` goes on from the first one's results."""
    batch = 7 if strategy is None else strategy.num_replicas_in_sync + 4
    rate = strategy.broadcast_object(0.05 if strategy.is_chief else None) if strategy else 0.05
    model = build(strategy, lambda: [layers.Dropout(0.3)])
    first = model.fit(X[:14], Y[:14], batch, 1, 0, shuffle=False)
    before = model.evaluate(X, Y, verbose=0), model.predict(X[:9], verbose=0)
    model.layers[1].trainable = False
    model.compile(keras.optimizers.Adam(rate), "mse")
    done = 2 if strategy and strategy.extended.is_newcomer else 0  # As if from a list of files.
    history = model.fit(shuffled().batch(batch), None, None, EPOCHS + done, 0, initial_epoch=done)
    after = model.evaluate(X, Y, verbose=0), model.predict(X[:9], verbose=0)
    return outcome(model, history, first=first.history, before=before, after=after)


def own_loop(strategy, folder):
    model = build(strategy, noisy)
    with scope(strategy):
        optimizer, mean = keras.optimizers.Adam(0.01), keras.metrics.Mean()

    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(batch[0], training=True) - batch[1]) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        mean.update_state(loss)
        return loss

    traced, dataset = tf.function(step, reduce_retracing=True), shuffled().batch(BATCH)
    for data in (dataset.take(2), dataset.repeat(EPOCHS)):
        steps = strategy.run_steps(step, data) if strategy else enumerate(map(traced, data))
        for number, loss in steps:  # noqa: B007
            optimizer.learning_rate.assign(0.01 / (1 + number))
        last = number, loss.numpy()
    return {"weights": model.get_weights(), "last": last, "mean": mean.result().numpy()}


def with_shards(strategy, folder, has_table, backup=True):
    with strategy.embedding_scope() if strategy and has_table else scope(strategy):
        table = layers.Embedding(11, 4, keras.initializers.RandomNormal(seed=1))
    with scope(strategy):
        parts = [table, layers.Flatten(), layers.Dropout(0.3), layers.Dense(2)]
        model = keras.Sequential([keras.Input((4,), dtype="int32"), *parts])
        model.compile(keras.optimizers.Adam(0.01), "mse")
    data = shuffled().map(lambda x, y: (tf.cast(abs(x) * 3, "int32"), y)).batch(BATCH)
    callbacks = [keras.callbacks.BackupAndRestore(folder / "backup")] if strategy and backup else []
    history = model.fit(data, epochs=EPOCHS, verbose=0, callbacks=callbacks)
    return {"weights": model.get_weights(), "history": history.history}


def with_a_constant_from_training(strategy, folder):
    model = build(strategy)
    model.fit(X[:14], Y[:14], BATCH, 1, 0, shuffle=False)
    scale = float(model.get_weights()[0].sum())
    model.compile("sgd", "mse", loss_weights=round(abs(scale), 2))
    return outcome(model, model.fit(shuffled().batch(BATCH), epochs=EPOCHS, verbose=0))


def predicting(strategy, folder):
    model = build(strategy)
    losses = [model.train_on_batch(X[:BATCH], Y[:BATCH]) for _ in range(2)]
    return losses, model.predict(X, BATCH, 0), model.evaluate(X, Y, BATCH, 0)


def with_files(strategy, folder):
    model = build(strategy, lambda: [layers.Dropout(0.3)])
    callbacks = [
        keras.callbacks.CSVLogger(folder / "log.csv"),
        keras.callbacks.ModelCheckpoint(folder / "{epoch}.weights.h5", save_weights_only=True),
        keras.callbacks.BackupAndRestore(folder / "backup"),
        keras.callbacks.TensorBoard(folder / "board", write_graph=False),
    ]
    history = model.fit(shuffled().batch(BATCH), epochs=EPOCHS, verbose=2, callbacks=callbacks)
    return outcome(model, history)
