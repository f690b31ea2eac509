"""How gradients travel, for the strategy and for Horovod's API alike."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.launcher import CollectiveReplicaLauncher, Value
from collective_strategy.gradients.adasum import adasum
from collective_strategy.gradients.compression import Compression

_COMPRESSIONS = {None: Compression.none, "fp16": Compression.fp16, "bf16": Compression.bf16}
_SPARSE_FORMS = ("gather", "merge", "dense")


@dataclasses.dataclass(frozen=True)
class Recipe:
    compression: Any = Compression.none
    adasum: bool = False
    sparse: str = "gather"
    prescale: float = 1
    postscale: float = 1

    @classmethod
    def from_names(cls, compression: Any, adasum: Any, sparse: Any) -> "Recipe":
        """Checks the strategy's arguments."""
        if not hasattr(compression, "compress"):
            if compression not in tuple(_COMPRESSIONS):
                raise ValueError(f"`compression` is {compression!r}, not None, 'fp16' or 'bf16'.")
            compression = _COMPRESSIONS[compression]
        if not isinstance(adasum, bool):
            raise TypeError(f"`adasum` must be True or False, not {adasum!r}.")
        if sparse not in _SPARSE_FORMS:
            raise ValueError(
                f"`sparse_gradients` is {sparse!r}, but must be one of {', '.join(_SPARSE_FORMS)}."
            )
        return cls(compression, adasum, sparse)

    def reduce(
        self,
        launcher: CollectiveReplicaLauncher,
        values: Sequence[Value | None],
        reduction: str,
        options: _tf.Options | None = None,
    ) -> list[Value | None]:
        """None stays None. Adasum takes the place of `reduction`."""
        packed = [self.pack(value) for value in values if value is not None]
        sent = [value for value, _ in packed]
        reduced = (
            adasum(launcher, sent) if self.adasum else launcher.reduce_all(sent, reduction, options)
        )
        results = (
            self.unpack(value, context) for value, (_, context) in zip(reduced, packed, strict=True)
        )
        return [None if value is None else next(results) for value in values]

    def pack(self, value: Value) -> tuple[Value, Any]:
        """Returns what to send, and what `unpack` needs."""
        if isinstance(value, tf.IndexedSlices) and not (self.adasum or self.sparse == "dense"):
            value = _merged(value) if self.sparse == "merge" else value
            rows, context = self.pack(value.values)
            return tf.IndexedSlices(rows, value.indices, value.dense_shape), context
        return self.compression.compress(_scaled(tf.convert_to_tensor(value), self.prescale))

    def unpack(self, value: Value, context: Any) -> Value:
        return on_values(
            lambda tensor: _scaled(self.compression.decompress(tensor, context), self.postscale),
            value,
        )


def on_values(change: Callable[[tf.Tensor], tf.Tensor], value: Any) -> Value:
    if isinstance(value, tf.IndexedSlices):
        return tf.IndexedSlices(change(value.values), value.indices, value.dense_shape)
    return change(tf.convert_to_tensor(value))


def _merged(slices: tf.IndexedSlices) -> tf.IndexedSlices:
    indices, places = tf.unique(slices.indices)
    rows = tf.math.unsorted_segment_sum(slices.values, places, tf.size(indices))
    return tf.IndexedSlices(rows, indices, slices.dense_shape)


def _scaled(tensor: tf.Tensor, factor: float) -> tf.Tensor:
    if factor == 1:
        return tensor
    if tensor.dtype.is_integer:
        return tf.cast(tf.cast(tensor, tf.float64) * factor, tensor.dtype)
    return tensor * factor
