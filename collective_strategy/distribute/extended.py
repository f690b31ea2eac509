"""Implements tf.distribute's StrategyExtended, which does CollectiveStrategy's work."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.context_variables import setting
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.forming import first_replica_alone
from collective_strategy.cross_device.ops import CollectiveCrossDeviceOps, Delivered, Destinations
from collective_strategy.cross_device.regrouping import regrouper_of
from collective_strategy.cross_device.values import Nested, TensorLike, Value
from collective_strategy.distribute import input as distributed_input
from collective_strategy.distribute import replica, variables
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.mirrored import LikePlainVariable, MirroredVariable
from collective_strategy.distribute.sync_on_read import restore_lost_parts
from collective_strategy.gradients.codec import GradientCodec

_Function: TypeAlias = Callable[..., object]
_Polymorphic: TypeAlias = tf.types.experimental.PolymorphicFunction
_Reducible: TypeAlias = tf.distribute.DistributedValues | Value | TensorLike
_Result = TypeVar("_Result")


class _ThreadState(threading.local):
    is_alone = False
    has_own_data = False


# The v1 class is tf.distribute.StrategyExtended plus methods that TensorFlow itself still calls.
class CollectiveExtended(_tf.distribute_lib.StrategyExtendedV1):
    """Implements the strategy's part of tf.distribute over a `Group`.

    Attributes:
        group: All replicas of the job, also while a thread is `alone`.
        regrouper: None unless the job is elastic.
        has_replicas: Whether there are several, or may come to be.
        gradient_codec: Encodes and decodes the gradients that optimizers are given.
        shards_optimizer: Whether each replica keeps and updates a part of an optimizer's state.
        write_count: Rises with each write to a mirrored variable.
    """

    experimental_enable_get_next_as_optional = True
    experimental_between_graph = True
    experimental_should_init = True
    _global_batch_size = True
    _retrace_functions_for_each_device = True

    def __init__(
        self,
        strategy: GroupStrategy,
        group: Group,
        gradient_codec: GradientCodec,
        cluster_resolver: tf.distribute.cluster_resolver.ClusterResolver,
        shards_optimizer: bool = False,
    ) -> None:
        super().__init__(strategy)
        self.group, self.gradient_codec, self.write_count = group, gradient_codec, 0
        self.regrouper = regrouper_of(group)
        self.has_replicas = bool(self.regrouper) or group.launchers[0].size > 1
        self.shards_optimizer = shards_optimizer and self.has_replicas
        self._thread = _ThreadState()
        self._cluster_resolver = cluster_resolver
        self._take_place()
        if self.regrouper:
            self.regrouper.after_reopening.append(self._take_place)

    def _take_place(self) -> None:
        """Sets what depends on the group's ranks."""
        self._lone_group = first_replica_alone(self.group)
        self._rank = self._task_id = (
            self.group.worker
        )  # tf_keras names scratch files by the latter.
        self._replicated: weakref.WeakKeyDictionary[_Polymorphic, _Function] = (
            weakref.WeakKeyDictionary()
        )
        restore_lost_parts(self.group)

    @property
    def is_newcomer(self) -> bool:
        """Whether this worker has been started for an elastic job, and has not entered it yet."""
        return bool(self.regrouper and self.regrouper.member.is_newcomer)

    # Replicas

    @property
    def visible_group(self) -> Group:
        """The replicas that this thread sees: all, or while it is `alone` the worker's first."""
        return self._lone_group if self.is_alone else self.group

    @property
    def _cross_device_ops(self) -> CollectiveCrossDeviceOps:
        return CollectiveCrossDeviceOps(self.visible_group)

    @property
    def is_alone(self) -> bool:
        """Whether this thread is inside `alone`."""
        return self._thread.is_alone

    @contextlib.contextmanager
    def alone(self, is_alone: bool = True) -> Iterator[None]:
        """Makes this thread see one replica, the worker's first.

        Collectives then send nothing, and only the first copy of a variable is read or written.
        """
        previous, self._thread.is_alone = self.is_alone, is_alone
        try:
            yield
        finally:
            self._thread.is_alone = previous

    @property
    def has_own_data(self) -> bool:
        """Whether this thread is inside `own_data`."""
        return self._thread.has_own_data

    @contextlib.contextmanager
    def own_data(self) -> Iterator[None]:
        """Has the input that this thread distributes count as this worker's own."""
        previous, self._thread.has_own_data = self.has_own_data, True
        try:
            yield
        finally:
            self._thread.has_own_data = previous

    def call_on_first_replica(self, fn: Callable[[], _Result]) -> _Result:
        """Calls `fn` in the first replica's context, for a thread that is `alone`.

        Unlike `run`, it neither sets the device nor wraps the result.
        """
        strategy = self._container_strategy()
        with strategy.scope(), replica.CollectiveReplicaContext(strategy, 0):
            return fn()

    @property
    def worker_devices(self) -> tuple[str, ...]:
        return self.visible_group.devices

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        return self.worker_devices

    @property
    def _num_replicas_in_sync(self) -> int:
        return self.visible_group.launchers[0].size

    @property
    def should_checkpoint(self) -> bool:
        return self._rank == 0 and not self.is_newcomer

    @property
    def should_save_summary(self) -> bool:
        return self._rank == 0 and not self.is_newcomer

    def _in_multi_worker_mode(self) -> bool:
        return self.visible_group.num_workers > 1

    def _get_local_replica_id(self, replica_id_in_sync_group: int) -> int:
        return replica_id_in_sync_group - self.visible_group.launchers[0].rank

    def _get_replica_id_in_sync_group(self, replica_id: int) -> int:
        return replica_id + self.visible_group.launchers[0].rank

    def _use_merge_call(self) -> bool:
        """Tells TensorFlow that replicas make their own collectives, as works in a cond too."""
        return False

    def _call_for_each_replica(
        self, fn: _Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        if isinstance(fn, tf.types.experimental.PolymorphicFunction):
            return self._replicate(fn)(*args, **kwargs)
        if not tf.executing_eagerly():
            # AutoGraph's state belongs to this thread, so it has to be applied here.
            autograph = tf.__internal__.autograph
            fn = autograph.tf_convert(fn, autograph.control_status_ctx())
        return replica.call_for_each_replica(self._container_strategy(), fn, args, kwargs)

    def _replicate(self, function: _Polymorphic) -> _Function:
        """Wraps `function` in one tf.function for all local replicas, so that they run at once."""
        if function not in self._replicated:
            extended, source = weakref.proxy(self), function.python_function
            compiled_each = function._jit_compile and len(self.worker_devices) > 1
            if compiled_each:
                compiled = function._clone(source)
                source = lambda *args, **kwargs: compiled(*args, **kwargs)  # noqa: E731

            def on_all(*args: object, **kwargs: object) -> object:
                return extended._call_for_each_replica(source, args, kwargs)

            self._replicated[function] = (tf.function if compiled_each else function._clone)(on_all)
        return self._replicated[function]

    # Collectives

    def _reduce_to(
        self,
        reduce_op: tf.distribute.ReduceOp,
        value: _Reducible,
        destinations: Destinations,
        options: _tf.Options,
    ) -> Delivered:
        if tf.nest.is_nested(value):
            pairs = [(leaf, destinations) for leaf in tf.nest.flatten(value)]
            return tf.nest.pack_sequence_as(value, self._batch_reduce_to(reduce_op, pairs, options))
        if self._is_already_reduced(reduce_op, value):
            return value
        ops = self._cross_device_ops
        return ops.reduce(reduce_op, _per_replica(value), destinations, options)

    def _batch_reduce_to(
        self,
        reduce_op: tf.distribute.ReduceOp,
        value_destination_pairs: Sequence[tuple[_Reducible, Destinations]],
        options: _tf.Options,
    ) -> list[Delivered]:
        pairs = list(value_destination_pairs)
        results = [value for value, _ in pairs]
        todo = [
            i for i, value in enumerate(results) if not self._is_already_reduced(reduce_op, value)
        ]
        if todo:
            ops = self._cross_device_ops
            batch = [(_per_replica(pairs[i][0]), pairs[i][1]) for i in todo]
            reduced = ops.batch_reduce(reduce_op, batch, options)
            for index, result in zip(todo, reduced, strict=True):
                results[index] = result
        return results

    def _is_already_reduced(self, reduce_op: tf.distribute.ReduceOp, value: _Reducible) -> bool:
        """Whether reducing `value` would give it back, so that no collective is needed."""
        mean = reduce_op == tf.distribute.ReduceOp.MEAN
        if isinstance(value, tf.distribute.DistributedValues):
            return mean and _tf.distribute_utils.is_mirrored(value)
        if value is None or self._in_multi_worker_mode() or len(self.worker_devices) == 1:
            return value is None
        if not mean:
            raise ValueError(
                f"A non-DistributedValues value {value} cannot be reduced with the given reduce op "
                f"{reduce_op}. Pass what strategy.run() returned."
            )
        return True

    def _gather_to_implementation(
        self, value: _Reducible, destinations: Destinations, axis: int, options: _tf.Options
    ) -> Delivered:
        ops = self._cross_device_ops
        return tf.nest.map_structure(
            lambda leaf: ops._gather(_per_replica(leaf), destinations, axis, options),
            value,
        )

    def _broadcast_to(self, tensor: TensorLike, destinations: Destinations) -> Delivered:
        if isinstance(tensor, int | float) and not self._in_multi_worker_mode():
            return tensor  # It can still take the dtype of whatever it meets.
        return self._cross_device_ops.broadcast(tensor, destinations)

    def _replica_ctx_all_reduce(
        self, reduce_op: tf.distribute.ReduceOp, value: Nested, options: _tf.Options | None = None
    ) -> Nested:
        return tf.distribute.get_replica_context().all_reduce(reduce_op, value, options)

    # Variables

    def _create_variable(
        self, next_creator: Callable[..., tf.Variable], **kwargs: object
    ) -> tf.Variable:
        return variables.create_variable(self._container_strategy(), next_creator, **kwargs)

    def _validate_colocate_with_variable(self, colocate_with_variable: tf.Variable) -> None:
        if not self.is_alone:
            _tf.distribute_utils.validate_colocate_distributed_variable(
                colocate_with_variable, self
            )

    def value_container(self, value: object) -> object:
        return _tf.distribute_utils.value_container(value)

    def read_var(self, v: tf.Variable) -> tf.Tensor:
        return tf.identity(
            v._get() if _tf.distribute_utils.is_mirrored(v) else v._get_cross_replica()
        )

    def non_slot_devices(self, var_list: Sequence[tf.Variable]) -> tuple[str, ...]:
        return self.worker_devices

    def _update(
        self,
        var: tf.Variable,
        fn: _Function,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        group: bool,
    ) -> object:
        return self._update_non_slot(None, self._on_own_copy(var, fn), args, kwargs, group)

    def _update_non_slot(
        self,
        colocate_with: object,
        fn: _Function,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        group: bool,
    ) -> object:
        updates = [self._update_on(i, fn, args, kwargs) for i in range(len(self.worker_devices))]
        return _tf.distribute_utils.update_regroup(self, updates, group)

    def _replica_ctx_update(
        self,
        var: tf.Variable,
        fn: _Function,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        group: bool = True,
    ) -> object:
        context = tf.distribute.get_replica_context()

        def update(_: tf.distribute.Strategy) -> object:
            return self._update_on(
                context._replica_id, self._on_own_copy(var, fn), args, kwargs or {}
            )

        # The base class only leaves the replica context, without waiting for the other replicas.
        with setting(replica.updating_for, context):
            result = tf.distribute.ReplicaContext._merge_call(context, update, (), {})
        return result if group else tf.nest.map_structure(lambda each: (each,), result)

    def _on_own_copy(self, var: tf.Variable, fn: _Function) -> _Function:
        """Returns `fn` with its first argument bound to the copy of `var` being updated."""
        var = self.value_container(var)
        if isinstance(var, MirroredVariable):
            var.note_write()
        elif self.is_alone and not isinstance(var, LikePlainVariable):
            return functools.partial(fn, var)
        elif not isinstance(var, LikePlainVariable):
            raise ValueError(
                f"Only a variable made in strategy.scope() can be updated, not {var!r}."
            )
        return lambda *args, **kwargs: fn(
            var.copy_to_update(_tf.distribute_lib.get_update_replica_id()), *args, **kwargs
        )

    def _update_on(
        self, index: int, fn: _Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """Calls `fn` on local replica `index`'s device, with that replica's arguments."""
        args, kwargs = _tf.distribute_utils.select_replica(index, (args, kwargs))
        with (
            tf.device(self.worker_devices[index]),
            _tf.distribute_lib.UpdateContext(index),
            tf.name_scope(f"update_{index}"),
        ):
            return fn(*args, **kwargs)

    # Input

    def _experimental_distribute_dataset(
        self, dataset: tf.data.Dataset, options: tf.distribute.InputOptions | None
    ) -> tf.distribute.DistributedDataset:
        return distributed_input.distribute_dataset(self._container_strategy(), dataset, options)

    def _distribute_datasets_from_function(
        self,
        dataset_fn: distributed_input.DatasetFunction,
        options: tf.distribute.InputOptions | None,
    ) -> tf.distribute.DistributedDataset:
        return distributed_input.from_function(self._container_strategy(), dataset_fn, options)

    def _make_dataset_iterator(self, dataset: tf.data.Dataset) -> tf.distribute.DistributedIterator:
        return distributed_input.v1_dataset_iterator(self._container_strategy(), dataset)

    def _make_input_fn_iterator(
        self,
        input_fn: distributed_input.DatasetFunction,
        replication_mode: tf.distribute.InputReplicationMode | None = None,
    ) -> tf.distribute.DistributedIterator:
        return distributed_input.v1_iterator(self._container_strategy(), input_fn)

    def _experimental_distribute_values_from_function(self, value_fn: _Function) -> object:
        contexts = [
            tf.distribute.experimental.ValueContext(launcher.rank, launcher.size)
            for launcher in self.visible_group.launchers
        ]
        return _tf.distribute_utils.regroup([value_fn(each) for each in contexts], always_wrap=True)


def _per_replica(value: _Reducible) -> _tf.values.PerReplica:
    """Converts a distributed or a plain value to a PerReplica of tensors or slices."""
    parts = value.values if isinstance(value, tf.distribute.DistributedValues) else [value]
    return _tf.values.PerReplica(
        [
            part if isinstance(part, tf.IndexedSlices) else tf.convert_to_tensor(part)
            for part in parts
        ]
    )
