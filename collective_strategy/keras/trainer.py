"""Hooks into compile, fit, evaluate and predict."""

import contextlib
import random
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random import seed_generator
from keras.src.trainers.data_adapters.array_data_adapter import can_convert_arrays

from collective_strategy.embedding.scope import unsharded
from collective_strategy.extended import CollectiveExtended
from collective_strategy.input import sharding
from collective_strategy.input.shared_batches import (
    SharedBatches,
    SharedBatchIterator,
    share_one_batch,
)
from collective_strategy.input.staging import HOST, Nest
from collective_strategy.input.unstaging import UnstagingIterator, on_host, unstage
from collective_strategy.keras import compiled, layers, metrics
from collective_strategy.keras.backup import Fit
from collective_strategy.keras.context import any_strategy_of, is_collective, strategy_of
from collective_strategy.keras.step import Step
from collective_strategy.patching import Original

_THREAD_STATE = ("dtype_policy", "global_seed_generator")


def compile_in_scope(original: Original, model: Any, *args: Any, **kwargs: Any) -> None:
    """A model that was built in the scope may be compiled outside it."""
    strategy = strategy_of(model)
    if not strategy:
        return original(model, *args, **kwargs)
    with _scope(strategy):
        for given in keras.tree.flatten((args, kwargs)):
            if isinstance(given, keras.Optimizer | keras.Metric):
                _move_into_scope(given, strategy)
        original(model, *args, **kwargs)


def _move_into_scope(owner: Any, strategy: Any) -> None:
    for variable in owner.variables:
        if not isinstance(variable.value, tf.distribute.DistributedValues):
            value = variable.numpy()
            variable._initialize(tf.zeros_like(value))
            variable.assign(value)  # A sum is shared out, where an initial value would be repeated.
    while isinstance(owner, keras.Optimizer):
        owner._distribution_strategy = strategy
        owner = getattr(owner, "inner_optimizer", None)


def _scope(strategy: Any) -> Any:
    return (
        contextlib.nullcontext() if tf.distribute.get_strategy() is strategy else strategy.scope()
    )


def build_optimizer(original: Original, model: Any, *args: Any, **kwargs: Any) -> None:
    """Keras would build from the mean of a first batch, which fails on uneven or string batches
    and loses a generator's rows. The first step builds instead, as it does on one device."""
    if not any_strategy_of(model):
        return original(model, *args, **kwargs)
    if fit := Fit.of(model):
        fit.epochs = fit.epochs or kwargs["iterator"]
    built = all(layer.built for layer in model._flatten_layers())
    if built and model.optimizer is not None and not model.optimizer.built:
        with _scope(model.distribute_strategy):  # A backup's restore would build it outside.
            model.optimizer.build(model.trainable_variables)


def make_function(original: Original, model: Any, step_function: Callable[[Any], Any]) -> Any:
    strategy = strategy_of(model)
    if not strategy:
        return original(model, step_function)
    training = step_function == model.train_step
    # Where the step is a tf.function of its own, only its first call would be seen.
    step_function = getattr(step_function, "python_function", step_function)
    with _scope(strategy), unsharded():
        counts = tf.Variable([0, 0], dtype=tf.float64, trainable=False, name="rows")
    if len(strategy.extended.worker_devices) > 1:
        _make_global_seed_generator()
    inherited = {name: global_state.get_global_attribute(name) for name in _THREAD_STATE}

    def on_replica(data: Any) -> Any:
        if len(strategy.extended.worker_devices) > 1:  # Each runs on a new thread.
            for name, value in inherited.items():
                global_state.set_global_attribute(name, value)
        metrics.hook_results(model)
        with Step.running(model, counts, data) as step:
            norms = [
                layer
                for layer in model._flatten_layers()
                if training
                and isinstance(layer, keras.layers.BatchNormalization)
                and layer.trainable
                and layer.built
            ]
            step.deferred_layers = set(map(id, norms))
            logs = step_function(data)
            if norms:
                layers.average_statistics(step.context, norms, step.rows)
            return metrics.global_logs(step, logs)

    jit_compile, model._jit_compile = (
        model._jit_compile,
        False,
    )  # Keras would compile all replicas as one.
    try:
        function = original(
            model, compiled.compile_step(model, on_replica) if jit_compile else on_replica
        )
    finally:
        model._jit_compile = jit_compile

    def on_batches(iterator: Any) -> Any:
        if isinstance(on_host(iterator), SharedBatchIterator) and model.steps_per_execution == 1:
            iterator = [_next_batch(iterator)]
        elif not isinstance(iterator, tf.distribute.DistributedIterator):
            # The *_on_batch methods pass a generator of global batches.
            iterator = (_distribute(strategy, batch) for batch in iterator)
        return function(iterator)

    return on_batches


def _next_batch(iterator: SharedBatchIterator | UnstagingIterator) -> Nest:
    """Spares a step the eager ops of an Optional, and with one replica a PerReplica's tracing."""
    if isinstance(iterator, UnstagingIterator):
        return unstage(_next_batch(iterator.staged), iterator.devices)
    rows = iterator.next_rows()
    if rows is None:
        raise StopIteration
    return rows[0] if len(rows) == 1 else iterator.distribute(rows)


def _make_global_seed_generator() -> None:
    """Replica threads must share one. Layers that are built later draw their seeds from `random`,
    which is left as it would be on one device."""
    state = random.getstate()
    random.seed(random.getrandbits(64))
    seed_generator.global_seed_generator()
    random.setstate(state)


def _distribute(strategy: Any, batch: Any) -> Any:
    leaves = keras.tree.flatten(batch)
    if any(isinstance(leaf, tf.distribute.DistributedValues) for leaf in leaves):
        return batch
    with tf.device(HOST):
        tensors = [
            leaf if leaf is None or tf.is_tensor(leaf) else tf.convert_to_tensor(leaf)
            for leaf in leaves
        ]
    return keras.tree.pack_sequence_as(
        batch, share_one_batch(strategy.extended.cross_device_ops, tuple(tensors))
    )


def predict_on_batch(original: Original, model: Any, x: Any) -> Any:
    strategy = strategy_of(model)
    return original(model, _distribute(strategy, x) if strategy else x)


def predict_in_order(original: Original, model: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Sharding by file would change the order of the rows, so it is done only on request."""
    if (
        strategy_of(model)
        and isinstance(x, tf.data.Dataset)
        and sharding.policy_of(x) == sharding.Policy.AUTO
    ):
        x = sharding.with_policy(x, sharding.Policy.DATA)
    return original(model, x, *args, **kwargs)


class _AdapterOfLength:
    def __init__(self, adapter: Any, num_batches: int | None) -> None:
        self._adapter = adapter
        self.num_batches = num_batches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)


def _place_for_input(
    strategy: tf.distribute.Strategy | None, x: object
) -> contextlib.AbstractContextManager[None]:
    """Keras would make tensors of whole arrays on the first GPU, and tf.data fetch them back."""
    is_ours = isinstance(getattr(strategy, "extended", None), CollectiveExtended)
    return tf.device(HOST) if is_ours and can_convert_arrays(x) else contextlib.nullcontext()


def agree_on_epoch_length(original: Original, epochs: Any, *args: Any, **kwargs: Any) -> None:
    """Keras would count this worker's batches. They are rank 0's, or run until all have ended."""
    with _place_for_input(kwargs.get("distribute_strategy"), kwargs.get("x")):
        original(epochs, *args, **kwargs)
    strategy = epochs._distribute_strategy
    dataset = on_host(epochs._distributed_dataset)
    if isinstance(dataset, SharedBatches):
        dataset.own_length = epochs._num_batches
    if not is_collective(strategy) or strategy.num_workers == 1:
        return
    length = None
    if isinstance(dataset, SharedBatches):
        length = strategy.extended.cross_device_ops.from_each_worker(
            epochs._num_batches, "epoch length"
        )[0]
    epochs.data_adapter = _AdapterOfLength(epochs.data_adapter, length)
    epochs._num_batches = length


def combine_outputs(original: Original, values: Any, strategy: Any, reduction: str) -> Any:
    """Keras would look only at this worker's replicas. A step's logs are global already."""
    if not is_collective(strategy):
        return original(values, strategy, reduction)
    if reduction == "concat":
        values = strategy.run(lambda own: keras.tree.map_structure(_gather_rows, own), (values,))
    return keras.tree.map_structure(
        lambda value: strategy.experimental_local_results(value)[0], values
    )


def combine_legacy_outputs(original: Original, values: Any, strategy: Any, reduction: str) -> Any:
    if reduction == "concat":
        return combine_outputs(original, values, strategy, reduction)
    return original(values, strategy, reduction)


def _gather_rows(own: Any) -> Any:
    def gather(tensor: Any) -> Any:
        return tf.distribute.get_replica_context().all_gather(tensor, 0)

    if isinstance(own, tf.RaggedTensor):
        return tf.RaggedTensor.from_nested_row_lengths(
            gather(own.flat_values), gather(own.nested_row_lengths())
        )
    if isinstance(own, tf.SparseTensor):
        shapes = gather(own.dense_shape[None])
        before = tf.reduce_sum(
            shapes[: tf.distribute.get_replica_context().replica_id_in_sync_group, 0]
        )
        indices = tf.concat([own.indices[:, :1] + before, own.indices[:, 1:]], 1)
        shape = tf.concat([tf.reduce_sum(shapes[:, :1], 0), tf.reduce_max(shapes[:, 1:], 0)], 0)
        return tf.SparseTensor(gather(indices), gather(own.values), shape)
    return gather(own[None] if own is not None and own.shape.rank == 0 else own)
