"""Decides what happens when the workers' batches turn out to differ."""

import contextvars
import warnings
from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.errors import blame
from collective_strategy.logs import ParityWarning, warn_once

# Whether the result must be for this worker's rows, so that rank 0's will not do in their place.
needs_own_rows = contextvars.ContextVar("needs_own_rows", default=False)

_REMEDY = (
    "If each worker has data of its own, say so with `strategy.own_data()`. If Python code "
    "shuffles or augments the same data, the result is right, and `strategy.set_seed()` makes the "
    "workers agree."
)
_BY_CHANCE = (
    "The workers' batches differ, because the dataset draws unseeded random numbers before it has "
    "chosen their rows. Rank 0 sends its own to all. The result is right; a seed makes it faster."
)


class DataDiffersError(ValueError):
    """The workers' data differ, and rank 0's will not do. All workers raise it at one step."""


def refuse_if_needed(rank: int, how: str) -> None:
    """Raises DataDiffersError if the reader needs its own rows. `how` follows the word "rank N"."""
    if needs_own_rows.get():
        message = f"The workers' data differ: rank {rank} {how} than rank 0. {_REMEDY}"
        raise blame(DataDiffersError(message), "mismatch", rank)


def warn(ranks: Sequence[int], how: str, is_by_chance: bool) -> None:
    """Says that rank 0's data is used in place of that of `ranks`."""
    if is_by_chance:
        return warn_once(_BY_CHANCE)
    others = f" (and so for {len(ranks) - 1} more)" if len(ranks) > 1 else ""
    warnings.warn(
        _dropped(f"rank {ranks[0]} {how} than rank 0{others}"), ParityWarning, stacklevel=1
    )


def warn_in_graph(is_by_chance: bool) -> tf.Tensor:
    """Adds an op that prints what `warn` would say, the first time that it runs."""
    text = _BY_CHANCE if is_by_chance else _dropped("a rank has other batches than rank 0")
    message = f"collective_strategy: {text}"
    return tf.raw_ops.Print(input=True, data=[tf.zeros([0])], message=message, first_n=1)


def _dropped(what: str) -> str:
    return f"The workers' data differ: {what}. Only rank 0's rows are used. {_REMEDY}"
