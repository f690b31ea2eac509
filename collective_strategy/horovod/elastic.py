"""Training that goes on when workers are lost or added."""

import copy
import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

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

__all__ = [
    "HorovodInternalError",
    "HostsUpdatedInterrupt",
    "ObjectState",
    "State",
    "TensorFlowKerasState",
    "TensorFlowState",
    "run",
]


class HorovodInternalError(RuntimeError):
    """A collective failed. `run` restores the last commit, and regroups."""


class HostsUpdatedInterrupt(RuntimeError):
    """Workers were added or removed. `run` regroups."""

    def __init__(self, skip_sync: bool = False) -> None:
        self.skip_sync = skip_sync


class State:
    """What must survive a change of workers. A subclass gives `save`, `restore` and `sync`."""

    def __init__(
        self, bcast_object: Callable[[Any], Any] = broadcast_object, get_rank: Any = _queries.rank
    ) -> None:
        self._bcast_object = bcast_object
        self._rank = get_rank
        self._updaters: dict[type, Any] = {}  # The Keras callbacks that keep it up to date.
        self._reset_callbacks: list[Callable[[], None]] = []

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], None]]) -> None:
        """They are called after each regrouping, as to adapt the learning rate."""
        self._reset_callbacks.extend(callbacks)

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def commit(self) -> None:
        """Once it has returned on any rank, every rank has saved."""
        self.save()
        self.check_host_updates()

    def check_host_updates(self) -> None:
        if _world.member and self._bcast_object(_world.member.is_outdated()):
            raise HostsUpdatedInterrupt

    def save(self) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        raise NotImplementedError

    def reset(self) -> None:
        pass


class ObjectState(State):
    """Each keyword argument becomes an attribute."""

    def __init__(
        self,
        bcast_object: Callable[[Any], Any] = broadcast_object,
        get_rank: Any = _queries.rank,
        **kwargs: Any,
    ) -> None:
        super().__init__(bcast_object, get_rank)
        vars(self).update(kwargs)
        self._saved_state = copy.deepcopy(kwargs)  # A list may be changed in place.

    def save(self) -> None:
        self._saved_state = copy.deepcopy({name: getattr(self, name) for name in self._saved_state})

    def restore(self) -> None:
        vars(self).update(copy.deepcopy(self._saved_state))

    def sync(self) -> None:
        own = {name: getattr(self, name) for name in self._saved_state}
        self._saved_state = self._bcast_object(own)  # A newcomer may not have every attribute yet.
        vars(self).update(self._saved_state)
        self.save()


class TensorFlowState(ObjectState):
    """Some variables, by default a v1 graph's global ones, and any attributes."""

    def __init__(self, variables: Any = None, session: Any = None, **kwargs: Any) -> None:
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

    def _tracked(self) -> list[Any]:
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
    """A model's weights, its optimizer's variables, and any attributes."""

    def __init__(
        self, model: Any, optimizer: Any = None, backend: Any = None, **kwargs: Any
    ) -> None:
        if not model.built:
            raise ValueError("The model must be built first, as by model.build(input_shape).")
        self.model = model
        self.optimizer = optimizer or getattr(model, "optimizer", None)
        if self.optimizer is not None:
            _build(self.optimizer, model.trainable_variables)
        super().__init__(self._tracked(), keras_session(), **kwargs)

    def _tracked(self) -> list[Any]:
        return [*self.model.weights, *variables_of(self.optimizer)]

    def sync(self) -> None:
        if stepper := stepper_of(self.optimizer):
            evaluated(stepper.reset())
        super().sync()


def _build(optimizer: Any, variables: list[Any]) -> None:
    """A newcomer needs the optimizer's variables before its first step, to receive their values."""
    if hasattr(optimizer, "_create_all_weights"):
        optimizer._create_all_weights(variables)
    elif not getattr(optimizer, "built", False):
        optimizer.build(variables)


def variables_of(optimizer: Any) -> list[Any]:
    variables = getattr(optimizer, "variables", [])
    return list(variables() if callable(variables) else variables)


def run(func: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates `func(state, ...)`, so that it is called again whenever the workers change."""

    @functools.wraps(func)
    def train(state: State, *args: Any, **kwargs: Any) -> Any:
        if _world.member is None:  # There is no launcher to regroup the workers.
            state.sync()
            return func(state, *args, **kwargs)
        while True:
            try:
                if not _queries.is_initialized():
                    _world.init()
                    state.on_reset()
                state.sync()
                _world.member.note_synced()
                return func(state, *args, **kwargs)
            except HostsUpdatedInterrupt:
                pass
            except (tf.errors.UnknownError, HorovodInternalError) as error:
                fault = fault_of(error)
                if not (fault or isinstance(error, HorovodInternalError)):
                    raise
                logging.getLogger("collective_strategy").warning("Regrouping: %s", error)
                if fault and fault.cause == "silent" and fault.worker is not None:
                    _world.member.note_silent(fault.worker)
                state.restore()
            _world.shutdown()

    return train
