"""Names the kinds of value that a sharded variable's rows can come from."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from collective_strategy.cross_device.values import TensorLike


class Sliceable(Protocol):
    """A whole variable that can be read some rows at a time, such as a memory-mapped array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> TensorLike: ...


Whole: TypeAlias = TensorLike | Sliceable
Initializer: TypeAlias = Callable[..., TensorLike]
BlockSource: TypeAlias = Callable[[range], TensorLike]  # Returns the rows that have these ids.
