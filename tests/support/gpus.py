"""GPUs for a test's processes: the machine's own if it has enough, else simulated ones."""

import functools

from collective_strategy.cli import resources
from tests import simulator

_real_gpus = functools.cache(resources.visible_gpus)


def environment(count, simulated=False, **settings):
    """The variables that show a process `count` GPUs. `settings` are the simulator's."""
    if simulated or settings or len(_real_gpus()) < count:
        names = map(str, range(count))
        libraries = simulator.environment(GPUS=max(count, 8), **settings)
    else:
        names, libraries = _real_gpus()[:count], {}
    # Several pools of workers stay alive on the same GPUs.
    sharing = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    return {**libraries, **sharing, "CUDA_VISIBLE_DEVICES": ",".join(names)}


def avoid_gpu_code():
    """For a worker on simulated GPUs, whose kernels are the CPU's and which cannot run XLA's."""
    import keras
    import tensorflow as tf

    if simulator.is_in_use():
        tf.config.optimizer.set_experimental_options({"layout_optimizer": False})
        keras.Model._resolve_auto_jit_compile = lambda self: False
