"""What the workers of `launch` inherit from its caller: settings and random generators.

Without them a function would give other numbers in a worker than in the notebook.
"""

import importlib
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from collective_strategy.cli import inherited_settings
from collective_strategy.logs import ParityWarning

_Step: TypeAlias = Callable[[], object]

_lock = threading.Lock()  # Else two threads could hand out the same random numbers.


class Inheritance(NamedTuple):
    """The calls that make a new process like the caller."""

    for_all: tuple[_Step, ...] = ()
    for_rank_0: tuple[_Step, ...] = ()

    @classmethod
    def from_here(cls) -> "Inheritance":
        """Describes this thread. Its generators then move on, so the next heirs draw otherwise."""
        settings = partial(inherited_settings.write, inherited_settings.read())
        _warn_of_generators_that_stay()
        with _lock:
            generators = tuple(_hand_over_generators())
        # Of the generators, only TensorFlow's tells whether it was given a seed. Workers may rely
        # on differing if none was, but rank 0, whose weights and batches count, need not differ.
        if _tensorflow_seed() is None:
            return cls((settings,), generators)
        return cls((settings, *generators))

    def adopt(self, is_rank_0: bool) -> None:
        """Makes the calls. None of them runs an op, so a strategy can still set up devices."""
        for step in self.for_all + (self.for_rank_0 if is_rank_0 else ()):
            step()


def _warn_of_generators_that_stay() -> None:
    """These keep their state in a variable, which a worker could not make without running an op."""
    keras = sys.modules.get("keras.src.backend.common.global_state")
    is_seeded = _tensorflow_seed() is not None
    if keras and is_seeded and keras.get_global_attribute("global_seed_generator"):
        _warn("The generator that `keras.random` uses when it is given no `seed`")
    tensorflow = sys.modules.get("tensorflow.python.ops.stateful_random_ops")
    if tensorflow and tensorflow.global_generator:
        _warn("`tf.random.get_global_generator()`")


def _warn(generator: str) -> None:
    warnings.warn(
        f"{generator} has been used here, and cannot be passed on to workers. If the function "
        "draws from it, it gets other numbers than it would here. Seed it inside the function.",
        ParityWarning,
        stacklevel=6,  # The caller of `launch`.
    )


def _hand_over_generators() -> Iterator[_Step]:
    """Yields steps that copy each global generator, and reseeds it here from its own numbers."""
    if numpy := sys.modules.get("numpy.random"):
        yield partial(_set_numpy, type(numpy.get_bit_generator()), numpy.get_state(legacy=False))
        numpy.seed(numpy.randint(2**32, size=4))
    if (seed := _tensorflow_seed()) is not None:
        from collective_strategy.compat import _tf

        yield partial(_set_tensorflow, seed, _split(_tf.context.context()._rng))
    backend = sys.modules.get("tf_keras.src.backend")
    if backend and (generator := getattr(backend._SEED_GENERATOR, "generator", None)):
        yield partial(_set_tf_keras, _split(generator))
    # It comes last, because importing TensorFlow draws from it.
    yield partial(random.setstate, random.getstate())
    random.seed(random.getrandbits(128))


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

    seed = _tf.context.global_seed()
    return None if seed is None else int(seed)  # It may have been given as a tensor.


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
