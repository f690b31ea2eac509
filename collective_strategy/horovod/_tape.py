"""Gradient tapes whose gradients are those of all ranks."""

from typing import Any

import tensorflow as tf

from collective_strategy.gradients.compression import Compression
from collective_strategy.horovod._gradients import Reducer, key_of, weights_of
from collective_strategy.horovod._ops import Average
from collective_strategy.horovod._world import ProcessSet, global_process_set


class _DistributedTape(tf.GradientTape):
    __slots__ = ("_reducer",)

    def __init__(self, tape: tf.GradientTape, reducer: Reducer) -> None:
        # The two share all their state, so it may be wrapped before, while or after it records.
        object.__setattr__(self, "__dict__", vars(tape))
        self._reducer = reducer

    def register_local_source(self, source: Any) -> None:
        """Its gradient stays on this rank."""
        self._reducer.register_local(source)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
        unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
    ) -> Any:
        flat = tf.nest.flatten(sources)
        grads = super().gradient(target, flat, output_gradients, unconnected_gradients)
        return tf.nest.pack_sequence_as(sources, self._reducer(grads, flat))

    def get_local_and_global_gradients(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
    ) -> tuple[list[Any], list[Any]]:
        """Two lists of (source, gradient)."""
        flat, local = tf.nest.flatten(sources), self._reducer.local_keys()
        pairs = list(zip(flat, self.gradient(target, flat, output_gradients), strict=True))
        own = [pair for pair in pairs if key_of(pair[0]) in local]
        return own, [pair for pair in pairs if key_of(pair[0]) not in local]


def DistributedGradientTape(
    gradtape: tf.GradientTape,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> _DistributedTape:
    """A tape whose `gradient` averages over the ranks, unless `op` says otherwise."""
    if not isinstance(gradtape, tf.GradientTape):
        raise ValueError(f"Expected a tf.GradientTape, not {gradtape!r}.")
    how = compression, sparse_as_dense, op, gradient_predivide_factor, num_groups, groups
    return _DistributedTape(gradtape, Reducer(*how, process_set, scale_local_gradients))


def PartialDistributedGradientTape(
    gradtape: tf.GradientTape,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> _DistributedTape:
    """The same, but the gradients of `local_layers` stay on their rank."""
    weights_of(local_layers)
    how = compression, sparse_as_dense, op, gradient_predivide_factor, num_groups, groups
    tape = DistributedGradientTape(gradtape, "", "", *how, process_set, scale_local_gradients)
    tape._reducer.local_layers = local_layers
    return tape
