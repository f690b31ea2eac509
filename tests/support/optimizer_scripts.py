"""Trains one model with many optimizers, in `fit` and in loops, with or without a strategy."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops, optimizers

from collective_strategy import CollectiveStrategy
from tests.support.keras_scripts import scope

_random = np.random.default_rng(0)
IDS = _random.integers(0, 7, (36, 4))
TARGETS = _random.normal(size=(36, 2)).astype("float32")
BATCH = 6


class Centred(optimizers.Optimizer):
    """A user's own: a slot with no reference that starts at random, and a mean over one axis."""

    def build(self, variables):
        super().build(variables)
        start = keras.initializers.RandomUniform(-0.1, 0.1, seed=3)
        self.traces = [self.add_variable(each.shape, start) for each in variables]

    def update_step(self, gradient, variable, learning_rate):
        gradient, trace = tf.convert_to_tensor(gradient), self.trace_of(variable)
        if len(variable.shape) > 1:
            gradient -= ops.mean(gradient, 0, keepdims=True)
        self.assign(trace, 0.5 * trace + gradient)
        self.assign_sub(variable, learning_rate * trace / (1 + ops.max(ops.abs(trace))))

    def trace_of(self, variable):
        return self.traces[self._get_variable_index(variable)]


class Looping(Centred):
    """Has a branch and a loop in its rule, and gathers rows of its slot."""

    def update_step(self, gradient, variable, learning_rate):
        trace = self.trace_of(variable)
        if isinstance(gradient, tf.IndexedSlices):
            self.assign_add(trace, gradient)
            rows = tf.gather(trace.value, gradient.indices) * learning_rate
            return self.assign_sub(variable, tf.IndexedSlices(rows, gradient.indices))
        tf.cond(
            self.iterations % 2 == 0,
            lambda: self.assign_add(trace, gradient),
            lambda: self.assign(trace, trace * 0.5),
        )
        shrink = lambda count, x: (count + 1, tf.tanh(x))  # noqa: E731
        _, step = tf.while_loop(lambda count, _: count < 2, shrink, (0, trace + 0))
        return self.assign_sub(variable, learning_rate * step)


class Wrapping(optimizers.Adam):
    """Uses a slot outside Keras's `apply`, as Lookahead does."""

    def build(self, variables):
        super().build(variables)
        self.slow = self.add_optimizer_variables(variables, "slow")

    def apply(self, grads, trainable_variables=None):
        super().apply(grads, trainable_variables)
        for weight, slow in zip(trainable_variables, self.slow, strict=True):
            slow.assign(0.5 * (slow + weight))
            weight.assign(0.9 * weight + 0.1 * slow)


class RawKernel(Centred):
    """Gives its slot's handle to a kernel of TensorFlow's."""

    def update_step(self, gradient, variable, learning_rate):
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=self.trace_of(variable).handle,
            lr=learning_rate,
            grad=tf.convert_to_tensor(gradient),
            momentum=0.5,
        )


class Normalizing(optimizers.SGD):
    """Does something to each step's gradients that it would not do to their sum."""

    def apply(self, grads, trainable_variables=None):
        super().apply([tf.clip_by_norm(each, 0.01) for each in grads], trainable_variables)


class Slicing(Centred):
    """Assigns to a slice of its slot."""

    def update_step(self, gradient, variable, learning_rate):
        trace = self.trace_of(variable).value
        if trace.shape.rank:
            trace[0].assign(tf.convert_to_tensor(gradient)[-1])
        self.assign_sub(variable, learning_rate * trace)


def _scaled(inner, **options):
    return optimizers.LossScaleOptimizer(inner, dynamic_growth_steps=2, **options)


_ADAM = {"learning_rate": 0.01, "epsilon": 1e-3}  # A tiny epsilon would magnify rounding.
STOCK = {
    "sgd": lambda: optimizers.SGD(0.1),
    "nesterov": lambda: optimizers.SGD(0.1, 0.9, nesterov=True, clipvalue=0.05),
    "adam": lambda: optimizers.Adam(**_ADAM, amsgrad=True, clipnorm=0.1),
    "adamw": lambda: optimizers.AdamW(**_ADAM, weight_decay=0.1, global_clipnorm=0.1),
    "rmsprop": lambda: optimizers.RMSprop(**_ADAM, momentum=0.5, centered=True),
    "adagrad": lambda: optimizers.Adagrad(0.1),
    "adadelta": lambda: optimizers.Adadelta(1.0),
    "adamax": lambda: optimizers.Adamax(**_ADAM),
    "nadam": lambda: optimizers.Nadam(**_ADAM),
    "ftrl": lambda: optimizers.Ftrl(0.1, l1_regularization_strength=1e-3),
    "lion": lambda: optimizers.Lion(0.01),
    "lamb": lambda: optimizers.Lamb(**_ADAM, weight_decay=0.1),
    "adafactor": lambda: optimizers.Adafactor(0.01, global_clipnorm=0.1),
    "muon": lambda: optimizers.Muon(0.01, epsilon=1e-3, use_ema=True, clipnorm=0.1),
}
OTHERS = {
    "averaged": lambda: optimizers.SGD(
        optimizers.schedules.CosineDecay(0.01, 9, warmup_target=0.1, warmup_steps=2),
        weight_decay=0.1,
        use_ema=True,
        ema_momentum=0.5,
        ema_overwrite_frequency=4,
    ),
    "accumulated": lambda: optimizers.Adam(
        **_ADAM,
        gradient_accumulation_steps=4,
        global_clipnorm=0.1,
        loss_scale_factor=tf.constant(8.0),
    ),
    "scaled": lambda: _scaled(optimizers.Adam(**_ADAM)),
    "overflowing": lambda: _scaled(optimizers.SGD(0.1, 0.5, gradient_accumulation_steps=3)),
    "normalizing": lambda: _scaled(Normalizing(1.0, gradient_accumulation_steps=2)),
    "slicing": lambda: Slicing(0.1),
    "centred": lambda: Centred(0.1),
    "looping": lambda: Looping(0.1),
    "wrapping": lambda: Wrapping(**_ADAM),
    "raw_kernel": lambda: RawKernel(0.1),
}
OPTIMIZERS = STOCK | OTHERS


def sharded(strategy, **options):
    """A strategy on the same devices that shards its optimizers, or None for None."""
    devices = strategy and strategy.extended.worker_devices
    return strategy and CollectiveStrategy(devices, shard_optimizer=True, **options)


class Gain(layers.Layer):
    def build(self, _):
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        return x * self.gain


def build(strategy, optimizer, rows=7, has_table=False, **options):
    """A model with a sparse gradient, shards of rows and of elements, a scalar and a constraint."""
    keras.utils.set_random_seed(0)
    with strategy.embedding_scope() if strategy and has_table else scope(strategy):
        table = layers.Embedding(rows, 3, name="embedding")
    with scope(strategy):
        body = [
            table,
            layers.EinsumDense("abc,bcd->ad", 24, "tanh", "d"),
            layers.Dense(2, kernel_constraint=keras.constraints.MaxNorm(1.1)),
            Gain(),
        ]
        model = keras.Sequential([keras.Input((4,), dtype="int32"), *body])
        model.compile(OPTIMIZERS.get(optimizer, optimizer)(), "mse", **options)
    return model


def state(model):
    return [each.numpy() for each in (*model.weights, *model.optimizer.variables)]


def targets_for(name):
    """One row is infinite where that makes loss scaling skip a step."""
    targets = TARGETS.copy()
    targets[BATCH + 1] = np.inf if name in ("scaled", "overflowing") else 0
    return targets


def fit(model, targets=TARGETS, **options):
    options = {"batch_size": BATCH, "shuffle": False, "verbose": 0, **options}
    model.fit(IDS, targets, **options)


def loop(strategy, model, targets=TARGETS, steps=6, wrap=tf.function, wrap_replica=lambda f: f):
    strategy = strategy or tf.distribute.get_strategy()

    @wrap_replica
    def on_replica(ids, y):
        with tf.GradientTape() as tape:
            loss = model.optimizer.scale_loss(tf.reduce_sum((model(ids) - y) ** 2) / BATCH)
        weights = model.trainable_weights
        model.optimizer.apply(tape.gradient(loss, weights), weights)

    with strategy.scope():
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)
    step = wrap(lambda batch: strategy.run(on_replica, batch))
    data = tf.data.Dataset.from_tensor_slices((IDS, targets)).batch(BATCH, True).take(steps)
    for batch in strategy.experimental_distribute_dataset(data):
        step(batch)


def train(strategy, names, mode="fit", shards=True, options=None, **model_options):
    """Returns the weights and the optimizer's state that each of the optimizers ends with."""
    options = options or {}
    if strategy:
        devices = strategy.extended.worker_devices
        strategy = CollectiveStrategy(devices, shard_optimizer=shards, **options)
    compiled = {"xla": {"jit_compile": True}, "run_eagerly": {"run_eagerly": True}}.get(mode, {})
    states = {}
    for name in names:
        model = build(
            strategy,
            name,
            has_table=mode.endswith("table"),
            **{"jit_compile": False, **compiled, **model_options},
        )
        if mode == "eager_loop":
            loop(strategy, model, targets_for(name), wrap=lambda step: step)
        elif mode == "xla_loop":
            loop(strategy, model, targets_for(name), wrap_replica=tf.function(jit_compile=True))
        elif mode.startswith("loop"):
            loop(strategy, model, targets_for(name))
        else:
            fit(model, targets_for(name))
        states[name] = state(model)
    return states
