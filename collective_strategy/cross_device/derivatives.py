"""Gradients of the ops. The loss is taken to be the sum of all replicas' losses."""

from collections.abc import Callable

import tensorflow as tf

from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher as Launcher
from collective_strategy.cross_device.ordering import is_for_xla
from collective_strategy.cross_device.turns import current_context
from collective_strategy.cross_device.values import Value

_FIRST_TENSOR = 3  # After the token, the lane and the path.
_LABEL = "gradient"

_Gradient = Callable[..., list[tf.Tensor]]


def _gradient_of(name: str) -> Callable[[_Gradient], _Gradient]:
    """Registers a function from an op's launcher, the op and dense gradients to its tensors'."""

    def register(gradient: _Gradient) -> _Gradient:
        @tf.RegisterGradient("CollectiveStrategy" + name)
        def for_all_inputs(op: tf.Operation, *upstream: Value | None) -> list[tf.Tensor | None]:
            # Each replica must send the same shapes, whichever outputs it used and however.
            dense = [
                tf.zeros_like(output) if each is None else tf.convert_to_tensor(each)
                for output, each in zip(op.outputs[:-1], upstream, strict=False)  # Not of `done`.
            ]
            found = gradient(Launcher.of(op), op, *dense)
            if context := current_context():
                found = context.interleave(found)
            unused = len(op.inputs) - _FIRST_TENSOR - len(found)
            return [None] * _FIRST_TENSOR + found + [None] * unused

        return gradient

    return register


def _reduction(op: tf.Operation) -> str:
    return tf.compat.as_str(op.get_attr("reduction"))


@_gradient_of("StartAllReduce")
@_gradient_of("AllReduce")
def _all_reduce(launcher: Launcher, op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor]:
    reduction = _reduction(op)
    totals = launcher.all_reduce(upstream, "mean" if reduction == "mean" else "sum", _LABEL)
    return [
        _weigh(launcher, reduction, tensor, total)
        for tensor, total in zip(op.inputs[_FIRST_TENSOR:], totals, strict=True)
    ]


@_gradient_of("ReduceScatter")
def _reduce_scatter(launcher: Launcher, op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    whole, _ = launcher.all_gather(upstream, 0, _LABEL)
    if _reduction(op) == "mean":
        whole /= launcher.size
    return [_weigh(launcher, _reduction(op), op.inputs[_FIRST_TENSOR], whole)]


def _weigh(launcher: Launcher, reduction: str, own: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    """Applies the derivative of a min, max or product with respect to this replica's input."""
    if reduction in ("sum", "mean"):
        return upstream

    def across(tensor: tf.Tensor, how: str) -> tf.Tensor:
        return launcher.all_reduce([tensor], how, _LABEL)[0]

    if reduction != "product":
        chosen = tf.cast(tf.equal(own, across(own, reduction)), own.dtype)
        return upstream * chosen / across(chosen, "sum")
    # The product of the others, without dividing by a zero of one's own.
    zero = tf.cast(tf.equal(own, 0), own.dtype)
    others_nonzero = tf.cast(tf.equal(across(zero, "sum"), zero), own.dtype)
    return upstream * tf.math.conj(others_nonzero * across(own + zero, "product") / (own + zero))


@_gradient_of("AllGather")
def _all_gather(
    launcher: Launcher, op: tf.Operation, upstream: tf.Tensor, _: tf.Tensor
) -> list[tf.Tensor]:
    return [_scatter_gradient(launcher, upstream, op.outputs[1], op.get_attr("axis"))]


@_gradient_of("StartAllGather")
def _start_all_gather(launcher: Launcher, op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    rows = tf.shape(op.inputs[_FIRST_TENSOR], tf.int64)[:1]
    return [_scatter_gradient(launcher, upstream, launcher.all_gather(rows, 0, _LABEL)[0], 0)]


@tf.RegisterGradient("CollectiveStrategyAwait")
def _await(_: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
    return [*[None] * _FIRST_TENSOR, *upstream[:-1]]


def _scatter_gradient(
    launcher: Launcher, upstream: tf.Tensor, sizes: tf.Tensor, axis: int
) -> tf.Tensor:
    """The gradient of an all-gather: this replica's stretch of the sum."""
    if axis == 0:
        sizes = () if is_for_xla() else sizes  # There they are equal, and must be constants.
        return launcher.reduce_scatter(upstream, "sum", sizes, _LABEL)
    axes = tf.range(tf.rank(upstream))
    swap = tf.where(tf.equal(axes, 0), axes[axis], tf.where(tf.equal(axes, axes[axis]), 0, axes))
    return tf.transpose(_scatter_gradient(launcher, tf.transpose(upstream, swap), sizes, 0), swap)


@_gradient_of("AllToAll")
def _all_to_all(
    launcher: Launcher, op: tf.Operation, upstream: tf.Tensor, _: tf.Tensor
) -> list[tf.Tensor]:
    return [launcher.all_to_all(upstream, () if is_for_xla() else op.outputs[1], _LABEL)[0]]


@_gradient_of("Broadcast")
def _broadcast(launcher: Launcher, op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    [total] = launcher.all_reduce([upstream], "sum", _LABEL)
    # A select, so that a v1 graph runs the all-reduce on the other replicas too.
    return [tf.where(launcher.rank == op.get_attr("root"), total, tf.zeros_like(total))]


tf.no_gradient("CollectiveStrategyExchange")
tf.no_gradient("CollectiveStrategyTrade")
tf.no_gradient("CollectiveStrategyTurn")
