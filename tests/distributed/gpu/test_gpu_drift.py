"""Sparse updates on GPUs: replicas that apply the same rows must end with the same bits."""

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
from tests.support import layouts
from tests.support.layouts import evaluate, on_each_worker, session

ROWS, WIDTH, UPDATES = 5, 8, 300
ORACLES = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def optimizers_of(family):
    if family == "v1":
        train = tf.compat.v1.train
        return [  # TensorFlow has no GPU kernel for MomentumOptimizer's sparse update.
            train.GradientDescentOptimizer(0.1),
            train.AdamOptimizer(0.1),
            train.AdagradOptimizer(0.1),
        ]
    module = keras.optimizers
    options = {}
    if family != "keras":
        import tf_keras

        module = tf_keras.optimizers.legacy if family == "legacy" else tf_keras.optimizers
        options = {} if family == "legacy" else {"jit_compile": False}
    kinds = [
        (module.SGD, {}),
        (module.SGD, {"momentum": 0.9}),
        (module.Adam, {}),
        (module.Adagrad, {}),
    ]
    return [kind(0.1, **own, **options) for kind, own in kinds]


def repeated_rows(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(UPDATES, WIDTH)).astype("float32")
    return tf.constant(values), tf.constant(random.integers(ROWS, size=UPDATES))


def apply_twice(optimizers, tables, gradient):
    for optimizer, table in [*zip(optimizers, tables, strict=True)] * 2:
        optimizer.apply_gradients([(gradient, table)])


def make_tables(family):
    optimizers = optimizers_of(family)
    return [tf.Variable(tf.zeros([ROWS, WIDTH])) for _ in optimizers], optimizers


def train_mirrored(strategy, family):
    with strategy.scope():
        tables, optimizers = make_tables(family)
    rows = strategy.experimental_distribute_values_from_function(
        lambda place: repeated_rows(place.replica_id_in_sync_group)
    )

    def step(values, ids):
        apply_twice(optimizers, tables, tf.IndexedSlices(values, ids, tf.constant([ROWS, WIDTH])))

    tf.function(lambda rows: strategy.run(step, rows))(rows)
    return np.swapaxes([[copy.numpy() for copy in table.values] for table in tables], 0, 1)


def train_with_horovod(_, family):
    hvd.init()
    try:
        tables, optimizers = make_tables(family)
        own = tf.IndexedSlices(*repeated_rows(hvd.rank()), tf.constant([ROWS, WIDTH]))
        apply_twice(optimizers, tables, hvd.allreduce(own, op=hvd.Sum))
        return [[table.numpy() for table in tables]]
    finally:
        hvd.shutdown()


class TrainingTest(parameterized.TestCase):
    @parameterized.parameters(
        ("1x2gpu", "keras"),
        ("1x2gpu", "tf_keras"),
        ("1x2gpu", "legacy"),
        ("1x2gpu", "v1"),
        ("2x1gpu", "keras"),
        ("2x0gpu", "keras"),
    )
    def test_every_copy_ends_with_the_same_bits(self, layout, family):
        train = train_with_horovod if layout == "2x0gpu" else train_mirrored
        first, second = np.concatenate(layouts.run(layout, train, family))
        np.testing.assert_array_equal(first, second)
        self.assertTrue(first.all())
        # Plain SGD's result is known: two steps along the sum of both replicas' rows.
        expected = np.zeros((ROWS, WIDTH))
        for random in map(np.random.default_rng, range(2)):
            values = random.normal(size=(UPDATES, WIDTH))
            np.subtract.at(expected, random.integers(ROWS, size=UPDATES), 0.2 * values)
        np.testing.assert_allclose(first[0], expected, atol=1e-4)


ENTRY_POINTS = {
    "method": lambda table, ids, values: table.scatter_add(tf.IndexedSlices(values, ids)),
    "v1": tf.compat.v1.scatter_add,
    "raw": lambda table, ids, values: tf.raw_ops.ResourceScatterAdd(
        resource=table.handle, indices=ids, updates=values
    ),
    "v1_raw": lambda table, ids, values: tf.compat.v1.raw_ops.ResourceScatterAdd(
        resource=table.handle, indices=ids, updates=values
    ),
    "nd": lambda table, ids, values: table.scatter_nd_add(ids[:, None], values),
}


class ScatterTest(parameterized.TestCase):
    @on_each_worker(["1x2gpu"], entry_point=list(ENTRY_POINTS))
    def test_the_kernel_meets_each_row_once(_, entry_point):
        # Added to 1 one at a time, each of these updates would be rounded away.
        ids, values = tf.constant([1] * 64), tf.fill([64, 1], 2.0**-26)
        for device in ("GPU:0", "GPU:1", "CPU:0"):
            with tf.device(device):
                table = tf.Variable(tf.ones([2, 1]))
                ENTRY_POINTS[entry_point](table, ids, values)
            np.testing.assert_array_equal(table, [[1], [1 + 2.0**-20]])

    @on_each_worker(["1x2gpu"], kind=list(ORACLES))
    def test_merging_keeps_the_meaning(_, kind):
        op = getattr(tf.raw_ops, f"ResourceScatter{kind.title()}")
        random = np.random.default_rng(0)

        def scatter(ids, updates):
            op(resource=table.handle, indices=ids, updates=updates)

        table = tf.Variable(np.ones([3, 2]))
        any_rank = [tf.TensorSpec(None, tf.int64), tf.TensorSpec(None, tf.float64)]
        expected = table.numpy()
        for call in (scatter, tf.function(scatter, any_rank)):
            for ids_shape, scalar in [([9], 0), ([9], 1), ([], 0), ([4, 2], 0), ([0], 0)]:
                ids = random.integers(3, size=ids_shape)
                updates = random.uniform(0.5, 2, [] if scalar else [*ids_shape, 2])
                call(ids, updates)
                ORACLES[kind].at(expected, ids, updates)
                np.testing.assert_allclose(table, expected, rtol=1e-12)

    @on_each_worker(["1x2gpu"], mode=["eager", "function"])
    def test_merging_coordinates_keeps_the_meaning(_, mode):
        random = np.random.default_rng(0)
        table = tf.Variable(np.zeros([2, 3, 2]))
        expected = table.numpy()
        for batch, depth in [([9], 1), ([9], 3), ([4, 2], 2), ([0], 2)]:
            ids = random.integers(2, size=[*batch, depth])
            updates = random.normal(size=[*batch, *expected.shape[depth:]])
            np.subtract.at(expected, tuple(np.moveaxis(ids, -1, 0)), updates)
            got = evaluate(mode, lambda given=(ids, updates): table.scatter_nd_sub(*given) + 0)
            np.testing.assert_allclose(got, expected, rtol=1e-12)

    @on_each_worker(["1x2gpu"], resource=[False, True])
    def test_a_v1_graph(_, resource):
        with session() as sess, tf.device("GPU:1"):
            table = tf.compat.v1.Variable(tf.ones([2]), use_resource=resource)
            updates = [
                tf.compat.v1.scatter_add(table, [0] * 64, [2.0**-26] * 64),
                tf.compat.v1.scatter_nd_add(table, [[1]] * 64, [2.0**-26] * 64),
            ]
            for step in (table.initializer, *updates):
                sess.run(step)
            np.testing.assert_array_equal(sess.run(table), [1 + 2.0**-20] * 2)
