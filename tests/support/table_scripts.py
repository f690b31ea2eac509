"""Programs with embedding tables, which take a strategy or None."""

import contextlib
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from keras import constraints, layers, optimizers, regularizers

ROWS, BATCH = 23, 8
_random = np.random.default_rng(0)
# Repeated ids abound, and the last batch has fewer rows than some jobs have replicas.
IDS = (_random.zipf(1.4, (2 * BATCH + 1, 5)) - 1) % ROWS
LABELS = _random.normal(size=(len(IDS), 1)).astype("float32")


def scope(strategy):
    return strategy.scope() if strategy else contextlib.nullcontext()


def table_scope(strategy):
    return strategy.embedding_scope() if strategy else contextlib.nullcontext()


@contextlib.contextmanager
def small_blocks():
    """Makes a small table take the paths of a large one."""
    from collective_strategy.keras.tables import table_updates
    from collective_strategy.sharding import variable

    with (
        mock.patch.object(variable, "BLOCK_BYTES", 160),
        mock.patch.object(table_updates, "_WINDOW_BYTES", 48),
    ):
        yield


def recommender(
    strategy, optimizer=optimizers.Adam, rows=ROWS, seed=1, is_sharded=True, **table_options
):
    keras.utils.set_random_seed(seed)
    with table_scope(strategy) if is_sharded else scope(strategy):
        table = layers.Embedding(rows, 4, "glorot_normal", **table_options)
    with scope(strategy):
        body = [table, layers.GlobalAveragePooling1D(), layers.Dense(1)]
        model = keras.Sequential([keras.Input((5,), dtype="int32"), *body])
        model.compile(optimizer(), "mse", metrics=["mae"])
    return model


def train(model, x=IDS, epochs=2, **options):
    history = model.fit(x, LABELS, BATCH, epochs, verbose=0, shuffle=False, **options).history
    return history, model.predict(x, BATCH, verbose=0), model.get_weights()


def several_tables_one_used_twice_and_built_late(strategy):
    class Towers(keras.Model):
        def __init__(self):
            super().__init__()
            with table_scope(strategy):
                self.items = layers.Embedding(ROWS, 3, mask_zero=True)
                self.tiny = layers.Embedding(2, 3)  # Some replicas have no row of it.
                self.out = layers.Dense(1)
            self.pool = layers.GlobalAveragePooling1D()

        def call(self, ids):
            history = self.pool(self.items(keras.ops.pad(ids, [[0, 0], [0, 1]], constant_values=1)))
            return self.out(history * self.items(-ids[:, 0]) + self.tiny(ids[:, 1] % 2))

    keras.utils.set_random_seed(1)
    with scope(strategy):
        model = Towers()
        model.compile(optimizers.Adam(0.05), "mse", steps_per_execution=2)
    return train(model)


def ragged_ids(strategy):
    class Bags(keras.Model):
        def __init__(self):
            super().__init__()
            with table_scope(strategy):
                self.items = layers.Embedding(ROWS, 1)

        def call(self, ids):
            return tf.reduce_sum(self.items(ids), 1)

    keras.utils.set_random_seed(1)
    with scope(strategy):
        model = Bags()
        model.compile(optimizers.Adagrad(0.1), "mse")
    ragged = tf.ragged.constant([row[: index % 5] for index, row in enumerate(IDS.tolist())])
    batches = tf.data.Dataset.from_tensor_slices((ragged, LABELS)).batch(BATCH)
    return model.fit(batches, epochs=2, verbose=0, shuffle=False).history, model.get_weights()


def regularizer_constraint_and_global_clipnorm(strategy):
    return train(
        recommender(
            strategy,
            lambda: optimizers.Adam(0.05, global_clipnorm=0.05),
            embeddings_regularizer=regularizers.L1L2(0.01, 0.1),
            embeddings_constraint=constraints.MaxNorm(0.8),
        )
    )


def averaged_weights_and_early_stopping(strategy):
    model = recommender(strategy, lambda: optimizers.SGD(0.5, use_ema=True, ema_momentum=0.5))
    stop = keras.callbacks.EarlyStopping("loss", mode="max", patience=1, restore_best_weights=True)
    return train(model, epochs=4, callbacks=[keras.callbacks.SwapEMAWeights(), stop])


def mixed_precision(strategy):
    model = recommender(strategy, lambda: optimizers.LossScaleOptimizer(optimizers.Adam(0.05)))
    # Only the last replica's gradient overflows, and all must skip that step.
    weights = np.where(np.arange(len(IDS)) == BATCH - 1, 1e36, 1)
    return train(model, sample_weight=weights)[1:]


FITS = [
    several_tables_one_used_twice_and_built_late,
    ragged_ids,
    regularizer_constraint_and_global_clipnorm,
    averaged_weights_and_early_stopping,
    mixed_precision,
]

OPTIMIZERS = {
    "sgd": lambda: optimizers.SGD(0.1, clipvalue=0.05),
    "momentum": lambda: optimizers.SGD(0.1, 0.9, nesterov=True, clipnorm=0.1),
    "adam": lambda: optimizers.Adam(0.1, amsgrad=True, clipnorm=0.1),
    "adam_global_clipnorm": lambda: optimizers.Adam(0.1, global_clipnorm=0.1),
    "adamw": lambda: optimizers.AdamW(0.1, 0.1, use_ema=True, ema_overwrite_frequency=2),
    "accumulation": lambda: optimizers.Adam(0.1, gradient_accumulation_steps=2, clipnorm=0.1),
    "adagrad": lambda: optimizers.Adagrad(0.1, clipvalue=0.05),
    "rmsprop": lambda: optimizers.RMSprop(0.1, momentum=0.5, epsilon=1e-3),
    "nadam": lambda: optimizers.Nadam(0.1),
    "ftrl": lambda: optimizers.Ftrl(0.1, l2_shrinkage_regularization_strength=0.1),
    "lion": lambda: optimizers.Lion(0.1),
    "adamax": lambda: optimizers.Adamax(0.1),
    "adadelta": lambda: optimizers.Adadelta(1.0, global_clipnorm=0.1),
}


def _as_sparse(ids):
    return tf.RaggedTensor.from_tensor(ids).to_sparse()


LOOKUPS = {
    "dense": lambda table, ids: tf.reduce_sum(tf.nn.embedding_lookup(table, ids), 1),
    "max_norm": lambda table, ids: tf.nn.embedding_lookup([table], ids[:, 0], max_norm=0.5),
    "gather": lambda table, ids: tf.gather(table, ids[:, 0]) * tf.gather(table, ids[:, 1]),
    "ragged": lambda table, ids: tf.reduce_sum(
        tf.nn.embedding_lookup(table, tf.ragged.boolean_mask(ids, ids > 0)), 1
    ),
    "sparse": lambda table, ids: tf.nn.embedding_lookup_sparse(
        table, _as_sparse(ids), None, "mean"
    ),
    "cond": lambda table, ids: tf.cond(
        tf.reduce_max(ids) >= 0, lambda: tf.gather(table, ids[:, 0]), lambda: tf.zeros([1, 3])
    ),
    "safe": lambda table, ids: tf.nn.safe_embedding_lookup_sparse(
        table, _as_sparse(ids[:, :2] - 1), default_id=3
    ),
}


def custom_loop(strategy, optimizer_name, lookup_name="dense", traced=True):
    start = np.random.default_rng(1).normal(size=(ROWS, 3)).astype("float32")
    with table_scope(strategy):
        table = tf.Variable(start)
    with scope(strategy):
        head, optimizer = tf.Variable(start[0]), OPTIMIZERS[optimizer_name]()
        optimizer.build([table, head])

    def step(ids, labels):
        with tf.GradientTape() as tape:
            scores = tf.reduce_sum(LOOKUPS[lookup_name](table, ids) * head, 1)
            loss = tf.reduce_sum(tf.square(scores - labels[:, 0])) / BATCH
        optimizer.apply(tape.gradient(loss, [table, head]), [table, head])

    strategy = strategy or tf.distribute.get_strategy()
    batches = tf.data.Dataset.from_tensor_slices((IDS[:-1], LABELS[:-1])).batch(BATCH).repeat(2)
    step = tf.function(step) if traced else step
    with small_blocks():
        for batch in strategy.experimental_distribute_dataset(batches):
            strategy.run(step, batch)
        return [each.numpy() for each in (table, head, *optimizer.variables)]
