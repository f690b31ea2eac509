"""Adapts TensorFlow's distributed datasets, which read the data that each worker has for itself."""

import traceback

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.input.disposal import dispose


class OwnDatasets(_tf.input_lib.DistributedDatasetsFromFunction):
    """Reads a dataset that each worker has made for itself."""

    def __iter__(self) -> "_OwnIterator":
        return _OwnIterator(super().__iter__())

    @property
    def cardinality(self) -> int:
        """The number of steps, which is infinite or unknown.

        The base class counts one worker's elements, which differ between workers.
        """
        endless = self._cardinality == tf.data.INFINITE_CARDINALITY
        return tf.data.INFINITE_CARDINALITY if endless else tf.data.UNKNOWN_CARDINALITY


class OwnDatasetsV1(_tf.input_lib_v1.DistributedDatasetsFromFunctionV1):
    """Does the same as `OwnDatasets` in a TensorFlow 1 graph."""

    def make_initializable_iterator(self) -> tf.distribute.DistributedIterator:
        return self._make_initializable_iterator()


class _OwnIterator(_tf.input_lib.DistributedIterator):
    """Takes the place of TensorFlow's iterator, so that no one waits for it to be destroyed."""

    _has_ended = False

    def __init__(self, original: _tf.input_lib.DistributedIterator) -> None:
        self.__dict__.update(vars(original))

    def get_next(self, name: str | None = None) -> Nest:
        try:
            return super().get_next(name)
        except tf.errors.OutOfRangeError as error:
            self._has_ended = True
            traceback.clear_frames(error.__traceback__)  # They would outlive `dispose`.
            raise

    def __del__(self) -> None:
        if self._has_ended:
            dispose([self.__dict__.pop("_iterators")])
