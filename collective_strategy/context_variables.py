"""Sets a context variable for the length of a `with` block."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import TypeVar

_Value = TypeVar("_Value")


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[_Value], value: _Value) -> Iterator[None]:
    """Gives `variable` the `value` inside the block, and its former one after it."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
