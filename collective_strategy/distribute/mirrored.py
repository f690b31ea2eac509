"""Defines the variable whose copies are kept equal, and the base class of all our variables."""

import contextlib
import contextvars
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.context_variables import setting
from collective_strategy.cross_device.regrouping import warn_of_stale_read
from collective_strategy.cross_device.values import TensorLike, Value
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.gradients.shard import Sharded

_Aggregation = tf.VariableAggregation

SCATTERS = tuple(
    f"scatter_{kind}"
    for kind in (
        "add",
        "sub",
        "update",
        "mul",
        "div",
        "min",
        "max",
        "nd_add",
        "nd_sub",
        "nd_update",
    )
)
_updates_agree = contextvars.ContextVar("updates_agree", default=False)


def agreeing_updates() -> contextlib.AbstractContextManager[None]:
    """Declares that all replicas assign the same values in the block, so none is aggregated."""
    return setting(_updates_agree, True)


def updates_agree() -> bool:
    """Whether the calling replica is in `agreeing_updates`."""
    return _updates_agree.get()


class _TraceByIdentity(_tf.values.DistributedVariableTraceType):
    """Makes a tf.function trace anew for each variable that it is passed.

    A trace captures its variable, so it must not be reused for another of the same shape.
    """

    def __init__(self, variable: tf.Variable) -> None:
        self.distributed_variable = variable
        self.components = id(variable)


class LikePlainVariable:
    """Adds what a plain variable can do, and TensorFlow's distributed ones cannot.

    It is the base of all this package's variables: mirrored, sync-on-read and sharded.
    """

    numpy: Callable[[], np.ndarray]
    values: tuple[tf.Variable, ...]
    distribute_strategy: GroupStrategy
    sharding: Sharded | None = None  # Set for a slot of a sharded optimizer.
    awaits_first_workers_value = False  # It was adopted, or made by a thread that was `alone`.

    def copy_to_update(self, index: int) -> tf.Variable:
        """Returns the variable that an update on local replica `index` writes to."""
        return self.values[index]

    def __tf_tracing_type__(self, _: object) -> _TraceByIdentity:
        return _TraceByIdentity(self)

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __complex__(self) -> complex:
        return complex(self.numpy())


class MirroredVariable(LikePlainVariable, _tf.values.MirroredVariable):
    """Has the same value on every replica. Updates from replicas are aggregated first."""

    # The strategy's `write_count` at the last write, and at the last that went into a function.
    written_at = traced_at = 0

    def note_write(self) -> None:
        """Records that the variable is written, so that `fit` knows which copies to compare."""
        extended = self.distribute_strategy.extended
        if extended.is_alone and not tf.executing_eagerly():  # A step, which all workers will run.
            return
        extended.write_count += 1
        self.written_at = extended.write_count
        if not tf.executing_eagerly():
            self.traced_at = extended.write_count

    def _gather_saveables_for_checkpoint(self) -> dict[str, object]:
        self.note_write()  # A restore assigns to the copies directly.
        return super()._gather_saveables_for_checkpoint()

    def numpy(self) -> np.ndarray:
        warn_of_stale_read(self.distribute_strategy.group)
        return _tf.values.MirroredVariable.numpy(self)

    def _dense_var_to_tensor(self, *args: object, **kwargs: object) -> tf.Tensor:
        self._note_read()
        return super()._dense_var_to_tensor(*args, **kwargs)

    def _note_read(self) -> None:
        """Warns a newcomer that computes with its own weights, as `model(x)` does."""
        strategy = self.distribute_strategy
        if strategy.extended.is_newcomer and tf.executing_eagerly():
            warn_of_stale_read(strategy.group)

    def sparse_read(self, indices: TensorLike, name: str | None = None) -> tf.Tensor:
        self._note_read()
        return self._get_on_device_or_primary().sparse_read(indices, name)

    def gather_nd(self, indices: TensorLike, name: str | None = None) -> tf.Tensor:
        self._note_read()
        return self._get_on_device_or_primary().gather_nd(indices, name)

    def _update_replica(
        self, update_fn: Callable[..., tf.Variable], value: Value | TensorLike, **kwargs: object
    ) -> tf.Variable:
        context = tf.distribute.get_replica_context()
        alike = updates_agree() or context.num_replicas_in_sync == 1
        if self.aggregation != _Aggregation.NONE and not alike:
            value = self._aggregate(value)
        self.note_write()
        return update_fn(self._get_on_device_or_primary(), value, **kwargs)

    def _aggregate(self, value: Value | TensorLike) -> Value:
        """Combines the values that the replicas are assigning, as `aggregation` says."""
        context = tf.distribute.get_replica_context()
        one_worker = self.distribute_strategy.num_workers == 1
        constant = not any(map(tf.is_tensor, tf.nest.flatten(value)))
        if self.aggregation == _Aggregation.SUM and one_worker and constant:
            raise ValueError(
                f"A non-DistributedValues value {value} cannot be reduced with the given reduce op "
                "ReduceOp.SUM. Pass a tensor, to have each replica add its own."
            )
        if not isinstance(value, tf.IndexedSlices):
            value = tf.convert_to_tensor(value, self.dtype)
        if self.aggregation == _Aggregation.ONLY_FIRST_REPLICA:
            return context.from_first_replica(value)
        return context.all_reduce(self.aggregation.name, value)


def _look_up_in_own_copy(api: Callable[..., tf.Tensor], ids_name: str, *ids_types: type) -> None:
    """Makes the lookup function `api` read the local copy of a mirrored table.

    Left alone, it reads the whole of any table that is not a plain variable.
    """

    @functools.wraps(api)
    def look_up(
        params: MirroredVariable | list[MirroredVariable], *args: object, **kwargs: object
    ) -> tf.Tensor:
        return api(
            tf.nest.map_structure(lambda table: table._get_on_device_or_primary(), params),
            *args,
            **kwargs,
        )

    # Ragged ids have a handler already, which comes back here with their values.
    signatures = [
        {"params": tables, ids_name: ids}
        for tables in (MirroredVariable, list[MirroredVariable])
        for ids in ids_types
    ]
    tf.experimental.dispatch_for_api(api, *signatures)(look_up)


@functools.cache
def register_lookups() -> None:
    """Makes tf.nn's embedding lookups read only the rows they need of a mirrored variable."""
    _tf.register_dispatchable_type(MirroredVariable)
    _look_up_in_own_copy(tf.compat.v1.nn.embedding_lookup, "ids", tf.Tensor, np.ndarray, list, int)
    _look_up_in_own_copy(tf.compat.v1.nn.embedding_lookup_sparse, "sp_ids", tf.SparseTensor)


def allow_while_alone(cls: type, name: str) -> None:
    """Makes the method `name` act on the first copy for a thread that is `alone`.

    TensorFlow refuses it for a variable with several copies, but such a thread sees only one.
    """
    refusing = getattr(cls, name)

    def method(self: LikePlainVariable, *args: object, **kwargs: object) -> object:
        if self.distribute_strategy.extended.is_alone:
            return getattr(self.values[0], name)(*args, **kwargs)
        return refusing(self, *args, **kwargs)

    setattr(cls, name, method)


for _name in SCATTERS:
    allow_while_alone(MirroredVariable, _name)
