"""Chooses among the copies of a backup. Each is read through before any variable changes."""

import logging
import os
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import keras

from collective_strategy.keras.recovery.monitors import BestWeights
from collective_strategy.keras.recovery.notes import Note
from collective_strategy.sharding.serving import workers_by_path
from collective_strategy.sharding.transfer import Transfer


class DamageError(OSError):
    """A file of a backup is missing or cannot be read. The message names it."""


class Copy(Protocol):
    """One copy of a backup, which may be damaged."""

    @property
    def path(self) -> str: ...

    def check(self, model: keras.Model, part: int, num_parts: int) -> Note:
        """Reads the copy, or one part if it is large, and returns its note.

        Raises:
            DamageError: If it is not whole.
        """

    def load(self, model: keras.Model, note: Note) -> BestWeights:
        """Overwrites the variables of the model and its optimizers."""


class Choice(NamedTuple):
    """The newest whole copy, if there is one.

    Attributes:
        damage: What is wrong with each newer copy, by its path.
    """

    whole: tuple[Copy, Note] | None
    damage: dict[str, str]


def choose(
    model: keras.Model, folder: str, copies: Sequence[Copy], transfer: Transfer | None
) -> Choice:
    """Returns the first of `copies` that is whole. With a `transfer`, it is so on all workers."""
    part, num_parts = 0, 1
    damage: dict[str, str] = {}
    if transfer:
        copies, damage = _held_by_all(transfer, copies)
        [peers] = [ranks for ranks in workers_by_path(transfer, folder) if transfer.rank in ranks]
        part, num_parts = peers.index(transfer.rank), len(peers)
    for copy in copies:
        problem = None
        try:
            note = copy.check(model, part, num_parts)
        except DamageError as error:
            problem = str(error)
        if transfer:
            problem = next(filter(None, transfer.check_in(problem)), None)
        if not problem:
            return Choice((copy, note), damage)
        damage[copy.path] = problem
    return Choice(None, damage)


def _held_by_all(transfer: Transfer, copies: Sequence[Copy]) -> tuple[list[Copy], dict[str, str]]:
    """Returns the copies that every worker has, and what is wrong with its newer ones."""
    names = transfer.check_in([os.path.basename(each.path) for each in copies])
    common = set(names[0]).intersection(*names)
    if any(names) and not common:
        raise ValueError(
            "The workers of a sharded model found different backups. Give them one folder."
        )
    held, damage = [], {}
    for copy in copies:
        if os.path.basename(copy.path) in common:
            held.append(copy)
        elif not held:
            damage[copy.path] = f"Not all workers have {copy.path}."
    return held, damage


def report(damage: Sequence[str], used: str | None) -> None:
    """Says which copy is used in place of damaged ones, or raises a DamageError if none is."""
    problems = " ".join(dict.fromkeys(damage))
    if problems and not used:
        raise DamageError(
            f"{problems} The backup has no whole copy. To start afresh, delete its folder."
        )
    if problems:
        logging.getLogger("collective_strategy").warning("%s Resuming from %s.", problems, used)
