"""Keras scripts written for one device. Each takes a strategy or None, and returns arrays."""

import contextlib

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops, optimizers

SCRIPTS = {}
_random = np.random.default_rng(0)
X = _random.normal(size=(40, 4)).astype("float32")
Y = _random.normal(size=(40, 2)).astype("float32")
WEIGHTS = _random.uniform(0.1, 3, 40).astype("float32")
TOKENS = _random.integers(0, 5, (40, 6)) * (np.arange(6) < _random.integers(0, 7, (40, 1)))
ROWS, BATCH = 15, 7  # Uneven shares, and a last batch that leaves replicas without a row.


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def scope(strategy):
    keras.utils.set_random_seed(0)
    return strategy.scope() if strategy else contextlib.nullcontext()


def build(strategy, middle=list, optimizer=None, loss="mse", cls=keras.Model, **options):
    with scope(strategy):
        x = inputs = keras.Input((4,))
        for layer in [layers.Dense(5, "tanh"), *middle(), layers.Dense(2)]:
            x = layer(x)
        model = cls(inputs, x)
        model.compile(optimizer() if optimizer else optimizers.SGD(0.1), loss, **options)
    return model


def fit(model, *data, **options):
    """Returns the weights, each epoch's logs and each batch's."""
    data = data or (X[:ROWS], Y[:ROWS])
    if len(data) == 2:
        options.setdefault("batch_size", BATCH)
    seen = []
    spy = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: seen.append(logs))
    options = {"epochs": 2, "shuffle": False, "verbose": 0, **options}
    history = model.fit(*data, callbacks=[spy, *options.pop("callbacks", [])], **options).history
    return [model.get_weights(), history, seen]


def batches(*arrays):
    return tf.data.Dataset.from_tensor_slices(tuple(each[:ROWS] for each in arrays)).batch(BATCH)


@script
def arrays_metrics_and_validation(strategy):
    model = build(
        strategy, optimizer=lambda: "adam", metrics=["mae", keras.metrics.CosineSimilarity()]
    )
    results = fit(model, sample_weight=WEIGHTS[:ROWS], validation_data=(X[20:29], Y[20:29]))
    return results, model.evaluate(batches(X, Y), verbose=0), model.predict(X[:ROWS], BATCH, 0)


@script
def state_that_is_made_during_the_first_step(strategy):
    class Largest(keras.Metric):
        def update_state(self, y, prediction, sample_weight=None):
            if not self.variables:
                self.largest = self.add_variable((2,), keras.initializers.Constant(-9))
            rows = tf.IndexedSlices(prediction[:, 0], tf.cast(y[:, 0] > 0, "int32"))
            self.largest.value.scatter_max(rows)

        def result(self):
            return ops.sum(self.largest)

        def reset_state(self):
            pass

    with scope(strategy):
        model = keras.Sequential([layers.Dense(2, "sigmoid")])
        model.compile("sgd", "mse", metrics=["mae", "TruePositives", Largest()])
    results = fit(model, X[:14], (Y[:14] > 0).astype("float32"))
    for variable in model.weights if strategy else ():
        assert len({each.numpy().tobytes() for each in variable.value.values}) == 1
    return results, [each.numpy() for each in model.metrics_variables]


@script
def draws_start_again_with_a_seed(strategy):
    model = build(strategy, lambda: [layers.Lambda(lambda x: tf.nn.dropout(x, 0.5), (5,))])
    results = []
    for _ in range(2):
        tf.random.set_seed(1)
        results += [model.predict(X[:14], BATCH, 0), model.predict(X[:14], BATCH, 0)]
    return results


@script
def a_step_that_loops_over_a_dataset(strategy):
    class InPieces(keras.Model):
        @tf.function
        def train_step(self, data):
            for x, y in tf.data.Dataset.from_tensor_slices(data).batch(4):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(tf.square(self(x) - y))
                self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
            return {"error": tf.reduce_mean(tf.abs(self(data[0]) - data[1]))}

    return fit(build(strategy, cls=InPieces), X[:14], Y[:14])


@script
def generator_and_unbuilt_model(strategy):
    with scope(strategy):
        model = keras.Sequential([layers.Dense(3, "tanh"), layers.Dense(2)])
        model.compile("rmsprop", "mse")
    return fit(model, ((X[i : i + 5], Y[i : i + 5]) for i in range(0, 36, 5)), epochs=1)


@script
def py_dataset_and_steps_per_execution(strategy):
    class Pages(keras.utils.PyDataset):
        def __len__(self):
            return 3

        def __getitem__(self, page):
            return X[:ROWS][page * BATCH :][:BATCH], Y[:ROWS][page * BATCH :][:BATCH]

    return fit(build(strategy, steps_per_execution=2), Pages())


@script
def ragged_sparse_and_string_features(strategy):
    class Mixed(keras.Model):
        def __init__(self):
            super().__init__()
            self.table, self.head = layers.Embedding(5, 3), layers.Dense(2)

        def call(self, x):
            words = tf.reduce_sum(tf.gather(self.table.embeddings, x["ragged"]), 1)
            length = tf.cast(tf.strings.length(x["text"]), "float32")[:, None]
            dense = tf.reshape(tf.sparse.to_dense(x["sparse"]), [-1, 4])
            return self.head(tf.concat([words, dense, length], 1))

    features = {
        "ragged": tf.RaggedTensor.from_tensor(TOKENS[:ROWS], padding=0),
        "sparse": tf.sparse.from_dense(np.maximum(X[:ROWS], 0)),
        "text": ["a" * (row % 3) for row in range(ROWS)],
    }
    with scope(strategy):
        model = Mixed()
        model.table.build()
        model.compile(optimizers.SGD(0.05), "mse")
    data = tf.data.Dataset.from_tensor_slices((features, Y[:ROWS])).batch(BATCH)
    return fit(model, data), model.predict(data, verbose=0)


@script
def masks_and_sparse_gradients(strategy):
    with scope(strategy):
        model = keras.Sequential(
            [
                keras.Input((6,), dtype="int32"),
                layers.Embedding(5, 3, mask_zero=True),
                layers.Dense(5, "softmax"),
            ]
        )
        model.compile(optimizers.Adam(0.01, epsilon=1e-3), "sparse_categorical_crossentropy")
    return fit(
        model,
        TOKENS[:ROWS],
        TOKENS[ROWS : 2 * ROWS],
        sample_weight=WEIGHTS[:ROWS, None] * np.ones(6),
    )


class Penalties(layers.Layer):
    def call(self, x):
        self.add_loss(ops.mean(x * x))
        self.add_loss(0.01 * ops.sum(ops.abs(x)) - 0.1 * ops.mean(x))
        self.add_loss(ops.sum(x**4) / ops.cast(ops.shape(x)[0], "float32"))
        self.add_loss(0.02 * ops.sum(x, axis=1))
        self.add_loss(ops.sum(ops.mean(x, axis=0)))
        return x


def _penalised():
    return [Penalties(), layers.Dense(3, kernel_regularizer="l2", activity_regularizer="l1")]


@script
def added_losses(strategy):
    return fit(build(strategy, _penalised))


@script
def added_losses_eagerly(strategy):
    return fit(build(strategy, _penalised, run_eagerly=True), epochs=1)


@script
def losses_that_reduce_themselves(strategy):
    def loss(y, guess):
        return ops.mean(ops.square(y - guess)) + 0.1 * ops.sum(ops.abs(y - guess))

    return fit(build(strategy, loss=loss))


@script
def two_outputs(strategy):
    with scope(strategy):
        inputs = keras.Input((4,))
        model = keras.Model(inputs, {name: layers.Dense(2, name=name)(inputs) for name in "ab"})
        model.compile("sgd", {"a": "mse", "b": "mae"}, loss_weights={"a": 1.0, "b": 0.5})
    targets = {"a": Y[:14], "b": -Y[:14]}
    return fit(model, X[:14], targets), model.predict_on_batch(X[:3])


@script
def synchronized_batch_normalization(strategy):
    model = build(strategy, lambda: [layers.BatchNormalization(synchronized=True)])
    return fit(model, X[:17], Y[:17])


@script
def moving_statistics(strategy):
    model = build(
        strategy, lambda: [layers.BatchNormalization(momentum=0.5)], lambda: optimizers.SGD(0.0)
    )
    return fit(model)[0]


@script
def accumulation_ema_and_constraints(strategy):
    def optimizer():
        rate = optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
        return optimizers.SGD(
            rate,
            0.9,
            clipnorm=0.5,
            gradient_accumulation_steps=2,
            use_ema=True,
            ema_overwrite_frequency=2,
        )

    return fit(build(strategy, lambda: [layers.Dense(3, kernel_constraint="non_neg")], optimizer))


@script
def an_overflow_on_one_replica(strategy):
    model = build(
        strategy,
        optimizer=lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.1, clipvalue=0.2)),
    )
    weights = fit(model, sample_weight=np.where(np.arange(ROWS) == 6, 1e36, 1))[0]
    return weights, model.optimizer.dynamic_scale.numpy()


class OwnStep(keras.Model):
    """Mixes Keras's loss, a plain mean and TensorFlow's helper, and keeps its own logs."""

    def __init__(self, *args):
        super().__init__(*args)
        self.spread = keras.metrics.Mean(name="tracked")

    @tf.function
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            guess = self(x, training=True)
            spread = ops.mean(guess * guess)
            helped = tf.nn.compute_average_loss(ops.abs(guess[:, 0]), global_batch_size=BATCH)
            loss = ops.sqrt(self.compute_loss(y=y, y_pred=guess)) + spread + helped
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.spread.update_state(spread)
        return {"total": loss, "spread": self.spread.result()}


@script
def custom_train_step(strategy):
    return fit(build(strategy, cls=OwnStep))


@script
def on_batch_calls_and_a_second_compile(strategy):
    model = build(strategy)
    first = [model.train_on_batch(X[:n], Y[:n], WEIGHTS[:n]) for n in (5, 1)]
    model.compile(
        optimizers.Adam(0.01, epsilon=1e-3), "mae", metrics=[keras.metrics.RootMeanSquaredError()]
    )
    return first, fit(model), model.test_on_batch(X[:5], Y[:5]), model.predict_on_batch(X[:1])


@script
def custom_loop(strategy):
    model = build(strategy, optimizer=lambda: optimizers.SGD(0.1, global_clipnorm=0.3))
    strategy = strategy or tf.distribute.get_strategy()

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(
                keras.losses.mean_squared_error(y, model(x)), None, BATCH
            )
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    run = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(step, batch), None))
    return [
        run(batch).numpy() for batch in strategy.experimental_distribute_dataset(batches(X, Y))
    ], model.get_weights()


@script
def ragged_predictions(strategy):
    class Positive(keras.Model):
        def call(self, x):
            return tf.ragged.boolean_mask(x, x > 0), tf.sparse.from_dense(tf.nn.relu(x))

    with scope(strategy):
        model = Positive()
    ragged, sparse = model.predict(X[:ROWS], BATCH, 0)
    return ragged.to_tensor().numpy(), tf.sparse.to_dense(sparse).numpy()


@script
def transformer(strategy):
    from examples import transformer

    model = transformer.train(strategy or tf.distribute.get_strategy(), lines=97, epochs=2)
    return model.get_weights(), model.history.history


def a_tensor_stored_on_the_model(strategy):
    class Remembering(keras.Model):
        def call(self, x):
            self.guess = super().call(x)
            return self.guess

        def compute_loss(self, *args, **kwargs):
            return super().compute_loss(*args, **kwargs) + ops.mean(self.guess**2)

    return fit(build(strategy, cls=Remembering))


def random_case(strategy, seed):
    choose = np.random.default_rng(seed).choice
    rows, batch = choose(range(1, 25)), choose(range(1, 10))
    reduction = ["sum_over_batch_size", "sum", "mean", "mean_with_sample_weight"][seed % 4]
    kind = getattr(optimizers, choose(["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Nadam"]))
    feature = choose(
        [{}, {"clipnorm": 0.3}, {"clipvalue": 0.05}, {"gradient_accumulation_steps": 2}]
    )
    model = build(
        strategy,
        optimizer=lambda: kind(0.01, **feature),
        loss=keras.losses.Huber(reduction=reduction),
    )
    weights = WEIGHTS[:rows] if seed % 3 else None
    return fit(model, X[:rows], Y[:rows], batch_size=int(batch), sample_weight=weights, epochs=1)


def shard(rank, size, rows=24):
    """Returns one rank's rows, as a Horovod script divides its data."""
    return X[:rows][rank::size], Y[:rows][rank::size]
