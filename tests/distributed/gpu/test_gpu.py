"""The GPU paths: the native module, the real libraries, and the commands."""

import concurrent.futures
import ctypes
import importlib.metadata
import json
import re
import sys
import types
import unittest

import numpy as np
import nvidia
import pytest
from absl.testing import parameterized

from collective_strategy import native
from collective_strategy.cli import probe, resources
from tests.support import gpus
from tests.support.layouts import on_each_worker
from tests.support.processes import ROOT, Workers, run

COMMAND = [sys.executable, "-m", "collective_strategy"]


def on_two_gpus(body):
    comms = native.Job().connect(["GPU:0", "GPU:1"], timeout=60)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(body, comms))


def interface_of(array, **changes):
    return types.SimpleNamespace(
        array=array, __cuda_array_interface__={**array.__cuda_array_interface__, **changes}
    )


@pytest.mark.timeout(600)
class NativeModuleTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.worker = cls.enter_context(Workers(1, {**gpus.environment(2), "TF_CONFIG": ""}))

    def test_takes_dlpack_and_the_cuda_array_interface(self):
        def body(comm):
            own = native.DeviceArray(np.full((2, 2), comm.rank + 1, np.int16), comm.gpu)
            results = [
                comm.all_reduce(own),
                comm.all_gather(interface_of(own, strides=(4, 2)), axis=1),
                comm.reduce_scatter(own.__dlpack__(), "product"),
                comm.all_to_all(own)[0],
            ]
            comm.broadcast(own, 1, out=interface_of(own))
            assert own.__dlpack_device__() == (2, comm.rank) and comm.transport == "nccl"
            return [each.numpy().tolist() for each in (*results, own)]

        expected = [[[3, 3]] * 2, [[1, 1, 2, 2]] * 2, [[2, 2]], [[1, 1], [2, 2]], [[2, 2]] * 2]
        self.assertEqual(self.worker.run(on_two_gpus, body), [[expected] * 2])

    @parameterized.named_parameters(
        ("host", lambda own: np.ones((2, 2)), "must be on GPU:1, but is on the host"),
        ("other_gpu", lambda own: native.DeviceArray(np.ones((2, 2)), 0), "but is on GPU:0"),
        ("strided", lambda own: interface_of(own, strides=(8, 16)), "must be contiguous"),
    )
    def test_a_misplaced_tensor_raises_on_every_rank(self, misplace, message):
        def body(comm):
            own = native.DeviceArray(np.ones((2, 2)), comm.gpu)
            with pytest.raises(native.InvalidError, match=message):
                comm.all_reduce(misplace(own) if comm.rank else own)
            return comm.all_reduce(own).numpy().sum()

        self.assertEqual(self.worker.run(on_two_gpus, body), [[8, 8]])

    def test_the_probe_checks_and_measures(self):
        [[(verdict, report), _]] = self.worker.run(
            on_two_gpus, lambda comm: (probe.check(comm), probe.measure(comm, [1 << 10]))
        )
        self.assertIn("2 workers got the right sum of 4 MiB over nccl", verdict)
        self.assertEqual([row["bytes"] for row in report["results"]], [1 << 10])

    @parameterized.named_parameters(
        ("blocking", {"NCCL_COMM_BLOCKING": "1"}, "NCCL_COMM_BLOCKING=1.*Unset it"),
        (
            "no_gpu",
            {"CUDA_VISIBLE_DEVICES": ""},
            "has no GPU:0 .no CUDA-capable device.*nvidia-smi",
        ),
        (
            "too_old",
            {"SIMULATOR_NCCL_VERSION": "2708"},
            r"NCCL 2\.7\.8 in .*needs 2\.26\.0.*\[cuda\]",
        ),
        (
            "no_library",
            {"COLLECTIVE_NCCL_LIBRARY": "/nowhere.so"},
            r"load NCCL .*nowhere.*\[cuda\]",
        ),
    )
    def test_without_nccl_insisting_fails_and_auto_says_why(self, settings, message):
        def body():
            job = native.Job()
            with pytest.raises(native.InvalidError, match=message):
                job.connect(["GPU:0", "GPU:1"], transport="nccl")
            return job.connect(["GPU:0", "GPU:1"])[0].transport, job.transport_reason

        with Workers(1, {**gpus.environment(2, simulated=True), **settings}) as worker:
            [(transport, reason)] = worker.run(body)
        self.assertEqual(transport, "shm")
        self.assertRegex(reason, message)


class RealLibraryTest(parameterized.TestCase):
    def test_the_wheels_load_and_make_unique_ids(self):
        def body():
            # Loading resolves every symbol that the product uses.
            path, version = native._find_nccl()
            ids = [ctypes.create_string_buffer(128) for _ in range(2)]
            assert [ctypes.CDLL(path).ncclGetUniqueId(each) for each in ids] == [0, 0]
            return path, version, native._find_cuda(), len({each.raw for each in ids})

        with Workers(1) as worker:
            [(path, version, cuda, distinct)] = worker.run(body)
        self.assertEqual((version, distinct), (importlib.metadata.version("nvidia-nccl-cu12"), 2))
        self.assertEqual(path, f"{nvidia.__path__[0]}/nccl/lib/libnccl.so.2")
        self.assertStartsWith(cuda, f"{nvidia.__path__[0]}/cuda_runtime/")


class StrategyTest(parameterized.TestCase):
    @on_each_worker(["1x1"])
    def test_every_op_has_a_gpu_kernel(_):
        from tensorflow.python.framework import kernels, op_def_registry

        from collective_strategy.cross_device.library import raw_ops

        names = [name for name in dir(raw_ops) if name.startswith("CollectiveStrategy")]
        kinds = "Checkpoint|Batch|Dataset|Shuffle|Route$|Fused|IntoVariables"
        on_host = [name for name in names if re.search(kinds, name)]
        names.remove("CollectiveStrategyDeferred")  # A placeholder, which never runs.
        names = sorted(set(names) - set(on_host) - {"CollectiveStrategyRowsOf"})
        assert len(names) == 17 and len(on_host) == 16
        for name in names:
            registered = {
                k.device_type: k
                for k in kernels.get_registered_kernels_for_op(name).kernel
                if "XLA" not in k.device_type
            }
            assert set(registered) == {"CPU", "GPU"} and not registered["GPU"].constraint, name
            definition = op_def_registry.get(name)
            # Tensors of any dtype are on the GPU; what the kernel itself reads is on the host.
            fixed = {
                arg.name for arg in (*definition.input_arg, *definition.output_arg) if arg.type
            }
            assert set(registered["GPU"].host_memory_arg) == fixed, name

    @on_each_worker(["2x1"])
    def test_asking_for_nccl_without_a_gpu(strategy):
        import tensorflow as tf

        from collective_strategy import CollectiveStrategy

        nccl = tf.distribute.experimental.CommunicationOptions(implementation="NCCL")
        for arguments in ({"transport": "nccl"}, {"communication_options": nccl}):
            with pytest.raises(ValueError, match=r"CPU:0, which is not a GPU.*nvidia-smi"):
                CollectiveStrategy(**arguments)
        with pytest.raises(ValueError, match="asks for NCCL, but `transport` is 'shm'"):
            CollectiveStrategy(communication_options=nccl, transport="shm")
        with pytest.raises(ValueError, match="asks for NCCL, but the strategy's transport"):
            strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", 1, nccl))

    @on_each_worker(["1x1gpu"])
    def test_a_mix_of_cpus_and_gpus_goes_through_the_host_and_says_so_once(_):
        import tensorflow as tf

        from collective_strategy import CollectiveStrategy

        with unittest.TestCase().assertLogs("collective_strategy") as logs:
            strategy, _ = [CollectiveStrategy(["GPU:0", "CPU:1"]) for _ in range(2)]
        [warning] = logs.output
        assert "through host memory" in warning and "CPU:1, which is not a GPU" in warning

        def step(sizes):
            context = tf.distribute.get_replica_context()
            return context.all_reduce(
                "SUM", tf.ones(tf.gather(sizes, context.replica_id_in_sync_group)[None])
            )

        run_step = tf.function(lambda sizes: strategy.run(step, (sizes,)).values)
        assert [each.numpy().tolist() for each in run_step([1, 1])] == [[2], [2]]
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"rank 0 \(GPU:0\) passed"):
            run_step([1, 2])


@pytest.mark.slow
class CommandTest(parameterized.TestCase):
    def test_doctor(self):
        config = {"cluster": {"worker": ["a:1", "b:2"]}, "task": {"type": "worker", "index": 1}}
        result = run(*COMMAND, "doctor", "-n", 2, env={"TF_CONFIG": json.dumps(config)})
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        for line in (
            r"TensorFlow +2\.\d+",
            r"NCCL +2\.[\d.]+ at /.*libnccl",
            r"/dev/shm +[\d,]+ MiB free",
            "Cluster +rank 1 of 2 workers, which meet at a:1",
            "Transport +shm, because every replica is on a CPU",
            "All-reduce +2 workers got the right sum",
        ):
            self.assertRegex(result.stdout, line)

    def test_a_checkout_in_the_current_folder_does_not_hide_the_package(self):
        checkout = self.create_tempdir()
        checkout.create_file("collective_strategy/__init__.py", "raise ImportError('not built')")
        code = "import runpy; runpy.run_module('collective_strategy', run_name='__main__')"
        command = self.create_tempfile(content=code).full_path
        result = run(sys.executable, command, "doctor", "-n", 2, cwd=checkout.full_path)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertIn("2 workers got the right sum", result.stdout)

    def test_doctor_reports_every_problem(self):
        result = run(*COMMAND, "doctor", env={"TF_CONFIG": "{'a'}", "COLLECTIVE_TRANSPORT": "nccl"})
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, "Cluster +PROBLEM: TF_CONFIG is not valid")
        self.assertRegex(result.stdout, "Transport +PROBLEM: NCCL was asked for")

    def test_bench_defines_bus_bandwidth_as_nccl_tests_does(self):
        report = json.loads(run(*COMMAND, "bench", "-n", 3, "--json", "--sizes", 4096).stdout)
        [row] = report["results"]
        self.assertAlmostEqual(row["algbw_gb_s"], 4096 / row["microseconds"] / 1000)
        self.assertAlmostEqual(row["busbw_gb_s"], row["algbw_gb_s"] * 4 / 3)


@unittest.skipUnless(resources.visible_gpus(), "this machine has no GPU")
@pytest.mark.timeout(3600)
class RealGpuTest(parameterized.TestCase):
    def setUp(self):
        self.gpus = resources.visible_gpus()
        self.env = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)}

    def test_the_native_suite(self):
        result = run(ROOT / "tests/run_on_gpus.sh", env=self.env, timeout=3500)
        self.assertEqual(result.returncode, 0, result.stdout[-4000:] + result.stderr[-4000:])

    @parameterized.parameters(1, 2)
    def test_the_example_trains_over_nccl(self, workers):
        if len(self.gpus) < 2:
            self.skipTest("it needs two GPUs")
        env = {**self.env, "COLLECTIVE_TRANSPORT": "nccl"}
        result = run(*COMMAND, "run", "-n", workers, ROOT / "examples/digits.py", env=env)
        self.assertRegex(result.stdout, r"replica\(s\): (9[5-9]|100)\.", result.stderr[-4000:])
