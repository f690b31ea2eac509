"""Takes a step as one device would run it, and gives each replica its share of that graph.

The trace is read into a `Program` (reading.py), on which the workers agree (agreement.py). For each
shape of batch, the planner gives every value a layout by the rule of its op (planner.py, rules/),
and the emitter builds a replica's graph with the collectives that go between layouts (emitter.py).
Nothing here knows of Keras.
"""

from collective_strategy.partition.deferred import MAKE_WHOLE, Deferred
from collective_strategy.partition.function import PartitionedFunction
from collective_strategy.partition.row_by_row import row_by_row
from collective_strategy.partition.tracing import as_one_device, strategy_in_step, with_all_replicas
from collective_strategy.partition.updates import (
    TracedUpdate,
    update_scope,
    will_be_planned,
    with_other_replicas,
)

__all__ = [
    "MAKE_WHOLE",
    "Deferred",
    "PartitionedFunction",
    "TracedUpdate",
    "as_one_device",
    "row_by_row",
    "strategy_in_step",
    "update_scope",
    "will_be_planned",
    "with_all_replicas",
    "with_other_replicas",
]
