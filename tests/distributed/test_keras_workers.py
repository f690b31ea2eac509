"""Workers that do different things around `fit` end with one model, or with a clear error."""

import threading
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized
from keras import layers
from keras.callbacks import LambdaCallback

from collective_strategy import ParityWarning
from tests.support import layouts
from tests.support.keras_scripts import X, Y, build, fit, scope
from tests.support.layouts import combinations, on_each_worker
from tests.support.parity import assert_matches_one_device
from tests.support.partitioned import Messages
from tests.support.table_scripts import IDS, LABELS, recommender

EVEN = {
    "batch_size": 6,
    "epochs": 2,
    "shuffle": False,
    "verbose": 0,
}  # So each step is traced once.


def is_chief(strategy):
    return not strategy or strategy.is_chief


def train(model, *callbacks):
    return model.fit(X[:12], Y[:12], **EVEN, callbacks=callbacks).history, model.get_weights()


def writes_on_the_chief(strategy):
    """Before `fit`, at each kind of event, from a tf.function, and between calls of a step."""
    model = build(strategy)
    first, second, *_ = model.weights
    saved = tf.train.Checkpoint(second=second.value)
    path = saved.write(layouts.scratch_folder() / "saved")
    grow = tf.function(lambda: second.assign_add(tf.ones_like(second) / 9))
    callback = LambdaCallback(
        on_epoch_begin=lambda *_: model.optimizer.learning_rate.assign(0.05),
        on_train_batch_begin=lambda *_, **__: first.assign(first * 0.9),
        on_train_batch_end=lambda *_, **__: grow(),
        on_train_end=lambda *_: first.assign(first + 1),
    )
    if is_chief(strategy):
        model.set_weights([each + 0.1 for each in model.get_weights()])
    with Messages() as messages:
        results = [train(model, *[callback] * is_chief(strategy))]
        for write in (lambda: first.assign(first / 2), lambda: saved.read(path)):
            if is_chief(strategy):
                write()
            results.append(model.train_on_batch(X[:6], Y[:6]))
    if strategy:
        assert ["' and 4 more differed" in each for each in messages] == [True] * strategy.is_chief
    return results, model.get_weights()


def a_setting_from_outside_the_scope(strategy):
    weight = tf.Variable(1.0)
    model = build(strategy, loss=lambda y, p: weight * tf.square(y - p))
    anneal = LambdaCallback(on_train_batch_end=lambda *_, **__: weight.assign(weight / 2))
    return train(model, *[anneal] * is_chief(strategy))


def adapted_on_other_rows(strategy):
    with scope(strategy):
        normalize = layers.Normalization()
        normalize.adapt(X[: 20 if is_chief(strategy) else 9])
    return train(build(strategy, lambda: [layers.Dense(4), normalize]))


def calls_in_callbacks(strategy):
    model, seen = build(strategy, metrics=["mae"]), []

    def look(*_):
        seen.append(model.get_metrics_result())
        seen.append([model.predict(X[:5], verbose=0), model.evaluate(X[:5], Y[:5], verbose=0)])

    shared = LambdaCallback(on_epoch_end=lambda *_: seen.append(model.predict(X[:3], verbose=0)))
    results = train(model, *[LambdaCallback(on_epoch_end=look)] * is_chief(strategy), shared)
    if strategy:  # Only the chief has all of it.
        seen = strategy.extended.job_ops.from_each_worker(
            keras.tree.map_structure(_listed, seen), ""
        )[0]
    return results, np.concatenate([np.ravel(each) for each in keras.tree.flatten(seen)])


def _listed(value):
    return np.asarray(value).tolist()


def late_variables(strategy):
    """LoRA, a new head and its optimizer, from outside the scope and different on each worker."""
    base = build(strategy)
    keras.utils.set_random_seed(0 if is_chief(strategy) else 1)
    base.layers[1].enable_lora(2)
    model = keras.Model(base.input, layers.Dense(2)(layers.Dropout(0.3)(base.output)))
    model.compile("adam", "mse", metrics=[keras.metrics.MeanAbsoluteError()])
    return train(model)


def summaries_on_the_chief(strategy):
    class Logged(layers.Layer):
        def call(self, x):
            if is_chief(strategy):
                tf.summary.scalar("mean", tf.reduce_mean(x), step=0)
            return x

    folder = layouts.scratch_folder()
    with tf.summary.create_file_writer(str(folder)).as_default():
        results = train(build(strategy, lambda: [Logged()]))
    events = tf.compat.v1.train.summary_iterator(str(next(folder.iterdir())))
    means = [float(tf.make_ndarray(v.tensor)) for each in events for v in each.summary.value]
    return results, strategy.extended.job_ops.from_each_worker(means, "")[0] if strategy else means


_DIFFERENCES = {
    "width": (lambda rank: {"middle": lambda: [layers.Dense(3 + rank)]}, r"\[5, ?3\].*\[5, ?4\]"),
    "activation": (
        lambda rank: {"middle": lambda: [layers.Activation(["relu", "elu"][rank])]},
        "`activation` of the layer .* is 'relu' on rank 0, but 'elu' on rank 1",
    ),
    "frozen": (
        lambda rank: {"middle": lambda: [layers.Dense(3, trainable=not rank)]},
        "`trainable` of the layer",
    ),
    "vocabulary": (
        lambda rank: {"middle": lambda: [layers.IntegerLookup(vocabulary=[1, 2][:: 1 - 2 * rank])]},
        "the vocabulary of the layer .* 1, 2, .* on rank 0, but .* 2, 1, ",
    ),
    "rate": (
        lambda rank: {"optimizer": lambda: keras.optimizers.SGD(0.1 + rank)},
        "`learning_rate` of the optimizer is 0.1 on rank 0, but 1.1 on rank 1",
    ),
    "clipping": (
        lambda rank: {"optimizer": lambda: keras.optimizers.SGD(clipnorm=rank or None)},
        "`clipnorm` of the optimizer is None on rank 0, but 1 on rank 1",
    ),
}


def own_batches(x, y):
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return tf.data.Dataset.from_tensors((x, y)).with_options(options)


class WorkersTest(parameterized.TestCase):
    @parameterized.parameters(
        ("2x2", writes_on_the_chief),
        ("2x1", a_setting_from_outside_the_scope),
        ("2x1", adapted_on_other_rows),
        ("2x2", calls_in_callbacks),
        ("2x2", late_variables),
        ("2x1", summaries_on_the_chief),
    )
    def test_rank_0s_script_is_what_all_run(self, layout, script):
        assert_matches_one_device(layout, script)

    @combinations(script=[calls_in_callbacks, late_variables, writes_on_the_chief])
    @pytest.mark.slow
    def test_on_gpus(self, script):
        assert_matches_one_device("2x2gpu", script)

    @on_each_worker(["2x1"], name=_DIFFERENCES)
    def test_a_difference_is_named(strategy, name):
        options, message = _DIFFERENCES[name]
        with pytest.raises(ValueError, match=message):
            fit(build(strategy, **options(strategy.rank)))

    @on_each_worker(["2x1"])
    def test_a_model_from_outside_the_scope_warns_that_it_trains_alone(strategy):
        with pytest.warns(ParityWarning, match=r"outside strategy.scope\(\)") as caught:
            train(build(None))
        assert [each.filename for each in caught if each.category is ParityWarning] == [__file__]
        with warnings.catch_warnings():
            warnings.simplefilter("error", ParityWarning)
            build(None).predict(X, verbose=0)

    @on_each_worker(["2x1"])
    def test_own_batches_that_cannot_be_joined_as_they_are_warn(strategy):
        with strategy.scope():
            model = keras.Sequential([keras.Input((None, 1)), layers.GlobalMaxPooling1D()])
            model.compile(loss="mse")
        x = X[:2, : 3 + strategy.rank, None]
        with pytest.warns(ParityWarning, match="padded with zeros"):
            model.evaluate(own_batches(x, Y[:2, :1]), verbose=0)

    @on_each_worker(["2x1"])
    def test_a_stop_from_another_thread_reaches_all_with_no_meeting_for_each_batch(strategy):
        model, asked = build(strategy), threading.Event()

        def batches():
            for step in range(40):
                if step == 10 and strategy.rank == 1 and not asked.is_set():
                    model.stop_training = True
                    asked.set()
                yield X[:4], Y[:4]

        model.fit(batches(), shuffle=False, verbose=0)
        steps = strategy.extended.job_ops.from_each_worker(int(model.optimizer.iterations), "")
        assert steps[0] == steps[1] < 15

    @on_each_worker(["2x1"])
    def test_one_worker_cannot_predict_with_a_sharded_table(strategy):
        model = recommender(strategy)

        def look(*_):
            with pytest.raises(ValueError, match="all must have the callback"):
                model.predict(IDS, verbose=0)

        callbacks = [LambdaCallback(on_epoch_end=look)] * strategy.is_chief
        model.fit(IDS, LABELS, verbose=0, callbacks=callbacks)
