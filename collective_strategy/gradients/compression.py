"""Ways to send a tensor in fewer bytes, in the form that Horovod gives them."""

import tensorflow as tf


class Compressor:
    """Sends tensors as they are. A subclass may return any context for its `decompress`."""

    @staticmethod
    def compress(tensor: tf.Tensor) -> tuple[tf.Tensor, object]:
        return tensor, None

    @staticmethod
    def decompress(tensor: tf.Tensor, ctx: object) -> tf.Tensor:
        return tensor


class NoneCompressor(Compressor):
    """Sends tensors as they are."""


def _narrowed(tensor: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.DType]:
    return (tf.cast(tensor, dtype) if tensor.dtype.is_floating else tensor), tensor.dtype


class FP16Compressor(Compressor):
    """Sends floating-point tensors as float16."""

    @staticmethod
    def compress(tensor: tf.Tensor) -> tuple[tf.Tensor, object]:
        return _narrowed(tensor, tf.float16)

    @staticmethod
    def decompress(tensor: tf.Tensor, ctx: object) -> tf.Tensor:
        return tf.cast(tensor, ctx)


class BF16Compressor(FP16Compressor):
    """Sends floating-point tensors as bfloat16."""

    @staticmethod
    def compress(tensor: tf.Tensor) -> tuple[tf.Tensor, object]:
        return _narrowed(tensor, tf.bfloat16)


class Compression:
    """The compressors that come with the package, for a `compression` argument."""

    none = NoneCompressor
    fp16 = FP16Compressor
    bf16 = BF16Compressor
