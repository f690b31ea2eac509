"""For each partitioning rule, functions that use its ops. `x` is float64, of shape (rows, 4, 6)."""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from collective_strategy.compat import _tf
from collective_strategy.partition.rules.arithmetic import ELEMENTWISE

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def _fixed(*shape, dtype="float64"):
    return tf.constant(np.random.default_rng(0).uniform(0.2, 0.9, shape), dtype)


def _ids(x, count=4):
    return tf.cast(tf.abs(x) * 37, tf.int32) % count


def _images(x, channels=2):
    return tf.cast(tf.reshape(tf.tile(x, [1, 1, channels]), [-1, 4, 6, channels]), tf.float32)


def _each(kinds, *inputs, **attributes):
    """Calls raw ops with the first of these inputs that they take."""
    found = []
    for kind in kinds.split():
        names = [each.name for each in _tf.op_def_registry.get(kind).input_arg]
        found.append(getattr(raw, kind)(**dict(zip(names, inputs, strict=False)), **attributes))
    return found


_SPECIAL = """AddN ClipByValue Polygamma Zeta Acosh LogicalAnd LogicalOr LogicalNot SelectV2
    BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift Cast CheckNumerics CheckNumericsV2
    Bucketize Complex ComplexAbs Real Imag Conj Angle FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxArgsGradient TruncateDiv TruncateMod Mod"""


@case
def elementwise(x, w):
    a, b = tf.sigmoid(x), tf.sigmoid(w)
    kinds = [each for each in ELEMENTWISE.split() if each not in _SPECIAL.split()]
    kinds = [each for each in kinds if "String" not in each and "Regex" not in each]
    same_shapes = " ".join(k for k in kinds if "Grad" in k or k.startswith(("Beta", "Appr")))
    broadcasting = " ".join(k for k in kinds if k not in same_shapes.split())
    without_gradient = _each(same_shapes, *[tf.stop_gradient(each) for each in (a, a * b, a / 2)])
    return _each(broadcasting, a, b), without_gradient


@case
def elementwise_with_other_inputs(x, w):
    a, ids, z = tf.sigmoid(x), _ids(x) + 1, tf.complex(x, x * w)
    single = tf.cast(x, tf.float32)
    return (
        tf.add_n([x, a, x * w]),
        raw.ClipByValue(t=tf.stop_gradient(x), clip_value_min=-0.5, clip_value_max=0.5),
        _each("Polygamma Zeta", tf.constant(2.0, x.dtype), a),
        tf.acosh(a + 1),
        _each("LogicalAnd LogicalOr LogicalNot", x > 0, w > 0.5),
        tf.where(x > 0, x, w),
        tf.compat.v1.where(x[:, 0, 0] > 0, x, a),
        _each("BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift", ids, 2),
        _each("TruncateDiv TruncateMod Mod", 7, ids),
        _each("CheckNumerics CheckNumericsV2", x, message="x"),
        raw.Bucketize(input=x, boundaries=[-1.0, 0.5]),
        [tf.abs(z), tf.math.real(z), tf.math.imag(tf.math.conj(z)), tf.math.angle(z)],
        tf.reduce_sum(z, 0),
        tf.quantization.fake_quant_with_min_max_args(single, -1, 1),
        tf.bitcast(tf.bitcast(tf.stop_gradient(x), tf.int32), tf.int64),
    )


@case
def strings(x, w):
    text = tf.strings.upper(tf.strings.lower(tf.strings.join([" a", tf.as_string(_ids(x))])))
    digits = tf.strings.regex_replace(tf.strings.strip(text), "A", "")
    return (
        [text, tf.strings.to_number(digits), tf.strings.length(text)],
        tf.strings.regex_full_match(digits, "[12]"),
        _each("StringToHashBucket StringToHashBucketFast", text, num_buckets=5),
        tf.strings.to_hash_bucket_strong(text, 5, [1, 2]),
    )


@case
def products(x, w):
    flat = x[:, 0]
    return (
        [tf.matmul(flat, w, transpose_b=True), tf.matmul(w, flat, transpose_b=True)],
        tf.matmul(flat, tf.sin(flat), transpose_a=True),
        _each("BatchMatMul BatchMatMulV2", x, tf.sin(x), adj_y=True),
        raw.BatchMatMulV3(x=x, y=w, adj_y=True, Tout=x.dtype),
        [tf.einsum(each, x, w) for each in ("...ij,kj->...ik", "bij,ij->ib", "bij,kj->ik")],
        tf.nn.bias_add(x, w[0]),
    )


@case
def reductions(x, w):
    over_rows = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min
    return (
        [how(x * w, axis) for how in over_rows for axis in (0, [0, 2], -1, None)],
        [how(x > -1.5, axis) for how in (tf.reduce_all, tf.reduce_any) for axis in (0, 1)],
        [tf.reduce_prod(x, 1), tf.math.reduce_euclidean_norm(x, 2), tf.nn.l2_loss(x)],
        [tf.argmax(x, 1), tf.argmin(x, 2), tf.reduce_sum(_ids(x)), tf.reduce_max(_ids(x), 0)],
    )


@case
def convolutions(x, w):
    images, kernel = _images(x), tf.cast(tf.reshape(w, [2, 2, 2, 3]), tf.float32)
    volumes, window = images[:, None], [1, 2, 2, 1]
    return (
        tf.nn.conv2d(images, kernel, 1, "SAME"),
        tf.nn.conv3d(volumes, kernel[None], [1] * 5, "SAME"),
        tf.nn.depthwise_conv2d(images, kernel, [1] * 4, "SAME"),
        tf.nn.atrous_conv2d(images, kernel, 2, "SAME"),
        tf.nn.dilation2d(images, kernel[..., 0], [1] * 4, "SAME", "NHWC", [1] * 4),
        tf.image.extract_patches(tf.stop_gradient(images), window, window, [1] * 4, "VALID"),
        tf.extract_volume_patches(tf.stop_gradient(volumes), [1] * 5, [1] * 5, "VALID"),
    )


@case
def pooling(x, w):
    images, window = _images(x), [1, 2, 2, 1]
    with tf.GradientTape() as tape:
        tape.watch(images)
        pooled = [
            tf.nn.max_pool2d(images, 2, 2, "VALID"),
            tf.nn.max_pool3d(images[:, None], [1, 2, 2], 1, "VALID"),
        ]
        squares = [each**2 for each in pooled]
    return (
        [*pooled, tape.gradient(squares, images)],
        raw.MaxPoolV2(input=images, ksize=window, strides=window, padding="VALID"),
        tf.nn.avg_pool2d(images, 2, 1, "SAME"),
        tf.nn.avg_pool3d(images[:, None], [1, 2, 2], 1, "VALID"),
        tf.nn.local_response_normalization(images, 1),
        tf.nn.depth_to_space(tf.sin(tf.nn.space_to_depth(images, 2)), 2),
    )


@case
def pictures(x, w):
    images, fixed = _images(x), tf.stop_gradient(tf.sigmoid(_images(x, 3)))
    shifts = tf.cast(tf.stop_gradient(x[:, 0, :1]), tf.float32) * [0.0, 0, 1, 0, 0, 1, 0, 0]
    warp = {
        "images": fixed,
        "transforms": shifts + [1.0, 0, 0, 0, 1, 0, 0, 0],  # noqa: RUF005
        "output_shape": [4, 6],
        "interpolation": "BILINEAR",
    }
    mean = _fixed(3, dtype="float32")
    return (
        [tf.image.resize(images, (5, 3), how) for how in ("bilinear", "bicubic", "nearest")],
        [tf.image.resize(images, (5, 3), "lanczos3"), tf.image.resize(fixed, (2, 3), "area")],
        raw.ImageProjectiveTransformV2(**warp),
        raw.ImageProjectiveTransformV3(**warp, fill_value=0.0),
        tf.image.hsv_to_rgb(tf.image.rgb_to_hsv(fixed)),
        [tf.image.adjust_contrast(fixed, 2), tf.image.adjust_hue(fixed, 0.2)],
        tf.image.adjust_saturation(fixed, 2),
        tf.compat.v1.nn.fused_batch_norm(fixed, mean, mean, mean, mean, is_training=False)[0],
    )


@case
def classification(x, w):
    logits, labels = x[:, 0] * w[0], _ids(x[:, 1, 0])
    edges = tf.stop_gradient(tf.cumsum(tf.abs(logits), 1))
    return (
        [tf.nn.softmax(x), tf.nn.log_softmax(x), *tf.math.top_k(x, 2)],
        raw.NthElement(input=x, n=1),
        tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 6, dtype=x.dtype), logits),
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
        tf.math.in_top_k(labels, tf.cast(logits, tf.float32), 2),
        [tf.searchsorted(edges, x[:, 2], side) for side in ("left", "right")],
    )


@case
def matrices_and_spectra(x, w):
    square = tf.matmul(x, x, transpose_b=True) + tf.eye(4, dtype=x.dtype)
    z, signal, real = tf.complex(x, x * w), tf.signal, tf.stop_gradient(x)
    return (
        [tf.linalg.diag(x), tf.linalg.diag_part(x), tf.linalg.set_diag(square, x[..., 0])],
        [tf.linalg.band_part(x, 1, 0), tf.linalg.inv(square), tf.linalg.det(square / 5)],
        [*tf.linalg.slogdet(square), tf.linalg.cholesky(square), *tf.linalg.qr(square)],
        [tf.linalg.solve(square, x), tf.linalg.triangular_solve(square, x)],
        [tf.abs(how(z)) for how in (signal.fft, signal.ifft, signal.fft2d, signal.ifft2d)],
        [signal.irfft(signal.rfft(real)), signal.irfft2d(signal.rfft2d(real))],
    )


@case
def lookups(x, w):
    ids, pairs = _ids(x), _ids(x[:, :, :2])
    with tf.init_scope():
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [5, 6]), -1)
    tf.compat.v1.get_default_graph().add_to_collection("kept alive", table)
    return (
        [tf.gather(w, ids), tf.gather(2 * w, ids, axis=1), tf.gather(x, [2, 0], axis=2)],
        [tf.gather_nd(w, pairs), tf.gather_nd(2 * w, pairs)],
        [table.lookup(ids), tf.one_hot(ids, 4, axis=1)],
        tf.math.unsorted_segment_sum(x, ids[:, :, 0], 4),
        tf.scatter_nd(pairs, x[:, :, 0], [4, 4]),
        raw.Bincount(arr=ids, size=4, weights=tf.stop_gradient(x)),
        raw.DenseBincount(input=ids[:, 0], size=4, weights=tf.zeros([0])),
        raw.DenseBincount(input=ids[:, 0, 0], size=4, weights=tf.zeros([0])),
    )


@case
def reshaping(x, w):
    rows, lengths = tf.shape(x)[0], _ids(x[:, 0, 0]) + 1
    time_major = tf.transpose(x, [1, 0, 2])
    return (
        [tf.reshape(x, [-1, 3]), tf.reshape(tf.sin(tf.reshape(time_major, [-1])), [4, rows, 6])],
        [tf.squeeze(x[:, None]), tf.squeeze(x[None], 0), tf.expand_dims(x, 0)],
        tf.math.real(tf.transpose(tf.complex(x, x), conjugate=True)),
        [tf.stack([x, x * w]), *tf.unstack(x, axis=1), tf.ensure_shape(x, [None, 4, 6])],
        [tf.broadcast_to(x[:, :1], [2, rows, 3, 6]), tf.tile(x, [2, 1, 2])],
        [tf.reverse(x, [1]), tf.cumsum(x, 1), tf.math.cumprod(x, 2), tf.roll(x, 1, 2)],
        [tf.math.cumulative_logsumexp(x, 1), tf.reverse_sequence(time_major, lengths, 0, 1)],
        [tf.pad(x, [[0, 0], [1, 2], [0, 1]], *how) for how in (["REFLECT"], ["CONSTANT", 2.0])],
        tf.pad(x, [[rows, 0], [0, 0], [1, 0]]),
    )


@case
def segments_along_the_rows(x, w):
    """As a GAN scores its real and its generated rows in one call."""
    rows = tf.shape(x)[0]
    both = tf.sin(tf.concat([x, x * w, tf.ones(tf.shape(x), x.dtype)], 0))
    return (
        [both, tf.concat([x, x * w], 1), *tf.split(both, 3), *tf.split(x, [1, 3], 1)],
        [*tf.split(both, [rows, -1], num=2), tf.slice(both, [rows, 1, 0], [rows, 2, -1])],
        [both[:rows], both[-rows:, ..., None, ::2], x[:, -1], tf.slice(x, [0, 1, 1], [-1, 2, 2])],
    )


@case
def control_flow(x, w):
    def step(state, inputs):
        return tf.tanh(state * w[0] + inputs)

    states = tf.scan(step, tf.transpose(x, [1, 0, 2]), tf.zeros([tf.shape(x)[0], 6], x.dtype))
    arms = [lambda: tf.sin(x) * w, lambda: tf.cos(x[:, :1]) * x]
    return states, tf.cond(tf.reduce_sum(x) > 0, *arms), tf.switch_case(_ids(w[0, 0], 2), arms)


@case
def draws(x, w):
    shape, random = tf.shape(x), tf.random
    return (
        x * random.stateless_normal(shape, [1, 2], dtype=x.dtype),
        x[:, 0, :3] * tf.cast(random.stateless_uniform([shape[0], 3], [3, 4]), x.dtype),
        _ids(x) + random.stateless_uniform(shape, [5, 6], 0, 9, tf.int32),
        tf.nn.experimental.stateless_dropout(x * w, 0.4, [7, 8]),
    )
