"""Names what differs between the workers' models, in the terms that the user wrote them in."""

import contextlib
import hashlib
import itertools
import numbers
import weakref
from collections.abc import Iterator

import keras

from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.regrouping import from_survivors
from collective_strategy.errors import disagreement
from collective_strategy.keras.fit.adoption import optimizers_of

_Setting = tuple[str, object]  # What it is, and its value.
# Config keys that are not compared. Keras numbers names and objects, and rank 0's seeds are used.
_MAY_DIFFER = {"name", "seed", "shared_object_id", "value", "vocabulary", "build_config"}
_first_rates: "weakref.WeakKeyDictionary[keras.Optimizer, float]" = weakref.WeakKeyDictionary()


def note_learning_rate(
    original: Original,
    optimizer: keras.Optimizer,
    learning_rate: object,
    *args: object,
    **kwargs: object,
) -> None:
    """Makes an optimizer's constructor record the rate that this worker gave it.

    Keras puts the rate in a variable, which at once takes rank 0's value and so hides a difference.
    """
    original(optimizer, learning_rate, *args, **kwargs)
    if isinstance(learning_rate, numbers.Real):
        _first_rates[optimizer] = float(learning_rate)


def require_same_setup(model: keras.Model, is_training: bool) -> None:
    """Raises if the workers' vocabularies, optimizers or `trainable` flags differ.

    These are neither in a variable nor always in the traced step, so no other check sees them.
    """
    settings = list(_vocabularies(model))
    if is_training:
        for optimizer in optimizers_of(model):
            settings += _optimizer_settings(optimizer)
        layers = [each for each in model._flatten_layers() if each._trainable_variables]
        settings += [(f"`trainable` of the layer {each.name!r}", each.trainable) for each in layers]
    _require_same(model, settings)


def require_same_layers(model: keras.Model) -> None:
    """Raises if the types or the arguments of the workers' layers differ."""
    layers = list(model._flatten_layers(include_self=False))
    settings: list[_Setting] = []
    for layer in layers:
        settings.append((f"the type of the layer {layer.name!r}", type(layer).__name__))
        with contextlib.suppress(NotImplementedError):  # Its arguments cannot be written down.
            settings += _flattened(layer.get_config(), f"the layer {layer.name!r}")
    _require_same(model, settings)


def _vocabularies(model: keras.Model) -> Iterator[_Setting]:
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.StringLookup | keras.layers.IntegerLookup):
            words = [str(each) for each in layer.get_vocabulary()]
            digest = hashlib.blake2b(repr(words).encode(), digest_size=4).hexdigest()
            summary = f"{len(words)} entries, {', '.join(words[:5])}, ... ({digest})"
            yield f"the vocabulary of the layer {layer.name!r}", summary


def _optimizer_settings(optimizer: keras.Optimizer) -> Iterator[_Setting]:
    yield "the optimizer", type(optimizer).__name__
    if inner := getattr(optimizer, "inner_optimizer", None):
        yield from _optimizer_settings(inner)
        return
    config = optimizer.get_config()
    if isinstance(optimizer._learning_rate, keras.Variable):  # A callback may have changed it.
        config["learning_rate"] = _first_rates.get(optimizer)
    yield from _flattened(config, "the optimizer")


def _flattened(config: object, owner: str) -> Iterator[_Setting]:
    """Yields each plain value in a Keras config that must be the same on all workers."""
    for path, value in keras.tree.flatten_with_path(config):
        is_plain = value is None or isinstance(value, str | int | float)
        if is_plain and _MAY_DIFFER.isdisjoint(path) and "layers" not in path:
            yield f"`{'.'.join(map(str, path))}` of {owner}", repr(value)


def _require_same(model: keras.Model, settings: list[_Setting]) -> None:
    """Compares all workers' settings with rank 0's, and raises for the first that differs."""
    group = model.distribute_strategy.group
    first, *others = from_survivors(group, settings, "the model's settings")
    for rank, theirs in enumerate(others, 1):
        for ours, other in itertools.zip_longest(first, theirs, fillvalue=["", "missing"]):
            if ours[1] != other[1]:
                raise disagreement(
                    rank,
                    f"The workers' models differ: {ours[0] or other[0]} is {ours[1]} on rank 0, "
                    f"but {other[1]} on rank {rank}. All workers must set it up alike. Sort what "
                    "comes out of a set, and adapt layers on the same data.",
                ) from None
