"""Patches `compile`, and the build before the first step."""

import contextlib
import warnings

import keras
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.distribute import drift
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.keras.context import any_strategy_of, strategy_of
from collective_strategy.keras.fit import adoption
from collective_strategy.keras.fit.progress import Fit
from collective_strategy.keras.slots import slots_of
from collective_strategy.logs import ParityWarning


def compile_in_scope(
    original: Original, model: keras.Model, *args: object, **kwargs: object
) -> None:
    """Makes `compile` run in the model's scope, and adopt the optimizer and metrics it is given.

    A model that was built in the scope may then be compiled outside it.
    """
    strategy = strategy_of(model)
    if not strategy:
        return original(model, *args, **kwargs)
    given = keras.tree.flatten((args, kwargs))
    owners = [each for each in given if isinstance(each, keras.Optimizer | keras.Metric)]
    if adopted := adoption.adopt(strategy, owners):
        drift.reconcile(strategy.group, adopted)
    with _scope(strategy):
        original(model, *args, **kwargs)


def _scope(strategy: GroupStrategy) -> contextlib.AbstractContextManager[object]:
    """Returns the strategy's scope, or a context that does nothing if the caller is in it."""
    return (
        contextlib.nullcontext() if tf.distribute.get_strategy() is strategy else strategy.scope()
    )


def build_optimizer(
    original: Original, model: keras.Model, *args: object, **kwargs: object
) -> None:
    """Replaces Keras's build before the first step by one of the optimizer alone.

    Keras would build from the mean of a first batch, which fails on uneven or string batches and
    loses a generator's rows. The first step builds the model instead, as it does on one device.
    """
    if not any_strategy_of(model):
        return original(model, *args, **kwargs)
    if fit := Fit.of(model):
        fit.epochs = fit.epochs or kwargs["iterator"]
    built = all(layer.built for layer in model._flatten_layers())
    if built and model.optimizer is not None and not model.optimizer.built:
        strategy = model.distribute_strategy
        writes = strategy.extended.write_count
        with _scope(strategy):  # A backup's restore would build it outside.
            model.optimizer.build(model.trainable_variables)
        slots = slots_of(model.optimizer)
        has_assigned = strategy.extended.write_count > writes or any(s.times_set for s in slots)
        if has_assigned and not model.run_eagerly:
            warnings.warn(
                f"{type(model.optimizer).__name__} assigns to its variables as it is built. That "
                "takes effect here, but on one device Keras builds it in a trace that it drops. "
                "Call `optimizer.build(model.trainable_variables)` before `fit` to be sure of it.",
                ParityWarning,
                stacklevel=1,
            )
