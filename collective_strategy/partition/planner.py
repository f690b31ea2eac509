"""Decides the layout of every value of a program, for one batch shape."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence

import tensorflow as tf

from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition import costs, draws, shards, sparse_updates
from collective_strategy.partition.containers import (
    UNKNOWN_MAKER,
    Arms,
    Containers,
    is_container_op,
)
from collective_strategy.partition.inference import MEASURES, Inference, small_constant
from collective_strategy.partition.layouts import (
    ANY,
    IDENTICAL,
    OPAQUE,
    SUM,
    WHOLE,
    CannotPartitionError,
    Fact,
    Layout,
    NodePlan,
    Split,
    common_fact,
    takes_transfer,
)
from collective_strategy.partition.narrowing import narrow
from collective_strategy.partition.plan import Plan, Target
from collective_strategy.partition.program import (
    ASSIGN,
    BRANCH,
    LOOP,
    Block,
    Effect,
    Node,
    Program,
    Shape,
    Value,
)
from collective_strategy.partition.rules import apply_rule, linear

# On a GPU these add in no fixed order, or with an algorithm that each process picks by timing.
_INEXACT_ON_GPUS = (
    *("Conv", "Depthwise", "Dilation", "Cudnn", "CTC", "FusedBatchNorm", "BiasAddGrad"),
    *("MaxPoolGrad", "MaxPool3DGrad", "AvgPoolGrad", "AvgPool3DGrad", "Resize", "CropAndResize"),
    *("SparseTensorDenseMatMul", "SparseSegment", "Bincount", "DenseBincount", "ScatterNd"),
)
_INEXACT_IF_COMPILED = ("MatMul", "BatchMatMul", "Einsum")


class Planner:
    """Plans one program for each batch shape that it meets.

    Args:
        slots: The layouts of the variables that are kept in shards, by their handles.
    """

    def __init__(self, program: Program, target: Target, slots: Mapping[Value, Sharded]) -> None:
        self.program, self.target, self.slots = program, target, slots
        self.inference = Inference(program)
        self.captured = {
            value: _whole(value, value.shape, small_constant(tensor))
            for value, tensor in program.captures.items()
        }
        uses: dict[Value, list[bool]] = collections.defaultdict(list)
        for node in program.body.walk():
            if node.kind not in MEASURES:
                inputs = linear.linear_inputs(node)
                for index, value in enumerate(node.inputs):
                    uses[value].append(index in inputs)
        self.only_used_linearly = {value for value, linearly in uses.items() if all(linearly)}

    def plan(self, arguments: Sequence[Fact], rows: int, may_split: bool = True) -> Plan:
        """Returns the plan for one batch shape, or raises CannotPartitionError.

        It never raises if the arguments are whole and `may_split` is off.
        """
        first = _Pass(self, arguments, rows, cuts_repeated_work=may_split)
        plans = [first.run()]
        if first.has_cut and costs.total(plans[0]):  # The cut may have led to more gathers.
            plans.append(_Pass(self, arguments, rows, cuts_repeated_work=False).run())
        return min(plans, key=costs.total) if plans[1:] else plans[0]


class _Pass:
    """Goes through the program from its arguments to its results."""

    def __init__(
        self, planner: Planner, arguments: Sequence[Fact], rows: int, cuts_repeated_work: bool
    ) -> None:
        self.has_cut = False
        self._planner, self._rows = planner, rows
        self._cuts_repeated_work = cuts_repeated_work
        self._plan = Plan(planner.program, rows, dict(planner.captured))
        self._facts = self._plan.facts
        self._facts.update(zip(planner.program.arguments, arguments, strict=True))
        self._containers = Containers(rows)
        self._arms: Arms = {}
        self._loops_around = 0
        self._waves: dict[Node, int] = {}  # Of the nodes that others may have to come after.

    def run(self) -> Plan:
        body = self._planner.program.body
        while True:
            self._containers.has_changed = False
            for value, fact in zip(body.results, self._block(body), strict=True):
                if value.is_container:
                    self._containers.keep_whole(fact)
            if not self._containers.has_changed:
                break
        narrow(self._plan, self._planner.target)
        for node in self._plan.walk():
            for value, need in self._plan.requests_of(node):
                has = self._facts[value].layout
                if OPAQUE in (has, need) and need not in (has, ANY) and has is not WHOLE:
                    raise CannotPartitionError(node, "it needs a kernel's scratch data whole")
        return self._plan

    def _block(self, block: Block) -> list[Fact]:
        for node in block.nodes:
            inputs = [self._facts[value] for value in node.inputs]
            if node.kind == BRANCH:
                plan, outputs = self._branch(node, inputs[0])
            elif node.kind == LOOP:
                plan, outputs = self._loop(node, inputs)
            elif is_container_op(node):
                plan, outputs = self._containers.plan(node, inputs, self._arms)
            else:
                plan, outputs = self._op(node, inputs)
            self._plan.nodes[node] = plan
            self._facts.update(zip(node.outputs, outputs, strict=True))
        return [self._facts[value] for value in block.results]

    def _op(self, node: Node, inputs: list[Fact]) -> tuple[NodePlan, list[Fact]]:
        if node.deferred:
            needs, given = node.deferred.plan(inputs)
            plan = NodePlan(tuple(needs), tuple(each.layout for each in given))
            known = [(each.shape, each.constant) for each in given]
        else:
            known = self._planner.inference.outputs_of(node, inputs)
            plan = self._choose(node, inputs, [shape for shape, _ in known])
        wave = max((self._waves.get(each, 0) for each in node.after), default=0)
        inexact, repeated_for = self._is_inexact(node), None
        for fact, need in zip(inputs, plan.needs, strict=True):
            if need is ANY:
                continue
            if fact.makers:
                self._containers.keep_whole(fact)
            transferred = takes_transfer(fact, need)
            wave = max(wave, fact.wave + transferred)
            inexact |= fact.inexact and not transferred
            is_gathered = transferred and isinstance(fact.layout, Split)
            repeated_for = repeated_for or (node if is_gathered else fact.repeated_for)
        if node.effect is not Effect.NONE and not node.is_private:
            self._waves[node] = wave
        if node.deferred and node.deferred.expects_gathers:
            repeated_for = None
        elif draws.is_draw(node):
            repeated_for = repeated_for or node
        outputs = []
        for value, layout, (shape, constant) in zip(node.outputs, plan.gives, known, strict=True):
            fact = _whole(value, shape, constant)
            fact.layout, fact.wave = layout, wave
            if layout is WHOLE and constant is None:
                fact.inexact = inexact
                fact.repeated_for = repeated_for if shape != () else None
            outputs.append(fact)
        return plan, outputs

    def _choose(self, node: Node, inputs: list[Fact], shapes: list[Shape]) -> NodePlan:
        if node.kind in MEASURES:
            is_batch = tuple(  # For each input, whether its split axis is as long as the batch.
                isinstance(each.layout, Split)
                and (each.shape or ())[each.layout.axis] == self._rows
                for each in inputs
            )
            return NodePlan((ANY,) * len(inputs), (WHOLE,) * len(shapes), options=is_batch)
        if node.effect is Effect.DRAW:
            return draws.plan_all_rows(node)
        slots, target = self._planner.slots, self._planner.target
        if plan := shards.plan_on_shards(node, inputs, shapes, slots, target.is_compiled):
            return plan
        gathers = node.kind == ASSIGN and isinstance(inputs[1].layout, Sharded)
        if gathers and target.runs_own_kernels and node.op is None:
            return NodePlan((WHOLE, inputs[1].layout), (), gathers_in_place=True)
        if any(isinstance(each.layout, Split) for each in inputs):
            plan = apply_rule(node, inputs, shapes, self._rows)
            plan = plan or sparse_updates.plan_dense_scatter(node, inputs)
        elif any(each.layout is SUM for each in inputs):
            plan = self._keep_partial(node, inputs, shapes)
        elif self._cuts_repeated_work and node.kind in costs.HEAVY and not node.is_private:
            plan = self._cut_again(node, inputs, shapes)
        need = IDENTICAL if node.effect is Effect.WRITE else WHOLE
        return plan or NodePlan((need,) * len(inputs), (WHOLE,) * len(shapes))

    def _keep_partial(self, node: Node, inputs: list[Fact], shapes: list[Shape]) -> NodePlan | None:
        """Decides whether a partial sum passes through the node unreduced.

        Reducing later pays unless it sends more, or takes one more round.
        """
        partial = [(v, f) for v, f in zip(node.inputs, inputs, strict=True) if f.layout is SUM]
        pays = self._loops_around or (
            all(value in self._planner.only_used_linearly for value, _ in partial)
            and sum(Fact(WHOLE, each).size for each in shapes) <= sum(f.size for _, f in partial)
            and max(each.wave for each in inputs) <= max(fact.wave for _, fact in partial)
        )
        return linear.keep_partial(node, inputs) if pays else None

    def _cut_again(self, node: Node, inputs: list[Fact], shapes: list[Shape]) -> NodePlan | None:
        """Shares out heavy work on rows that every replica has, such as a generator's noise."""
        index = costs.HEAVY[node.kind]
        if not (inputs[index].repeated_for and Split(0).fits(inputs[index].shape, self._rows)):
            return None
        cut = list(inputs)
        cut[index] = dataclasses.replace(inputs[index], layout=Split(0))
        plan = apply_rule(node, cut, shapes, self._rows)
        if not plan or not isinstance(plan.gives[0], Split):
            return None
        self.has_cut = True
        return plan

    def _is_inexact(self, node: Node) -> bool:
        target = self._planner.target
        kinds = _INEXACT_ON_GPUS + (_INEXACT_IF_COMPILED if target.is_compiled else ())
        may_differ = target.has_gpus and target.shares_rounding and node.kind.startswith(kinds)
        return may_differ and node.outputs[0].dtype.is_floating

    def _branch(self, node: Node, choice: Fact) -> tuple[NodePlan, list[Fact]]:
        arms = range(len(node.blocks))
        self._plan.only_arm.pop(node, None)
        if choice.constant is not None:
            [picked] = choice.constant
            picked = int(not picked) if node.inputs[0].dtype == tf.bool else picked
            arms = arms[picked:][:1] if picked in arms else arms[-1:]
            self._plan.only_arm[node] = node.blocks[arms[0]]
        by_arm, outer = [], self._arms
        for arm in arms:
            if not self._loops_around:  # There, an optional may come from another iteration.
                self._arms = {**outer, self._containers.source_of(node.inputs[0]): arm}
            by_arm.append(zip(node.blocks[arm].results, self._block(node.blocks[arm]), strict=True))
        self._arms = outer
        outputs = []
        for results in zip(*by_arm, strict=True):
            real = [fact for value, fact in results if not is_filler(value)] or [results[0][1]]
            fact, conflicts = real[0], False
            for other in real[1:]:
                fact, conflict = common_fact(fact, other, self._rows)
                conflicts |= conflict
            wave = max(fact.wave, choice.wave + (choice.layout is not WHOLE))
            layout = WHOLE if conflicts else fact.layout
            outputs.append(dataclasses.replace(fact, layout=layout, wave=wave))
        need = WHOLE if node.is_private else IDENTICAL
        return NodePlan((need,), tuple(each.layout for each in outputs)), outputs

    def _loop(self, node: Node, inputs: list[Fact]) -> tuple[NodePlan, list[Fact]]:
        """Widens what is known of the variables until it holds for every iteration."""
        variables, kept_whole = list(map(_carried, inputs)), set()
        outer, self._arms = self._arms, {}
        self._loops_around += 1
        while True:
            self._facts.update(zip(node.variables, variables, strict=True))
            widened = []
            for index, result in enumerate(self._block(node.blocks[1])):
                fact, conflict = common_fact(variables[index], _carried(result), self._rows)
                if conflict or index in kept_whole:
                    kept_whole.add(index)
                    fact = dataclasses.replace(fact, layout=WHOLE)
                widened.append(fact)
            if widened == variables:
                break
            variables = widened
        self._block(node.blocks[0])
        self._loops_around -= 1
        self._arms = outer
        layouts = tuple(each.layout for each in variables)
        return NodePlan(layouts, layouts), widened


def is_filler(value: Value) -> bool:
    """Whether an arm gives it only because another arm has a real result in that place."""
    return value.node is not None and value.node.kind == "FakeParam"


def _carried(fact: Fact) -> Fact:
    """Returns how a loop carries a value: rows and partial sums as they are, all else whole."""
    layout: Layout = fact.layout if isinstance(fact.layout, Split) or fact.layout is SUM else WHOLE
    return dataclasses.replace(fact, layout=layout)


def _whole(value: Value, shape: Shape, constant: tuple[int, ...] | None) -> Fact:
    return Fact(WHOLE, shape, constant, makers=_unknown_makers(value.is_container))


@functools.cache
def _unknown_makers(is_container: bool) -> frozenset[Node]:
    return frozenset([UNKNOWN_MAKER] if is_container else [])
