"""Times `fit` where decoding JPEG images of ImageNet's size takes most of a step."""

import io
import tempfile
import time

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

IMAGES, BATCH, EPOCHS = 2048, 64, 4
STORED, SIZE = (375, 500), (224, 224)


def make_jpegs() -> list[bytes]:
    """Returns images of smooth noise, which take about as many bytes as photographs do."""
    chance = np.random.default_rng(0)
    small = chance.integers(0, 256, (32, STORED[0] // 4, STORED[1] // 4, 3), np.uint8)
    images = tf.cast(tf.image.resize(small, STORED), tf.uint8)
    return [tf.io.encode_jpeg(each, quality=90).numpy() for each in images] * (IMAGES // 32)


def decode(jpeg: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    image = tf.image.resize(tf.io.decode_jpeg(jpeg, channels=3), SIZE)
    return tf.image.random_flip_left_right(image), tf.strings.length(jpeg) % 10


def decode_and_augment(jpeg: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    image, label = decode(jpeg)
    image = tf.image.random_saturation(tf.image.random_brightness(image, 32), 0.6, 1.4)
    return tf.image.per_image_standardization(tf.image.random_contrast(image, 0.6, 1.4)), label


class Pages(keras.utils.PyDataset):
    def __init__(self, jpegs: list[bytes]) -> None:
        super().__init__()
        self._jpegs = jpegs

    def __len__(self) -> int:
        return IMAGES // BATCH

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        jpegs = self._jpegs[index * BATCH :][:BATCH]
        images = [Image.open(io.BytesIO(each)).resize(SIZE) for each in jpegs]
        return np.stack(images), np.array([len(each) % 10 for each in jpegs])


def time_images(strategy: tf.distribute.Strategy) -> dict[str, float]:
    """Returns the seconds of a step in the fastest epoch, for each way to load the images.

    It leaves out the time between epochs, in which TensorFlow alone can idle for seconds.
    """

    def seconds_a_step(data: tf.data.Dataset | Pages) -> float:
        with strategy.scope():
            layers = [keras.layers.Conv2D(8, 4, strides=16), keras.layers.GlobalAveragePooling2D()]
            model = keras.Sequential([keras.Input((*SIZE, 3)), *layers, keras.layers.Dense(10)])
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            model.compile(keras.optimizers.SGD(1e-6), loss, jit_compile=False)
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
        )
        model.fit(data, epochs=EPOCHS, shuffle=False, verbose=0, callbacks=[clock])
        return float(np.diff(np.reshape(ends, (EPOCHS, -1))[1:]).mean(axis=1).min())

    jpegs = make_jpegs()
    with tempfile.NamedTemporaryFile() as file:
        with tf.io.TFRecordWriter(file.name) as writer:
            for each in jpegs:
                writer.write(each)
        records = tf.data.TFRecordDataset(file.name).shuffle(256)
        data = {
            name: records.map(load, tf.data.AUTOTUNE).batch(BATCH).prefetch(1)
            for name, load in (("decoded", decode), ("augmented", decode_and_augment))
        } | {"PyDataset": Pages(jpegs)}
        return {name: seconds_a_step(each) for name, each in data.items()}
