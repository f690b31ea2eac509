"""Makes `gradient_accumulation_steps` send the gradients once for each update.

Until an update is due, each replica keeps its own gradients, and Keras adds zeros to its
accumulators. To whoever reads or saves those, the unsent part is sent first.
"""

import collections
import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence

import keras
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.mirrored import (
    MirroredVariable,
    agreeing_updates,
    updates_agree,
)
from collective_strategy.distribute.sync_on_read import writes_checkpoint
from collective_strategy.gradients import shard
from collective_strategy.gradients.compression import Compression
from collective_strategy.gradients.reduce import Gradient
from collective_strategy.gradients.unsent import Terms, UnsentSums, are_all_finite, send_when_due
from collective_strategy.keras.context import is_usual, tf_variable
from collective_strategy.logs import ParityWarning, warn_once
from collective_strategy.sharding import serving
from collective_strategy.sharding.slot import ShardedSlot

_by_optimizer: "weakref.WeakKeyDictionary[keras.Optimizer, Accumulation | None]" = (
    weakref.WeakKeyDictionary()
)


class Accumulation:
    """The gradients that an optimizer's replicas have computed, and not yet sent.

    Attributes:
        keys: For each weight whose gradients are kept back, by the `id` of its TensorFlow variable,
            its number in the optimizer.
    """

    def __init__(self, strategy: GroupStrategy, optimizer: keras.Optimizer, keys: dict[int, int]):
        self.keys, self._strategy = keys, strategy
        self._iterations = optimizer._iterations
        # The step at which this worker last found itself alone, and what it has read since.
        self._alone_at, self._read_alone = -1, list[int]()
        accumulators = {key: optimizer._accumulated_gradients[key] for key in keys.values()}
        self._accumulators = {key: tf_variable(each) for key, each in accumulators.items()}
        specs = {key: tf.TensorSpec(v.shape, v.dtype) for key, v in self._accumulators.items()}
        self._unsent = [UnsentSums(specs, each) for each in strategy.group.devices]
        self._number = serving.register(strategy, self)
        for key, variable in accumulators.items():
            variable.__class__, variable._accumulation, variable._key = _Accumulator, self, key
            if isinstance(slot := self._accumulators[key], ShardedSlot):  # A restore goes to it.
                slot.before_it_is_set = functools.partial(self.before_setting, key)

    @staticmethod
    def of(optimizer: keras.Optimizer) -> "Accumulation | None":
        """Returns that of the optimizer, or of the one whose loss it scales, if there is one."""
        return _by_optimizer.get(_accumulating(optimizer))

    @staticmethod
    def start(
        strategy: GroupStrategy,
        optimizer: keras.Optimizer,
        gradients: Sequence[Gradient],
        variables: Sequence[keras.Variable],
    ) -> "Accumulation | None":
        """Does `of` for a built optimizer that is given gradients. The first time, it makes one.

        Sparse gradients are not kept back, as each of their rows travels only once anyway. Nor are
        any for Adasum, whose result depends on what it is given at a time, or if loss scaling has
        to see each step's compressed gradients overflow.
        """
        inner = _accumulating(optimizer)
        if not inner.gradient_accumulation_steps:
            return None
        if strategy.extended.regrouper:
            warn_once(
                "An elastic job sends accumulated gradients at every step, because those that a "
                "worker kept would be lost with it."
            )
            return None
        if inner not in _by_optimizer:
            given = [id(tf_variable(each)) for each in variables]
            pairs = zip(gradients, given, strict=False)
            sent = {each for grad, each in pairs if isinstance(grad, tf.IndexedSlices)}
            # Keras counts the accumulator of a weight that is given twice in both of its steps.
            sent |= {each for each, count in collections.Counter(given).items() if count > 1}
            keys = {
                id(value): key
                for key, each in enumerate(inner._trainable_variables)
                if isinstance(value := tf_variable(each), MirroredVariable)
                and value.dtype.is_floating
                and not (id(value) in sent or getattr(each, "overwrite_with_gradient", False))
                and hasattr(tf_variable(inner._accumulated_gradients[key]), "sharding")
            }
            codec = strategy.extended.gradient_codec
            may_overflow = inner is not optimizer and codec.compression is not Compression.none
            can = keys and is_usual(optimizer) and not (codec.adasum or may_overflow)
            _by_optimizer[inner] = Accumulation(strategy, inner, keys) if can else None
        return _by_optimizer.get(inner)

    @staticmethod
    def controls(optimizer: keras.Optimizer) -> dict[str, tf.Tensor]:
        """Returns what `add` needs to know of the optimizer before this step's update."""
        inner = _accumulating(optimizer)
        found = {"is_due": tf.equal((inner._iterations + 1) % inner.gradient_accumulation_steps, 0)}
        if inner is not optimizer:
            found["dynamic_scale"] = tf.convert_to_tensor(optimizer.dynamic_scale)
        elif optimizer.loss_scale_factor is not None:
            found["fixed_scale"] = tf.cast(optimizer.loss_scale_factor, tf.float64)
        return found

    def add(
        self,
        launcher: CollectiveReplicaLauncher,
        terms: Terms,
        others: Sequence[tf.Tensor],
        send: Callable[[Terms], Terms],
        like: Mapping[int, tf.TensorSpec],
        controls: Mapping[str, tf.Tensor],
    ) -> Terms:
        """Does `send_when_due` for one replica.

        `others` are the step's other gradients, whose overflow makes loss scaling skip it too.
        """
        scale, is_finite = controls.get("fixed_scale"), None
        if "dynamic_scale" in controls:
            scale = controls["dynamic_scale"]
            is_finite = are_all_finite(launcher, [*terms.values(), *others])
        unsent = self._unsent[launcher.rank - self._strategy.group.launchers[0].rank]
        return send_when_due(unsent, terms, send, like, controls["is_due"], scale, is_finite)

    @property
    def has_unsent(self) -> bool:
        """Whether this worker's accumulators lack anything."""
        return self._unsent[0].has_terms()

    def send(self) -> None:
        """Adds all that is unsent to Keras's accumulators. All workers must call it, eagerly."""

        def on_replica(launcher: CollectiveReplicaLauncher, index: int) -> None:
            for key, own in self._unsent[index].take().items():
                accumulator = self._accumulators[key]
                if accumulator.sharding:
                    [total] = shard.reduce_scatter(launcher, [own], [accumulator.sharding])
                else:
                    [total] = launcher.all_reduce([own], "sum", "accumulated gradients")
                accumulator.values[index].assign_add(total, read_value=False)

        on_each_replica(self._strategy.group, on_replica, range(len(self._unsent)))

    def before_reading(self, key: int) -> None:
        """Does `send` if there is need, or warns if the other workers do not take part."""
        if not self.has_unsent:
            return
        # One save asks for the others once, and not for each accumulator.
        if self._alone_at == int(self._iterations.numpy()) and key not in self._read_alone[:-1]:
            if key != self._read_alone[-1]:
                self._read_alone.append(key)
            return
        purpose = f"sending accumulated gradients {self._number}"
        with serving.company(self._strategy, purpose, serving.PATIENCE_SECONDS) as present:
            if present is not serving.Company.NONE:
                serving.ask(self._number, "send")
                return self.send()
        self._alone_at, self._read_alone = int(self._iterations.numpy()), [key]
        warnings.warn(
            f"rank {self._strategy.rank} reads or saves an optimizer between two updates, but not "
            "all workers do. Its accumulators lack the gradients since the last update, which are "
            "still with the replicas. Save on all workers, or right after an update.",
            ParityWarning,
            stacklevel=1,
        )

    def before_setting(self, key: int) -> None:
        """Drops what is unsent for an accumulator that is given a new value."""
        if serving.helpers.get():  # In a callback, this worker may be setting it for all.
            self.before_reading(key)
        for each in self._unsent:
            each.forget(key)


def _accumulating(optimizer: keras.Optimizer) -> keras.Optimizer:
    is_scaler = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if is_scaler else optimizer


class _Accumulator(keras.Variable):
    """The class that Keras's accumulators get, so that they are complete to all but the update."""

    _accumulation: Accumulation
    _key: int

    @property
    def value(self) -> tf.Variable:
        """Is what every read goes through."""
        if self._is_used_by_hand():
            self._accumulation.before_reading(self._key)
        return super().value

    def assign(self, value: object) -> object:
        if self._is_used_by_hand():
            self._accumulation.before_setting(self._key)
        return super().assign(value)

    def _serialize_to_tensors(self) -> dict[str, object]:
        with contextlib.nullcontext() if writes_checkpoint.get() else agreeing_updates():
            return super()._serialize_to_tensors()  # A restore asks too, but reads nothing.

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> object:
        self._accumulation.before_setting(self._key)
        with agreeing_updates():
            return super()._restore_from_tensors(restored_tensors)

    def _is_used_by_hand(self) -> bool:
        """Whether the caller is eager code outside the replicas. It warns of any but the update."""
        if updates_agree() or _tf.in_save_context():
            return False
        in_replica = tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()
        if tf.executing_eagerly() and not in_replica:
            return True
        warnings.warn(
            f"The accumulator {self.path!r} is used in a step or a tf.function. There it lacks the "
            "gradients since the last update, which each replica keeps until the next. Read or set "
            "it between steps, in eager code.",
            ParityWarning,
            stacklevel=3,
        )
        return False
