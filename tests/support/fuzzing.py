"""Random graphs whose ops cross the batch on any axis.

Run `python -m tests.support.fuzzing FIRST_SEED COUNT`.
"""

import collections
import random
import sys

import numpy as np
import tensorflow as tf

from tests.support import layouts, partitioned

MOVES = {}


def move(function):
    MOVES[function.__name__] = function
    return function


class Builder:
    """Applies random moves. Each takes the builder and a tensor of rank 2 or more."""

    def __init__(self, seed, weight, rows):
        self.random, self.weight, self.names = random.Random(seed), weight, []
        self.rows = rows  # As a tensor.

    def apply(self, x, choices=MOVES):
        while x.shape.rank < 2:
            x = x[..., None]
        name = self.random.choice(sorted(choices)) if x.shape.rank < 5 else "flatten_two"
        self.names.append(name)
        return MOVES[name](self, x)

    def block(self, x):
        """A function that keeps the shape of x, and is the same each time it is traced or run."""
        seed = self.random.getrandbits(32)

        def function(h):
            inner = Builder(seed, self.weight, self.rows)
            result = tf.tanh(inner.apply(h, _KEEP_SHAPE) * inner.scalar())
            self.names += [f"({name})" for name in inner.names if f"({name})" not in self.names]
            return tf.ensure_shape(result, x.shape)

        return function

    def axis(self, x):
        return self.random.randrange(x.shape.rank)

    def scalar(self):
        return self.weight[self.random.randrange(3), self.random.randrange(4)]

    def length(self, x, axis):
        """From the static shape where a layer would take it from there."""
        known = x.shape[axis]
        return known if self.random.random() < 0.5 and known else tf.shape(x)[axis]


def _on(x, axis, entry, others):
    return [entry if each == axis else others for each in range(x.shape.rank)]


def _take(x, axis, index):
    return x[tuple(_on(x, axis, index, slice(None)))]


@move
def reduce(b, x):
    how = b.random.choice([tf.reduce_sum, tf.reduce_mean, tf.reduce_logsumexp, tf.norm])
    return how(x / 2 + 3, axis=b.axis(x), keepdims=b.random.random() < 0.5)


@move
def subtract_statistic(b, x):
    how = b.random.choice([tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.math.reduce_variance])
    return x - how(x, sorted({b.axis(x), b.axis(x)}), keepdims=True) / 2


@move
def masked_mean(b, x):
    mask = tf.cast(x > 0.137, x.dtype)
    return x + tf.math.divide_no_nan(tf.reduce_sum(x * mask), tf.reduce_sum(mask))


@move
def linear_in_a_sum(b, x):
    total = tf.reduce_sum(x, b.axis(x), keepdims=True)
    return x + (b.scalar() - total * b.scalar() + 1) / 7


@move
def divide_by_size(b, x):
    return x / tf.cast(b.length(x, b.axis(x)), x.dtype) + 1 / tf.cast(tf.size(x), x.dtype)


@move
def softmax(b, x):
    return x + tf.nn.softmax(x, b.axis(x))


@move
def any_or_all(b, x):
    how = b.random.choice([tf.reduce_any, tf.reduce_all])
    return tf.where(how(x > b.random.uniform(-1, 1), b.axis(x), keepdims=True), x, -2 * x)


@move
def mix_along(b, x):
    axis = b.axis(x)
    mixed = [lambda: tf.reverse(x, [axis]), lambda: tf.roll(x, 1, axis), lambda: tf.cumsum(x, axis)]
    return x * tf.cos(b.random.choice(mixed)())


@move
def positions(b, x):
    axis = b.axis(x)
    places = tf.cast(tf.range(b.length(x, axis)), x.dtype)
    return x * tf.cos(tf.reshape(places, _on(x, axis, -1, 1)))


@move
def noise(b, x):
    draw = b.random.choice([tf.random.stateless_normal, tf.random.stateless_uniform])
    shape = tf.shape(x) * _on(x, b.axis(x), 0, 1) if b.random.random() < 0.3 else tf.shape(x)
    dtype = b.random.choice([tf.float32, tf.float64])
    drawn = draw(tf.maximum(shape, 1), [b.random.randrange(99), 1], dtype=dtype)
    return x + tf.cast(drawn, x.dtype) if b.random.random() < 0.5 else tf.where(drawn > 0.3, x, 0)


@move
def look_up(b, x):
    return x + tf.gather(b.weight[0], tf.cast(x > 0.137, tf.int32))


@move
def refold(b, x):
    return x + tf.reshape(transpose(b, x), tf.shape(x))


@move
def through_a_vector(b, x):
    return tf.reshape(tf.sin(tf.reshape(x, [-1])), tf.shape(x))


@move
def double_and_halve(b, x):
    axis = b.axis(x)
    both, length = tf.sin(tf.concat([x, x * b.scalar()], axis)), b.length(x, axis)
    if b.random.random() < 0.5:
        return tf.subtract(*tf.split(both, 2, axis))
    return _take(both, axis, slice(length)) * _take(both, axis, slice(length, None))


@move
def sum_of_chosen(b, x):
    return x + tf.reduce_sum(tf.boolean_mask(x, x > 0.137)) / 9


_KEEP_SHAPE = {*MOVES, "branch", "function"} - {"reduce"}


@move
def transpose(b, x):
    return tf.transpose(x, b.random.sample(range(x.shape.rank), x.shape.rank))


@move
def flatten_two(b, x):
    axis = b.random.randrange(x.shape.rank - 1)
    lengths = [b.length(x, each) for each in range(x.shape.rank)]
    return tf.reshape(x, [*lengths[:axis], -1, *lengths[axis + 2 :]])


@move
def new_axis(b, x):
    axis = b.axis(x)
    return (
        tf.stack([x, x * b.scalar()], axis) if b.random.random() < 0.5 else tf.expand_dims(x, axis)
    )


@move
def lengthen(b, x):
    axis = b.axis(x)
    ways = [
        lambda: tf.concat([x, tf.cos(x)], axis),
        lambda: tf.concat([tf.ones_like(x), x, tf.zeros(tf.shape(x), x.dtype)], axis),
        lambda: tf.concat([x, _take(x, axis, slice(1))], axis),
        lambda: tf.tile(x, _on(x, axis, 2, 1)),
        lambda: tf.repeat(x, 2, axis),
        lambda: tf.pad(x, _on(x, axis, [1, 0], [0, 0])),
        lambda: tf.pad(x, _on(x, axis, [0, b.rows], [0, 0])),
    ]
    return b.random.choice(ways)()


@move
def shorten(b, x):
    index = b.random.choice([0, -1, slice(None, None, 2), slice(b.rows), slice(-b.rows, None)])
    return _take(x, b.axis(x), index)


@move
def gather(b, x):
    axis = b.axis(x)
    return tf.gather(x, tf.range(b.length(x, axis)) // 2, axis=axis)


@move
def product(b, x):
    ways = [
        lambda: tf.matmul(x, tf.cos(x), transpose_a=True),
        lambda: tf.matmul(x, tf.cos(x), transpose_b=True),
        lambda: tf.einsum("i...j,i...k->jk", x, tf.sin(x)) if x.shape.rank == 2 else x * x,
        lambda: tf.tensordot(x[..., None] * b.weight[0], b.weight, [[-1], [1]]),
    ]
    return tf.tanh(b.random.choice(ways)() / 3)


@move
def branch(b, x):
    tests = [lambda: tf.reduce_sum(x) > 0.137, lambda: b.rows > 4, lambda: b.scalar() > 0]
    condition, first, second = b.random.choice(tests)(), b.block(x), b.block(x)
    if b.random.random() < 0.3:
        arms = [lambda: first(x), lambda: tf.ones(tf.shape(x), x.dtype) * b.weight[0, 0]]
        return tf.ensure_shape(tf.switch_case(tf.cast(condition, tf.int32), arms), x.shape)
    return tf.cond(condition, lambda: first(x), lambda: second(x))


@move
def loop(b, x):
    inner = b.block(x)
    start = b.random.choice(
        [lambda: x, lambda: tf.ensure_shape(tf.zeros(tf.shape(x), x.dtype), x.shape)]
    )()
    _, h, total = tf.while_loop(
        lambda i, *_: i < 2,
        lambda i, h, total: (i + 1, inner(h + x), total + tf.reduce_mean(h)),
        (0, start, tf.zeros([], x.dtype)),
    )
    return h + total


@move
def scan(b, x):
    factor = b.scalar()
    return tf.scan(lambda h, each: tf.tanh(h * factor + each), transpose(b, x))


@move
def function(b, x):
    return tf.function(b.block(x), autograph=False)(x)


def check(strategy, seed):
    """Raises if the graph gives a wrong result. Returns whether it was split."""
    chance = np.random.default_rng(seed)
    with strategy.scope():
        weight = tf.Variable(chance.uniform(-1, 1, (3, 4)))
    names = []

    def graph(x):
        builder = Builder(seed, weight, tf.shape(x)[0])
        h = x * weight
        for _ in range(3 if seed % 4 == 1 else 2):
            h = builder.apply(h)
        names[:] = builder.names
        return h

    # Some sizes equal another axis's length, which must not be taken for the batch.
    any_rows, sizes = seed % 3 == 0, chance.choice([3, 4, 5, 7, 8, 12], 2, replace=False)
    batches = [chance.normal(size=(rows, 3, 4)) for rows in sizes[: 1 + any_rows]]
    try:
        plan = partitioned.compare(
            strategy, partitioned.with_gradients(graph, weight), batches, any_rows, 1e-6
        )
    except Exception as error:
        raise AssertionError(f"seed {seed}, {' '.join(names)}: {error}") from error
    return plan.is_split


def main(first, count):
    layouts.make_cpus()
    from collective_strategy import CollectiveStrategy

    strategies = [CollectiveStrategy([f"CPU:{i}" for i in range(each)]) for each in (2, 3)]
    tally = collections.Counter()
    for seed in range(first, first + count):
        try:
            tally["split" if check(strategies[seed % 5 == 0], seed) else "whole"] += 1
        except AssertionError as error:
            tally["failed"] += 1
            print(" ".join(str(error).split())[:400], flush=True)
    print(dict(tally))
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
