"""Takes one step on one global batch, exactly once, whichever workers are lost during it."""

import itertools
import warnings
from collections.abc import Callable, Iterator

import tensorflow as tf

from collective_strategy.cross_device.regrouping import Keeper, Regrouper
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.input.elastic import ElasticIterator
from collective_strategy.distribute.input.global_batch import GlobalBatch, read_batch
from collective_strategy.distribute.input.unstaging import on_host
from collective_strategy.logs import ParityWarning

_OWN_DATA = (
    "Each worker has data of its own, so the rows of a lost worker are left out from here on, as "
    "is the batch of the step that it cut short. Give all workers the same data to avoid that."
)


def take_step(
    regrouper: Regrouper,
    iterator: Iterator[Nest],
    run: Callable[[GlobalBatch], Nest],
    changes: Keeper,
    note: Callable[[], bytes] = bytes,
    admits: bool = False,
) -> list[Nest]:
    """Returns a list of what `run` gives for the next batch. It is empty at the end of the data.

    Args:
        run: If a collective in it fails, it must have left `changes` as they were.
        note: Returns what to send along with the batch.
        admits: Whether newcomers can enter just before the step.
    """
    source, generation = on_host(iterator), regrouper.generation
    elastic = source if isinstance(source, ElasticIterator) else None
    is_own = not elastic and isinstance(source, tf.distribute.DistributedIterator)
    held = [] if elastic or is_own else list(itertools.islice(iterator, 1))
    position = elastic.position if elastic else 0

    def work() -> list[Nest]:
        try:
            batches = iterator if elastic or is_own else iter(held)
            batch = read_batch(regrouper.group, batches, note())
            return [run(batch)] if batch else []
        except tf.errors.OpError as error:
            if elastic and regrouper.loss_behind(error):
                elastic.position = position
            raise

    results = regrouper.attempt(work, changes, admits)
    if elastic:
        elastic.position = position + len(results)
    if is_own and regrouper.generation != generation:
        warnings.warn(_OWN_DATA, ParityWarning, stacklevel=1)
    return results
