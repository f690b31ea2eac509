"""The tutorial's starting point: an ordinary Keras script, for one device."""

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

keras.utils.set_random_seed(0)
images, labels = load_digits(return_X_y=True)
rows = tf.data.Dataset.from_tensor_slices((images.astype("float32") / 16, labels))
train = rows.skip(300).shuffle(1500, seed=0).batch(64)
test = rows.take(300).batch(64)

model = keras.Sequential(
    [keras.Input((64,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")]
)
model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")

model.fit(train, epochs=5, shuffle=False, verbose=2)  # The dataset shuffles itself.
loss = model.evaluate(test, verbose=0)
print(f"Test loss: {loss:.4f}")
