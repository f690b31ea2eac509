"""Shares variables and Python objects between the ranks, eagerly or through a v1 session."""

import pickle
import sys
from collections.abc import Callable, Iterable

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import objects
from collective_strategy.cross_device.op_builder import named
from collective_strategy.cross_device.ordering import HOST, keeps_program_order
from collective_strategy.cross_device.shared_errors import report
from collective_strategy.cross_device.values import Nested, TensorLike
from collective_strategy.horovod import _world
from collective_strategy.horovod._ops import launcher_for, place_in
from collective_strategy.horovod._types import Object, ObjectBroadcast, Session, Variable
from collective_strategy.horovod._world import ProcessSet, global_process_set


def keras_session() -> Session | None:
    """Returns the session of a Keras model in a v1 graph, or None outside such a graph."""
    if tf.compat.v1.executing_eagerly_outside_functions():
        return None
    if backend := sys.modules.get("tf_keras.src.backend"):
        # tf_keras takes the default session if there is one, and initializes its variables.
        return backend.get_session()
    if (session := tf.compat.v1.get_default_session()) is None:
        raise RuntimeError("In a v1 graph this needs a default session, or tf_keras's.")
    return session


def evaluated(result: Nested) -> Nested:
    """Runs `result` in the `keras_session` if there is one, and otherwise returns it as it is."""
    session = keras_session()
    return session.run(result) if session else result


def load(session: Session, variable: tf.Variable, value: TensorLike) -> None:
    """Assigns to a variable of a v1 graph by feeding its initializer, so that no op is added."""
    session.run(variable.initializer, {variable.initializer.inputs[1]: value})


def broadcast_(
    variables: Iterable[Variable],
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[tf.Tensor]:
    """Assigns the root's values to every rank's variables.

    Args:
        variables: Those of TensorFlow or Keras, in the same order on all ranks.
        root_rank, name, process_set: As for `broadcast`.

    Returns:
        The new values.
    """
    launcher, variables = launcher_for(process_set), list(variables)
    root, results = place_in(process_set, root_rank), []
    for index, variable in enumerate(map(tf_variable, variables)):
        label = f"variable {index} of {len(variables)}"
        with named(name), _tf.record.stop_recording():
            value = launcher.broadcast(tf.convert_to_tensor(variable), root, label)
        with tf.control_dependencies([variable.assign(value)]):
            results.append(tf.identity(value))
    return results


def tf_variable(variable: Variable) -> tf.Variable:
    """Returns the tf.Variable that a Keras 3 variable wraps, and anything else as it is."""
    return variable if callable(getattr(variable, "value", callable)) else variable.value


def broadcast_variables(
    variables: Iterable[Variable],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> tf.Operation | None:
    """Assigns the root's values to every rank's variables, as at the start of training.

    Args:
        variables, root_rank, process_set: As for `broadcast_`.
        inplace: Ignored.

    Returns:
        In a v1 graph, the op to run. Otherwise None.
    """
    assigned = broadcast_(variables, root_rank, None, process_set)
    return None if keeps_program_order() else tf.group(assigned)


def broadcast_global_variables(root_rank: int) -> tf.Operation:
    """Broadcasts all global variables of the default v1 graph.

    Args:
        root_rank: The rank whose values count.

    Returns:
        The op to run.

    Raises:
        RuntimeError: In eager mode, which has no global variables.
    """
    if tf.executing_eagerly():
        raise RuntimeError(
            "Eager mode has no global variables. Use hvd.broadcast_variables on the model's and "
            "the optimizer's."
        )
    return broadcast_variables(tf.compat.v1.global_variables(), root_rank)


class BroadcastGlobalVariablesHook(tf.compat.v1.train.SessionRunHook):
    """Broadcasts the global variables whenever a session has been made.

    Args:
        root_rank: The rank whose values count.
        device: Ignored.
    """

    def __init__(self, root_rank: int, device: str = "") -> None:
        self.root_rank = root_rank
        self.device = device
        self.bcast_op: tf.Operation | None = None

    def begin(self) -> None:
        if self.bcast_op is None or self.bcast_op.graph is not tf.compat.v1.get_default_graph():
            self.bcast_op = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: Session, coord: tf.train.Coordinator | None) -> None:
        session.run(self.bcast_op)


def broadcast_object(
    obj: Object,
    root_rank: int = 0,
    session: Session | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Object:
    """Gives every rank the Python object of one of them.

    Objects travel as pickles, so the workers must trust each other.

    Args:
        obj: Anything that can be pickled. Only the root's is used.
        root_rank, name, process_set: As for `broadcast`.
        session: The session to run in. In a v1 graph, it defaults to the default session.

    Returns:
        The root's own object there, and a copy on the other ranks.

    Raises:
        TypeError: On every rank, if the root cannot pickle its object or has joined.
        tf.errors.InvalidArgumentError: If the root is not in the process set.
    """
    return broadcast_object_fn(root_rank, session, name, process_set)(obj)


def broadcast_object_fn(
    root_rank: int = 0,
    session: Session | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> ObjectBroadcast:
    """Returns a function of one object that does `broadcast_object` with these arguments.

    A session's ops are built now, so that the function still works once the graph is finalized.
    """
    exchange = _exchanger(f"an object from rank {root_rank}", session, name, process_set)

    def share(obj: Object) -> Object:
        is_root = _world.current().rank == root_rank
        everyone = exchange(obj, is_root)
        if root_rank not in process_set.ranks:
            message = f"root {root_rank} is not one of the ranks {process_set.ranks}."
            raise tf.errors.InvalidArgumentError(None, None, message)
        [data] = _pickles_in([(root_rank, everyone[process_set.ranks.index(root_rank)])])
        return obj if is_root else pickle.loads(data)

    return share


def allgather_object(
    obj: Object,
    session: Session | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Object]:
    """Gives every rank the Python objects of all of them.

    Args:
        obj: Anything that can be pickled.
        session, name, process_set: As for `broadcast_object`.

    Returns:
        A copy of each rank's object, in the order of the ranks.

    Raises:
        TypeError: On every rank, if one cannot pickle its object or has joined.
    """
    everyone = _exchanger("objects", session, name, process_set)(obj, True)
    return list(map(pickle.loads, _pickles_in(zip(process_set.ranks, everyone, strict=True))))


def _exchanger(
    label: str, session: Session | None, name: str | None, process_set: ProcessSet
) -> Callable[[object, bool], list[bytes]]:
    """Makes a function from an object, and whether to send it, to every rank's message."""
    launcher = launcher_for(process_set)

    def launch(message: tf.Tensor | bytes) -> tf.Tensor:
        with named(name), tf.device(HOST):
            return launcher.exchange(tf.convert_to_tensor(message), label)

    session = session or (None if tf.executing_eagerly() else tf.compat.v1.get_default_session())
    if session is not None:
        with session.graph.as_default():
            message = tf.compat.v1.placeholder(tf.string, [])
            messages = launch(message)

    def exchange(obj: object, sends: bool) -> list[bytes]:
        data = objects.encode(obj) if sends else b""
        if session is not None:
            return list(session.run(messages, {message: data}))
        with _tf.context.eager_mode():
            return list(launch(data).numpy())

    return exchange


def _pickles_in(messages: Iterable[tuple[int, bytes]]) -> list[bytes]:
    """Returns the pickle in each (rank, message). A rank that has joined sends an empty message."""
    joined = report(TypeError("it has joined"))
    return objects.pickles_in((rank, message or joined) for rank, message in messages)
