"""The native module takes TensorFlow's own tensors, and gives its results back by DLPack."""

import concurrent.futures

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import native
from tests.support import gpus
from tests.support.layouts import on_each_worker
from tests.support.processes import Workers


def on_ranks(devices, body):
    comms = native.Job().connect(devices, timeout=60)
    with concurrent.futures.ThreadPoolExecutor(len(comms)) as pool:
        return list(pool.map(body, comms))


def computed_on(device, value, dtype=tf.float32, shape=(2, 3)):
    """The result of a kernel, which may still be queued on TensorFlow's stream."""
    with tf.device(device):
        return tf.cast(tf.fill(shape, value / 2) * 2, dtype)


class TensorFlowTensorTest(parameterized.TestCase):
    @on_each_worker(["1x2gpu"], kind=["GPU", "CPU"])
    def test_tensors_are_reduced(_, kind):
        devices = [f"{kind}:0", f"{kind}:1"]
        for dtype, shape in [
            (tf.float32, (2, 3)),
            (tf.bfloat16, (4,)),
            (tf.int64, ()),
            (tf.float64, (0, 2)),
        ]:
            tensors = [computed_on(each, i + 1, dtype, shape) for i, each in enumerate(devices)]
            for total in on_ranks(devices, lambda comm, x=tensors: comm.all_reduce(x[comm.rank])):
                total = total.numpy() if kind == "GPU" else total
                assert (total.dtype, total.shape) == (dtype.as_numpy_dtype, shape)
                assert (total == 3).all()

    @on_each_worker(["1x2gpu"])
    def test_a_misplaced_tensor_is_refused(_):
        for device, source, message in [
            ("GPU:1", "GPU:0", "must be on GPU:1, but is on GPU:0"),
            ("GPU:1", "CPU:0", "must be on GPU:1, but is on the host"),
            ("CPU:0", "GPU:0", "needs it in host memory"),
        ]:
            [comm] = native.Job().connect([device])
            with pytest.raises(native.InvalidError, match=message):
                comm.all_reduce(computed_on(source, 1))

    def test_a_gpu_is_known_by_cudas_number_and_not_by_tensorflows(self):
        def body():
            tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[1], "GPU")
            tensor = computed_on("GPU:0", 5)
            [first], [second] = (native.Job().connect([each]) for each in ("GPU:0", "GPU:1"))
            with pytest.raises(native.InvalidError, match="must be on GPU:0, but is on GPU:1"):
                first.all_reduce(tensor)
            given = (tensor, tf.experimental.dlpack.to_dlpack(tensor))
            return [second.all_reduce(each).numpy().sum() for each in given]

        with Workers(1, gpus.environment(2), forked=True) as worker:
            self.assertEqual(worker.run(body), [[30, 30]])


class ExportTest(parameterized.TestCase):
    @on_each_worker(["1x2gpu"], copy=[None, False, True])
    def test_only_a_copy_keeps_its_values_when_the_array_changes(_, copy):
        array = native.DeviceArray(np.ones(3), 1)
        capsule = array.__dlpack__(stream=1, max_version=(1, 0), dl_device=(2, 1), copy=copy)
        [comm] = native.Job().connect(["GPU:1"])
        comm.broadcast(native.DeviceArray(np.full(3, 7.0), 1), out=array)
        exported = tf.experimental.dlpack.from_dlpack(capsule)
        assert exported.device.endswith("GPU:1")
        np.testing.assert_array_equal(exported, [1 if copy else 7] * 3)

    @on_each_worker(["1x2gpu"])
    def test_another_device_is_refused(_):
        array = native.DeviceArray(np.ones(3), 1)
        for device in [(1, 0), (2, 0)]:
            with pytest.raises(BufferError, match="is on GPU:1, and cannot be exported"):
                array.__dlpack__(dl_device=device, copy=True)
