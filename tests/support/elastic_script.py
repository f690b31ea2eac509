"""An elastic job in which one worker is lost. Each appends what it does to a file of its own.

Arguments: a folder, "loop" or "fit", the rank to lose, and the signal that it sends itself.
"""

import json
import os
import signal
import sys
import time

import keras
import numpy as np
import tensorflow as tf

import collective_strategy.horovod as hvd
import collective_strategy.horovod.keras as hvd_keras

STEPS, EPOCHS, FAULT = 10, 3, 14
X = np.random.default_rng(0).normal(size=(2 * STEPS, 3)).astype("float32")


def make_model(seed, wrap):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    model.compile(wrap(keras.optimizers.Adam(0.05)), "mse")
    return model


def main(folder, style, victim, number):
    hvd.init()
    worker = int(os.environ["COLLECTIVE_ELASTIC_WORKER"])
    # Every rank has the same rows, so the result does not depend on how many there are.
    model = make_model(worker, hvd.DistributedOptimizer)

    def note(**what):
        with open(f"{folder}/{worker}", "a") as file:
            print(json.dumps({"time": time.monotonic(), "size": hvd.size(), **what}), file=file)

    def before_step(*_, **__):
        step = int(model.optimizer.iterations)
        if step == FAULT and worker == int(victim):
            note(event="fault")
            os.kill(os.getpid(), signal.Signals[number])
        # The replacement must get its turn.
        while step == FAULT + 3 and hvd.size() < 3:
            time.sleep(0.1)
            state.check_host_updates()

    def after_step(*_, **__):
        note(event="step", step=int(model.optimizer.iterations))

    @tf.function
    def train_step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - x) ** 2)
        model.optimizer.apply(
            tape.gradient(loss, model.trainable_variables), model.trainable_variables
        )

    @hvd.elastic.run
    def loop(state):
        while state.step < STEPS * EPOCHS:
            before_step()
            train_step(tf.constant(X[state.step % STEPS * 2 :][:2]))
            state.step += 1
            state.seen.append(state.step)
            state.commit()
            after_step()
        assert state.seen == list(range(1, STEPS * EPOCHS + 1))

    @hvd_keras.elastic.run
    def fit(state):
        callbacks = [
            hvd_keras.elastic.CommitStateCallback(state),
            hvd_keras.elastic.UpdateBatchStateCallback(state),
            hvd_keras.elastic.UpdateEpochStateCallback(state),
            keras.callbacks.LambdaCallback(
                on_train_batch_begin=before_step, on_train_batch_end=after_step
            ),
        ]
        model.fit(X, X, 2, EPOCHS - state.epoch, 0, callbacks, shuffle=False)

    if style == "loop":
        variables = [*model.weights, *hvd.elastic.TensorFlowKerasState(model).optimizer.variables]
        state = hvd.elastic.TensorFlowState(variables, step=0, seen=[])
    else:
        state = hvd_keras.elastic.KerasState(model, batch=0, epoch=0)
    state.register_reset_callbacks([lambda: note(event="reset")])
    (loop if style == "loop" else fit)(state)
    note(event="end", weights=model.get_weights()[0].tolist())


if __name__ == "__main__":
    main(*sys.argv[1:])
