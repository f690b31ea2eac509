"""Checks that all workers traced the same step, and settles what may differ between them.

Workers may differ in what they print, summarize or assert, and in their random seeds.
"""

import hashlib
import secrets
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.errors import blame
from collective_strategy.partition import draws, effects
from collective_strategy.partition.deferred import Deferred, plan_whole
from collective_strategy.partition.inference import MEASURES
from collective_strategy.partition.locations import where
from collective_strategy.partition.program import LOOP, Block, Effect, Node, Program, Value

_Live = set[Node | Value]
# From the strictest to the most lenient: the effects that all workers' steps must have in common.
_LEVELS = (effects.ALL_LASTING, effects.CHANGES | {Effect.CHECK}, effects.CHANGES)
_OWN_ATTRIBUTES = {"seed", "seed2", "key", "token", "queue", "shared_name", "container", "value"}
_FOR_SOME_WORKERS = Deferred(
    "values that some workers report", plan_whole, lambda _, own, __: own, expects_gathers=False
)


class StepsDifferError(ValueError):
    """The workers would not train the same model."""


class Draws(NamedTuple):
    """What decides a step's random numbers, besides its variables."""

    generators: list[list[int]]  # The arguments of each `KernelGenerator`.
    constants: list[str]  # Those from which stateless draws take their seeds, serialized.


class Agreement:
    """Compares this worker's program with the others', and settles their differences.

    It changes the program: it drops dead nodes, marks private ones, sets the seeds, and puts the
    shared captures first.

    Args:
        earlier: Where the step's draws had got to, if it has run on other workers before.

    Attributes:
        digest: Of what the workers have in common.
        captures: Those that all workers have, in the same order on each.
        can_split: False if the private nodes cannot be kept apart from the collectives.
    """

    def __init__(
        self,
        program: Program,
        group: Group,
        earlier: Draws | None = None,
        levels: Sequence[Collection[Effect]] = _LEVELS,
    ) -> None:
        self._program, self._group = program, group
        effects.prune(program.body, effects.find_live(program.body, effects.ALL_LASTING))
        self._essential = effects.find_live(program.body, effects.CHANGES)
        self._seed_constants = _find_seed_constants(program.body, self._essential)
        self._numbers: dict[Value, int] = {}
        self.can_split = True
        for level, lasting in enumerate(levels):
            shared = effects.find_live(program.body, lasting)
            lines = list(self._describe(shared))
            digest = self.digest = _digest("\n".join(text for _, text in lines).encode())
            if len(set(from_each_worker(group, digest, "the traced step"))) == 1:
                if level:
                    self._keep_private_nodes_apart(shared)
                break
        else:
            raise self._first_difference(lines)
        self.captures = [value for value in self._numbers if value in program.captures]
        program.captures = {v: program.captures[v] for v in self.captures} | program.captures
        self._share_seeds(earlier)

    def draws(self) -> Draws:
        """Returns where the step's draws have got to."""
        return Draws([each.arguments() for each in self._generators], self._constants)

    def _describe(self, shared: _Live) -> Iterator[tuple[Node | None, str]]:
        """Yields a line for each shared node, naming values by numbers that all workers share."""
        numbers = self._numbers = {value: n for n, value in enumerate(self._program.arguments)}

        def named(values: list[Value]) -> list[int]:
            return [numbers.setdefault(each, len(numbers)) for each in values if each in shared]

        def of_block(block: Block) -> Iterator[tuple[Node | None, str]]:
            for node in (each for each in block.nodes if each in shared):
                fresh = [v for v in node.inputs if v not in numbers and v in self._program.captures]
                contents = [self._contents(node, each) for each in fresh if each in self._essential]
                inputs = named(node.inputs), named(node.variables)
                for inner in node.blocks:
                    yield from of_block(inner)
                outputs = [v for v in node.outputs if v in shared or not node.blocks]
                for value in outputs:
                    numbers[value] = len(numbers)
                shapes = ", ".join(f"{each.dtype.name}{list(each.shape or ())}" for each in outputs)
                yield node, f"{self._what(node)}{''.join(contents)} -> {shapes} | {inputs}"
            yield None, f"its results | {named(block.results)}"

        return of_block(self._program.body)

    def _what(self, node: Node) -> str:
        if node.deferred or node.blocks:
            return node.deferred.name if node.deferred else node.kind
        if node.kind == "Const":
            counts = node in self._essential and node not in self._seed_constants
            value = node.attributes["value"].tensor
            return f"the constant {_summary(tf.make_ndarray(value))}" if counts else "a constant"
        settings = b"".join(
            value.SerializeToString()
            for name, value in sorted(node.attributes.items())
            if name not in _OWN_ATTRIBUTES and not node.functions
        )
        return f"{node.kind} (settings {_digest(settings)[:4]})" if settings else node.kind

    def _contents(self, node: Node, capture: Value) -> str:
        tensor = self._program.captures[capture]
        if node.kind == "LookupTableFindV2" and capture is node.inputs[0]:
            keys, values = tf.raw_ops.LookupTableExportV2(
                table_handle=tensor, Tkeys=node.inputs[1].dtype, Tvalues=node.outputs[0].dtype
            )
            entries = sorted(zip(keys.numpy().tolist(), values.numpy().tolist(), strict=True))
            return f" in a vocabulary of {len(entries)} entries ({_digest(repr(entries).encode())})"
        if tensor.dtype in (tf.resource, tf.variant):
            return ""
        return f" of the tensor {_summary(np.asarray(tensor))}"

    def _first_difference(self, lines: list[tuple[Node | None, str]]) -> StepsDifferError:
        label = "the difference between the steps"
        first, *others = from_each_worker(self._group, [text for _, text in lines], label)
        rank, theirs = next(each for each in enumerate(others, 1) if each[1] != first)
        pairs = enumerate(zip(first, theirs, strict=False))
        place = next((i for i, (a, b) in pairs if a != b), min(len(first), len(theirs)) - 1)
        node = lines[min(place, len(lines) - 1)][0]
        places = from_each_worker(self._group, f" {where(node)}" if node else "", label)
        ours, other = (each[place].partition(" | ")[0] for each in (first, theirs))
        error = StepsDifferError(
            f"The workers' steps differ: rank 0 has {ours}{places[0]}, where rank {rank} has "
            f"{'the same on other inputs' if ours == other else other}{places[rank]}. All workers "
            "must build the same model from the same constants. Seed what is drawn at random, as "
            "with strategy.set_seed(), and sort what comes out of a set."
        )
        return blame(error, "mismatch", rank)

    def _keep_private_nodes_apart(self, shared: _Live) -> None:
        """Keeps the nodes that only some workers have from needing a collective.

        All workers make whole what any one's private nodes take.
        """
        body, taken = self._program.body, []
        can_split = True
        for node in body.walk():
            node.is_private = node not in shared
            if not node.is_private:
                in_condition = node.blocks[0].nodes if node.kind == LOOP else []
                can_split &= not node.blocks or shared.issuperset([*node.outputs, *in_condition])
            elif node.kind not in MEASURES:
                taken += [node.inputs, *(block.results for block in node.blocks)]
        wanted = [self._numbers.get(v) for values in taken for v in values if self._may_be_split(v)]
        answers = from_each_worker(self._group, (can_split, wanted), "what some workers report")
        self.can_split = all(can for can, _ in answers)
        numbers = {number for _, theirs in answers for number in theirs}
        whole = {
            value: _FOR_SOME_WORKERS.node([value], like=[value])
            for value, number in self._numbers.items()
            if number in numbers and self.can_split
        }
        _insert_after_sources(body, self._program.arguments, whole)
        for values in taken:
            values[:] = [whole[each].outputs[0] if each in whole else each for each in values]

    def _may_be_split(self, value: Value) -> bool:
        is_constant = value in self._program.captures or (value.node and value.node.kind == "Const")
        return not is_constant and value.dtype != tf.resource

    def _share_seeds(self, earlier: Draws | None) -> None:
        """Gives all workers rank 0's seeds. Rank 0 draws one for each op that has none."""
        nodes = [each for each in self._program.body.walk() if not each.is_private]
        drawing = [each for each in nodes if each.kind in draws.STATELESS_FORMS]
        constants = [each for each in nodes if each in self._seed_constants]
        seeds = [[each.attributes[name].i for name in ("seed", "seed2")] for each in drawing]
        own = earlier or Draws(
            [[*x, True, 0] if any(x) else [secrets.randbits(63), 0, False, 0] for x in seeds],
            [each.attributes["value"].SerializeToString().hex() for each in constants],
        )
        seeds, values = from_each_worker(self._group, own, "the step's seeds")[0]
        self._generators, self._constants = [draws.KernelGenerator(*x) for x in seeds], values
        for node, generator in zip(drawing, self._generators, strict=True):
            node.generator = generator
        for node, value in zip(constants, values, strict=True):
            node.attributes["value"] = type(node.attributes["value"]).FromString(
                bytes.fromhex(value)
            )


def digest_of_training(program: Program, alone: Group) -> str:
    """Returns text that is equal on workers whose programs can agree, with no collective."""
    return Agreement(program, alone, levels=[effects.CHANGES]).digest


def _find_seed_constants(body: Block, essential: _Live) -> set[Node]:
    """Returns the constants from which the seeds of stateless draws are computed."""
    drawing = (node for node in body.walk() if node in essential and node.effect is Effect.NONE)
    todo = [value for node in drawing if draws.is_draw(node) for value in node.inputs[1:2]]
    seen: set[Node] = set()
    while todo:
        value = todo.pop()
        node = value.node
        if node and node not in seen and value.dtype.is_integer and node.kind not in MEASURES:
            seen.add(node)
            todo += node.inputs
    return {node for node in seen if node.kind == "Const"}


def _insert_after_sources(block: Block, given: list[Value], new: dict[Value, Node]) -> None:
    """Inserts each `new` node after the node that makes its value.

    `given` are the values that the block starts with.
    """
    nodes = [new[value] for value in given if value in new]
    for node in block.nodes:
        nodes += [node, *(new[value] for value in node.outputs if value in new)]
        for inner in node.blocks[node.kind == LOOP :]:
            _insert_after_sources(inner, node.variables, new)
    block.nodes = nodes


def _summary(array: np.ndarray) -> str:
    if array.size <= 4:
        return repr(array.tolist())
    data = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{array.flat[0]!s}, ... ({_digest(data)})"


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
