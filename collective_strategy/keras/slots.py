"""Makes a Keras optimizer's variables sharded, and decides which replica updates what."""

import contextlib
import math
import weakref
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.compat.patching import Original
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.mirrored import MirroredVariable, agreeing_updates
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.gradients.shard import Sharded
from collective_strategy.keras.context import inner_optimizers, tf_variable
from collective_strategy.keras.tables.table_layers import TableInitializer
from collective_strategy.logs import warn_once
from collective_strategy.sharding.slot import ShardedSlot

# TensorFlow cannot read float16 back from a checkpoint that was written in slices.
_DTYPES = ("float32", "float64", "bfloat16")
# Their rules work element by element, or on norms, so they need not be traced to find that out.
_ON_ANY_SHARD = (
    *("SGD", "Adam", "RMSprop", "Adagrad", "Adadelta"),
    *("Adamax", "Nadam", "Ftrl", "Lion", "Lamb"),
)

_layouts: "weakref.WeakKeyDictionary[keras.Optimizer, dict[int, Sharded]]" = (
    weakref.WeakKeyDictionary()
)


class _SlotInitializer(keras.Initializer):
    """Marks a variable as a sharded slot, also if Keras puts off making it."""

    def __init__(self, initializer: keras.Initializer | str, strategy: GroupStrategy) -> None:
        self.initializer, self.strategy = keras.initializers.get(initializer), strategy

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> tf.Tensor:
        return self.initializer(shape, dtype=dtype)


def mark_slot(
    original: Original,
    optimizer: keras.Optimizer,
    shape: Sequence[int],
    initializer: keras.Initializer | str = "zeros",
    dtype: str | None = None,
    *args: object,
    **kwargs: object,
) -> keras.Variable:
    """Makes an optimizer's new variable sharded, if it has several floating-point elements."""
    strategy = optimizer._distribution_strategy
    if not isinstance(strategy, GroupStrategy):
        strategy = tf.distribute.get_strategy()
    if isinstance(strategy, GroupStrategy) and strategy.extended.shards_optimizer:
        is_private = strategy.extended.is_alone and not partition.strategy_in_step()
        can_be = keras.backend.standardize_dtype(dtype) in _DTYPES and math.prod(shape) > 1
        if can_be and not (is_private or isinstance(initializer, TableInitializer)):
            initializer = _SlotInitializer(initializer, strategy)
    variable = original(optimizer, shape, initializer, dtype, *args, **kwargs)
    if isinstance(initializer, _SlotInitializer) and tf.inside_function():
        # A tf.function traces again if it sees a new variable, and so leaves `build` out of its
        # graph. It does not see shards.
        with tf.init_scope():
            variable._makes_function_trace_again = tf.Variable(0.0, trainable=False)
    return variable


def initialize_slot(original: Original, variable: keras.Variable, marked: object) -> None:
    """Makes a Keras variable hold a `ShardedSlot` if `mark_slot` has marked its initializer."""
    if not isinstance(marked, _SlotInitializer):
        return original(variable, marked)
    shape, strategy, initializer = tuple(variable.shape), marked.strategy, marked.initializer
    kinds = keras.initializers
    is_uniform = type(initializer) in (kinds.Zeros, kinds.Ones, kinds.Constant)
    is_uniform = is_uniform and np.ndim(getattr(initializer, "value", 0)) == 0
    with tf.init_scope():
        fill = float(initializer((), dtype=variable.dtype)) if is_uniform else 0
        slot = ShardedSlot(strategy, variable.path, shape, tf.as_dtype(variable.dtype), fill)
        if not is_uniform:
            slot.start_as(initializer(shape, dtype=variable.dtype))
    variable._value = slot


def slots_of(optimizer: keras.Optimizer | None) -> list[ShardedSlot]:
    """Returns those of an optimizer's variables that are sharded slots."""
    values = map(tf_variable, getattr(optimizer, "variables", ()))
    return [each for each in values if isinstance(each, ShardedSlot)]


def gradient_layouts(
    context: CollectiveReplicaContext, optimizer: keras.Optimizer
) -> dict[int, Sharded]:
    """Returns how each weight's gradient is to be sharded, by the `id` of its TensorFlow variable.

    All workers must call it while they trace, with the optimizer built.
    """
    found: dict[int, Sharded] = {}
    for each in inner_optimizers(optimizer) if context.strategy.extended.shards_optimizer else ():
        if each not in _layouts:
            _layouts[each] = _deal(context, each)
        found |= _layouts[each]
    return found


def forget_layouts() -> None:
    """Has the weights shared out anew, as the number of replicas has changed."""
    _layouts.clear()


def _deal(context: CollectiveReplicaContext, optimizer: keras.Optimizer) -> dict[int, Sharded]:
    """Shares out an optimizer's weights, and moves the slots of any that go to one owner."""
    strategy, replicas = context.strategy, context.strategy.group.launchers[0].size
    values = map(tf_variable, optimizer.variables)
    if not slots_of(optimizer) and any(_can_be_sharded(each) for each in values):
        warn_once(
            f"The optimizer {optimizer.name!r} is not sharded, because it was built outside "
            "strategy.scope(), or keeps its state in float16 or without `add_variable`."
        )
        return {}
    weights = {
        index: tf_variable(each)
        for index, each in enumerate(optimizer._trainable_variables)
        if _can_be_sharded(tf_variable(each))
        and not getattr(each, "overwrite_with_gradient", False)
    }
    layouts, loads = {}, [0] * replicas
    for index, weight in sorted(weights.items(), key=lambda each: -each[1].shape.num_elements()):
        layout = Sharded.evenly(weight.shape, replicas)
        if slots := _slots_needed_whole(context, optimizer, weight, layout):
            owner = loads.index(min(loads))
            loads[owner] += layout.size
            layout = Sharded.owned(weight.shape, replicas, owner)
            with partition.with_all_replicas(strategy), tf.init_scope():
                for slot in slots + _kept_by_keras(optimizer, index):
                    if slot.sharding.owner is None:
                        slot.give_to(owner)
        layouts[id(weight)] = layout
    return layouts


def _can_be_sharded(variable: tf.Variable | None) -> bool:
    if not isinstance(variable, MirroredVariable):
        return False
    return variable.dtype.is_floating and (variable.shape.num_elements() or 0) > 1


def _slots_needed_whole(
    context: CollectiveReplicaContext,
    optimizer: keras.Optimizer,
    weight: tf.Variable,
    layout: Sharded,
) -> list[ShardedSlot]:
    """Returns a weight's slots if its rule needs whole tensors, as Muon's does. It traces that."""
    rules = (getattr(keras.optimizers, name).update_step for name in _ON_ANY_SHARD)
    if type(optimizer).update_step in rules:
        return []

    def step(gradient: tf.Tensor) -> None:
        def on_copy(copy: tf.Variable) -> None:
            optimizer.update_step(gradient, copy, tf.constant(1, weight.dtype))

        with agreeing_updates():
            context.strategy.extended.update(weight, on_copy, group=False)

    # A rule may work only within its own `apply`. Even shards give the same result, if slower.
    with contextlib.suppress(Exception):
        traced = partition.TracedUpdate(context, step, [(weight.dtype, layout)])
        return traced.slots_needed_whole()
    return []


def _kept_by_keras(optimizer: keras.Optimizer, index: int) -> list[ShardedSlot]:
    """Returns a weight's moving average and accumulator, which its rule does not see."""
    names = ("_model_variables_moving_average", "_accumulated_gradients")
    found = (tf_variable(each[index]) for name in names if (each := getattr(optimizer, name, ())))
    return [each for each in found if isinstance(each, ShardedSlot)]
