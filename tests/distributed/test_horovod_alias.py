"""`import horovod` gives our objects, and `horovod.run` starts workers."""

import importlib
import importlib.util
import os
import pathlib
import pickle
import sys
import textwrap
from unittest import mock

import pytest
from absl.testing import parameterized

import collective_strategy.horovod as hvd
import collective_strategy.horovod.keras as hvd_keras
from collective_strategy._horovod_alias import FOLDER
from tests.support.processes import ROOT, run


def forget_horovod():
    for name in [name for name in sys.modules if name.split(".")[0] == "horovod"]:
        del sys.modules[name]


class AliasTest(parameterized.TestCase):
    def setUp(self):
        self.enter_context(mock.patch.dict(os.environ))
        self.enter_context(mock.patch.dict(vars(hvd)))
        self.enter_context(mock.patch.object(sys, "path", sys.path[:]))
        self.enter_context(mock.patch.object(sys, "meta_path", sys.meta_path[:]))
        self.addCleanup(forget_horovod)
        self.other = pathlib.Path(self.create_tempdir())
        (self.other / "horovod.py").write_text("__version__ = 'another'")
        sys.path.insert(0, str(self.other))

    @parameterized.parameters(
        ("tensorflow", hvd),
        ("tensorflow.elastic", hvd.elastic),
        ("tensorflow.compression", hvd.compression),
        ("tensorflow._world", hvd._world),
        ("tensorflow.keras", hvd_keras),
        ("tensorflow.keras.callbacks", hvd_keras.callbacks),
        ("tensorflow.keras.elastic", hvd_keras.elastic),
        ("keras", hvd_keras),
        ("keras.callbacks", hvd_keras.callbacks),
        ("keras.elastic", hvd_keras.elastic),
    )
    def test_a_module_is_ours_whichever_is_imported_first(self, name, ours):
        hvd.install_as_horovod()
        own_name = ours.__name__
        self.assertIsNotNone(importlib.util.find_spec(f"horovod.{name}"))
        self.assertIs(importlib.import_module(f"horovod.{name}"), ours)
        parent, _, child = f"horovod.{name}".rpartition(".")
        self.assertIs(getattr(sys.modules[parent], child), ours)
        self.assertEqual((ours.__name__, ours.__spec__.name), (own_name, own_name))

    @parameterized.parameters(
        ("horovod", "run", hvd),
        ("horovod.runner", "run", hvd),
        ("horovod.tensorflow.mpi_ops", "allgather", hvd),
        ("horovod.tensorflow.functions", "broadcast_variables", hvd),
        ("horovod.tensorflow.sync_batch_norm", "SyncBatchNormalization", hvd),
        ("horovod.common.exceptions", "HorovodInternalError", hvd.elastic),
        ("horovod.common.exceptions", "HostsUpdatedInterrupt", hvd.elastic),
        ("horovod.common.elastic", "ObjectState", hvd.elastic),
        ("horovod.common.process_sets", "ProcessSet", hvd),
        ("horovod.common.util", "nccl_built", hvd),
    )
    def test_a_name_is_ours_also_in_a_pickle(self, module, name, home):
        hvd.install_as_horovod()
        self.assertIsNotNone(importlib.util.find_spec(module))
        self.assertIs(pickle.loads(f"c{module}\n{name}\n.".encode()), getattr(home, name))

    def test_the_helpers_that_libraries_import(self):
        hvd.install_as_horovod()
        from horovod.common import util
        from horovod.tensorflow import _executing_eagerly, split_list

        self.assertTrue(_executing_eagerly())
        self.assertEqual(split_list([1, 2, 3, 4, 5], 3), [[1, 2], [3, 4], [5]])
        self.assertTrue(util.is_version_greater_equal_than("2.10.0", "2.9.0"))
        self.assertTrue(util.extension_available("tensorflow"))
        self.assertFalse(util.extension_available("torch") or util.gpu_available("torch"))

    @parameterized.parameters("torch", "torch.elastic", "mxnet", "spark.keras", "ray")
    def test_other_frameworks_are_refused(self, name):
        hvd.install_as_horovod()
        with self.assertRaisesRegex(ImportError, "only Horovod's TensorFlow and Keras APIs"):
            importlib.import_module(f"horovod.{name}")

    def test_it_is_too_late_after_another_horovod(self):
        self.assertEqual(importlib.import_module("horovod").__version__, "another")
        with self.assertRaisesRegex(RuntimeError, "imported already.*horovod.py"):
            hvd.install_as_horovod()
        self.assertNotIn(FOLDER, sys.path)

    def test_it_holds_in_a_child_and_needs_no_tensorflow(self):
        os.environ["PYTHONPATH"] = str(self.other)
        hvd.install_as_horovod()
        hvd.install_as_horovod()
        self.assertEqual(os.environ["PYTHONPATH"], f"{FOLDER}:{self.other}")
        code = "import horovod, sys; print(horovod.__version__, 'tensorflow' in sys.modules)"
        child = run(sys.executable, "-c", code, env={"PYTHONPATH": os.environ["PYTHONPATH"]})
        self.assertEqual(child.stdout, "0.28.1 False\n", child.stderr)

    def test_the_folder_hides_no_other_module(self):
        self.assertEqual(set(os.listdir(FOLDER)) - {"__pycache__"}, {"__init__.py", "horovod"})


class RunTest(parameterized.TestCase):
    @parameterized.parameters(
        ({"hosts": "a:1", "hostfile": "b"}, "`hosts` or `hostfile`"),
        ({"use_gloo": True, "use_mpi": True}, "`use_gloo` or `use_mpi`"),
        ({"executable": "/bin/sh"}, "`executable` is '/bin/sh'"),
        ({"num_proc": 0}, "--num-proc"),
        ({"num_proc": 3, "hosts": "localhost:2"}, "only 2 slot"),
    )
    def test_bad_options(self, options, message):
        with self.assertRaisesRegex(ValueError, message):
            hvd.run(print, **options)

    def test_results_come_by_rank_with_horovods_options(self):
        script = """
            import horovod, os, pathlib, sys

            def place(base, *, factor):
                names = "RANK", "SIZE", "LOCAL_RANK"
                return [base + factor * int(os.environ[f"HOROVOD_{name}"]) for name in names]

            results = horovod.run(
                place, (1,), {"factor": 10}, np=2, hosts="localhost:2", start_timeout=100,
                use_gloo=True, use_mpi=False, verbose=2, disable_cache=True, ssh_port=22,
                network_interfaces=["lo"], output_filename=pathlib.Path("-a b"),
                executable=sys.executable,
            )
            print(results)
        """
        folder = pathlib.Path(self.create_tempdir())
        path = f"{FOLDER}:{ROOT}"
        done = run(
            sys.executable, "-c", textwrap.dedent(script), env={"PYTHONPATH": path}, cwd=folder
        )
        self.assertEndsWith(done.stdout, "[[1, 21, 1], [11, 21, 11]]\n", done.stderr)
        self.assertIn("`np` is deprecated", done.stderr)
        self.assertNotEmpty(os.listdir(folder / "-a b"))


@pytest.mark.slow
class ImportingWorkersTest(parameterized.TestCase):
    def test_a_function_that_imports_horovod_runs_unedited(self):
        script = """
            from collective_strategy.horovod import run

            def add_up():
                import horovod.tensorflow.keras as hvd
                from horovod.runner.common.util.env import get_env_rank_and_size
                from horovod.tensorflow.mpi_ops import _allreduce

                place = get_env_rank_and_size()
                hvd.init()
                return place, int(_allreduce(hvd.rank() + 1))

            print(run(add_up, num_proc=2))
        """
        done = run(sys.executable, "-c", textwrap.dedent(script))
        self.assertEndsWith(done.stdout, "[((0, 2), 3), ((1, 2), 3)]\n", done.stderr)
