"""Defines what sharded tables and sharded slots have in common."""

import contextlib
import contextvars
import math
import weakref
from collections.abc import Callable, Sequence
from typing import NoReturn

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.context_variables import setting
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.mirrored import LikePlainVariable
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.sharding import serving

BLOCK_BYTES = 8 << 20
# Reading a checkpoint costs more with each slice that it has.
_MOST_BLOCKS = 2048
_BOOKKEEPING_BYTES_A_ROW = 24

numpy_substitute: contextvars.ContextVar[Callable[..., object] | None] = contextvars.ContextVar(
    "substitute", default=None
)


def numpy_gives(substitute: Callable[..., object]) -> contextlib.AbstractContextManager[None]:
    """Makes a sharded variable's `numpy` return `substitute(variable)`, and not all its rows."""
    return setting(numpy_substitute, substitute)


def blocks_of(
    shape: Sequence[int], dtype: tf.DType, part: int = 0, num_parts: int = 1
) -> list[range]:
    """Returns the blocks of rows that make up one of `num_parts` equal stretches of a variable.

    A block is as much as is held at a time when the whole variable passes through a worker.
    """
    row_bytes = math.prod(shape[1:]) * dtype.size + _BOOKKEEPING_BYTES_A_ROW
    step = max(1, BLOCK_BYTES // row_bytes, shape[0] // _MOST_BLOCKS)
    start, stop = (-(-shape[0] * each // num_parts) for each in (part, part + 1))
    return [range(first, min(first + step, stop)) for first in range(start, stop, step)]


class ShardedSpec(_tf.SaveSpec):
    """Takes a sharded variable's place among a checkpoint's tensors."""

    def __init__(self, variable: "ShardedVariable") -> None:
        super().__init__(variable._get, "", "", variable.dtype, variable.device)
        self.variable = variable


class ShardedVariable(LikePlainVariable, _tf.values.DistributedVariable):
    """A variable that is split over the replicas.

    Its `shape` is the whole variable's, and its `values` are this worker's shards.

    Attributes:
        number: The same on every worker.
    """

    def __init__(
        self, strategy: GroupStrategy, shards: list[tf.Variable], name: str, shape: Sequence[int]
    ) -> None:
        super().__init__(strategy, shards, tf.VariableAggregation.NONE)
        self._whole_shape = tf.TensorShape(shape)
        self.number = serving.register(strategy, self)
        if regrouper := strategy.extended.regrouper:
            regrouper.shards[id(self)] = self
        # What a SavedModel's graph refers to. It never has a value here.
        self._exported = _tf.UninitializedVariable(
            shape=shape, dtype=self.dtype, name=name, trainable=self.trainable
        )

    @property
    def shape(self) -> tf.TensorShape:
        return self._whole_shape

    def get_shape(self) -> tf.TensorShape:
        return self.shape

    def blocks(self, part: int = 0, num_parts: int = 1) -> list[range]:
        """Returns its `blocks_of` rows."""
        return blocks_of(self.shape, self.dtype, part, num_parts)

    def fetch_blocks(self, wanted: Sequence[Sequence[int]]) -> tf.Tensor:
        """Returns this worker's rows, given each worker's first and end. All must call it."""
        raise NotImplementedError

    def cut_anew(self) -> None:
        """Gives it blank shards for the replicas that an elastic job has now."""
        raise NotImplementedError

    def _replace_shards(self, shards: Sequence[tf.Variable]) -> None:
        """Destroys the shards, and has the new ones pass for them, as with an optimizer."""
        self.destroy()
        for old, new in zip(self.values, shards, strict=True):
            new._unique_id, new.handle._distributed_container = old._unique_id, weakref.ref(self)
        self._values = tuple(shards)

    def destroy(self) -> None:
        """Frees the shards. A function that still refers to one then fails, as does any use."""
        for each in self.values:
            with tf.device(each.device):
                tf.raw_ops.DestroyResourceOp(resource=each.handle)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A sharded variable has no attribute {name!r}.")

    def _dense_var_to_tensor(
        self, dtype: tf.DType | None = None, name: str | None = None, as_ref: bool = False
    ) -> tf.Tensor:
        return tf.convert_to_tensor(self._get(), dtype, name=name)

    def _require_own_shape(self, shape: Sequence[int]) -> None:
        if not self.shape.is_compatible_with(shape):
            raise ValueError(f"{self!r} cannot take a value of shape {tuple(shape)}.")

    def replica_context(self) -> CollectiveReplicaContext | None:
        """Returns the context of the replica that the caller runs in, or None outside them."""
        context = tf.distribute.get_replica_context()
        if not isinstance(context, CollectiveReplicaContext):
            return None
        if context.strategy is not self.distribute_strategy:
            raise ValueError(f"{self!r} belongs to another strategy than the one that is running.")
        return context

    def copy_to_update(self, index: int) -> "ShardedVariable":
        return self

    # Saving

    def _serialize_to_tensors(self) -> dict[str, ShardedSpec]:
        return {"VARIABLE_VALUE": ShardedSpec(self)}

    def _restore_from_tensors(self, restored: dict[str, tf.Tensor]) -> None:
        self.assign(restored["VARIABLE_VALUE"])

    def _copy_trackable_to_cpu(self, object_map: object) -> NoReturn:
        raise ValueError(  # TensorFlow would pass over a NotImplementedError.
            f"An asynchronous checkpoint would copy all of {self!r}. Leave `enable_async` off."
        )

    def _export_to_saved_model_graph(
        self,
        object_map: dict[object, object],
        tensor_map: object = None,
        options: tf.saved_model.SaveOptions | None = None,
        **kwargs: object,
    ) -> list[tf.Tensor]:
        resources = self._exported._export_to_saved_model_graph(
            object_map=object_map, tensor_map=tensor_map, options=options, **kwargs
        )
        object_map[self] = object_map[self._exported]
        return resources

    def _write_object_proto(
        self, proto: object, options: tf.saved_model.SaveOptions | None
    ) -> None:
        self._exported._write_object_proto(proto, options)


def sharded_value(variable: object) -> ShardedVariable | None:
    """Returns the sharded variable that `variable` is, or holds as a Keras variable."""
    if not isinstance(variable, ShardedVariable):
        variable = getattr(variable, "__dict__", {}).get("_value")
    return variable if isinstance(variable, ShardedVariable) else None
