"""The form in which a gradient travels: scaled, compressed, and sparse or dense."""

import dataclasses

import tensorflow as tf

from collective_strategy.cross_device.values import TensorLike, Value, on_values
from collective_strategy.gradients.compression import Compression, Compressor

_COMPRESSIONS = {None: Compression.none, "fp16": Compression.fp16, "bf16": Compression.bf16}
_SPARSE_FORMS = ("gather", "merge", "dense")


@dataclasses.dataclass(frozen=True)
class GradientCodec:
    """Encodes a gradient before it is reduced, and decodes the result.

    Attributes:
        compression: Narrows what is sent.
        adasum: Whether the replicas' gradients are combined by Adasum, which needs them dense.
        sparse: "gather" sends slices as they are, "merge" first adds up their repeated rows, and
            "dense" sends the whole tensor.
        prescale, postscale: Factors for before and after the reduction.
    """

    compression: type[Compressor] | Compressor = Compression.none
    adasum: bool = False
    sparse: str = "gather"
    prescale: float = 1
    postscale: float = 1

    @classmethod
    def from_arguments(
        cls, compression: str | type[Compressor] | None, adasum: bool, sparse: str
    ) -> "GradientCodec":
        """Makes one from the strategy's arguments, which it checks."""
        if (
            compression is None
            or isinstance(compression, str)
            or not hasattr(compression, "compress")
        ):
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

    @property
    def is_plain(self) -> bool:
        """Whether gradients are simply added up as they are."""
        return self == GradientCodec()

    @property
    def is_elementwise(self) -> bool:
        """Whether any stretch of a reduced gradient can be computed and decoded by itself."""
        return self.compression in _COMPRESSIONS.values() and not self.adasum

    @property
    def makes_dense(self) -> bool:
        return self.adasum or self.sparse == "dense"

    def encode(self, value: Value | TensorLike) -> tuple[Value, object]:
        """Returns what to send, and the context that `decode` needs."""
        if isinstance(value, tf.IndexedSlices) and not self.makes_dense:
            value = merge_repeated_rows(value) if self.sparse == "merge" else value
            rows, context = self.encode(value.values)
            return tf.IndexedSlices(rows, value.indices, value.dense_shape), context
        return self.compression.compress(scaled(tf.convert_to_tensor(value), self.prescale))

    def decode(self, value: Value, context: object) -> Value:
        """Gives a reduced value the dtype and the scale that the caller expects."""
        return on_values(
            lambda tensor: scaled(self.compression.decompress(tensor, context), self.postscale),
            value,
        )


def merge_repeated_rows(slices: tf.IndexedSlices) -> tf.IndexedSlices:
    """Returns the same sum with one row for each distinct index."""
    indices, places = tf.unique(slices.indices)
    rows = tf.math.unsorted_segment_sum(slices.values, places, tf.size(indices))
    return tf.IndexedSlices(rows, indices, slices.dense_shape)


def scaled(tensor: tf.Tensor, factor: float) -> tf.Tensor:
    """Multiplies by `factor` without first rounding that to an integer or to half precision."""
    return tensor if factor == 1 else tf.cast(widened(tensor) * factor, tensor.dtype)


def widened(tensor: tf.Tensor) -> tf.Tensor:
    """Casts to a dtype that can hold a factor. In float16, 1e-8 would be 0 and 1e5 infinite."""
    if tensor.dtype.is_integer:
        return tf.cast(tensor, tf.float64)
    return tf.cast(tensor, tf.float32) if tensor.dtype in (tf.float16, tf.bfloat16) else tensor
