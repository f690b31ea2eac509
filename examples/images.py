"""Trains a convnet on JPEG images in TFRecord files. Each worker decodes only its own rows.

python examples/images.py /tmp/images
collective-strategy run -n 2 examples/images.py /tmp/images
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

from collective_strategy import CollectiveStrategy

FILES, HELD_OUT = 8, 360
STORED_SIZE, SIZE = 128, 24
FEATURES = {
    "jpeg": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}


def write_records(folder: Path) -> None:
    """Stores scikit-learn's handwritten digits the way that a dataset of photographs would be."""
    folder.mkdir(parents=True, exist_ok=True)
    digits = load_digits()
    images = tf.image.resize(digits.images[..., None] * 255 / 16, [STORED_SIZE] * 2)
    order = np.random.default_rng(0).permutation(len(images))
    for number, rows in enumerate(np.array_split(order, FILES)):
        with tf.io.TFRecordWriter(str(folder / f"{number}.tfrecord")) as writer:
            for row in rows:
                example = tf.train.Example()
                jpeg = tf.io.encode_jpeg(tf.cast(images[row], tf.uint8))
                example.features.feature["jpeg"].bytes_list.value.append(jpeg.numpy())
                example.features.feature["label"].int64_list.value.append(digits.target[row])
                writer.write(example.SerializeToString())


def decode(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    example = tf.io.parse_single_example(record, FEATURES)
    image = tf.io.decode_jpeg(example["jpeg"], channels=1)
    return tf.image.resize(image, [SIZE, SIZE]) / 255, example["label"]


def augment(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    wider = tf.image.pad_to_bounding_box(image, 1, 1, SIZE + 2, SIZE + 2)
    return tf.image.random_crop(wider, [SIZE, SIZE, 1]), label


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a convnet on images in TFRecord files.")
    parser.add_argument("folder", type=Path, help="where to write the files, if they are not there")
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()

    strategy = CollectiveStrategy()
    strategy.set_seed(0)
    files = [options.folder / f"{number}.tfrecord" for number in range(FILES)]
    with strategy.chief_first():
        if not all(each.exists() for each in files):
            write_records(options.folder)

    # This is the pipeline of one device. Every worker reads the records and picks the same ones.
    images = tf.data.TFRecordDataset(list(map(str, files))).map(decode, tf.data.AUTOTUNE)
    held_out = images.take(HELD_OUT).batch(64)
    training = images.skip(HELD_OUT).shuffle(2000).map(augment).batch(64).prefetch(2)

    with strategy.scope():
        model = keras.Sequential([keras.Input((SIZE, SIZE, 1))])
        for filters in (16, 32):
            model.add(keras.layers.Conv2D(filters, 3, activation="relu"))
            model.add(keras.layers.MaxPooling2D())
        model.add(keras.layers.Flatten())
        model.add(keras.layers.Dense(10, "softmax"))
        model.compile(
            keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"]
        )

    model.fit(training, epochs=options.epochs, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(held_out, verbose=0)
    if strategy.is_chief:
        print(f"Held-out accuracy on {strategy.num_replicas_in_sync} replica(s): {accuracy:.1%}")


if __name__ == "__main__":
    main()
