"""Says what the program did differently, when the workers fall out of step in a Keras call."""

import contextlib
import numbers
from collections.abc import Iterator, Mapping

import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.regrouping import from_survivors
from collective_strategy.distribute.variables import as_model_mismatch
from collective_strategy.errors import Fault, blame, fault_of

_BATCH_SIZES = ("batch_size", "validation_batch_size")
# The arguments that decide how many steps there are, and of what shape.
_ARGUMENTS = (
    *("epochs", "initial_epoch", "batch_size", "steps", "steps_per_epoch", "validation_data"),
    *("validation_split", "validation_steps", "validation_batch_size", "validation_freq"),
)


@contextlib.contextmanager
def explained(group: Group, name: str, arguments: Mapping[str, object]) -> Iterator[None]:
    """Checks that all workers call `name`, and blames a mismatch in the block on its arguments.

    Different arguments are no error by themselves: the workers may still make the same steps.
    """
    own = shown(arguments)
    try:
        first, *others = from_survivors(group, own, f"the start of `{name}`")
    except tf.errors.InvalidArgumentError as error:
        raise as_model_mismatch(error) from None
    differences = [
        (rank, f"`{each}` is {first[each]} on rank 0, but {theirs[each]} on rank {rank}")
        for rank, theirs in enumerate(others, 1)
        for each in first
        if theirs.get(each, first[each]) != first[each]
    ]
    try:
        yield
    except (tf.errors.OpError, ValueError) as error:
        # Given rank 0's batch of another size, a worker fails by itself, and the others lose it.
        is_of_shape = isinstance(error, tf.errors.InvalidArgumentError) and any(
            theirs.get(each) != first.get(each) for theirs in others for each in _BATCH_SIZES
        )
        fault = fault_of(error)
        if not (differences and (fault.cause in ("mismatch", "left") if fault else is_of_shape)):
            raise
        rank = differences[0][0]
        listed = "; ".join(text for worker, text in differences if worker == rank)
        advice = f"The workers called `{name}` differently: {listed}. Give all the same arguments."
        fields = fault if fault and fault.cause == "left" else Fault("mismatch", rank)
        if isinstance(error, tf.errors.OpError):
            raise blame(type(error)(None, None, f"{advice}\n{error.message}"), *fields) from None
        raise blame(type(error)(f"{advice}\n{error}"), *fields) from None


def shown(arguments: Mapping[str, object]) -> dict[str, str]:
    """Returns those of a call's arguments that decide its steps, as text to compare."""
    return {each: _shown(arguments[each]) for each in _ARGUMENTS if each in arguments}


def _shown(value: object) -> str:
    """Returns an argument as text to compare. Of data, it says only that it was given."""
    is_listing = isinstance(value, list) and all(isinstance(each, int) for each in value)
    return str(value) if value is None or is_listing or isinstance(value, numbers.Real) else "given"
