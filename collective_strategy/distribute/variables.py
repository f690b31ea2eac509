"""Creates variables that have a copy on each local device."""

import contextlib
import contextvars
import functools
import weakref
from collections.abc import Callable, Iterator

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.context_variables import setting
from collective_strategy.cross_device import ordering
from collective_strategy.cross_device.regrouping import attempt
from collective_strategy.cross_device.workers import from_first_worker
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.mirrored import (
    LikePlainVariable,
    MirroredVariable,
    register_lookups,
)
from collective_strategy.distribute.sync_on_read import (
    SyncOnReadVariable,
)
from collective_strategy.errors import blame, fault_of

_made_apart: contextvars.ContextVar[list[tf.Variable] | None] = contextvars.ContextVar(
    "made_apart", default=None
)


@contextlib.contextmanager
def making_apart() -> Iterator[list[tf.Variable]]:
    """Lets each worker make variables in its own time, with its own initial values.

    Yields a list that fills with those variables, for the caller to make alike afterwards.
    """
    made: list[tf.Variable] = []
    with setting(_made_apart, made):
        yield made


def create_variable(
    strategy: GroupStrategy, next_creator: Callable[..., tf.Variable], **kwargs: object
) -> tf.Variable:
    """Makes a variable with a copy on each local device, starting from rank 0's initial value."""
    register_lookups()
    kwargs.pop("colocate_with", None)  # Every variable is on every device.

    def create_copies(**kwargs: object) -> list[tf.Variable]:
        initial_values = functools.cache(functools.partial(_initial_values, strategy, dict(kwargs)))
        copies: list[tf.Variable] = []
        for index, device in enumerate(strategy.group.devices):
            kwargs["initial_value"] = lambda index=index: initial_values()[index]
            if copies:
                # The final slash keeps the current name scope out of it.
                kwargs["name"] = f"{copies[0].name.split(':')[0]}/replica_{index}/"
            with tf.device(device):
                copies.append(next_creator(**kwargs))
        return copies

    return _combine_copies(strategy, create_copies, **kwargs)


def adopt_variable(strategy: GroupStrategy, variable: tf.Variable) -> tf.Variable:
    """Gives a variable from outside the scope a copy on each other local device.

    It stays the first copy, so whatever refers to it sees the training. No value is sent.
    """
    register_lookups()
    first = variable.values[0] if isinstance(variable, LikePlainVariable) else variable
    names = ("trainable", "synchronization", "aggregation", "constraint", "shape")
    kwargs = {name: getattr(first, name) for name in names}
    with tf.init_scope():
        value, copies = first.read_value(), [first]
        for index, device in enumerate(strategy.group.devices[1:], 1):
            with tf.device(device):
                name = f"{first.name.split(':')[0]}/replica_{index}/"
                copies.append(_tf.ResourceVariable(value, name=name, **kwargs))
        adopted = _combine_copies(strategy, lambda **_: copies, **kwargs)
        adopted.awaits_first_workers_value = True
        if isinstance(adopted, SyncOnReadVariable):
            adopted.count_initial_value_once()
    return adopted


def _combine_copies(
    strategy: GroupStrategy, create: Callable[..., list[tf.Variable]], **kwargs: object
) -> tf.Variable:
    """Wraps the copies that `create` makes in a MirroredVariable or a SyncOnReadVariable."""
    classes = {
        tf.VariableSynchronization.ON_WRITE: MirroredVariable,
        tf.VariableSynchronization.ON_READ: SyncOnReadVariable,
    }
    variable = _tf.distribute_utils.create_mirrored_variable(
        strategy, create, classes, {}, **kwargs
    )
    for copy in variable.values:  # TensorFlow does so only for those made outside a tf.function.
        copy.handle._distributed_container = weakref.ref(variable)
    extended = strategy.extended
    variable.awaits_first_workers_value = extended.is_alone or extended.is_newcomer
    if isinstance(variable, SyncOnReadVariable):
        variable.keep_spare()
    _drop_from_global_graph(variable)
    if (made := _made_apart.get()) is not None:
        made.append(variable)
    return variable


def _drop_from_global_graph(variable: tf.Variable) -> None:
    """Takes a variable that a tf.function has made out of TensorFlow 1's collections.

    A plain one is not put there, and the global graph would keep the strategy alive for ever.
    """
    if tf.executing_eagerly() or not tf.compat.v1.executing_eagerly_outside_functions():
        return
    graph = tf.compat.v1.get_default_graph()
    while isinstance(graph, _tf.FuncGraph):
        graph = graph.outer_graph
    for key in (
        tf.compat.v1.GraphKeys.GLOBAL_VARIABLES,
        tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES,
    ):
        listed = graph.get_collection_ref(key)
        listed[:] = [each for each in listed if each is not variable]


def _initial_values(strategy: GroupStrategy, kwargs: dict[str, object]) -> list[tf.Tensor]:
    """Returns rank 0's initial value, once for each local device.

    Every worker runs the initializer, so that shapes are compared and seeds stay in step.
    """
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
        # While saving, these are scratch copies, which one worker may be making by itself.
        if _tf.in_save_context() or strategy.extended.is_alone or _made_apart.get() is not None:
            return [tensor] * len(strategy.group.devices)
        # A v1 graph would otherwise tie all these ops to the first copy's device.
        graph = tf.compat.v1.get_default_graph()
        with graph._attr_scope(dict.fromkeys({"_class"} & set(graph._attr_scope_map))):
            send = functools.partial(from_first_worker, strategy.group, tensor, "a new variable")
            try:
                return attempt(strategy.group, send) if tf.executing_eagerly() else send()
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
    """Returns a mismatch of collectives as an error that says to build the same model."""
    message = f"{error.message} All workers must build the same model, and make the same calls."
    return blame(ModelMismatchError(None, None, message), *(fault_of(error) or ("mismatch", None)))
