"""The tutorial's script with a backup, and with a worker that dies on purpose."""

import os
import signal

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

from collective_strategy import CollectiveStrategy

strategy = CollectiveStrategy()

keras.utils.set_random_seed(0)
images, labels = load_digits(return_X_y=True)
rows = tf.data.Dataset.from_tensor_slices((images.astype("float32") / 16, labels))
train = rows.skip(300).shuffle(1500, seed=0).batch(64)
test = rows.take(300).batch(64)

with strategy.scope():
    model = keras.Sequential(
        [keras.Input((64,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")


class CrashOnce(keras.callbacks.Callback):
    """Kills rank 1 in the third epoch, unless the job has already been restarted."""

    def on_epoch_begin(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        if epoch == 2 and strategy.rank == 1 and os.environ["COLLECTIVE_RESTARTS"] == "0":
            os.kill(os.getpid(), signal.SIGKILL)


backup = keras.callbacks.BackupAndRestore("tutorial-backup")
model.fit(train, epochs=5, shuffle=False, verbose=2, callbacks=[backup, CrashOnce()])
loss = model.evaluate(test, verbose=0)
if strategy.is_chief:
    print(f"Test loss: {loss:.4f} on {strategy.num_replicas_in_sync} replicas")
