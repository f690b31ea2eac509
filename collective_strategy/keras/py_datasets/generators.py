"""Lets a PyDataset draw the same random numbers on every worker for a while, with no seed set."""

import contextlib
import pickle
import random
from collections.abc import Iterator
from types import ModuleType
from typing import TypeAlias

import keras
import numpy as np

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.regrouping import attempt
from collective_strategy.keras.py_datasets.reach import reachable_from

# The modules `random` and `numpy.random` stand for their global generators.
Generator: TypeAlias = ModuleType | random.Random | np.random.RandomState | np.random.Generator
_KINDS = random.Random, np.random.RandomState, np.random.Generator


def generators_of(dataset: keras.utils.PyDataset) -> list[Generator]:
    """Returns the global generators, and those that the dataset or its helpers hold or name."""
    own = [each for each in reachable_from(dataset) if isinstance(each, _KINDS)]
    return [random, np.random, *(x for x in own if not isinstance(x, random.SystemRandom))]


def states_of(generators: list[Generator]) -> list[bytes]:
    return [pickle.dumps(_get_state(each)) for each in generators]


@contextlib.contextmanager
def drawing_like_first_worker(group: Group, generators: list[Generator]) -> Iterator[list[bool]]:
    """Gives the generators rank 0's states for the block. All workers must enter it.

    It yields which generators had one state on all workers anyway, and so must have been seeded.
    """
    own = states_of(generators)
    everyone = attempt(group, lambda: group.gather_objects(own))
    if len(set(map(len, everyone))) > 1:
        yield [False] * len(own)
        return
    lent = [each for each in zip(generators, own, everyone[0], strict=True) if each[1] != each[2]]
    for generator, _, first in lent:
        _set_state(generator, first)
    try:
        yield [len(set(each)) == 1 for each in zip(*everyone, strict=True)]
    finally:
        for generator, state, _ in lent:
            _set_state(generator, state)


def _get_state(generator: Generator) -> object:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.Random) or generator is random:
        return generator.getstate()
    return generator.get_state(legacy=False)


def _set_state(generator: Generator, pickled: bytes) -> None:
    state = pickle.loads(pickled)
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random) or generator is random:
        generator.setstate(state)
    else:
        generator.set_state(state)
