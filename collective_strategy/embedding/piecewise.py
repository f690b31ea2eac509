"""Computes any stretch of an initializer's result without computing the rest.

The initializer is traced for the whole table's shape. Its small tensors are computed at once, and
those as large as the table on demand. TensorFlow's random numbers come from a counter, so a stretch
has the very values that it would have in the whole.
"""

import copy
import inspect
import math
import secrets

import numpy as np
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.sharding.sources import Initializer

_SAME_ORDER = {"Identity", "Reshape", "ExpandDims", "Squeeze", "StopGradient", "EnsureShape"}
_ELEMENT_WISE = {
    *("Add", "AddV2", "Sub", "Mul", "RealDiv", "FloorDiv", "FloorMod", "Pow", "Neg", "Abs", "Sign"),
    *("Sqrt", "Rsqrt", "Square", "Exp", "Log", "Sin", "Cos", "Tanh", "Floor", "Round", "Cast"),
    *("Maximum", "Minimum", "Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "SelectV2"),
}
_STATELESS_FORMS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}
_RANDOM = {*_STATELESS_FORMS, *_STATELESS_FORMS.values()}
_STORED = {"Const", "Placeholder"}
_PHILOX = 1
# A truncated normal may need many tries, so it sets this many counts aside for each value.
_TRIES_A_VALUE = 64


class Piecewise:
    """Traces an initializer, and after `prepare` computes any rows of its result."""

    def __init__(self, make: Initializer, dtype: tf.DType | None) -> None:
        self.result: TensorLike = None
        self._op_seeds_used = 0

        def trace() -> tf.Tensor | None:
            # A new graph would give every table the same op seed. This is the next eager one.
            graph, seeded = tf.compat.v1.get_default_graph(), _tf.context.global_seed() is not None
            first = copy.copy(_tf.context.context()._rng).randint(0, 2**31 - 1) if seeded else 0
            _tf.op_seeds_by_graph[graph] = first
            self.result = make()
            self._op_seeds_used = _tf.op_seeds_by_graph[graph] - first
            if self.is_traced:
                self.result = tf.convert_to_tensor(self.result, dtype)
            return self.result if self.is_traced else None

        with tf.init_scope():
            self._function = tf.function(trace, autograph=False).get_concrete_function()
        self._graph = self._function.graph
        for _ in range(self._op_seeds_used):
            _tf.context.internal_operation_seed()  # As the eager ops would have.
        self._known: dict[str, TensorLike] = {}
        self._on_demand: list[tf.Operation] = []
        self.streams: dict[str, list[int]] = {}  # Each random op's key and counter.

    @property
    def is_traced(self) -> bool:
        """Whether the result is symbolic. If not, it was computed whole, outside TensorFlow."""
        return any(map(tf.is_symbolic_tensor, tf.nest.flatten(self.result)))

    def whole(self) -> TensorLike:
        """Computes the whole result at once."""
        with tf.init_scope():
            return self._function() if self.is_traced else self.result

    def prepare(self) -> None:
        """Computes the small tensors, or raises NotImplementedError if an op needs all rows."""
        captured = {inner.name: outer for outer, inner in self._graph.captures}
        for op in self._graph.get_operations():
            large = any(_size(each) >= _size(self.result) for each in op.outputs)
            from_large = any(each.name not in self._known for each in op.inputs)
            if large or from_large:
                self._require_on_demand(op)
            if op.type in _STORED:
                [output] = op.outputs
                value = captured.get(output.name)
                self._known[output.name] = tf.get_static_value(output) if value is None else value
            elif not large:
                results = tf.nest.flatten(_run(op, [self._known[x.name] for x in op.inputs]))
                self._known.update(zip((x.name for x in op.outputs), results, strict=False))
            elif op.type in _RANDOM:
                self.streams[op.name] = self._stream_of(op)

    def _require_on_demand(self, op: tf.Operation) -> None:
        """Notes that `op` is to be computed a stretch at a time, or raises if it cannot be."""
        kinds = _SAME_ORDER | _ELEMENT_WISE | _RANDOM | _STORED | {"Fill", "Range", "BroadcastTo"}
        if op.type not in kinds or _size(op.outputs[0]) != _size(self.result):
            raise NotImplementedError(f"its {op.type} op needs all rows at once")
        self._on_demand.append(op)

    def _stream_of(self, op: tf.Operation) -> list[int]:
        """Returns the key and the first counter of a random op."""
        if op.type not in _STATELESS_FORMS:
            key, counter = (np.asarray(self._known[each.name]).tolist() for each in op.inputs[1:3])
            return [key[0], counter[0] + (counter[1] << 64)]
        seeds = op.get_attr("seed"), op.get_attr("seed2")
        key, upper = seeds if any(seeds) else (secrets.randbits(64), secrets.randbits(64))
        return [key % 2**64, upper % 2**64 << 64]

    @property
    def holds_whole(self) -> bool:
        """Whether the initializer has a whole table in memory anyway."""
        return any(op.type in _STORED for op in self._on_demand)

    @property
    def is_uniform(self) -> bool:
        """Whether all elements are the same."""
        varies = _RANDOM | _STORED | {"Range"}
        return not any(op.type in varies for op in self._on_demand) and all(
            np.ndim(self._known.get(each.name, 0)) == 0
            for op in self._on_demand
            if op.type in _ELEMENT_WISE or op.type == "BroadcastTo"
            for each in (op.inputs if op.type in _ELEMENT_WISE else op.inputs[:1])
        )

    def rows(self, block: range) -> tf.Tensor:
        """Computes the rows of the result whose ids are in `block`."""
        shape = self.result.shape[1:]
        width = math.prod(shape)
        flat = self.elements(self.result, block.start * width, block.stop * width)
        return tf.reshape(flat, [len(block), *shape])

    def elements(
        self, tensor: tf.Tensor, start: int, stop: int, shape: tuple[int, ...] | None = None
    ) -> tf.Tensor:
        """Computes a stretch of the tensor, as it is when broadcast to `shape` and flattened."""
        if tensor.name in self._known:
            value = np.asarray(self._known[tensor.name])
            if value.ndim == 0:
                return tf.fill([stop - start], value)
            return tf.constant(np.broadcast_to(value, shape or value.shape).flat[start:stop])
        op, shape = tensor.op, tuple(tensor.shape)
        if op.type in _RANDOM:
            return self._random(op, start, stop)
        if op.type == "Range":
            first, _, step = (self._known[each.name] for each in op.inputs)
            return first + tf.cast(tf.range(start, stop, dtype=tf.int64), tensor.dtype) * step
        if op.type in _ELEMENT_WISE:
            return _run(op, [self.elements(each, start, stop, shape) for each in op.inputs])
        source = op.inputs[1 if op.type == "Fill" else 0]
        return self.elements(source, start, stop, shape if op.type == "BroadcastTo" else None)

    def _random(self, op: tf.Operation, start: int, stop: int) -> tf.Tensor:
        """Draws a stretch of a random op's values, by moving its counter to `start`."""
        kind, dtype = _STATELESS_FORMS.get(op.type, op.type), op.outputs[0].dtype
        values_a_count = 2 if dtype == tf.float64 else 4
        counts, extra = divmod(start, values_a_count)
        key, counter = self.streams[op.name]
        counter += counts * (values_a_count * _TRIES_A_VALUE if "Truncated" in kind else 1)
        return getattr(tf.raw_ops, kind)(
            shape=[stop - start + extra],
            key=np.array([key], np.uint64),
            counter=np.array([counter % 2**64, (counter >> 64) % 2**64], np.uint64),
            alg=_PHILOX,
            dtype=dtype,
        )[extra:]


def _size(tensor: tf.Tensor) -> int:
    return tensor.shape.num_elements() or 0


def _run(op: tf.Operation, inputs: list[TensorLike]) -> tf.Tensor | list[tf.Tensor]:
    """Runs a traced op eagerly on `inputs`."""
    function = getattr(tf.raw_ops, op.type)
    names = inspect.signature(function).parameters
    arguments = {name: op.get_attr(name) for name in op.node_def.attr if name in names}
    remaining = (
        tf.convert_to_tensor(value, each.dtype)
        for value, each in zip(inputs, op.inputs, strict=True)
    )
    for name, argument in zip(names, op.op_def.input_arg, strict=False):
        if argument.number_attr:
            arguments[name] = [next(remaining) for _ in range(op.get_attr(argument.number_attr))]
        else:
            arguments[name] = list(remaining) if argument.type_list_attr else next(remaining)
    return function(**arguments)
