"""Makes gradient tapes reduce their gradients over the ranks."""

import tensorflow as tf

from collective_strategy.cross_device.values import Nest, Nested
from collective_strategy.gradients.compression import Compression
from collective_strategy.gradients.reduce import Gradient
from collective_strategy.horovod._gradients import Reducer, key_of, weights_of
from collective_strategy.horovod._ops import Average
from collective_strategy.horovod._types import CompressorLike, Layers, Packs, Source
from collective_strategy.horovod._world import ProcessSet, global_process_set


class _DistributedTape(tf.GradientTape):
    """Wraps a tape, and passes the gradients that it computes through a `Reducer`."""

    __slots__ = ("_reducer",)

    def __init__(self, tape: tf.GradientTape, reducer: Reducer) -> None:
        # The two share all their state, so it may be wrapped before, while or after it records.
        object.__setattr__(self, "__dict__", vars(tape))
        self._reducer = reducer

    def register_local_source(self, source: Source) -> None:
        """Keeps the gradient of a variable or a tensor on this rank."""
        self._reducer.register_local(source)

    def gradient(
        self,
        target: Nest,
        sources: Nested,
        output_gradients: Nest = None,
        use_generic_names: bool = False,
        unconnected_gradients: tf.UnconnectedGradients | str = tf.UnconnectedGradients.NONE,
    ) -> Nested:
        """Returns what `tf.GradientTape.gradient` does, reduced. `use_generic_names` is ignored."""
        flat = tf.nest.flatten(sources)
        grads = super().gradient(target, flat, output_gradients, unconnected_gradients)
        return tf.nest.pack_sequence_as(sources, self._reducer(grads, flat))

    def get_local_and_global_gradients(
        self,
        target: Nest,
        sources: Nest,
        output_gradients: Nest = None,
        use_generic_names: bool = False,
    ) -> tuple[list[tuple[Source, Gradient]], list[tuple[Source, Gradient]]]:
        """Computes gradients as `gradient` does, and separates those that stay on this rank.

        Returns:
            Two lists of (source, gradient): the local sources, and then the others.
        """
        flat, local = tf.nest.flatten(sources), self._reducer.local_keys()
        pairs = list(zip(flat, self.gradient(target, flat, output_gradients), strict=True))
        own = [pair for pair in pairs if key_of(pair[0]) in local]
        return own, [pair for pair in pairs if key_of(pair[0]) not in local]


def DistributedGradientTape(
    gradtape: tf.GradientTape,
    device_dense: str = "",
    device_sparse: str = "",
    compression: CompressorLike = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Packs | None = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> _DistributedTape:
    """Wraps a tape so that its `gradient` averages over the ranks, unless `op` says otherwise.

    The other arguments are those of `DistributedOptimizer`.

    Args:
        gradtape: The tape. It may be wrapped before, while or after it records.

    Returns:
        A tape that also has `register_local_source` and `get_local_and_global_gradients`.

    Raises:
        ValueError: If `gradtape` is not a tape, or another argument is invalid.
    """
    if not isinstance(gradtape, tf.GradientTape):
        raise ValueError(f"Expected a tf.GradientTape, not {gradtape!r}.")
    how = compression, sparse_as_dense, op, gradient_predivide_factor, num_groups, groups
    return _DistributedTape(gradtape, Reducer(*how, process_set, scale_local_gradients))


def PartialDistributedGradientTape(
    gradtape: tf.GradientTape,
    device_dense: str = "",
    device_sparse: str = "",
    compression: CompressorLike = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Packs | None = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Layers | None = None,
    scale_local_gradients: bool = True,
) -> _DistributedTape:
    """Returns a `DistributedGradientTape` that keeps some layers' gradients on their rank.

    Args:
        local_layers: A Keras layer, or a list of them. They need not be built yet.

    Raises:
        ValueError: If those are not layers, and as for `DistributedGradientTape`.
    """
    weights_of(local_layers)
    how = compression, sparse_as_dense, op, gradient_predivide_factor, num_groups, groups
    tape = DistributedGradientTape(gradtape, "", "", *how, process_set, scale_local_gradients)
    tape._reducer.local_layers = local_layers
    return tape
