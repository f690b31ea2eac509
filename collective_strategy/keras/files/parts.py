"""Finds the optimizers and sharded variables that a model's files hold."""

from collections.abc import Iterator

import keras

from collective_strategy.keras.slots import slots_of
from collective_strategy.sharding.slot import ShardedSlot


def all_optimizers(model: keras.Layer) -> dict[str, keras.Optimizer]:
    """Returns each optimizer of the model and its layers, by a name that is the same in each run.

    That is the layer's number and the attribute, and then the place in any list or dict.
    """
    seen: set[int] = set()

    def search(name: str, value: object) -> Iterator[tuple[str, keras.Optimizer]]:
        if not isinstance(value, keras.Optimizer | list | tuple | dict) or id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, keras.Optimizer):
            yield name, value
            return
        for index, each in enumerate(value.values() if isinstance(value, dict) else value):
            yield from search(f"{name}/{index}", each)

    return dict(
        found
        for number, layer in enumerate(model._flatten_layers())
        for attribute, value in sorted(vars(layer).items())
        if not attribute.startswith("_self_")  # TensorFlow's own record of the other attributes.
        for found in search(f"{number}/{attribute}", value)
    )


def all_slots(model: keras.Layer) -> list[ShardedSlot]:
    """Returns the sharded slots of all those optimizers."""
    return [slot for each in all_optimizers(model).values() for slot in slots_of(each)]
