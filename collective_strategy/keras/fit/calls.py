"""Prepares each call of `fit`, `evaluate`, `predict` and their `_on_batch` forms."""

import contextlib
import contextvars
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping

import keras
import tensorflow as tf

from collective_strategy.context_variables import setting
from collective_strategy.cross_device.regrouping import from_survivors, may_have_peers
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.keras.accumulation import Accumulation
from collective_strategy.keras.context import inner_optimizers, strategy_of
from collective_strategy.keras.fit import adoption, differences, mismatches, sync_points, tuners
from collective_strategy.keras.fit.state import ModelState
from collective_strategy.keras.tables.table_layers import is_sharded
from collective_strategy.logs import ParityWarning

TRAINING = ("fit", "train_on_batch")
_FUNCTIONS = {"train": "train_function", "test": "test_function", "predict": "predict_function"}
# It names no device, but a tf.function that is called under it gets a trace of its own.
_ALONE_MARKER = "/task:0"

# The live strategies that have several replicas.
strategies: "weakref.WeakSet[GroupStrategy]" = weakref.WeakSet()
# The model whose `predict` this thread is in.
predicting: contextvars.ContextVar[keras.Model | None] = contextvars.ContextVar(
    "predict", default=None
)


@contextlib.contextmanager
def prepared(
    model: keras.Model,
    name: str,
    arguments: Callable[[], Mapping[str, object]],
    is_validation: bool,
) -> Iterator[None]:
    """Runs the block, which is Keras's method `name`, with all workers or else alone.

    Args:
        arguments: Returns the call's arguments, by name.
        is_validation: Whether `fit` makes the call, and so has prepared for it.
    """
    strategy = strategy_of(model)
    with contextlib.ExitStack() as stack:
        stack.enter_context(setting(predicting, model if name == "predict" else None))
        if strategy and not is_validation:
            if not stack.enter_context(sync_points.entering_call(model, name)):
                stack.enter_context(_without_the_others(model, name))
            elif name.endswith("_on_batch"):
                if getattr(model, _FUNCTIONS[name.partition("_")[0]]) is None:
                    adoption.adopt_model(strategy, model)
            else:
                if may_have_peers(strategy.group):
                    stack.enter_context(mismatches.explained(strategy.group, name, arguments()))
                stack.enter_context(_together(model, name))
        yield


@contextlib.contextmanager
def _together(model: keras.Model, name: str) -> Iterator[None]:
    """Compares the workers' models before the block, and their variables after it."""
    strategy, state = model.distribute_strategy, ModelState.of(model)
    adoption.adopt_model(strategy, model)
    if not may_have_peers(strategy.group):
        yield
        return
    tuners.require_same_trial(strategy)
    differences.require_same_setup(model, is_training=name in TRAINING)
    state.is_doubted = True
    with state.watching_functions():
        yield
    # The last callbacks may have written, as EarlyStopping does.
    if any(from_survivors(strategy.group, state.is_doubted, f"the return from `{name}`")):
        state.compare()
    # After that a worker can save the optimizer without the others.
    updating = [each for top in adoption.optimizers_of(model) for each in inner_optimizers(top)]
    for accumulation in filter(None, map(Accumulation.of, updating)):
        if any(from_survivors(strategy.group, accumulation.has_unsent, "unsent gradients")):
            accumulation.send()


def _without_the_others(model: keras.Model, name: str) -> contextlib.AbstractContextManager[None]:
    """Returns `alone`, for a call that the other workers' callbacks do not make."""
    if is_sharded(model):
        raise ValueError(
            f"A callback on rank {model.distribute_strategy.rank} called `{name}`, but not all "
            "workers did. Each holds only its own rows of a sharded table, so all must have the "
            "callback."
        )
    return alone(model)


@contextlib.contextmanager
def alone(model: keras.Model) -> Iterator[None]:
    """Runs the block on this worker only."""
    with model.distribute_strategy.extended.alone(), tf.device(_ALONE_MARKER):
        yield


def adopt_or_warn(model: keras.Model) -> None:
    """Gives a model from outside any scope the strategy of its parts, or warns that it has none."""
    if model._distribute_strategy is not None or not strategies:
        return
    strategy = strategy_of(model) or adoption.strategy_of_parts(model)
    if strategy:
        model._distribute_strategy = strategy
        model.train_function = model.test_function = model.predict_function = None
    elif not tf.distribute.has_strategy():
        warnings.warn(
            f"The model {model.name!r} was made outside strategy.scope(), so each worker trains "
            "its own copy alone, on one device. Make it inside `with strategy.scope():`.",
            ParityWarning,
            stacklevel=4,
        )
