"""Times `fit` on a small transformer and a convnet."""

import time

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from model_sizes import (
    BLOCKS,
    CHANNELS,
    CLASSES,
    EPOCHS,
    HEADS,
    HIDDEN,
    LENGTH,
    ROWS_A_WORKER,
    SIDE,
    STEPS,
    WIDTH,
    WORDS,
)


def transformer() -> keras.Model:
    words = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(WORDS, WIDTH)(words)
    for _ in range(BLOCKS):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "relu")(x)))
    return keras.Model(words, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))


def convnet() -> keras.Model:
    x = images = keras.Input((SIDE, SIDE, 3))
    for channels in CHANNELS:
        x = layers.MaxPooling2D()(layers.Conv2D(channels, 3, padding="same", activation="relu")(x))
    x = layers.Dense(HIDDEN, "relu")(layers.Flatten()(x))
    return keras.Model(images, layers.Dense(CLASSES)(x))


def time_models(strategy: tf.distribute.Strategy) -> dict[str, float]:
    """Returns each model's seconds a step, and under "NAME bytes" the size of its weights."""
    found, random = {}, np.random.default_rng(0)
    for name, make in (("transformer", transformer), ("convnet", convnet)):
        with strategy.scope():
            model = make()
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            model.compile("adam", loss, jit_compile=False)
        batch = ROWS_A_WORKER[name] * strategy.num_replicas_in_sync
        shape = STEPS * batch, *model.input_shape[1:]
        x = random.integers(0, WORDS, shape) if name == "transformer" else random.random(shape, "f")
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_, ends=ends: ends.append(time.perf_counter())
        )
        labels = random.integers(0, CLASSES, len(x))
        model.fit(x, labels, batch, EPOCHS, verbose=0, callbacks=[clock])
        found[name] = float(np.diff(ends).min()) / STEPS
        found[f"{name} bytes"] = 4 * model.count_params()
    return found
