"""Which GPUs a worker takes, and when. A process starts its devices once, so each test has its own.

The package's TensorFlow part reads the launcher's variables on import, so the bodies import it.
"""

import concurrent.futures
import ctypes
import json
import logging.handlers
import os
import pathlib
import sys
import types
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import native
from collective_strategy.cluster import host_gpus
from tests import simulator
from tests.support import gpus
from tests.support.processes import ROOT, Workers, run

# For one of two workers on one host, whose rank is {}.
LAUNCHERS = {
    "torchrun": "RANK={} WORLD_SIZE=2 LOCAL_RANK={} LOCAL_WORLD_SIZE=2",
    "open_mpi": "OMPI_COMM_WORLD_RANK={} OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK={} "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2",
    "mpich": "PMI_RANK={} PMI_SIZE=2 MPI_LOCALRANKID={} MPI_LOCALNRANKS=2",
    "slurm": "SLURM_PROCID={} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID={} "
    "SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=2",
    "silent": "COLLECTIVE_RANK={} COLLECTIVE_NUM_WORKERS=2",
}


def variables(text, rank=1):
    return dict(word.split("=") for word in text.replace("{}", str(rank)).split())


def record_warnings():
    handler = logging.handlers.BufferingHandler(100)
    logging.getLogger("collective_strategy").addHandler(handler)
    return lambda: [record.getMessage() for record in handler.buffer]


def launch(body, launcher="open_mpi", count=2, extra=""):
    """Runs `body(rank)` on two workers that see all `count` GPUs.

    Returns both workers' results, the GPUs that each touched, and the warnings of each.
    """

    def start(address):
        rank = json.loads(os.environ.pop("TF_CONFIG"))["task"]["index"]
        del os.environ["CUDA_VISIBLE_DEVICES"]
        os.environ.update(variables(f"{LAUNCHERS[launcher]} {extra}", rank))
        os.environ["COLLECTIVE_COORDINATOR"] = address
        warnings = record_warnings()
        gpus.avoid_gpu_code()
        result = body(rank)
        touched = {int(entry[1]) for entry in simulator.take_journal() if entry[0] == "context"}
        return result, sorted(touched), warnings()

    with Workers(2, simulator.environment(GPUS=count, JOURNAL=1), forked=True) as workers:
        reports = workers.run(start, workers.addresses[0])
    results, touched, warnings = map(list, zip(*reports, strict=True))
    return types.SimpleNamespace(results=results, touched=touched, warnings=warnings)


def first_op():
    tf.data.Dataset.range(3).batch(2)


def count_replicas(strategy):
    assert strategy.group.transport == "nccl"
    return int(strategy.reduce("SUM", strategy.run(lambda: tf.ones([])), None))


def physical():
    return tf.config.list_physical_devices("GPU")


class StartUpTest(parameterized.TestCase):
    def assert_clean(self, job, result, touched):
        self.assertEqual(
            vars(job), {"results": [result] * 2, "touched": touched, "warnings": [[]] * 2}
        )

    def assert_too_late(self, job, remedy):
        for rank, [warning] in enumerate(job.warnings):
            self.assertRegex(warning, f"takes memory on GPU:{1 - rank}, where other .*{remedy}")


class OtherThreadsTest(StartUpTest):
    """Any thread, such as one of TensorFlow's, may make a call or drop the last reference."""

    @parameterized.parameters("allocate", "read", "free")
    def test_a_new_thread_takes_no_memory_on_gpu_0(self, action):
        def body(rank):
            arrays = [native.DeviceArray(np.ones(3), rank)]
            actions = {
                "allocate": lambda: native.DeviceArray(np.ones(3), rank),
                "read": lambda: arrays[0].numpy(),
                "free": arrays.clear,
            }
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                thread.submit(actions[action]).result()

        self.assert_clean(launch(body), None, [[0], [1]])

    def test_a_thread_keeps_the_gpu_that_it_chose(self):
        def body(rank):
            cuda, current = ctypes.CDLL("libcudart.so.12"), ctypes.c_int()
            cuda.cudaSetDevice(2)
            native.DeviceArray(np.ones(3), rank)
            cuda.cudaGetDevice(ctypes.byref(current))
            return current.value

        self.assert_clean(launch(body, count=3), 2, [[0, 2], [1, 2]])


class StrategyTest(StartUpTest):
    @parameterized.named_parameters(
        ("no_op_first", "silent", []),
        ("op_first", "slurm", [0, 1]),
        ("op_first_on_one_worker", "torchrun", [1]),
    )
    def test_workers_that_see_the_same_gpus_divide_them(self, launcher, early_ranks):
        def body(rank):
            from collective_strategy import CollectiveStrategy

            if rank in early_ranks:
                first_op()
            return [count_replicas(CollectiveStrategy()) for _ in range(2)]

        self.assert_clean(launch(body, launcher, count=4), [4, 4], [[0, 2], [1, 3]])

    def test_closing_touches_no_other_gpu(self):
        def body(rank):
            import collective_strategy.horovod as hvd

            hvd.init()
            total = float(hvd.allreduce(1.0, op=hvd.Sum))
            hvd.shutdown()
            return total

        self.assert_clean(launch(body), 2, [[0], [1]])

    @parameterized.parameters("variable", "tf.config")
    @pytest.mark.slow
    def test_gpus_that_are_a_workers_own_are_not_divided(self, chosen_by):
        def body(rank):
            from collective_strategy import CollectiveStrategy

            if chosen_by == "variable":
                os.environ["CUDA_VISIBLE_DEVICES"] = ["0,1", "2,3"][rank]
            else:
                tf.config.set_visible_devices(physical()[2 * rank : 2 * rank + 2], "GPU")
            first_op()
            return count_replicas(CollectiveStrategy())

        self.assert_clean(launch(body, count=4), 4, [[0, 1], [2, 3]])

    def test_an_op_before_the_import_is_too_late(self):
        def body(_):
            first_op()
            from collective_strategy import CollectiveStrategy

            return [count_replicas(CollectiveStrategy()) for _ in range(2)]

        job = launch(body)
        self.assertEqual(job.results, [[2, 2]] * 2)
        self.assert_too_late(job, "Create the strategy before")

    @pytest.mark.slow
    def test_a_share_that_leaves_gpus_idle_is_reported(self):
        def body(_):
            from collective_strategy import CollectiveStrategy

            first_op()
            return count_replicas(CollectiveStrategy())

        job = launch(body, count=3, extra="OMPI_COMM_WORLD_LOCAL_SIZE=3")
        self.assertEqual((job.results, job.touched), ([2, 2], [[0], [1]]))
        for [warning] in job.warnings:
            self.assertStartsWith(warning, "No worker uses GPU:2,")

    @parameterized.parameters("name", "logical device", "name, with all chosen and an op")
    @pytest.mark.slow
    def test_named_devices_keep_their_numbers(self, given_as):
        def body(rank):
            from collective_strategy import CollectiveStrategy

            if given_as.endswith("an op"):
                tf.config.set_visible_devices(physical(), "GPU")
                first_op()
            by_name = given_as.startswith("name")
            device = f"GPU:{rank}" if by_name else tf.config.list_logical_devices("GPU")[rank]
            strategy = CollectiveStrategy([device])
            return strategy.extended.worker_devices[0][-5:], count_replicas(strategy)

        job = launch(body)
        self.assertEqual(job.results, [("GPU:0", 2), ("GPU:1", 2)])
        self.assert_too_late(job, "set_visible_devices")

    def test_a_gpu_that_is_named_after_an_op_is_found_in_the_share(self):
        def body(rank):
            from collective_strategy import CollectiveStrategy

            first_op()
            with pytest.raises(ValueError, match=r"Unknown device 'GPU:1'.* left to its other"):
                CollectiveStrategy(["GPU:0", "GPU:1"])
            return count_replicas(CollectiveStrategy([f"GPU:{rank}"]))

        job = launch(body)
        self.assertEqual((job.results, job.touched, job.warnings[0]), ([2, 2], [[0], [1]], []))
        self.assertRegex(*job.warnings[1], r"names GPU:1, .* uses GPU:0 \(CUDA's GPU:1\)")

    def test_nccl_connects_before_tensorflow_starts_its_devices(self):
        def body(rank):
            from collective_strategy import CollectiveStrategy, native
            from collective_strategy.devices import gpu_visibility

            def connect(job, *args, **kwargs):
                communicators = original(job, *args, **kwargs)
                started.append(gpu_visibility.have_devices_started())
                return communicators

            original, started = native.Job.connect, []
            for bad, message in [
                (["GPU:2"], "Unknown device 'GPU:2': this worker has CPU:0, GPU:0, GPU:1"),
                (["/gpu:1", "/job:localhost/device:GPU:1"], "names GPU:1 more than once"),
                (["/job:worker/gpu:0"], "only local devices"),
            ]:
                with pytest.raises(ValueError, match=message):
                    CollectiveStrategy(bad if rank else None)
            with mock.patch.object(native.Job, "connect", connect):
                return count_replicas(CollectiveStrategy()), started

        self.assert_clean(launch(body), (2, [False]), [[0], [1]])


class HorovodTest(StartUpTest):
    @parameterized.named_parameters(
        ("no_pinning", "silent", "init"),
        ("pinning", "open_mpi", "init pin"),
        ("op_before_init", "mpich", "op init"),
        ("local_devices_listed", "open_mpi", "init list"),
    )
    def test_a_worker_takes_only_its_gpu(self, launcher, steps):
        def body(rank):
            from tensorflow.python.client import device_lib

            import collective_strategy.horovod as hvd

            def pin():
                for gpu in physical():
                    tf.config.experimental.set_memory_growth(gpu, True)
                tf.config.set_visible_devices(physical()[hvd.local_rank()], "GPU")

            known = {"init": hvd.init, "pin": pin, "op": first_op}
            for step in steps.split():
                {**known, "list": device_lib.list_local_devices}[step]()
            with tf.device(f"GPU:{hvd.local_rank()}"):
                return float(hvd.allreduce(tf.ones([]) + rank, op=hvd.Sum))

        self.assert_clean(launch(body, launcher), 3, [[0], [1]])

    @pytest.mark.slow
    def test_so_does_one_that_run_gave_several(self):
        def body(rank):
            own = ["0,1", "2,3"][rank]
            os.environ.update(CUDA_VISIBLE_DEVICES=own, COLLECTIVE_HOST_GPUS=f"{own} of 0,1,2,3")
            import collective_strategy.horovod as hvd

            first_op()
            hvd.init()
            return float(hvd.allreduce(tf.ones([]), op=hvd.Sum))

        self.assert_clean(launch(body, "silent", count=4), 2, [[0, 1], [2, 3]])

    @parameterized.parameters("no config", "plain config", "pinned config")
    @pytest.mark.slow
    def test_so_does_a_v1_session(self, kind):
        def body(_):
            import collective_strategy.horovod as hvd

            tf.compat.v1.disable_eager_execution()
            hvd.init()
            config = None if kind == "no config" else tf.compat.v1.ConfigProto()
            if kind == "pinned config":
                config.gpu_options.visible_device_list = str(hvd.local_rank())
            total = hvd.allreduce(tf.ones([]), op=hvd.Sum)
            with tf.compat.v1.Session(config=config) as session:
                return float(session.run(total))

        self.assert_clean(launch(body), 2, [[0], [1]])

    @parameterized.parameters("op before init", "logical devices after init")
    def test_where_it_is_too_late_it_says_so(self, cause):
        def body(rank):
            import collective_strategy.horovod as hvd

            if cause == "op before init":
                first_op()
            hvd.init()
            with tf.device(tf.config.list_logical_devices("GPU")[rank]):
                return float(hvd.allreduce(tf.ones([]), op=hvd.Sum))

        job = launch(body, "silent")
        self.assertEqual(job.results, [2, 2])
        self.assert_too_late(job, r"Call hvd.init\(\) before")


@pytest.mark.slow
class RealLauncherTest(parameterized.TestCase):
    def test_a_horovod_script_without_pinning_under_run(self):
        script = self.create_tempfile(
            "train.py",
            "import os, tensorflow as tf, collective_strategy.horovod as hvd\n"
            "from tests import simulator\n"
            "hvd.init()\n"
            "total = float(hvd.allreduce(tf.ones([]), op=hvd.Sum))\n"
            "used = [entry[1] for entry in simulator.take_journal() if entry[0] == 'context']\n"
            "listed = os.environ['CUDA_VISIBLE_DEVICES']\n"
            "print(f'rank {hvd.rank()} got {total} on {used} of {listed}')",
        )
        env = {**gpus.environment(2, JOURNAL=1), "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "collective_strategy", "run", "-n", 2, script.full_path]
        result = run(*command, env=env)
        for rank in range(2):
            self.assertIn(f"rank {rank} got 2.0 on ['{rank}'] of 0,1", result.stdout, result.stderr)


SLURM = "SLURM_LOCALID=1 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),2"


def tf_config(*hosts, task="worker"):
    workers = [f"{host}:{port}" for port, host in enumerate(hosts, 1)]
    config = {"cluster": {"worker": workers}, "task": {"type": task, "index": 2}}
    return "TF_CONFIG=" + json.dumps(config).replace(" ", "")


class ExpectedShareTest(parameterized.TestCase):
    @parameterized.parameters(
        *[(LAUNCHERS[name], [1, 3]) for name in ("torchrun", "open_mpi", "mpich", "slurm")],
        (SLURM, [1, 3]),
        (f"{SLURM} SLURM_NODEID=1", [1]),
        (f"{SLURM} CUDA_VISIBLE_DEVICES=4,5,6,7 SLURM_GPUS_ON_NODE=4", [1, 3]),
        (f"{SLURM} SLURM_TRES_PER_TASK=cpu:8", [1, 3]),
        (f"{SLURM} RANK=0 LOCAL_RANK=0 LOCAL_WORLD_SIZE=4", [0]),
        (tf_config("a", "b", "b", "a"), [1, 3]),
        (f"{SLURM} CUDA_VISIBLE_DEVICES=4,5,6,7 SLURM_GPUS_ON_NODE=8", None),
        (f"{SLURM} SLURM_GPUS_PER_TASK=4", None),
        (f"{SLURM} SLURM_TRES_BIND=gres/gpu:per_task:4", None),
        (f"{SLURM} SLURM_NODEID=3", None),
        (f"{SLURM} {LAUNCHERS['silent']}", None),
        ("RANK=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1", None),
        ("RANK=1 LOCAL_RANK=1 LOCAL_WORLD_SIZE=5", None),
        ("RANK=1 LOCAL_RANK=x LOCAL_WORLD_SIZE=2", None),
        (tf_config("a", "a", "b"), None),
        (tf_config("a", "a", "a", task="evaluator"), None),
        ("TF_CONFIG=[", None),
        ("", None),
    )
    def test_of_four_gpus(self, text, expected):
        with mock.patch.dict(os.environ, variables(text), clear=True):
            self.assertEqual(host_gpus.expected_share(4), expected)

    @parameterized.parameters(("", "[1]"), ("CUDA_VISIBLE_DEVICES=2,3", "None"))
    def test_only_a_list_that_the_launcher_had_is_everyones(self, changed_on_the_way, expected):
        # The outer shell is the launcher, and the inner one a worker's wrapper script.
        code = "from collective_strategy.cluster import host_gpus as h; print(h.expected_share(2))"
        worker = LAUNCHERS["torchrun"].format(1, 1)
        launcher = f"""{worker} {changed_on_the_way} sh -c '"$0" -c "$1"; true' "$0" "$1"; true"""
        result = run(
            "sh", "-c", launcher, sys.executable, code, env={"CUDA_VISIBLE_DEVICES": "0,1"}
        )
        self.assertEqual(result.stdout.strip(), expected, result.stderr)


@pytest.mark.slow
class MissingLibrariesTest(parameterized.TestCase):
    """The driver is there, but not cuDNN and the rest, as after `pip install tensorflow`."""

    PROBLEM = r"driver has 2 GPU\(s\), but TensorFlow sees none.*'tensorflow\[and-cuda\]==2\."

    @classmethod
    def setUpClass(cls):
        complete = gpus.environment(2, simulated=True)
        library = pathlib.Path(complete["COLLECTIVE_CUDA_LIBRARY"])
        folder = library.parent / "driver_only"
        folder.mkdir(exist_ok=True)
        if not (folder / "libcuda.so.1").exists():
            (folder / "libcuda.so.1").symlink_to(library)
        cls.driver_only = {**complete, "LD_LIBRARY_PATH": str(folder)}

    def warnings_of(self, body):
        def record():
            warnings = record_warnings()
            body()
            return warnings()

        with Workers(1, self.driver_only, forked=True) as worker:
            return worker.run(record)[0]

    def test_a_strategy_warns_once(self):
        def body():
            from collective_strategy import CollectiveStrategy

            for _ in range(2):
                assert CollectiveStrategy().extended.worker_devices[0].endswith("CPU:0")
            with pytest.raises(ValueError, match=f"Unknown device 'GPU:0'.*{problem}"):
                CollectiveStrategy(["GPU:0"])

        problem = self.PROBLEM
        [warning] = self.warnings_of(body)
        self.assertRegex(warning, problem)

    def test_so_does_horovod(self):
        def body():
            import collective_strategy.horovod as hvd

            hvd.init()

        [warning] = self.warnings_of(body)
        self.assertRegex(warning, self.PROBLEM)

    # Hiding GPUs that TensorFlow does not see leaves no trace in it, so tf.config cannot say so.
    @parameterized.parameters("variable", "devices")
    def test_not_if_the_cpu_was_chosen(self, chosen_by):
        def body():
            from collective_strategy import CollectiveStrategy

            if chosen_by == "variable":
                os.environ["CUDA_VISIBLE_DEVICES"] = ""
            strategy = CollectiveStrategy(["CPU:0"] if chosen_by == "devices" else None)
            assert strategy.extended.worker_devices[0].endswith("CPU:0")

        self.assertEmpty(self.warnings_of(body))

    def test_doctor_says_it(self):
        result = run(sys.executable, "-m", "collective_strategy", "doctor", env=self.driver_only)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertRegex(result.stdout, f"WARNING: .*{self.PROBLEM}")
