"""Variables with a copy on each local device."""

import contextlib
import contextvars
import functools
import traceback
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import ordering

_Aggregation = tf.VariableAggregation

# Where the workers may be running different code: asks whether all read the variable so named.
read_is_shared: contextvars.ContextVar[Callable[[str], bool] | None] = contextvars.ContextVar(
    "read_is_shared", default=None
)


def create_variable(
    strategy: tf.distribute.Strategy, next_creator: Callable[..., tf.Variable], **kwargs: Any
) -> tf.Variable:
    kwargs.pop("colocate_with", None)  # Every variable is on every device.

    def create_copies(**kwargs: Any) -> list[tf.Variable]:
        initial_values = functools.cache(functools.partial(_initial_values, strategy, dict(kwargs)))
        copies: list[tf.Variable] = []
        for index, device in enumerate(strategy.extended.job_ops.devices):
            kwargs["initial_value"] = lambda index=index: initial_values()[index]
            if copies:
                # The final slash keeps the current name scope out of it.
                kwargs["name"] = f"{copies[0].name.split(':')[0]}/replica_{index}/"
            with tf.device(device):
                copies.append(next_creator(**kwargs))
        return copies

    return _join_copies(strategy, create_copies, **kwargs)


def adopt_variable(strategy: tf.distribute.Strategy, variable: tf.Variable) -> tf.Variable:
    """Gives a variable from outside the scope a copy on each other local device.

    It stays the first copy, so whatever refers to it sees the training. No value is sent.
    """
    first = variable.values[0] if isinstance(variable, LikePlainVariable) else variable
    names = ("trainable", "synchronization", "aggregation", "constraint", "shape")
    kwargs = {name: getattr(first, name) for name in names}
    with tf.init_scope():
        value, copies = first.read_value(), [first]
        for index, device in enumerate(strategy.extended.job_ops.devices[1:], 1):
            with tf.device(device):
                name = f"{first.name.split(':')[0]}/replica_{index}/"
                copies.append(_tf.ResourceVariable(value, name=name, **kwargs))
        adopted = _join_copies(strategy, lambda **_: copies, **kwargs)
        adopted.awaits_first_workers_value = True
        if isinstance(adopted, SyncOnReadVariable):
            adopted.count_initial_value_once()
    return adopted


def _join_copies(
    strategy: tf.distribute.Strategy, create: Callable[..., list[tf.Variable]], **kwargs: object
) -> tf.Variable:
    classes = {
        tf.VariableSynchronization.ON_WRITE: MirroredVariable,
        tf.VariableSynchronization.ON_READ: SyncOnReadVariable,
    }
    variable = _tf.distribute_utils.create_mirrored_variable(
        strategy, create, classes, {}, **kwargs
    )
    for copy in variable.values:  # TensorFlow does so only for those made outside a tf.function.
        copy.handle._distributed_container = weakref.ref(variable)
    variable.awaits_first_workers_value = strategy.extended.is_alone
    return variable


def _initial_values(strategy: tf.distribute.Strategy, kwargs: dict[str, Any]) -> list[tf.Tensor]:
    """Every worker runs the initializer, so that shapes are compared and seeds stay in step."""
    value = kwargs["initial_value"]
    if value is None:
        raise ValueError("A variable needs an `initial_value`.")
    # TensorFlow runs a compiled function's initializers on their own, before it.
    compiling = ordering.is_for_xla()
    with tf.init_scope() if compiling else contextlib.nullcontext():
        value = value() if callable(value) else value
    if compiling and tf.is_symbolic_tensor(value) and (value := tf.get_static_value(value)) is None:
        raise ValueError(
            "Under XLA, a new variable's initial value must be a function or a constant."
        )
    if isinstance(value, _tf.CheckpointInitialValue):
        value = value.wrapped_value

    def share() -> list[tf.Tensor]:
        tensor = tf.convert_to_tensor(value, kwargs.get("dtype"), name="initial_value")
        ops = strategy.extended.job_ops
        # While saving, these are scratch copies, which one worker may be making by itself.
        if _tf.in_save_context() or strategy.extended.is_alone:
            return [tensor] * len(ops.devices)
        # A v1 graph would otherwise tie all these ops to the first copy's device.
        graph = tf.compat.v1.get_default_graph()
        with graph._attr_scope(dict.fromkeys({"_class"} & set(graph._attr_scope_map))):
            try:
                return ops.from_first_worker(tensor, "a new variable")
            except tf.errors.InvalidArgumentError as error:
                raise as_model_mismatch(error) from None

    if (
        any(tf.is_symbolic_tensor(leaf) for leaf in tf.nest.flatten(value))
        or not tf.inside_function()
    ):
        return share()
    with tf.init_scope():
        return share()


class ModelMismatchError(tf.errors.InvalidArgumentError, ValueError):
    """The workers' collectives did not match while they were setting up a model."""


def as_model_mismatch(error: tf.errors.InvalidArgumentError) -> ModelMismatchError:
    message = f"{error.message} All workers must build the same model, and make the same calls."
    return ModelMismatchError(None, None, message)


class _TraceByIdentity(_tf.values.DistributedVariableTraceType):
    """A trace captures its variable, so it must not be reused for another of the same shape."""

    def __init__(self, variable: tf.Variable) -> None:
        self.distributed_variable = variable
        self.components = id(variable)


class LikePlainVariable:
    """What a plain variable does, and TensorFlow's distributed ones do not."""

    numpy: Callable[[], Any]
    values: tuple[tf.Variable, ...]
    distribute_strategy: tf.distribute.Strategy
    awaits_first_workers_value = False  # It was made by a thread that was alone.

    def copy_to_update(self, index: int) -> Any:
        return self.values[index]

    def __tf_tracing_type__(self, _: Any) -> _TraceByIdentity:
        return _TraceByIdentity(self)

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __complex__(self) -> complex:
        return complex(self.numpy())


class MirroredVariable(LikePlainVariable, _tf.values.MirroredVariable):
    """The same on every replica. Updates from replicas are aggregated first."""

    # The strategy's `write_count` at the last write, and at the last that went into a function.
    written_at = traced_at = 0

    def note_write(self) -> None:
        """So that `fit` knows which copies to compare."""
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

    def sparse_read(self, indices: Any, name: str | None = None) -> tf.Tensor:
        return self._get_on_device_or_primary().sparse_read(indices, name)

    def gather_nd(self, indices: Any, name: str | None = None) -> tf.Tensor:
        return self._get_on_device_or_primary().gather_nd(indices, name)

    def _update_replica(self, update_fn: Callable[..., Any], value: Any, **kwargs: Any) -> Any:
        context = tf.distribute.get_replica_context()
        alike = context.updates_agree or context.num_replicas_in_sync == 1
        if self.aggregation != _Aggregation.NONE and not alike:
            value = self._aggregate(value)
        self.note_write()
        return update_fn(self._get_on_device_or_primary(), value, **kwargs)

    def _aggregate(self, value: Any) -> Any:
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
    """These lookups read the whole of any table that is not a plain variable."""

    @functools.wraps(api)
    def look_up(params: Any, *args: Any, **kwargs: Any) -> tf.Tensor:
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


_tf.register_dispatchable_type(MirroredVariable)
_look_up_in_own_copy(tf.compat.v1.nn.embedding_lookup, "ids", tf.Tensor, np.ndarray, list, int)
_look_up_in_own_copy(tf.compat.v1.nn.embedding_lookup_sparse, "sp_ids", tf.SparseTensor)


class SyncOnReadVariable(LikePlainVariable, _tf.values.SyncOnReadVariable):
    """Each replica has its own value. A read from outside the replicas is a collective."""

    _is_as_created = True
    is_kept_on_first = False  # Rank 0's copy has the whole value, as a partitioned step leaves it.

    def count_initial_value_once(self) -> None:
        """Each copy starts with the whole initial value, so their sum is not one device's."""
        if self._is_as_created:
            with self.distribute_strategy.extended.alone(False):
                self._assign_whole(self._primary.read_value())

    def keep_only_first_copy(self) -> None:
        """After each worker has put the whole value into its first copy."""
        self._is_as_created, self.is_kept_on_first = False, True
        is_sum = self.aggregation == _Aggregation.SUM
        first = self.distribute_strategy.extended.job_ops.first_replica
        value = self._primary.read_value()
        for rank, copy in enumerate(self.values, first):
            copy.assign(tf.zeros_like(value) if is_sum and rank else value)

    def _update_replica(self, update_fn: Callable[..., Any], value: Any, **kwargs: Any) -> Any:
        if not self.distribute_strategy.extended.is_alone:
            self._is_as_created = self.is_kept_on_first = False
        return super()._update_replica(update_fn, value, **kwargs)

    def value(self) -> tf.Tensor:
        if self.aggregation == _Aggregation.ONLY_FIRST_REPLICA:
            return self.read_value()
        return super().value()

    def _get_cross_replica(self) -> Any:
        ops = self.distribute_strategy.extended.cross_device_ops
        if self.distribute_strategy.extended.is_alone:
            return self._primary.read_value()
        if ops.launchers[0].has_ended and _is_writing_checkpoint():
            return self._read_after_fault()
        is_shared = read_is_shared.get() if tf.executing_eagerly() else None
        if is_shared and not is_shared(self.name):
            return self._read_without_others(ops.first_replica)
        if self.aggregation != _Aggregation.ONLY_FIRST_REPLICA:
            return super()._get_cross_replica()
        return ops.from_first_worker(self._primary.read_value())[0]

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        with _tf.distribute_lib.enter_or_assert_strategy(self.distribute_strategy):
            on_one_replica = _tf.values_util.get_current_replica_id_as_int() is not None
            if on_one_replica or _tf.values_util.is_saving_non_distributed():
                return super().assign(value, use_locking, name, read_value)
            _tf.values_util.mark_as_unsaveable()
            assigned = self._assign_whole(value)
            if not read_value:
                return assigned
            # The result is known, so that one worker can assign without waiting for the others.
            with tf.control_dependencies([assigned] if assigned else []):
                return tf.identity(tf.convert_to_tensor(value, self.dtype))

    def _assign_whole(self, value: Any) -> Any:
        """Makes a read return `value`, also where a sum of integers does not divide evenly."""
        value = tf.convert_to_tensor(value, self.dtype)
        ops, updates = self.distribute_strategy.extended.cross_device_ops, []
        count, self._is_as_created = ops.num_replicas, False
        for replica, copy in enumerate(self.values[: len(ops.devices)], ops.first_replica):
            with tf.device(copy.device):
                own = value
                if self.aggregation == _Aggregation.SUM and self.is_kept_on_first:
                    own = tf.zeros_like(value) if replica else value
                elif self.aggregation == _Aggregation.SUM:
                    own = _share(value, replica, count)
                updates.append(copy.assign(own))
        return tf.group(updates)

    def _read_without_others(self, rank: int) -> tf.Tensor:
        if rank or not self.is_kept_on_first:
            raise ValueError(
                f"Only some workers read {self.name!r}, which is combined from all. The chief can "
                "read a metric of `fit` by itself; otherwise use the `logs` of the callback."
            )
        return self._primary.read_value()

    def _read_after_fault(self) -> tf.Tensor:
        """A metric must not keep the weights from being saved."""
        warnings.warn(
            "The other workers are lost, so sync-on-read variables, such as those of metrics, are "
            "saved with only this worker's part.",
            stacklevel=1,
        )
        parts = tf.stack([copy.read_value() for copy in self.values])
        if self.aggregation == _Aggregation.SUM:
            return tf.reduce_sum(parts, 0)
        return tf.reduce_mean(parts, 0) if self.aggregation == _Aggregation.MEAN else parts[0]

    def _gather_saveables_for_checkpoint(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": lambda name=self._common_name: _SyncOnReadSaveable(self, name)}


def _allow_while_alone(cls: type, name: str) -> None:
    """TensorFlow refuses these for a variable with several copies. A lone thread sees one."""
    refusing = getattr(cls, name)

    def method(self: LikePlainVariable, *args: object, **kwargs: object) -> object:
        if self.distribute_strategy.extended.is_alone:
            return getattr(self.values[0], name)(*args, **kwargs)
        return refusing(self, *args, **kwargs)

    setattr(cls, name, method)


for _kind in ("add", "sub", "update", "mul", "div", "min", "max", "nd_add", "nd_sub", "nd_update"):
    _allow_while_alone(SyncOnReadVariable, f"scatter_{_kind}")
    _allow_while_alone(MirroredVariable, f"scatter_{_kind}")
for _name in ("sparse_read", "gather_nd"):
    _allow_while_alone(SyncOnReadVariable, _name)


def _is_writing_checkpoint() -> bool:
    """TensorFlow keeps no flag for it."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith("tensorflow.python.checkpoint.") for name in modules)


def _share(total: tf.Tensor, replica: int, count: int) -> tf.Tensor:
    if total.dtype.is_integer:
        return total // count + tf.cast(replica < total % count, total.dtype)
    return total if total.dtype.is_bool else total / count


class _SyncOnReadSaveable(_tf.values._SyncOnReadSaveable):
    def restore(self, restored_tensors: Any, restored_shapes: Any) -> Any:
        return self._sync_on_read_variable._assign_whole(restored_tensors[0])
