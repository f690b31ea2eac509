"""Defines the functions of Horovod's Keras API whose arguments differ from the TensorFlow API's."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from collective_strategy import horovod
from collective_strategy.cross_device.values import TensorLike, Value
from collective_strategy.horovod import Average, Compression, ProcessSet, global_process_set
from collective_strategy.horovod._gradients import Reducer, Stepper, weights_of
from collective_strategy.horovod._optimizers import distribute_in_place, stepper_of
from collective_strategy.horovod._sharing import evaluated
from collective_strategy.horovod._types import CompressorLike, Layers, Model, Optimizer, Packs


def DistributedOptimizer(
    optimizer: Optimizer,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: CompressorLike = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Packs | None = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Optimizer:
    """Makes an optimizer like the one given, that averages gradients over the ranks.

    The arguments, here in another order, and the result are those of
    `collective_strategy.horovod.DistributedOptimizer`.

    Raises:
        ValueError: As there, and if `op` is not `Average`, `Sum` or `Adasum`.
    """
    if op not in (Average, horovod.Sum, horovod.Adasum):
        raise ValueError("An optimizer's `op` must be hvd.Average, Sum or Adasum.")
    return horovod.DistributedOptimizer(
        optimizer,
        name,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        backward_passes_per_step=backward_passes_per_step,
        op=op,
        gradient_predivide_factor=gradient_predivide_factor,
        average_aggregated_gradients=average_aggregated_gradients,
        num_groups=num_groups,
        groups=groups,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )


def PartialDistributedOptimizer(
    optimizer: Optimizer,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: CompressorLike = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    groups: Packs | None = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Layers | None = None,
    scale_local_gradients: bool = True,
    **options: Any,
) -> Optimizer:
    """Returns a `DistributedOptimizer` that keeps some layers' gradients on their rank.

    Args:
        local_layers: A Keras layer, or a list of them. They need not be built yet.
        **options: Further arguments of `DistributedOptimizer`.

    Raises:
        ValueError: If `local_layers` are not layers, and as for `DistributedOptimizer`.
    """
    weights_of(local_layers)
    how = compression, sparse_as_dense, gradient_predivide_factor, op
    options.update(
        groups=groups, process_set=process_set, scale_local_gradients=scale_local_gradients
    )
    distributed = DistributedOptimizer(optimizer, name, "", "", *how, **options)
    stepper = stepper_of(distributed)
    assert stepper
    stepper.reducer.local_layers = local_layers
    return distributed


def load_model(
    filepath: str | os.PathLike[str],
    custom_optimizers: Iterable[type] | None = None,
    custom_objects: Mapping[str, Callable[..., object]] | None = None,
    compression: CompressorLike = Compression.none,
    legacy_opts: bool = False,
) -> Model:
    """Loads a model with tf.keras, and makes its optimizer a distributed one with the saved state.

    Args:
        filepath: The saved model.
        custom_optimizers: Classes of optimizers that the file may name.
        custom_objects: Other classes and functions that it may name, by those names.
        compression: As for `DistributedOptimizer`, whose other arguments take their defaults.
        legacy_opts: Ignored.

    Returns:
        The model.
    """
    objects: dict[str, object] = {cls.__name__: cls for cls in custom_optimizers or ()}
    objects |= {"SyncBatchNormalization": horovod.SyncBatchNormalization, **(custom_objects or {})}
    model = tf.keras.models.load_model(filepath, custom_objects=objects)
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None and not stepper_of(optimizer):  # `custom_objects` may have done it.
        reducer = Reducer(compression, False, Average, 1.0, 0, None, global_process_set, True)
        distribute_in_place(
            getattr(optimizer, "inner_optimizer", optimizer), Stepper(reducer, 1, False)
        )
    return model


def allreduce(
    value: Value | TensorLike,
    name: str | None = None,
    average: bool | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: int | None = None,
    compression: CompressorLike = Compression.none,
) -> Value | TensorLike:
    """Combines the ranks' values, as `collective_strategy.horovod.allreduce` does.

    Returns:
        The result. In a v1 graph it is evaluated in Keras's session, and so is a NumPy value.
    """
    how = compression, op, prescale_factor, postscale_factor
    return evaluated(horovod.allreduce(value, average, "", "", *how, name))


def allgather(value: TensorLike, name: str | None = None) -> TensorLike:
    """Returns the TensorFlow API's `allgather` of `value`, evaluated as by `allreduce`."""
    return evaluated(horovod.allgather(value, name))


def broadcast(value: TensorLike, root_rank: int, name: str | None = None) -> TensorLike:
    """Returns the TensorFlow API's `broadcast` of `value`, evaluated as by `allreduce`."""
    return evaluated(horovod.broadcast(value, root_rank, name))


def reducescatter(value: TensorLike, name: str | None = None, op: int = Average) -> TensorLike:
    """Returns the TensorFlow API's `reducescatter` of `value`, evaluated as by `allreduce`."""
    return evaluated(horovod.reducescatter(value, op=op, name=name))


def broadcast_global_variables(root_rank: int) -> tf.Operation | None:
    """Broadcasts all global variables of the default v1 graph now, in Keras's session.

    Args:
        root_rank: The rank whose values count.

    Raises:
        RuntimeError: In eager mode, which has no global variables.
    """
    return evaluated(horovod.broadcast_global_variables(root_rank))
