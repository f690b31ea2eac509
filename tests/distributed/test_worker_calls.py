"""What a script does with its workers: barriers, objects, and the chief going first."""

import threading
import time
import urllib.error

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from tests.support.layouts import on_each_worker, scratch_folder

LAYOUTS = ["1x1", "1x2", "3x1", "2x2"]


class ObjectTest(parameterized.TestCase):
    @on_each_worker([*LAYOUTS, "2x1gpu"])
    def test_objects_of_any_kind_and_size(strategy):
        rank, last = strategy.rank, strategy.num_workers - 1
        assert strategy.gather_objects(None) == [None] * strategy.num_workers
        own = {"rank": (rank,), "rows": np.full(300_000 * (rank + 1), rank), "f": lambda: rank}
        for index, theirs in enumerate(strategy.gather_objects(own)):
            assert theirs["rank"] == (index,) and theirs["f"]() == index
            np.testing.assert_array_equal(theirs["rows"], np.full(300_000 * (index + 1), index))
        got = strategy.broadcast_object(own if rank == last else threading.Lock(), last)
        assert got["rank"] == (last,) and (got is own) == (rank == last)

    @on_each_worker(["3x1", "2x2"])
    def test_mistakes_raise_everywhere(strategy):
        with pytest.raises(TypeError, match=r"rank 1 could not send its object.*lock") as caught:
            strategy.gather_objects(threading.Lock() if strategy.rank == 1 else 0)
        assert (caught.value.cause, caught.value.worker) == ("raised", 1)
        with pytest.raises(ValueError, match="`root` is 5"):
            strategy.broadcast_object(0, 5)
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=r"`broadcast_object` from 0.* from 1"
        ):
            strategy.broadcast_object(0, strategy.rank)
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"`gather_objects`.*`barrier`"):
            strategy.barrier() if strategy.rank else strategy.gather_objects(0)
        for call in [tf.function(strategy.barrier), lambda: strategy.run(strategy.barrier)]:
            with pytest.raises(RuntimeError, match="Call it outside"):
                call()
        assert strategy.broadcast_object(strategy.rank) == 0

    @on_each_worker(["3x1", "2x2"])
    def test_a_barrier_waits_for_the_slowest(strategy):
        folder = strategy.broadcast_object(scratch_folder())
        time.sleep(0.1 * strategy.rank)
        (folder / str(strategy.rank)).touch()
        strategy.barrier()
        assert len(list(folder.iterdir())) == strategy.num_workers

    @on_each_worker(["2x1"])
    def test_in_a_callback(strategy):
        with strategy.scope():
            model = keras.Sequential([keras.layers.Dense(1)])
            model.compile("sgd", "mse")
        seen = []
        gather = lambda epoch, _: seen.append(strategy.gather_objects(epoch))  # noqa: E731
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=gather)]
        model.fit(np.ones((4, 1)), np.ones((4, 1)), epochs=2, verbose=0, callbacks=callbacks)
        assert seen == [[0, 0], [1, 1]]


class ChiefFirstTest(parameterized.TestCase):
    @on_each_worker(LAYOUTS)
    def test_the_others_find_the_chiefs_work_done(strategy):
        path = strategy.broadcast_object(scratch_folder()) / "cache"
        with strategy.chief_first():
            with strategy.chief_first():
                is_cached = path.exists()
            if not is_cached:
                time.sleep(0.1)
                path.write_text("done")
            assert path.read_text() == "done"
        assert is_cached == (not strategy.is_chief)

    @on_each_worker(["1x2", "3x1", "2x2"])
    def test_a_model_that_is_built_in_it_has_the_chiefs_weights(strategy):
        with strategy.chief_first(), strategy.scope():
            start = keras.initializers.Constant(strategy.rank + 1.0)
            model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, None, True, start)])
            model.compile(keras.optimizers.SGD(0.25), "mse")
        for each in model.weights[0].value.values:
            np.testing.assert_array_equal(each, [[1], [1]])
        model.fit(np.ones((4, 2)), np.zeros((4, 1)), verbose=0)
        np.testing.assert_allclose(model.get_weights()[0], [[0], [0]])

    @on_each_worker(["3x1"], culprit=[0, 2])
    def test_one_workers_error_is_everyones(strategy, culprit):
        class DownloadError(FileNotFoundError):
            pass

        with pytest.raises(FileNotFoundError, match="no such é") as caught, strategy.chief_first():
            if strategy.rank == culprit:
                raise DownloadError("no such é")
        if strategy.rank != culprit:
            error = caught.value
            assert (error.cause, error.worker) == ("raised", culprit)
            assert f"rank {culprit} failed while in `chief_first`: DownloadError" in str(error)
        assert strategy.gather_objects(strategy.rank) == [0, 1, 2]

    @on_each_worker(["2x1", "2x2"])
    def test_a_collective_in_it_is_an_error_on_all(strategy):
        part = strategy.group.split(0)
        total = lambda: strategy.run(lambda: part.all_reduce(1.0))  # noqa: E731
        for call in [strategy.barrier, part.barrier, lambda: part.all_reduce(1.0), total]:
            with pytest.raises(RuntimeError, match="Move it after"), strategy.chief_first():
                call()
        assert strategy.gather_objects(strategy.rank) == [0, 1]

    @on_each_worker(["2x1"])
    def test_the_same_except_clause_catches_it_everywhere(strategy):
        for error, caught_as in [
            (urllib.error.URLError("down"), urllib.error.URLError),
            (UnicodeDecodeError("ascii", b"x", 0, 1, "down"), UnicodeError),
            (tf.errors.NotFoundError(None, None, "down"), tf.errors.NotFoundError),
            (SystemExit("down"), SystemExit),
        ]:
            with pytest.raises(caught_as, match="down"), strategy.chief_first():
                raise error
        assert strategy.gather_objects(strategy.rank) == [0, 1]

    @on_each_worker(["2x1"])
    def test_a_layer_that_is_adapted_in_it_computes_with_the_chiefs_values(strategy):
        with strategy.chief_first(), strategy.scope():
            layer = keras.layers.Normalization()
            layer.adapt(np.array([[1.0], [3.0]]) + 10 * strategy.rank)
        np.testing.assert_allclose(layer(np.array([[4.0]])), [[2]])
