"""Runs test bodies between hvd.init and hvd.shutdown, and the oracles that they share."""

import functools

import numpy as np

import collective_strategy.horovod as hvd
from tests.support import layouts


def on_ranks(counts=(2, 3), on_gpus=True, **options):
    """Turns `body(rank, size, **options)` into test methods. `on_gpus` adds two ranks on GPUs."""

    def decorate(body):
        @functools.wraps(body)
        def initialized(_, **chosen):
            hvd.init()
            try:
                body(hvd.rank(), hvd.size(), **chosen)
            finally:
                hvd.shutdown()

        chosen = [f"{count}x0" for count in counts] + ["2x0gpu"] * on_gpus
        return layouts.on_each_worker(chosen, **options)(initialized)

    return decorate


def sample(rank, *shape):
    return np.random.default_rng([rank, *shape]).normal(size=shape).astype("float32")


def close(got, expected, tolerance=1e-5):
    for one, other in zip(got, expected, strict=True):
        assert np.shape(one) == np.shape(other), (one, other)
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)


def adasum(tensors):
    def pair(a, b=None):
        if b is None:
            return a
        return sum(x * (1 - np.vdot(a, b) / (2 * np.vdot(x, x))) if x.any() else x for x in (a, b))

    while len(tensors) > 1:
        tensors = [pair(*tensors[i : i + 2]) for i in range(0, len(tensors), 2)]
    return tensors[0]
