"""Says why every worker has to do a part of a pipeline's work."""

import re
from collections.abc import Iterable

from collective_strategy.distribute.input.pipeline.functions import Effect, effects_of, ops_within
from collective_strategy.distribute.input.pipeline.loading import MAPS
from collective_strategy.distribute.input.pipeline.stages import Functions, Stage

_MOVE_MAPS = "Put costly `map` calls after it"
_FOR_MAPS = {
    Effect.PYTHON: "If its result depends only on its arguments, call it through "
    "tf.numpy_function(..., stateful=False)",
    Effect.UNKNOWN: _MOVE_MAPS,
    Effect.WRITES: "Give the draws a `map` of their own, after the costly one and on fixed shapes",
    Effect.SEEDED: "Give the draws a `map` of their own, after the costly one and on fixed shapes",
}
_METHODS = {
    "GroupByWindowDataset": "group_by_window` or `bucket_by_sequence_length",
    "DirectedInterleaveDataset": "sample_from_datasets` or `choose_from_datasets",
}


def repeated_work(stopped_at: Iterable[Stage], functions: Functions) -> str | None:
    """Names a stage that could not be put off and may have costly work before it, and a remedy."""
    for stage in stopped_at:
        if stage.op in MAPS:
            effects = effects_of([stage], functions)
            effect = next((each for each in _FOR_MAPS if each in effects), None)
            if effect:
                return f"a `map` {effect.value}, and so has to see every row. {_FOR_MAPS[effect]}"
        if "GeneratorDataset" in ops_within(stage, functions):
            return (
                "it is a generator, which cannot skip rows. Have it yield paths or row numbers for "
                "a `map` to load, or use a keras.utils.PyDataset"
            )
        if any(_has_map(each, functions) for each in _with_data(stage)):
            return f"its `{method_of(stage)}` has to see every row. {_MOVE_MAPS}"
    return None


def _with_data(stage: Stage) -> list[Stage]:
    """Returns the stages up to `stage`, without those that only choose among its sources."""
    sources = stage.sources[stage.op == "DirectedInterleaveDataset" :]
    return [stage, *(each for source in sources for each in source.walk())]


def _has_map(stage: Stage, functions: Functions) -> bool:
    return bool({*MAPS, "MapAndBatchDataset"} & {stage.op, *ops_within(stage, functions)})


def method_of(stage: Stage) -> str:
    """Returns the method of tf.data.Dataset that makes the stage's op."""
    words = re.findall("[A-Z][a-z]+", re.sub(r"^Parallel|Dataset(V\d+)?$", "", stage.op))
    return _METHODS.get(stage.op, "_".join(words).lower())
