"""Gives each local replica its own copy of the variables that a step captured."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.mirrored import LikePlainVariable
from collective_strategy.distribute.sync_on_read import SyncOnReadVariable
from collective_strategy.gradients.shard import Sharded
from collective_strategy.partition.deferred import Deferred
from collective_strategy.partition.layouts import FIRST, SUM, WHOLE, Fact, Layout
from collective_strategy.partition.program import Effect, Program, Value
from collective_strategy.partition.rows import Rows


class Resources:
    """Maps what one program captured to each local replica's own tensors and variables.

    Attributes:
        variables: By the value that stands for each in the program.
        out_of_sight: Those that an op's own function may write, with random numbers of its own.
    """

    def __init__(
        self, strategy: GroupStrategy, program: Program, plain: Sequence[tf.Variable]
    ) -> None:
        self._program, self._devices = program, strategy.extended.worker_devices
        by_handle = by_handles(plain)
        self.variables: dict[Value, tf.Variable] = {
            value: variable
            for value, tensor in program.captures.items()
            if (variable := variable_behind(strategy, tensor, by_handle)) is not None
        }
        self._scratch_copies: dict[Value, list[tf.Variable]] = {}
        callers = (node for node in program.body.walk() if not node.blocks and node.functions)
        self.out_of_sight = {v for node in callers for v in node.inputs if v in self.variables}
        written = self._inputs_of(Effect.WRITE) | self.out_of_sight
        for value, variable in self.variables.items():
            if value in written and not isinstance(variable, LikePlainVariable):
                self._scratch_copies[value] = [_copy(variable, each) for each in self._devices[1:]]
        changed_tables = self._inputs_of(Effect.EXTERNAL) - self.variables.keys()
        for node in program.body.walk():
            if node.effect is Effect.READ and not changed_tables.isdisjoint(node.inputs):
                node.effect = Effect.EXTERNAL

    def _inputs_of(self, effect: Effect) -> set[Value]:
        nodes = (node for node in self._program.body.walk() if node.effect is effect)
        return {value for node in nodes for value in node.inputs if value.dtype == tf.resource}

    def refresh_scratch_copies(self) -> None:
        """Updates the other local replicas' copies of variables from outside the scope.

        Only the first local replica writes such a variable itself.
        """
        for value, copies in self._scratch_copies.items():
            for copy in copies:
                copy.assign(self.variables[value], read_value=False)

    def of_replica(self, index: int) -> dict[Value, tf.Tensor]:
        graph, found = tf.compat.v1.get_default_graph(), {}
        for value, tensor in self._program.captures.items():
            if value in self._program.used:
                if isinstance(variable := self.variables.get(value), LikePlainVariable):
                    tensor = variable.values[index].handle
                elif index and value in self._scratch_copies:
                    tensor = self._scratch_copies[value][index - 1].handle
                found[value] = graph.capture(tensor)
        return found

    def make_whole_during_step(self, shared: Sequence[Value]) -> None:
        """Adds nodes that give each sync-on-read variable its whole value during the step.

        A metric's variable is the sum of its copies. The step sees that sum, which comes with its
        first reduction, and leaves the result on rank 0.
        """
        first, last = [], []
        for handle in shared:
            if isinstance(variable := self.variables.get(handle), SyncOnReadVariable):
                variable.is_kept_on_first = True
                variable.count_initial_value_once()
                like = Value(variable.dtype, tuple(variable.shape))
                first.append(_read_part(variable).node([handle], [like]))
                first.append(_ASSIGN.node([handle, *first[-1].outputs]))
                if variable.aggregation == tf.VariableAggregation.SUM:
                    last.append(_leave_on_first(variable).node([handle]))
        body = self._program.body
        body.nodes = [*first, *body.nodes, *last]


def by_handles(variables: Sequence[tf.Variable]) -> dict[int, tf.Variable]:
    """Returns the variables from outside any scope, by the `id` of their handles."""
    return {id(each.handle): each for each in variables if not isinstance(each, LikePlainVariable)}


def variable_behind(
    strategy: GroupStrategy, captured: tf.Tensor, plain: Mapping[int, tf.Variable]
) -> tf.Variable | None:
    """Returns the variable whose handle a trace has captured, if it is one."""
    owner = _tf.distribute_utils.value_container(captured)
    is_ours = isinstance(owner, LikePlainVariable) and owner.distribute_strategy is strategy
    return owner if is_ours else plain.get(id(captured))


def slots_among(program: Program) -> dict[Value, Sharded]:
    """Returns the layouts of the captured variables that are kept in shards, by their handles."""
    owners = {v: _tf.distribute_utils.value_container(t) for v, t in program.captures.items()}
    ours = {v: each for v, each in owners.items() if isinstance(each, LikePlainVariable)}
    return {value: each.sharding for value, each in ours.items() if each.sharding}


def _copy(variable: tf.Variable, device: str) -> tf.Variable:
    with tf.device(device):
        return _tf.ResourceVariable(variable.read_value(), False, shape=variable.shape)


def _read_part(variable: tf.Variable) -> Deferred:
    dtype, shape = variable.dtype, tuple(variable.shape)
    is_mean = variable.aggregation == tf.VariableAggregation.MEAN and dtype.is_floating
    adds = is_mean or (variable.aggregation == tf.VariableAggregation.SUM and dtype.is_numeric)

    def trace(rows: Rows, handles: list[tf.Tensor], _: Sequence[Layout]) -> list[tf.Tensor]:
        own = tf.raw_ops.ReadVariableOp(resource=handles[0], dtype=dtype)
        return [own / len(rows.counts) if is_mean else own]

    part = Fact(SUM if adds else FIRST, shape)
    return Deferred("a metric's part", lambda _: ([WHOLE], [part]), trace, Effect.READ)


def _leave_on_first(variable: SyncOnReadVariable) -> Deferred:
    dtype, shape = variable.dtype, variable.shape

    def trace(rows: Rows, handles: list[tf.Tensor], layouts: Sequence[Layout]) -> list[tf.Tensor]:
        if variable.spare is not None and tf.distribute.get_replica_context().index == 0:
            whole = tf.raw_ops.ReadVariableOp(resource=handles[0], dtype=dtype)
            variable.spare.assign(whole, read_value=False)
        return _assign(rows, [*handles, tf.zeros(shape, dtype)], layouts) if rows.rank else []

    return Deferred("a metric's result", lambda _: ([WHOLE], []), trace, Effect.WRITE)


def _assign(_: Rows, inputs: list[tf.Tensor], __: Sequence[Layout]) -> list[tf.Tensor]:
    tf.raw_ops.AssignVariableOp(resource=inputs[0], value=inputs[1])
    return []


_ASSIGN = Deferred("a metric's sum", lambda _: ([WHOLE, WHOLE], []), _assign, Effect.WRITE)
