"""Defines the variable whose copies differ, and are combined when it is read, as a metric's are."""

import contextvars
import warnings
import weakref
from collections.abc import Callable

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.compat.patching import Original
from collective_strategy.context_variables import setting
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.regrouping import attempt, warn_of_stale_read
from collective_strategy.cross_device.values import TensorLike, Value
from collective_strategy.cross_device.workers import from_first_worker
from collective_strategy.distribute.mirrored import SCATTERS, LikePlainVariable, allow_while_alone

_Aggregation = tf.VariableAggregation

# Set where the workers may be running different code, as in a callback. Given a variable's name,
# the function says whether all workers are reading that variable.
read_is_shared: contextvars.ContextVar[Callable[[str], bool] | None] = contextvars.ContextVar(
    "read_is_shared", default=None
)
writes_checkpoint = contextvars.ContextVar("writes_checkpoint", default=False)
_with_spares: "weakref.WeakValueDictionary[int, SyncOnReadVariable]" = weakref.WeakValueDictionary()


def note_checkpoint(original: Original, *args: object, **kwargs: object) -> object:
    """Tells variables that they are read for a checkpoint, for which TensorFlow keeps no flag."""
    with setting(writes_checkpoint, True):
        return original(*args, **kwargs)


class SyncOnReadVariable(LikePlainVariable, _tf.values.SyncOnReadVariable):
    """Keeps a separate value on each replica. A read from outside them is a collective."""

    _is_as_created = True
    is_kept_on_first = False  # Rank 0's copy has the whole value, as a partitioned step leaves it.
    # In an elastic job, where every worker keeps a sum's whole value in case rank 0 is lost.
    spare: tf.Variable | None = None

    def keep_spare(self) -> None:
        """Gives a new variable its `spare`, if it needs one."""
        if self.distribute_strategy.extended.regrouper and self.aggregation == _Aggregation.SUM:
            with tf.init_scope(), tf.device(self._primary.device):
                zeros = tf.zeros(self.shape, self.dtype)
                self.spare = _tf.ResourceVariable(zeros, False, name="spare")
            _with_spares[id(self)] = self

    def take_whole(self, value: TensorLike) -> None:
        """Makes a read return `value`, in any context. All workers must be given the same."""
        with self.distribute_strategy.extended.alone(False):
            self._assign_whole(value)

    def count_initial_value_once(self) -> None:
        """Makes a new variable read as its initial value, as it would on one device.

        Each copy starts with the whole initial value, so their sum would count it several times.
        """
        if self._is_as_created:
            self.take_whole(self._primary.read_value())

    def keep_only_first_copy(self) -> None:
        """Sets the copies so that a read gives the value that is in each worker's first copy.

        Every worker must have put the whole value there.
        """
        self._is_as_created, self.is_kept_on_first = False, True
        is_sum = self.aggregation == _Aggregation.SUM
        first = self.distribute_strategy.group.launchers[0].rank
        value = self._primary.read_value()
        if self.spare is not None:
            self.spare.assign(value)
        for rank, copy in enumerate(self.values, first):
            copy.assign(tf.zeros_like(value) if is_sum and rank else value)

    def _update_replica(
        self, update_fn: Callable[..., tf.Variable], value: Value | TensorLike, **kwargs: object
    ) -> tf.Variable:
        if not self.distribute_strategy.extended.is_alone:
            self._is_as_created = self.is_kept_on_first = False
        return super()._update_replica(update_fn, value, **kwargs)

    def value(self) -> tf.Tensor:
        if self.aggregation == _Aggregation.ONLY_FIRST_REPLICA:
            return self.read_value()
        return super().value()

    def _get_cross_replica(self) -> tf.Tensor:
        group = self.distribute_strategy.group
        if self.distribute_strategy.extended.is_alone:
            return self._primary.read_value()
        if group.has_ended and writes_checkpoint.get():
            return self._read_after_fault()
        warn_of_stale_read(group)
        is_shared = read_is_shared.get() if tf.executing_eagerly() else None
        if is_shared and not is_shared(self.name):
            return self._read_without_others(group.worker)
        return attempt(group, self._combine) if tf.executing_eagerly() else self._combine()

    def _combine(self) -> tf.Tensor:
        if self.aggregation != _Aggregation.ONLY_FIRST_REPLICA:
            return super()._get_cross_replica()
        return from_first_worker(self.distribute_strategy.group, self._primary.read_value())[0]

    def assign(
        self,
        value: TensorLike,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> tf.Tensor | tf.Operation | None:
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

    def _assign_whole(self, value: TensorLike) -> tf.Operation | None:
        """Makes a read return `value`, also where a sum of integers does not divide evenly."""
        value = tf.convert_to_tensor(value, self.dtype)
        launchers, updates = self.distribute_strategy.extended.visible_group.launchers, []
        count, self._is_as_created = launchers[0].size, False
        for replica, copy in enumerate(self.values[: len(launchers)], launchers[0].rank):
            with tf.device(copy.device):
                own = value
                if self.aggregation == _Aggregation.SUM and self.is_kept_on_first:
                    own = tf.zeros_like(value) if replica else value
                elif self.aggregation == _Aggregation.SUM:
                    own = _share(value, replica, count)
                updates.append(copy.assign(own))
        if self.spare is not None:
            updates.append(self.spare.assign(value))
        return tf.group(updates)

    def _read_without_others(self, rank: int) -> tf.Tensor:
        """Returns the value with no collective, or raises a ValueError if this worker lacks it."""
        if rank or not self.is_kept_on_first:
            raise ValueError(
                f"Only some workers read {self.name!r}, which is combined from all. The chief can "
                "read a metric of `fit` by itself; otherwise use the `logs` of the callback."
            )
        return self._primary.read_value()

    def _read_after_fault(self) -> tf.Tensor:
        """Combines only this worker's copies, so that a metric cannot keep weights from a save."""
        warnings.warn(
            "The other workers are lost, so sync-on-read variables, such as those of metrics, are "
            "saved with only this worker's part.",
            stacklevel=1,
        )
        parts = tf.stack([copy.read_value() for copy in self.values])
        if self.aggregation == _Aggregation.SUM:
            return tf.reduce_sum(parts, 0)
        return tf.reduce_mean(parts, 0) if self.aggregation == _Aggregation.MEAN else parts[0]

    def _gather_saveables_for_checkpoint(self) -> dict[str, object]:
        return {"VARIABLE_VALUE": lambda name=self._common_name: _SyncOnReadSaveable(self, name)}


for _name in (*SCATTERS, "sparse_read", "gather_nd"):
    allow_while_alone(SyncOnReadVariable, _name)


def restore_lost_parts(group: Group) -> None:
    """Gives the group's new rank 0 the sums that were kept on the old one."""
    for each in list(_with_spares.values()):
        if each.is_kept_on_first and each.distribute_strategy.group is group:
            each.take_whole(each.spare)


def _share(total: tf.Tensor, replica: int, count: int) -> tf.Tensor:
    """Returns one replica's term of `count` terms that add up to `total`."""
    if total.dtype.is_integer:
        return total // count + tf.cast(replica < total % count, total.dtype)
    return total if total.dtype.is_bool else total / count


class _SyncOnReadSaveable(_tf.values._SyncOnReadSaveable):
    """Restores a sync-on-read variable so that a read gives exactly the saved value."""

    def restore(
        self, restored_tensors: list[tf.Tensor], restored_shapes: list[tf.TensorShape] | None
    ) -> tf.Operation | None:
        return self._sync_on_read_variable._assign_whole(restored_tensors[0])
