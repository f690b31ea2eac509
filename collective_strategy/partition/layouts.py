"""Describes how the replicas hold a tensor, whose meaning is always what it is on one device."""

import dataclasses
import enum
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition.program import Node, Shape, common_shape


class Holding(enum.Enum):
    WHOLE = "whole"  # Each replica has all of it.
    SUM = "sum"  # These three are partial: it is the sum, maximum or minimum of the replicas'.
    MAX = "max"
    MIN = "min"
    FINE_SUM = "fine sum"  # A partial float64 sum for which 40 bits will do.
    FIRST = "first"  # Rank 0 has it. The others have something else of the same shape.
    OPAQUE = "opaque"  # A kernel's scratch data for the replica's rows. It cannot be converted.
    # The last two are only asked for.
    IDENTICAL = "identical"  # Whole, with rank 0's rounding.
    ANY = "any"


WHOLE, SUM, MAX, MIN, FINE_SUM, FIRST, OPAQUE, IDENTICAL, ANY = Holding


class Split(NamedTuple):
    """Each replica has the stretch of an axis that belongs to its rows of the batch.

    The axis may consist of several segments, each of which runs through the batch once, as after a
    concat of real and generated rows. `segments` gives their relative lengths. A replica has its
    stretch of each, one after the other.
    """

    axis: int
    segments: tuple[int, ...] = (1,)

    @classmethod
    def of_lengths(cls, axis: int, lengths: Iterable[int]) -> "Split":
        lengths = [length for length in lengths if length]
        unit = math.gcd(*lengths)
        return cls(axis, tuple(length // unit for length in lengths))

    def padded(self, axis: int, before: int, length: int, after: int) -> "Split":
        """Returns the layout once the axis has zeros around it.

        The zeros are taken for segments like its own, as they are in the gradient of a slice.
        """
        own = self.lengths(length)

        def zeros(count: int) -> list[int]:
            return [count] if count % own[0] else [own[0]] * (count // own[0])

        return Split.of_lengths(axis, [*zeros(before), *own, *zeros(after)])

    def at(self, axis: int) -> "Split":
        return Split(axis, self.segments)

    def fits(self, shape: Shape, rows: int) -> bool:
        """Whether a batch of so many rows divides each segment evenly."""
        length = shape[self.axis] if shape and self.axis < len(shape) else None
        return bool(length and self.segments and length % (rows * sum(self.segments)) == 0)

    def lengths(self, length: int) -> list[int]:
        return [length * each // sum(self.segments) for each in self.segments]


Layout: TypeAlias = Holding | Split | Sharded


@dataclasses.dataclass(slots=True)
class Fact:
    """What is known of a value for one batch shape. It is never changed, only replaced."""

    layout: Layout = WHOLE
    shape: Shape = None
    # The elements of a small tensor, if shapes decide them. For a list, its length.
    constant: tuple[int, ...] | None = None
    inexact: bool = False  # A GPU may have rounded the replicas' whole copies differently.
    makers: frozenset[Node] = frozenset()  # The nodes that may have made a list or an optional.

    # These two only steer choices that are right either way.
    wave: int = dataclasses.field(default=0, compare=False)  # How many reductions it waits for.
    # The gather or draw because of which every replica computes this for all rows.
    repeated_for: Node | None = dataclasses.field(default=None, compare=False)

    @property
    def size(self) -> int:
        """The number of elements, with an unknown length counted as 1."""
        return math.prod(1 if length is None else length for length in self.shape or ())


def common_fact(first: Fact, second: Fact, rows: int) -> tuple[Fact, bool]:
    """Returns what holds for a value that is either of two, as after a branch.

    A whole value takes on the other's layout, which costs nothing. The flag says whether their
    layouts conflict, so that both have to be made whole.
    """
    shape = common_shape(first.shape, second.shape)
    layouts = {first.layout, second.layout} - {WHOLE}
    layout = next(iter(layouts), WHOLE)
    conflict = len(layouts) > 1 or (isinstance(layout, Split) and not layout.fits(shape, rows))
    common = Fact(
        WHOLE if conflict else layout,
        shape,
        first.constant
        if (first.constant, first.shape) == (second.constant, second.shape)
        else None,
        first.inexact or second.inexact,
        first.makers | second.makers,
        max(first.wave, second.wave),
        first.repeated_for or second.repeated_for,
    )
    return common, conflict


def takes_transfer(fact: Fact, need: Layout) -> bool:
    """Whether the replicas must communicate to bring a value into the layout `need`."""
    if fact.layout is WHOLE:
        return need is IDENTICAL and fact.inexact
    return need not in (ANY, fact.layout)


class NodePlan(NamedTuple):
    """How a replica computes one node. Batch shapes with equal plans share a graph."""

    needs: tuple[Layout, ...]
    gives: tuple[Layout, ...]
    # Inputs that are shapes of the whole batch but must be the replica's: (input, axis of rows).
    own_shapes: tuple[tuple[int, int], ...] = ()
    # In place of a copy of the op. It takes the Rows, the node, its inputs and the `options`.
    trace: Callable[..., Sequence[tf.Tensor]] | None = None
    options: tuple[object, ...] = ()
    # It assigns a sharded value to a weight, by gathering straight into it along with others.
    gathers_in_place: bool = False


class CannotPartitionError(Exception):
    """The step has to run whole on every replica."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node
