"""Keeps each replica's gradients from step to step, so that accumulation sends them once."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveReplicaLauncher

Terms: TypeAlias = dict[int, tf.Tensor]  # By the number of their variable.


class UnsentSums:
    """One replica's sums of its own gradients since they were last sent.

    Args:
        specs: The shape and dtype of each sum, by the number of its variable.
    """

    def __init__(self, specs: Mapping[int, tf.TensorSpec], device: str) -> None:
        def zeros(shape: Sequence[int], dtype: tf.DType) -> tf.Variable:
            return _tf.ResourceVariable(tf.zeros(shape, dtype), False, name="unsent_gradient")

        with tf.init_scope(), tf.device(device):
            self._sums = {key: zeros(spec.shape, spec.dtype) for key, spec in specs.items()}
            self._has_terms = zeros([max(specs) + 1], tf.float32)  # 1 or 0 for each key.

    def has_terms(self) -> bool:
        """Whether anything waits to be sent. It is for eager code."""
        return any(self._has_terms.numpy()[key] for key in self._sums)

    def add(self, terms: Terms) -> None:
        for key, term in terms.items():
            self._sums[key].assign_add(tf.cast(term, self._sums[key].dtype), read_value=False)
        self._has_terms.assign(tf.ones(self._has_terms.shape), read_value=False)

    def take(self) -> Terms:
        """Returns the sums, and starts all of them anew."""
        sums = {key: each.value() for key, each in self._sums.items()}
        for each in (*self._sums.values(), self._has_terms):
            each.assign(tf.zeros(each.shape, each.dtype), read_value=False)
        return sums

    def forget(self, key: int) -> None:
        """Drops one sum, whose accumulator has been given a new value."""
        self._sums[key].assign(tf.zeros_like(self._sums[key]), read_value=False)
        self._has_terms[key].assign(0)


def send_when_due(
    unsent: UnsentSums,
    terms: Terms,
    send: Callable[[Terms], Terms],
    like: Mapping[int, tf.TensorSpec],
    is_due: tf.Tensor,
    scale: tf.Tensor | None = None,
    is_finite: tf.Tensor | None = None,
) -> Terms:
    """Adds this step's `terms` to the unsent sums, and returns gradients that stand for them.

    Those are zeros until the step that `is_due`, and then all steps' and replicas' total. So an
    optimizer that adds them up ends with what it would have had from one reduction a step.

    Args:
        send: Reduces the sums, and returns tensors that are as `like` says.
        scale: The loss scale of `terms` and of the result. The sums have none, as it may change.
        is_finite: If given and false, nothing is kept, and the result is NaN so that the optimizer
            skips the step.
    """

    def rescaled(tensors: Terms, how: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> Terms:
        if scale is None:
            return tensors
        return {key: how(each, tf.cast(scale, each.dtype)) for key, each in tensors.items()}

    def keep() -> None:
        unsent.add(rescaled(terms, tf.divide))

    def totals() -> Terms:
        sums = unsent.take()
        own = {key: tf.cast(sums[key], terms[key].dtype) for key in terms}
        return send(rescaled(own, tf.multiply))

    def nothing() -> Terms:
        fill = 0.0 if is_finite is None else tf.where(is_finite, 0.0, math.nan)
        return {key: tf.fill(like[key].shape, tf.cast(fill, like[key].dtype)) for key in terms}

    if is_finite is None:
        keep()
        return tf.cond(is_due, totals, nothing)
    tf.cond(is_finite, keep, lambda: None)
    return tf.cond(is_due & is_finite, totals, nothing)


def are_all_finite(launcher: CollectiveReplicaLauncher, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """Whether no replica has an infinity or a NaN in any of its `tensors`."""
    here = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in tensors])
    [overflows] = launcher.all_reduce([tf.cast(~here, tf.float32)], "sum", "overflows")
    return tf.equal(overflows, 0)
