"""What the workers of `launch` inherit from its caller: settings and random generators.

A notebook makes these in its first cell. Without them a function would give other numbers in a
worker than in the notebook. A library is mentioned to the workers only if the caller has changed
something in it, since they then have to import it.
"""

import importlib
import random
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import NamedTuple, TypeAlias

_Step: TypeAlias = Callable[[], object]

_lock = threading.Lock()  # Else two threads could hand out the same random numbers.


class Inheritance(NamedTuple):
    """The calls that make a new process like the caller."""

    for_all: tuple[_Step, ...] = ()
    for_rank_0: tuple[_Step, ...] = ()

    @classmethod
    def from_here(cls) -> "Inheritance":
        """Describes this thread. Its generators then move on, so the next heirs draw otherwise."""
        settings = tuple(_changed_settings())
        with _lock:
            generators = tuple(_hand_over_generators())
        # Of the generators, only TensorFlow's tells whether it was given a seed. Workers may rely
        # on differing if none was, but rank 0, whose weights and batches count, need not differ.
        if _tensorflow_seed() is None:
            return cls(settings, generators)
        return cls(settings + generators)

    def adopt(self, is_rank_0: bool) -> None:
        """Makes the calls. None of them runs an op, so a strategy can still set up devices."""
        for step in self.for_all + (self.for_rank_0 if is_rank_0 else ()):
            step()


def _changed_settings() -> Iterator[_Step]:
    if tf := sys.modules.get("tensorflow"):
        from collective_strategy.compat import _tf

        if _tf.is_op_determinism_enabled():
            yield tf.config.experimental.enable_op_determinism
        if not tf.config.experimental.tensor_float_32_execution_enabled():
            yield partial(tf.config.experimental.enable_tensor_float_32_execution, False)
        if tf.config.functions_run_eagerly():
            yield partial(tf.config.run_functions_eagerly, True)
    if keras := sys.modules.get("keras"):
        from keras.src.backend.common.global_state import get_global_attribute

        yield from _changed_in(keras.config, max_epochs=None, max_steps_per_epoch=None)
        # Keras's own getter would fix the policy, which a later `set_floatx` then could not change.
        yield from _changed_numerics(keras, get_global_attribute("dtype_policy"))
    if tf_keras := sys.modules.get("tf_keras"):
        yield from _changed_numerics(tf_keras, tf_keras.src.mixed_precision.policy._global_policy)


def _changed_numerics(keras: ModuleType, policy: object) -> Iterator[_Step]:
    """Serves both Keras 3 and tf_keras. The policy is None until one has been set or used."""
    yield from _changed_in(
        keras.backend, floatx="float32", epsilon=1e-7, image_data_format="channels_last"
    )
    if getattr(policy, "name", None) not in (None, keras.backend.floatx()):
        yield partial(keras.mixed_precision.set_global_policy, policy)


def _changed_in(module: ModuleType, **defaults: object) -> Iterator[_Step]:
    """For settings that are read by `name()` and written by `set_name(value)`."""
    for name, default in defaults.items():
        if (value := getattr(module, name)()) != default:
            yield partial(getattr(module, f"set_{name}"), value)


def _hand_over_generators() -> Iterator[_Step]:
    """Yields steps that copy each global generator, and reseeds it here from its own numbers."""
    yield partial(_set_python, random.getstate())
    random.seed(random.getrandbits(128))
    if numpy := sys.modules.get("numpy.random"):
        yield partial(_set_numpy, type(numpy.get_bit_generator()), numpy.get_state(legacy=False))
        numpy.seed(numpy.randint(2**32, size=4))
    if (seed := _tensorflow_seed()) is not None:
        from collective_strategy.compat import _tf

        yield partial(_set_tensorflow, seed, _split(_tf.context.context()._rng))
    backend = sys.modules.get("tf_keras.src.backend")
    if backend and (generator := getattr(backend._SEED_GENERATOR, "generator", None)):
        yield partial(_set_tf_keras, _split(generator))


def _split(generator: random.Random) -> random.Random:
    """Returns a copy of the generator, which itself goes on with other numbers."""
    copy = random.Random()
    copy.setstate(generator.getstate())
    generator.seed(generator.getrandbits(128))
    return copy


def _tensorflow_seed() -> int | None:
    if "tensorflow" not in sys.modules:
        return None
    from collective_strategy.compat import _tf

    seed: int | None = _tf.context.global_seed()
    return seed


# A generator's own methods would be pickled with a copy of it, and so change only the copy.
def _set_python(state: tuple[object, ...]) -> None:
    random.setstate(state)


def _set_numpy(algorithm: type, state: dict[str, object]) -> None:
    numpy = importlib.import_module("numpy.random")
    numpy.set_bit_generator(algorithm())
    numpy.set_state(state)


def _set_tensorflow(seed: int, op_seeds: random.Random) -> None:
    from collective_strategy.compat import _tf

    _tf.context.set_global_seed(seed)
    _tf.context.context()._rng = op_seeds


def _set_tf_keras(generator: random.Random) -> None:
    importlib.import_module("tf_keras.src.backend")._SEED_GENERATOR.generator = generator
