"""Brings the input of a resumed `fit` to where an unbroken one would have it."""

import logging
from collections.abc import Iterator

import tensorflow as tf
from keras.src.backend.tensorflow.trainer import TFEpochIterator

from collective_strategy.cluster import settings
from collective_strategy.distribute.input.shared_batches import SharedBatchIterator
from collective_strategy.distribute.input.unstaging import on_host


def skip_to(epochs: TFEpochIterator, epochs_done: int, steps_done: int) -> None:
    """Moves Keras's epoch iterator, which has not been used yet, past what has been trained on."""
    if not settings.replays_input():
        skip_steps(epochs, steps_done, reading=False)
        return
    if epochs.steps_per_epoch and epochs_done:
        logging.getLogger("collective_strategy").warning(
            "Reading past the %d batches of the epochs that are done. COLLECTIVE_REPLAY_INPUT=0 "
            "saves the time, and starts the input afresh.",
            epochs.steps_per_epoch * epochs_done,
        )
    for _ in range(epochs_done):
        _replay_epoch(epochs)
    skip_steps(epochs, steps_done, reading=True)


def _replay_epoch(epochs: TFEpochIterator) -> None:
    """Advances the input by one epoch, loading as little as it can.

    A shuffle depends on how many passes began before it, so beginning each is enough. With
    `steps_per_epoch`, one pass runs through all epochs, and its steps have to be counted.
    """
    with epochs.catch_stop_iteration():
        for first, last, batches in epochs:
            shared = _shared(batches)
            if epochs.steps_per_epoch:
                count = last - first + 1
                if not (shared.skip_if_any(count) if shared else _drop(batches, count)):
                    raise StopIteration
            elif first == 0 and shared:
                shared.rehearse()
            elif first == 0:
                _drop(batches, 1)
            elif epochs.num_batches is None:
                epochs.data_adapter.on_epoch_end()
                return


def skip_steps(epochs: TFEpochIterator, count: int, reading: bool) -> None:
    """Makes the next epoch begin at step `count`. With `reading`, it drops the batches before."""

    def rest_of_epoch() -> Iterator[tuple[int, int, tf.distribute.DistributedIterator]]:
        del epochs._enumerate_iterator  # Later epochs are whole.
        for first, last, batches in epochs._enumerate_iterator():
            if first >= count:
                yield first, last, batches
            elif reading and (shared := _shared(batches)):
                shared.skip(last - first + 1)
            elif reading:
                _drop(batches, last - first + 1)

    epochs._enumerate_iterator = rest_of_epoch


def _shared(batches: tf.distribute.DistributedIterator) -> SharedBatchIterator | None:
    """Returns the iterator in or behind `batches` that can skip steps without loading them."""
    source = on_host(batches)
    return source if isinstance(source, SharedBatchIterator) else None


def _drop(batches: tf.distribute.DistributedIterator, count: int) -> bool:
    """Reads past up to `count` batches, and returns whether there was any."""
    return sum(bool(batches.get_next_as_optional().has_value()) for _ in range(count)) > 0
