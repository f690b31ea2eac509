"""Broadcasts of variables, and collectives on Python objects."""

import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.ordering import HOST, keeps_program_order
from collective_strategy.horovod import _world
from collective_strategy.horovod._launcher import named
from collective_strategy.horovod._ops import place_in
from collective_strategy.horovod._world import ProcessSet, global_process_set, launcher_for


def keras_session() -> Any:
    """The session of a Keras model that lives in a v1 graph, else None."""
    if tf.compat.v1.executing_eagerly_outside_functions():
        return None
    if backend := sys.modules.get("tf_keras.src.backend"):
        # It prefers the default session, and initializes Keras's variables in it.
        return backend.get_session()
    if (session := tf.compat.v1.get_default_session()) is None:
        raise RuntimeError("In a v1 graph this needs a default session, or tf_keras's.")
    return session


def evaluated(result: Any) -> Any:
    session = keras_session()
    return session.run(result) if session else result


def load(session: Any, variable: tf.Variable, value: Any) -> None:
    """Assigns without adding to the graph."""
    session.run(variable.initializer, {variable.initializer.inputs[1]: value})


def broadcast_(
    variables: Iterable[Any],
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[tf.Tensor]:
    """Gives the variables the root's values, and returns those."""
    launcher, variables = launcher_for(process_set), list(variables)
    root, results = place_in(process_set, root_rank), []
    for index, variable in enumerate(map(tf_variable, variables)):
        label = f"variable {index} of {len(variables)}"
        with named(name), _tf.record.stop_recording():
            value = launcher.broadcast(tf.convert_to_tensor(variable), root, label)
        with tf.control_dependencies([variable.assign(value)]):
            results.append(tf.identity(value))
    return results


def tf_variable(variable: Any) -> tf.Variable:
    """Keras 3's variables wrap TensorFlow's."""
    return variable if callable(getattr(variable, "value", callable)) else variable.value


def broadcast_variables(
    variables: Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> tf.Operation | None:
    """In a v1 graph, it returns the op to run."""
    assigned = broadcast_(variables, root_rank, None, process_set)
    return None if keeps_program_order() else tf.group(assigned)


def broadcast_global_variables(root_rank: int) -> tf.Operation:
    if tf.executing_eagerly():
        raise RuntimeError(
            "Eager mode has no global variables. Use hvd.broadcast_variables on the model's and "
            "the optimizer's."
        )
    return broadcast_variables(tf.compat.v1.global_variables(), root_rank)


class BroadcastGlobalVariablesHook(tf.compat.v1.train.SessionRunHook):
    """Broadcasts the global variables whenever a session has been made."""

    def __init__(self, root_rank: int, device: str = "") -> None:
        self.root_rank = root_rank
        self.device = device
        self.bcast_op: tf.Operation | None = None

    def begin(self) -> None:
        if self.bcast_op is None or self.bcast_op.graph is not tf.compat.v1.get_default_graph():
            self.bcast_op = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self.bcast_op)


def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Objects travel as pickles, so the workers must trust each other."""
    return broadcast_object_fn(root_rank, session, name, process_set)(obj)


def broadcast_object_fn(
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Callable[[Any], Any]:
    """Builds its ops now, so that it still works once a v1 graph is finalized."""
    exchange = _exchanger(f"an object from rank {root_rank}", session, name, process_set)

    def share(obj: Any) -> Any:
        is_root = _world.current().rank == root_rank
        everyone = exchange(obj, is_root)
        if root_rank not in process_set.ranks:
            message = f"root {root_rank} is not one of the ranks {process_set.ranks}."
            raise tf.errors.InvalidArgumentError(None, None, message)
        copy = _load(everyone[process_set.ranks.index(root_rank)], root_rank, not is_root)
        return obj if is_root else copy

    return share


def allgather_object(
    obj: Any,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    everyone = _exchanger("objects", session, name, process_set)(obj, True)
    return [_load(each, rank) for each, rank in zip(everyone, process_set.ranks, strict=True)]


def _exchanger(
    label: str, session: Any, name: str | None, process_set: ProcessSet
) -> Callable[[Any, bool], list[bytes]]:
    launcher = launcher_for(process_set)

    def launch(message: Any) -> tf.Tensor:
        with named(name), tf.device(HOST):
            return launcher.exchange(tf.convert_to_tensor(message), label)

    session = session or (None if tf.executing_eagerly() else tf.compat.v1.get_default_session())
    if session is not None:
        with session.graph.as_default():
            message = tf.compat.v1.placeholder(tf.string, [])
            messages = launch(message)

    def exchange(obj: Any, sends: bool) -> list[bytes]:
        data = _dump(obj) if sends else b""
        if session is not None:
            return list(session.run(messages, {message: data}))
        with _tf.context.eager_mode():
            return list(launch(data).numpy())

    return exchange


def _dump(obj: Any) -> bytes:
    """A failure is sent in the object's place, so that no rank is left waiting."""
    try:
        return b"+" + cloudpickle.dumps(obj)
    except Exception as error:
        return b"-" + repr(error).encode(errors="replace")


def _load(data: bytes, rank: int, wanted: bool = True) -> Any:
    if not data.startswith(b"+"):
        raise TypeError(
            f"rank {rank} could not send its object: {data[1:].decode() or 'it has joined'}"
        )
    return pickle.loads(data[1:]) if wanted else None
