"""Faults that only GPUs have, and what the product does where NCCL cannot serve."""

import concurrent.futures
import math
import os
import signal
import time
from pathlib import Path

import keras
import numpy as np
import nvidia
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy, native
from tests import simulator
from tests.distributed.gpu.test_gpu import on_two_gpus
from tests.support import gpus
from tests.support.layouts import ON_GPUS, combinations
from tests.support.processes import Workers, run

context = tf.distribute.get_replica_context
Options = tf.distribute.experimental.CommunicationOptions
ROWS = np.ones((8, 4), "float32")


def model_with_several_packs(timeout=None):
    gpus.avoid_gpu_code()
    with CollectiveStrategy(communication_options=Options(16, timeout)).scope():
        model = keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(4) for _ in range(3))])
        model.compile("sgd", "mse")
    return model


class GpuTestCase(parameterized.TestCase):
    def start(self, layout, env=(), **settings):
        count, each = map(int, layout.removesuffix("gpu").split("x"))
        env = {**gpus.environment(count * each, **settings), **dict(env)}
        return self.enter_context(Workers(count, env, forked=True, share_gpus=True))


class FaultTest(GpuTestCase):
    @combinations(layout=["2x1gpu", "2x2gpu"])
    def test_a_worker_is_killed_between_two_packs(self, layout):
        def body():
            @tf.custom_gradient
            def fatal_in_backprop(x):
                def die(dy):
                    if strategy.rank == 1:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return dy

                return tf.identity(x), lambda dy: tf.numpy_function(die, [dy], dy.dtype)

            model = model_with_several_packs()
            strategy = model.distribute_strategy
            model.layers[0].activation = fatal_in_backprop
            before = model.get_weights()
            with pytest.raises(tf.errors.UnavailableError, match="rank 1 has died"):
                model.fit(ROWS, ROWS, verbose=0)
            np.testing.assert_equal(model.get_weights(), before)
            return True

        self.assertEqual(self.start(layout).run(body), [True, None])

    @parameterized.parameters(*zip(ON_GPUS, ["locked", "hang", "locked"], strict=True))
    def test_a_kernel_that_never_ends_is_a_timeout(self, layout, fault):
        def body():
            strategy = CollectiveStrategy(communication_options=Options(4, 2))
            step = tf.function(lambda x: context().all_reduce("SUM", [x, 2 * x, 3 * x]))
            with (
                simulator.changed(FAULT=fault),
                pytest.raises(tf.errors.DeadlineExceededError, match=r"rank \d.* 2 s for NCCL"),
            ):
                strategy.run(step, (tf.constant(1.0),))

        self.start(layout, simulated=True).run(body)

    def test_a_pause_in_mid_transfer_is_no_timeout(self):
        def body():
            strategy = CollectiveStrategy(communication_options=Options(4, 2))
            step = tf.function(lambda x: context().all_reduce("SUM", x))
            strategy.run(step, (tf.constant(1.0),))
            with concurrent.futures.ThreadPoolExecutor() as pool, simulator.changed(FAULT="hang"):
                total = pool.submit(strategy.run, step, (tf.constant(1.0),))
                run("sh", "-c", "sleep 0.3; kill -STOP $PPID; sleep 3; kill -CONT $PPID; sleep 0.1")
            return float(total.result().values[0])

        self.assertEqual(self.start("1x2gpu", simulated=True).run(body), [2])

    def test_a_failed_steps_pack_does_not_meet_the_next_steps(self):
        def body():
            strategy = CollectiveStrategy(communication_options=Options(4))

            def check(x, failing):
                if failing:
                    time.sleep(0.005)  # For the other replica to start its packs.
                    raise ValueError("bad rows")
                return x

            @tf.function
            def step(x, failing_replica):
                failing = context().replica_id_in_sync_group == failing_replica
                x = tf.ensure_shape(tf.numpy_function(check, [x, failing], x.dtype), [])
                return context().all_reduce("SUM", [x, 2 * x, 3 * x])

            call = tf.function(lambda *args: strategy.run(step, args))
            for trial in range(20):
                with pytest.raises(tf.errors.InvalidArgumentError, match="bad rows"):
                    call(tf.constant(100.0), tf.constant(trial % 2))
                sums = strategy.experimental_local_results(call(tf.constant(1.0), tf.constant(-1)))
                np.testing.assert_array_equal(sums, [[2, 4, 6]] * 2)

        self.start("1x2gpu").run(body)

    @combinations(layout=ON_GPUS)
    def test_batches_that_differ_fail_and_the_next_one_works(self, layout):
        def body():
            strategy = CollectiveStrategy(communication_options=Options(4))

            @tf.function
            def step(extra):
                length = 1 + extra * context().replica_id_in_sync_group
                return context().all_reduce("SUM", [tf.ones([1]), tf.ones([length]), tf.ones([1])])

            with pytest.raises(tf.errors.InvalidArgumentError, match=r"passed float32\[2\]"):
                strategy.run(step, (tf.constant(1),))
            return np.ravel(
                strategy.experimental_local_results(strategy.run(step, (tf.constant(0),)))[0]
            )

        for sums in self.start(layout).run(body):
            self.assertEqual(sums.tolist(), [math.prod(map(int, layout[:3].split("x")))] * 3)


class MemoryTest(GpuTestCase):
    """TensorFlow takes its usual share here, and NCCL about what it would on an H100."""

    GREEDY = (("TF_FORCE_GPU_ALLOW_GROWTH", "false"),)

    def test_all_to_all_and_process_sets_fit_beside_tensorflow(self):
        def body():
            import collective_strategy.horovod as hvd

            hvd.init()
            rows = tf.fill([6, 1], float(hvd.rank()))  # TensorFlow takes its memory here.
            sets = [hvd.global_process_set, hvd.add_process_set([0, 1])]
            return [
                np.unique(hvd.alltoall(rows, process_set=each)).tolist()
                for each in sets
                if each.included()
            ]

        workers = self.start("3x1gpu", self.GREEDY, NCCL_MEMORY=1)
        self.assertEqual(workers.run(body), [[[0, 1, 2], [0, 1]]] * 2 + [[[0, 1, 2]]])
        self.assertEqual(workers.output().count("of NCCL's channels"), 2)

    def test_running_out_names_the_setting(self):
        def body():
            tf.zeros([1]) + 1
            with pytest.raises(tf.errors.OpError, match=r"memory.*TF_DEVICE_MIN_SYS_MEMORY_IN_MB"):
                CollectiveStrategy()

        env = {**dict(self.GREEDY), "NCCL_MAX_CTAS": "32", "TF_DEVICE_MIN_SYS_MEMORY_IN_MB": "100"}
        self.start("1x2gpu", env, NCCL_MEMORY=1).run(body)


class WithoutNcclTest(GpuTestCase):
    def test_two_virtual_gpus_on_one_card_train_through_the_host(self):
        def body():
            [card] = tf.config.list_physical_devices("GPU")
            halves = [tf.config.LogicalDeviceConfiguration(256)] * 2
            tf.config.set_logical_device_configuration(card, halves)
            model = model_with_several_packs()
            first, last = model.fit(ROWS, ROWS, epochs=2, verbose=0).history["loss"]
            return model.distribute_strategy.num_replicas_in_sync, last < first

        workers = self.start("1x1gpu", {"TF_FORCE_GPU_ALLOW_GROWTH": "false"})
        self.assertEqual(workers.run(body), [(2, True)])
        self.assertIn("has several replicas on GPU:0", workers.output())

    @combinations(api=["strategy", "horovod"])
    def test_xla_is_refused_with_the_remedy(self, api):
        def body():
            import collective_strategy.horovod as hvd

            if api == "horovod":
                hvd.init()
                call, total = (lambda step, args: step(*args)), hvd.allreduce
            else:
                call, total = CollectiveStrategy().run, lambda x: context().all_reduce("MEAN", x)
            with pytest.raises(NotImplementedError, match=r"need NCCL.*Leave `jit_compile` off"):
                call(tf.function(total, jit_compile=True), (tf.ones([]),))
            return float(call(tf.function(total), (tf.ones([]),)))

        self.assertEqual(self.start("2x1gpu", {"COLLECTIVE_TRANSPORT": "shm"}).run(body), [1, 1])


def mean_of_ranks(comm):
    return comm.all_reduce(native.DeviceArray(np.float32([comm.rank]), comm.gpu), "mean").numpy()[0]


class DivisionTest(GpuTestCase):
    def test_a_driver_that_cannot_compile_it_is_slow_and_says_so(self):
        workers = self.start("1x2gpu", FAULT="no_compiler")
        self.assertEqual(workers.run(on_two_gpus, mean_of_ranks), [[0.5, 0.5]])
        self.assertEqual(workers.output().count("means are computed on the host"), 1)

    def test_nvidias_assembler_accepts_it(self):
        folder = self.create_tempdir().full_path
        self.start("1x2gpu", PTX_FILE=f"{folder}/divide.ptx").run(on_two_gpus, mean_of_ranks)
        assembler = Path(nvidia.__path__[0], "cuda_nvcc/bin/ptxas")
        for architecture in ("sm_60", "sm_90"):
            result = run(assembler, "-arch", architecture, "-v", "divide.ptx", cwd=folder)
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertEqual(result.stderr.count("Compiling entry function 'divide_"), 4)
