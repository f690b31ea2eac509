"""Keeps training going when workers are lost or added.

The program keeps its progress in a `State`, and its training function is decorated with `run`.
"""

import copy
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import tensorflow as tf

from collective_strategy.cluster import settings
from collective_strategy.errors import fault_of
from collective_strategy.horovod import _queries, _world
from collective_strategy.horovod._optimizers import stepper_of
from collective_strategy.horovod._sharing import (
    broadcast_object,
    broadcast_object_fn,
    broadcast_variables,
    evaluated,
    keras_session,
    load,
    tf_variable,
)
from collective_strategy.horovod._types import (
    KerasOptimizer,
    Model,
    ObjectBroadcast,
    Optimizer,
    Session,
    Variable,
)

__all__ = [
    "HorovodInternalError",
    "HostsUpdatedInterrupt",
    "ObjectState",
    "State",
    "TensorFlowKerasState",
    "TensorFlowState",
    "run",
]

_Result = TypeVar("_Result")


class HorovodInternalError(RuntimeError):
    """Reports that a collective failed. `run` then restores the last commit, and regroups."""


class HostsUpdatedInterrupt(RuntimeError):
    """Reports that workers were added or removed. `run` then regroups.

    Args:
        skip_sync: Kept as an attribute. `run` syncs the state whatever it says.
    """

    def __init__(self, skip_sync: bool = False) -> None:
        self.skip_sync = skip_sync


class State:
    """Holds what must survive a change of workers.

    A subclass defines `save`, `restore` and `sync`.

    Args:
        bcast_object: Returns rank 0's object on every rank.
        get_rank: Returns this worker's rank.
    """

    def __init__(
        self,
        bcast_object: ObjectBroadcast = broadcast_object,
        get_rank: Callable[[], int] = _queries.rank,
    ) -> None:
        self._bcast_object = bcast_object
        self._rank = get_rank
        self._updaters: dict[type, tf.keras.callbacks.Callback] = {}  # They keep it up to date.
        self._reset_callbacks: list[Callable[[], None]] = []

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], None]]) -> None:
        """Adds functions to call after each regrouping, such as one that adapts the learning rate.

        Args:
            callbacks: Functions of no arguments.
        """
        self._reset_callbacks.extend(callbacks)

    def on_reset(self) -> None:
        """Calls `reset` and then the reset callbacks. `run` calls it after each regrouping."""
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def commit(self) -> None:
        """Saves the state, and then calls `check_host_updates`.

        In an elastic job, every rank has saved once it has returned on any.
        """
        self.save()
        self.check_host_updates()

    def check_host_updates(self) -> None:
        """Interrupts training if the job's workers have changed. Every rank must call it.

        Raises:
            HostsUpdatedInterrupt: On every rank, if they have.
        """
        if _world.member and self._bcast_object(_world.member.has_newcomers):
            raise HostsUpdatedInterrupt

    def save(self) -> None:
        """Keeps a copy of the current values in memory."""
        raise NotImplementedError

    def restore(self) -> None:
        """Goes back to the values that were last saved."""
        raise NotImplementedError

    def sync(self) -> None:
        """Gives every rank the values of rank 0."""
        raise NotImplementedError

    def reset(self) -> None:
        """Lets a subclass adapt to a regrouping. By default it does nothing."""
        pass


class ObjectState(State):
    """Holds Python objects as attributes.

    Args:
        bcast_object, get_rank: As for `State`.
        **kwargs: The attributes and their first values, which must allow copying and pickling.
    """

    def __init__(
        self,
        bcast_object: ObjectBroadcast = broadcast_object,
        get_rank: Callable[[], int] = _queries.rank,
        **kwargs: object,
    ) -> None:
        super().__init__(bcast_object, get_rank)
        vars(self).update(kwargs)
        self._saved_state = copy.deepcopy(kwargs)  # Deep, as a list may be changed in place.

    if TYPE_CHECKING:  # The attributes are whatever the program has named.

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: object) -> None: ...

    def save(self) -> None:
        self._saved_state = copy.deepcopy({name: getattr(self, name) for name in self._saved_state})

    def restore(self) -> None:
        vars(self).update(copy.deepcopy(self._saved_state))

    def sync(self) -> None:
        own = {name: getattr(self, name) for name in self._saved_state}
        self._saved_state = self._bcast_object(own)  # A new worker may lack some attributes.
        vars(self).update(self._saved_state)
        self.save()


class TensorFlowState(ObjectState):
    """Holds variables, besides the attributes of an `ObjectState`.

    Args:
        variables: By default, the global variables of the v1 graph.
        session: The session that they live in. In a v1 graph, it defaults to the default session.
        **kwargs: As for `ObjectState`.

    Raises:
        ValueError: In a v1 graph with no session.
    """

    def __init__(
        self,
        variables: Iterable[Variable] | None = None,
        session: Session | None = None,
        **kwargs: Any,
    ) -> None:
        self.variables = list(tf.compat.v1.global_variables() if variables is None else variables)
        self.session = session or (
            None if tf.executing_eagerly() else tf.compat.v1.get_default_session()
        )
        if self.session is not None:
            with self.session.graph.as_default():
                self._broadcast_op = broadcast_variables(self.variables, 0)
        elif not tf.executing_eagerly():
            raise ValueError("In a v1 graph, TensorFlowState needs a `session`.")
        super().__init__(broadcast_object_fn(session=self.session), **kwargs)
        self.save()

    def _tracked(self) -> list[Variable]:
        """Returns the variables to save and to sync."""
        return self.variables

    def save(self) -> None:
        tracked = list(map(tf_variable, self._tracked()))
        values = self.session.run(tracked) if self.session else [v.read_value() for v in tracked]
        self._values = list(zip(tracked, values, strict=True))
        super().save()

    def restore(self) -> None:
        for variable, value in self._values:
            if self.session:
                load(self.session, variable, value)
            else:
                variable.assign(value)
        super().restore()

    def sync(self) -> None:
        if self.session:
            self.session.run(self._broadcast_op)
        else:
            broadcast_variables(self._tracked(), 0)
        super().sync()


class TensorFlowKerasState(TensorFlowState):
    """Holds a model's weights and its optimizer's variables, besides any attributes.

    Args:
        model: A Keras model.
        optimizer: By default, the model's. It is built if it is not yet.
        backend: Ignored.
        **kwargs: As for `ObjectState`.

    Raises:
        ValueError: If the model is not built.
    """

    def __init__(
        self,
        model: Model,
        optimizer: KerasOptimizer | None = None,
        backend: object = None,
        **kwargs: object,
    ) -> None:
        if not model.built:
            raise ValueError("The model must be built first, as by model.build(input_shape).")
        self.model = model
        self.optimizer = optimizer or getattr(model, "optimizer", None)
        if self.optimizer is not None:
            _build(self.optimizer, model.trainable_variables)
        super().__init__(self._tracked(), keras_session(), **kwargs)

    def _tracked(self) -> list[Variable]:
        return [*self.model.weights, *variables_of(self.optimizer)]

    def sync(self) -> None:
        if stepper := stepper_of(self.optimizer):
            evaluated(stepper.reset())
        super().sync()


def _build(optimizer: KerasOptimizer, variables: Sequence[Variable]) -> None:
    """Creates the optimizer's variables, which a new worker needs to receive their values."""
    if hasattr(optimizer, "_create_all_weights"):
        optimizer._create_all_weights(variables)
    elif not getattr(optimizer, "built", False):
        optimizer.build(variables)


def variables_of(optimizer: Optimizer | None) -> list[Variable]:
    """Returns an optimizer's variables, whether its `variables` is a list or a method."""
    variables = getattr(optimizer, "variables", [])
    return list(variables() if callable(variables) else variables)


def run(func: Callable[..., _Result]) -> Callable[..., _Result]:
    """Decorates a training function, so that it is called again whenever the workers change.

    The state is synced before each call, and after a failed collective it is first restored to the
    last commit. In a job that is not elastic, the function is called once.

    Args:
        func: Takes a `State` as its first argument.

    Returns:
        A function with the same arguments and result.
    """

    @functools.wraps(func)
    def train(state: State, *args: object, **kwargs: object) -> _Result:
        if not settings.min_workers():  # The job is not elastic, so nothing regroups the workers.
            state.sync()
            return func(state, *args, **kwargs)
        while True:
            try:
                if not _queries.is_initialized():
                    _world.init()
                    state.on_reset()
                state.sync()
                if _world.member:
                    _world.member.note_state()
                return func(state, *args, **kwargs)
            except HostsUpdatedInterrupt:
                pass
            except (tf.errors.UnknownError, HorovodInternalError) as error:
                fault = fault_of(error) or _world.find_fault()  # tf.py_function drops the fields.
                if not (_world.member and (fault or isinstance(error, HorovodInternalError))):
                    raise
                logging.getLogger("collective_strategy").warning("Regrouping: %s", error)
                _world.silent_rank = fault.worker if fault and fault.cause == "silent" else None
                state.restore()
            _world.shutdown()

    return train
