"""What a training step asks of the GPUs, as the simulator counts it."""

import collections
import functools
import re
import time

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy, partition
from tests import simulator
from tests.support import layouts
from tests.support.layouts import ON_GPUS, combinations

WIDTH, LAYERS = 32, 4
PACK_BYTES = 4 * (WIDTH + 1) * WIDTH  # One layer's kernel and bias.
ONE_LAYER_A_PACK = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=PACK_BYTES)
ROWS = np.random.default_rng(0).normal(size=(8, WIDTH)).astype("float32")
context = tf.distribute.get_replica_context


def on_simulator(layout, body, *args):
    return layouts.run(layout, body, *args, SIMULATOR_LENIENT="1")


def build(strategy, *first_layers):
    strategy = CollectiveStrategy(strategy.extended.worker_devices, None, ONE_LAYER_A_PACK)
    keras.utils.set_random_seed(0)
    with strategy.scope():
        dense = [keras.layers.Dense(WIDTH, "tanh") for _ in range(LAYERS - 1)]
        first = first_layers or [keras.layers.Dense(WIDTH, "tanh")]
        model = keras.Sequential([keras.Input((WIDTH,)), *first, *dense])
        model.compile("sgd", "mse")
    return model


def record_step(model, x=ROWS):
    """The journal of one step of `fit` on the first GPU, once it has been traced."""
    model.fit(x, ROWS, verbose=0)
    with simulator.journal() as entries:
        model.fit(x, ROWS, verbose=0)
    assert not [each for each in entries if each[0] == "breach"]
    return [" ".join([kind, *rest]) for kind, gpu, *rest in entries if gpu == "0"]


def places_of(pattern, entries):
    return [place for place, entry in enumerate(entries) if re.match(pattern, entry)]


def from_backprop_to_update(entries):
    first_pack = places_of(r"kernel .*gradient_tape/sequential", entries)[0]
    return entries[first_pack : places_of(r"kernel .*sgd", entries)[0]]


class Gate(keras.Layer):
    """Holds backprop up until NCCL has launched so many packs on each GPU."""

    def __init__(self, packs):
        super().__init__()
        self.packs, self.seen = packs, None

    def wait(self, gradient):
        deadline = time.monotonic() + 20
        while self.seen is not None and self.launched() < self.packs:
            assert time.monotonic() < deadline, "the packs are not launched during backprop"
            self.seen += simulator.take_journal()
        return gradient

    def launched(self):
        packs = [each[1] for each in self.seen if each[0] == "launch"]
        return min(collections.Counter(packs).values(), default=0)

    def call(self, x):
        def wait(dy):
            return [tf.numpy_function(self.wait, [dy], dy.dtype, stateful=False)]

        @tf.custom_gradient
        def gated(x):
            return tf.identity(x), lambda dy: partition.row_by_row("gate", wait, [dy], [dy])[0]

        return gated(x)


class CountsTest(parameterized.TestCase):
    @combinations(layout=ON_GPUS)
    def test_packs_are_fused_and_queued_during_backprop_and_awaited_once(self, layout):
        for entries in on_simulator(layout, lambda strategy: record_step(build(strategy))):
            entries = from_backprop_to_update(entries)
            launches = [each for each in entries if each.startswith("launch")]
            extra = [int(each.removeprefix("launch all_reduce:")) - PACK_BYTES for each in launches]
            # The loss and its metric's two variables travel with the layers' gradients.
            self.assertEqual((len(extra), min(extra), sum(extra)), (LAYERS, 0, 3 * 4))
            self.assertEqual(
                places_of("host_wait", entries), [places_of("launch", entries)[-1] + 1]
            )
            # On the GPU, a pack starts at its event, however late the host launches it.
            last_kernel = places_of(r"kernel .*gradient_tape/", entries)[-1]
            events = places_of("event", entries)
            self.assertEqual([each < last_kernel for each in events], [True] * 3 + [False])

    @combinations(layout=["2x1gpu"])
    def test_packs_are_launched_while_backprop_is_unfinished(self, layout):
        def body(strategy):
            gate = Gate(LAYERS - 1)
            model = build(strategy, keras.layers.Dense(WIDTH), gate)
            model.fit(ROWS, ROWS, verbose=0)
            gate.seen = []
            with simulator.changed(JOURNAL=1):
                model.fit(ROWS, ROWS, verbose=0)
            return gate.launched()

        self.assertEqual(on_simulator(layout, body), [LAYERS - 1] * 2)

    @combinations(layout=["1x2gpu", "2x1gpu"])
    def test_a_sparse_gradient_shares_the_one_wait(self, layout):
        def body(strategy):
            model = build(strategy, keras.layers.Embedding(900, 1), keras.layers.Flatten())
            return record_step(model, np.abs(ROWS).round())

        for entries in on_simulator(layout, body):
            entries = from_backprop_to_update(entries)
            self.assertLen(places_of("launch all_gather", entries), 2)
            self.assertLen(places_of("host_wait", entries), 1)

    @combinations(layout=["1x2gpu", "2x1gpu"], compiled=[False, True])
    def test_a_reduction_in_packs_waits_once(self, layout, compiled):
        """XLA's own kernels cannot run here, so the function holds only the collectives."""

        def body(strategy):
            def reduce(values):
                return context().all_reduce("MEAN", values, ONE_LAYER_A_PACK)

            step = tf.function(reduce, jit_compile=compiled, autograph=False)
            values = strategy.run(
                lambda: [tf.identity(ROWS * (i + layouts.replica_id())) for i in range(12)]
            )
            strategy.run(step, (values,))
            with simulator.journal() as entries:
                means = strategy.experimental_local_results(strategy.run(step, (values,)))
            for i, mean in enumerate(means[0]):
                np.testing.assert_allclose(mean, ROWS * (i + 0.5), 1e-6)
            return collections.Counter(
                each[0] for each in entries if each[1] == "0" or each[0] == "breach"
            )

        for counts in on_simulator(layout, body):
            self.assertEqual((counts["launch"], counts["host_wait"], counts["breach"]), (3, 1, 0))


class WaitsTest(parameterized.TestCase):
    def test_dropping_any_one_wait_is_noticed(self):
        def body(strategy):
            def step(x):
                products = []
                for _ in range(12):  # Like gradients, each pack's tensors come after the last's.
                    x = tf.sin(x + layouts.replica_id()) @ tf.eye(WIDTH)
                    products.insert(0, x)
                sums = context().all_reduce("SUM", products, ONE_LAYER_A_PACK)
                whole = context().all_gather(tf.add_n(sums), 0)
                return tf.exp(context().from_first_replica(tf.tanh(whole / 100)))

            traced = tf.function(lambda x: strategy.run(step, (x,)).values[0], autograph=False)
            run = functools.partial(traced, tf.constant(ROWS))
            expected = run().numpy()

            def drop(number):
                """Whether there is such a wait, and whether the step then went wrong."""
                with simulator.journal() as entries:
                    simulator.drop_wait(number)
                    is_wrong = not np.array_equal(run(), expected)
                    simulator.drop_wait(0)
                    run().numpy()  # Ends whatever the dropped wait left running.
                kinds = {each[0] for each in entries}
                return "dropped" in kinds, is_wrong or "breach" in kinds

            # In some runs an earlier wait happens to cover the same kernels, so each gets several.
            return [[drop(number + 1) for _ in range(10)] for number in range(waits + 1)]

        waits = (3 + 1) + 2 + 2  # The batch, the all-gather, the broadcast.
        [[*dropped, with_all_waits]] = on_simulator("1x2gpu", body)
        self.assertEqual(set(with_all_waits), {(False, False)})
        self.assertEqual([(True, True) in runs for runs in dropped], [True] * waits)
