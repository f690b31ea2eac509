"""Runs a step that was written for one device on all replicas, with that device's result."""

import contextlib
import dataclasses
import gc
import itertools
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import generation_of
from collective_strategy.cross_device.values import Nest
from collective_strategy.devices.names import is_gpu
from collective_strategy.distribute import drift
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input.global_batch import GlobalBatch
from collective_strategy.logs import ParityWarning, warn_once
from collective_strategy.partition import costs, effects, reading
from collective_strategy.partition.agreement import Agreement, Draws
from collective_strategy.partition.commit import Undo, hold_back_writes
from collective_strategy.partition.draws import KernelGenerator, is_seeded
from collective_strategy.partition.emitter import Emitter
from collective_strategy.partition.fusion import simplify_updates
from collective_strategy.partition.layouts import WHOLE, CannotPartitionError, Fact, Split
from collective_strategy.partition.locations import where
from collective_strategy.partition.plan import Plan, Target
from collective_strategy.partition.planner import Planner
from collective_strategy.partition.program import Node, Value
from collective_strategy.partition.resources import Resources, slots_among
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.schedule import Scheduler
from collective_strategy.partition.tracer import Signature, Tracer

_Concrete: TypeAlias = tf.types.experimental.ConcreteFunction
# A trace's number in the tracer, and whether it serves a whole dataset. On one device, the loop
# over a dataset has its own copy of the trace, with its own generators.
TraceKey: TypeAlias = tuple[int, bool]
_NOTABLE_BYTES = 256 << 10  # Below this, a gather takes about as long as an empty collective.
_NOTABLE_SHORT_BATCHES = 3  # In a row. One at the end of each epoch costs nothing.
_COMPOSITE_INPUT = Node("an input that is ragged, sparse or not one row for each example", [])


class PartitionedFunction:
    """Traces `step` when one device would, and plans it anew for each shape of batch.

    Attributes:
        variables: Those that the traces use, in the same order on all workers.
        tracer: Has the traces for one device, from which the replicas' graphs are made.
        last_plan: The latest that was made, for tests and for looking into a slow step.
    """

    def __init__(
        self, strategy: GroupStrategy, step: Callable[[Nest], Nest], is_compiled: bool
    ) -> None:
        self.variables: dict[int, tf.Variable] = {}
        self.last_plan: Plan | None = None
        self._strategy, self.tracer = strategy, Tracer(strategy, step, is_compiled)
        self._target = Target(any(map(is_gpu, strategy.extended.worker_devices)), is_compiled)
        self._traces: dict[TraceKey, _Trace] = {}
        self._earlier_draws: dict[TraceKey, Draws] = {}
        self._generation = generation_of(strategy.group)
        self._runs: dict[Hashable, _Run] = {}
        self._short_batches = 0

    def __call__(self, batch: GlobalBatch, per_dataset: bool = False) -> Nest:
        """Runs the step on `batch`. All workers must call it, and each gets the whole result.

        Args:
            per_dataset: Whether one device would trace for the element spec of the batch's
                dataset, as it does when it reads the batch inside a `tf.function`.
        """
        dataset_specs = batch.dataset_specs if per_dataset else None
        signature = batch.signature(), dataset_specs
        if self._generation != generation_of(self._strategy.group):
            self.take_draws(self.draws())
        if signature not in self._runs:
            with _collector_paused():
                trace = self._trace(batch, dataset_specs is not None)
                self.last_plan = trace.plan(batch)
                self._runs[signature] = trace.prepare(self.last_plan, batch)
        self._short_batches = 0 if all(batch.counts) else self._short_batches + 1
        if self._short_batches == _NOTABLE_SHORT_BATCHES:
            warn_once(
                f"These batches have fewer rows than there are replicas ({len(batch.counts)}), so "
                "every replica computes all of each. The result is right; a larger batch is faster."
            )
        return self._runs[signature](batch)

    def seeded_draw(self) -> Node | None:
        """Returns a stateful random op of the step that has a seed, if there is one."""
        return next((node for each in self._traces.values() for node in each.seeded_draws), None)

    def restart_draws(self) -> None:
        """Restarts the random draws, as `tf.random.set_seed` does to a function on one device.

        All workers must call it.
        """
        for trace in self._traces.values():
            for generator in trace.generators:
                generator.restart()
        for earlier in self._earlier_draws.values():
            for arguments in earlier.generators:
                generator = KernelGenerator(*arguments)
                generator.restart()
                arguments[:] = generator.arguments()

    def draws(self) -> dict[TraceKey, Draws]:
        """Returns where the random draws of each trace have got to."""
        return self._earlier_draws | {n: each.agreement.draws() for n, each in self._traces.items()}

    def take_draws(self, draws: dict[TraceKey, Draws]) -> None:
        """Drops the plans, which hold the group's ranks. The next ones go on from these draws."""
        self._earlier_draws, self._generation = draws, generation_of(self._strategy.group)
        self._traces, self._runs, self.variables = {}, {}, {}

    def _trace(self, batch: GlobalBatch, per_dataset: bool) -> "_Trace":
        number = self.tracer.number_for_dataset(batch) if per_dataset else None
        is_of_dataset = number is not None
        if number is None:
            number = self.tracer.number_for(Signature.of(batch))
        key = number, is_of_dataset
        if key not in self._traces:
            function, earlier = self.tracer.traces[number], self._earlier_draws.get(key)
            trace = _Trace(self._strategy, function, self._target, earlier, is_of_dataset)
            self._traces[key] = trace
            self.variables.update((id(each), each) for each in trace.variables)
        return self._traces[key]


class _Trace:
    """One trace of the step, and the graphs that have been made from it."""

    def __init__(
        self,
        strategy: GroupStrategy,
        function: _Concrete,
        target: Target,
        earlier: Draws | None,
        is_of_dataset: bool,
    ) -> None:
        self._strategy, self._function, self._target = strategy, function, target
        self._group = strategy.group
        program = self._program = reading.read(function, target.is_compiled)
        agreement = self.agreement = Agreement(program, self._group, earlier)
        self.generators = [node.generator for node in program.body.walk() if node.generator]
        self.seeded_draws = (
            [] if target.is_compiled else list(filter(is_seeded, program.body.walk()))
        )
        # Static shapes run faster, and the first batch's are usually those of most. But a graph
        # for them alone would not share the generators that are in kernels.
        self._fixes_first_shapes = is_of_dataset and all(x.generator for x in self.seeded_draws)
        self._can_split = agreement.can_split
        self._resources = Resources(strategy, program, function.variables)
        self._resources.make_whole_during_step(agreement.captures)
        known = self._resources.variables
        self.variables = [known[each] for each in agreement.captures if each in known]
        drift.reconcile(self._group, self.variables)
        unseen = self._resources.out_of_sight
        self._may_drift = [known[each] for each in agreement.captures if each in unseen]
        slots = slots_among(program)
        is_sharded = strategy.extended.shards_optimizer
        simplify_updates(program, slots if is_sharded else None, target.runs_own_kernels)
        effects.order(program.body)
        self._planner = Planner(program, target, slots)
        self._graphs: dict[Hashable, tuple[_Concrete, Undo | None]] = {}

    def plan(self, batch: GlobalBatch) -> Plan:
        rows, shapes = sum(batch.counts), batch.component_shapes()
        if all(batch.counts):
            facts = [
                Fact(Split(0), shape)
                if is_rows
                else Fact(WHOLE, shape, repeated_for=_COMPOSITE_INPUT)
                for shape, is_rows in shapes
            ]
            try:
                if not self._can_split:
                    private = next((n for n in self._program.body.walk() if n.is_private), None)
                    reason = "only some workers report a value that a loop or a branch computes"
                    raise CannotPartitionError(private or Node("the step", []), reason)
                plan = self._planner.plan(facts, rows)
            except CannotPartitionError as error:
                warn_once(
                    f"Every replica computes the whole batch, because {error}, "
                    f"{where(error.node)}. The result is right, but no faster than on one device."
                )
            else:
                _report_cost(plan)
                return plan
        return self._planner.plan(
            [Fact(WHOLE, shape) for shape, _ in shapes], rows, may_split=False
        )

    def prepare(self, plan: Plan, batch: GlobalBatch) -> "_Run":
        arguments = self._program.arguments
        is_split = [isinstance(plan.facts[each].layout, Split) for each in arguments]
        counts = batch.counts if any(is_split) else (1,) * len(batch.counts)
        edges = tuple(itertools.accumulate(counts, initial=0))
        is_fixed = self._target.is_compiled or (self._fixes_first_shapes and not self._graphs)
        shapes = [plan.facts[v].shape if is_fixed else v.shape for v in arguments]
        is_static = all(s and s[0] for s, split in zip(shapes, is_split, strict=True) if split)
        key = plan.key(), tuple(shapes), edges if is_static else None
        if key not in self._graphs:
            if self._graphs:
                self._report_restarted_draws()
            specs = [tf.TensorSpec([len(edges)], tf.int32)] * (not is_static)
            for launcher in self._group.launchers:
                count = counts[launcher.rank] if is_static else None
                specs += [
                    tf.TensorSpec([count, *(shape or ())[1:]] if shape else None, value.dtype)
                    for value, shape, split in zip(arguments, shapes, is_split, strict=True)
                    if split
                ]
            specs += [
                tf.TensorSpec(shape, value.dtype)
                for value, shape, split in zip(arguments, shapes, is_split, strict=True)
                if not split
            ]
            self._graphs[key] = self._emit(plan, specs, edges if is_static else None)
        with tf.device(HOST):
            first = [] if is_static else [tf.constant(edges)]
        return _Run(*self._graphs[key], first, any(is_split), self._finish)

    def _report_restarted_draws(self) -> None:
        """Warns of a draw that keeps its generator in its kernel, of which each graph has one."""
        for node in (each for each in self.seeded_draws if not each.generator):
            warnings.warn(
                f"The seeded {node.kind} {where(node)} starts its numbers again for a batch of "
                "another shape, where on one device it would go on. Draw with `keras.random` or a "
                "`tf.random.Generator`, or give all batches one shape.",
                ParityWarning,
                stacklevel=1,
            )

    def _finish(self, results: list[tf.Tensor]) -> Nest:
        if self._may_drift:
            drift.reconcile(self._group, self._may_drift, quietly=True)
        return self._function.function_type.pack_output(results)

    def _emit(
        self, plan: Plan, specs: list[tf.TensorSpec], edges: Sequence[int] | None
    ) -> tuple[_Concrete, Undo | None]:
        """Builds the function that runs `plan` on all local replicas, and any undo that it needs.

        The function takes the edges unless they are given, each local replica's split arguments,
        and the whole ones.
        """
        scheduler, arguments = Scheduler(plan), self._program.arguments
        split = [each for each in arguments if isinstance(plan.facts[each].layout, Split)]
        whole = [each for each in arguments if each not in split]

        def on_replica(*tensors: tf.Tensor) -> list[tf.Tensor]:
            context = tf.distribute.get_replica_context()
            rows = Rows(context.launcher.rank, edges or tf.unstack(tensors[0]))
            inputs: dict[Value, tf.Tensor] = self._resources.of_replica(context.index)
            inputs.update(zip(split + whole, tensors[edges is None :], strict=True))
            return Emitter(plan, scheduler, context, rows).emit(inputs)

        def partitioned_step(*tensors: tf.Tensor) -> list[tf.Tensor]:
            first, rest = tensors[: edges is None], tensors[edges is None :]
            results = []

            def with_own_arguments() -> None:
                context = tf.distribute.get_replica_context()
                own = rest[context.index * len(split) :][: len(split)]
                given = *first, *own, *rest[len(rest) - len(whole) :]
                if self._target.is_compiled:
                    compiled = tf.function(on_replica, autograph=False, jit_compile=True)
                    outputs = context.interleave(compiled(*given))
                else:
                    outputs = on_replica(*given)
                if context.index == 0:
                    results.extend(outputs)

            self._resources.refresh_scratch_copies()
            self._strategy.run(with_own_arguments)
            if self._strategy.extended.regrouper:
                graph = tf.compat.v1.get_default_graph()
                to_save[:] = hold_back_writes(graph, saves_all=bool(self._may_drift))
            return results

        to_save: list[tf.Tensor] = []
        function = tf.function(partitioned_step, autograph=False).get_concrete_function(*specs)
        # With shards, all workers go back to a backup anyway.
        regrouper = self._strategy.extended.regrouper
        return function, Undo(to_save) if to_save and regrouper and not regrouper.shards else None


@dataclasses.dataclass
class _Run:
    """Calls the graph that serves one shape of batch."""

    function: _Concrete
    undo: Undo | None
    edges: list[tf.Tensor]  # Empty if the graph has them built in.
    is_split: bool
    finish: Callable[[list[tf.Tensor]], Nest]

    def __call__(self, batch: GlobalBatch) -> Nest:
        arguments = [*self.edges, *batch.arguments(self.is_split)]
        # Calling it in the usual way checks each argument's type, which takes longer than a layer.
        with self.undo.on_failure() if self.undo else contextlib.nullcontext():
            return self.finish(self.function._call_flat(arguments, self.function.captured_inputs))


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Turns Python's garbage collector off in the block.

    Building graphs makes many objects that last, and each collection would visit them all.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _report_cost(plan: Plan) -> None:
    wasted = costs.by_cause(plan)
    if sum(wasted.values()) < _NOTABLE_BYTES:
        return
    # The earliest large one, because a gradient's ops have the line of `tape.gradient`.
    cause = next(node for node, size in wasted.items() if 4 * size >= max(wasted.values()))
    if cause is _COMPOSITE_INPUT:
        what = f"of {cause.kind}"
    elif cause.deferred:
        what = f"of {cause.deferred.name}"
    else:
        what = f"the {cause.kind} {where(cause)} needs the whole batch"
    warn_once(
        f"Each step gathers rows, or repeats work on every replica, because {what}. The result is "
        "right. An op that works row by row, or on a sum over the rows, would be faster."
    )
