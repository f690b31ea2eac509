"""Runs test bodies under a CollectiveStrategy, on workers x devices. "2x1gpu" is on GPUs."""

import contextlib
import functools
import importlib
import pathlib
import tempfile

import numpy as np

from collective_strategy import logs
from collective_strategy.testing._combinations import named_product
from collective_strategy.testing._layouts import Layout, split_cpu
from tests.support import gpus
from tests.support.processes import DEADLINE, POOL, Workers

ALL = ("1x1", "1x2", "2x1", "3x1", "2x2")
SEVERAL = ("1x2", "2x1", "2x2")
ON_GPUS = ("1x2gpu", "2x1gpu", "2x2gpu")
MAX_DEVICES = 3

_bodies = {}
_folders = []


def combinations(**options):
    """One named test for each combination of the options' values."""
    return named_product(options)


def on_each_worker(layouts=SEVERAL + ON_GPUS, **options):
    """Turns `body(strategy, **options)` into test methods. Its assertions run in every worker."""

    def decorate(body):
        # Sent by name: a pickled function loses its source, which AutoGraph needs.
        _bodies[body.__module__, body.__qualname__] = body

        def test(self, layout, **chosen):
            run(layout, _call_by_name, body.__module__, body.__qualname__, chosen)

        test.__name__ = body.__name__
        return combinations(layout=layouts, **options)(test)

    return decorate


def _call_by_name(strategy, module, name, options):
    importlib.import_module(module)
    _bodies[module, name](strategy, **options)


def run(layout, body, *args, **env):
    """Returns each worker's `body(strategy, *args)`. The layout "1x0" passes no strategy."""
    with running(layout, body, *args, **env) as finish:
        return finish()


@contextlib.contextmanager
def running(layout, body, *args, **env):
    """Yields a function that waits for the results. Meanwhile another number of workers can run."""
    layout = Layout.parse(layout)

    def start():
        forked = all(name.startswith(("COLLECTIVE_", "SIMULATOR_", "TF_NUM_")) for name in env)
        simulated = any(name.startswith("SIMULATOR_") for name in env)
        count = layout.workers * layout.gpus_each
        shown = gpus.environment(count, simulated) if count else {}
        return Workers(layout.workers, {**shown, **env}, forked, share_gpus=layout.on_gpus)

    # Every worker has MAX_DEVICES CPUs, so layouts that differ only in those share their workers.
    with POOL.workers((layout.workers, layout.gpus_each, *env.items()), start) as workers:
        workers.start(_in_worker, layout, body, args)
        yield lambda: workers.results(DEADLINE)


@functools.cache
def make_cpus():
    gpus.avoid_gpu_code()
    split_cpu(MAX_DEVICES)


def _in_worker(layout, body, args):
    make_cpus()
    _forget_earlier_tests()
    return body(layout.make_strategy(), *args)


def _forget_earlier_tests():
    """Drops the seeds, settings, strategies and messages that other tests left in this worker.

    Which tests those were varies from one run to the next.
    """
    import keras
    import tensorflow as tf

    from collective_strategy.keras.fit import calls

    calls.strategies.clear()  # While one is alive, a model from outside any scope gives a warning.
    keras.backend.clear_session(free_memory=False)
    tf.random.set_seed(None)
    logs.warn_once.cache_clear()


def scratch_folder():
    """A new one, which lasts as long as this worker."""
    _folders.append(tempfile.TemporaryDirectory())
    return pathlib.Path(_folders[-1].name)


def replica_id():
    import tensorflow as tf

    return int(tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group))


def local_replicas(strategy):
    count = len(strategy.extended.worker_devices)
    return range(strategy.rank * count, (strategy.rank + 1) * count)


def evaluate(mode, build):
    """Returns the tensors of `build()` as NumPy, from eager mode, a tf.function or a v1 graph."""
    import tensorflow as tf

    if mode != "graph":
        result = tf.function(build, autograph=False)() if mode == "function" else build()
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), result)
    with session() as sess:
        result = build()
        sess.run(tf.compat.v1.global_variables_initializer())
        return sess.run(result)


@contextlib.contextmanager
def session():
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(
        device_count={"CPU": MAX_DEVICES},
        allow_soft_placement=bool(tf.config.get_visible_devices("GPU")),  # For strings.
    )
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as sess:
        yield sess


def check_replicas(strategy, mode, step, expected):
    """`step()` must give `expected(replica)` on each local replica."""
    import tensorflow as tf

    results = evaluate(mode, lambda: strategy.experimental_local_results(strategy.run(step)))
    for replica, result in zip(local_replicas(strategy), results, strict=True):
        want = expected(replica)
        for got, each in zip(tf.nest.flatten(result), want, strict=True):
            assert np.shape(got) == np.shape(each), (got, each)
            np.testing.assert_allclose(np.asarray(got).astype(complex), each, rtol=1e-6)
