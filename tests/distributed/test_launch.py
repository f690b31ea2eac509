"""`launch`, from this process and from a real Jupyter kernel."""

import concurrent.futures
import contextlib
import io
import multiprocessing
import os
import random
import re
import signal
import sys
import textwrap
import threading
import time
from unittest import mock

import numpy as np
import pytest
from absl.testing import parameterized
from jupyter_client.manager import KernelManager

import collective_strategy
from collective_strategy import native
from collective_strategy.cluster import find_cluster
from tests.support.processes import DEADLINE, ENVIRONMENT, is_running, run


def connect():
    [communicator] = find_cluster().rendezvous().connect()
    return communicator


class NeedsTwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail(how):
    communicator = connect()
    if communicator.rank == 1:
        exec(how)
    communicator.barrier()


class LaunchTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.dict(os.environ, ENVIRONMENT, clear=True))
        if tf := sys.modules.get("tensorflow"):
            tf.random.set_seed(None)  # Workers would import TensorFlow to inherit an earlier one.

    def test_results_and_output_come_back_to_any_thread(self):
        offset = 5

        def work(scale, *, size):
            communicator = connect()
            print("all é")
            print("only", communicator.rank, file=sys.stderr)
            return communicator.rank, int(communicator.all_reduce(scale)) + offset, bytes(size)

        output, errors = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(errors),
            concurrent.futures.ThreadPoolExecutor() as pool,
        ):
            results = pool.submit(collective_strategy.launch, work, 3, [2], {"size": 1 << 22})
        self.assertEqual(results.result(), [(rank, 11, bytes(1 << 22)) for rank in range(3)])
        self.assertEqual(output.getvalue(), "all é\n")
        self.assertCountEqual(
            errors.getvalue().splitlines(), ["only 0", "[rank 1] only 1", "[rank 2] only 2"]
        )

    @parameterized.parameters(
        ("raise ValueError('bad')", ValueError, r"^bad \(raised on rank 1\)$"),
        ("{}['key']", KeyError, "^'key'$"),
        ("raise NeedsTwoArguments(1, 2)", NeedsTwoArguments, r"^1 and 2 \(raised on rank 1"),
        ("threading.Timer(600, int).start(); 1 / 0", ZeroDivisionError, "rank 1"),
        ("raise OSError(threading.Lock())", RuntimeError, "OSError: <unlocked"),
        ("os.kill(os.getpid(), signal.SIGKILL)", RuntimeError, "rank 1 was killed"),
        ("sys.exit(3)", RuntimeError, "rank 1 exited with code 3"),
        ("threading.Timer(600, int).start(); sys.exit(3)", RuntimeError, "1 exited with code 3"),
        ("sys.exit(0)", native.PeerError, "rank 1"),
        ("communicator.barrier(); sys.exit(0)", RuntimeError, "rank 1 exited before it had a"),
        ("collective_strategy.launch(int, 1)", RuntimeError, "cannot launch workers of its own"),
    )
    def test_the_first_failure_is_raised(self, how, kind, message):
        with self.assertRaisesRegex(kind, message) as caught:
            collective_strategy.launch(fail, 2, [how])
        self.assertEqual(caught.exception.worker, 1)
        if how.startswith(("raise", "{}")):
            self.assertRegex(str(caught.exception.__cause__), r"(?s)^rank 1 raised.*exec\(how\)")

    @parameterized.parameters(threading.Thread, multiprocessing.Process)
    def test_what_the_function_leaves_running_does_not_hold_back_its_result(self, kind):
        def work():
            os.environ["COLLECTIVE_STARTUP_TIMEOUT"] = "0.2"
            kind(target=time.sleep, args=[600], name="straggler").start()
            return 7

        with contextlib.redirect_stderr(io.StringIO()) as errors:
            self.assertEqual(collective_strategy.launch(work, 1), [7])
        self.assertIn("any longer for ['straggler']", errors.getvalue())

    def test_a_worker_that_hangs_in_a_finalizer_is_named(self):
        class Stuck:
            def __del__(self, sleep=time.sleep):
                sleep(600)

        def work():
            os.environ["COLLECTIVE_STARTUP_TIMEOUT"] = "2"
            sys.modules["__main__"].stuck = Stuck()

        with (
            contextlib.redirect_stderr(io.StringIO()) as errors,
            self.assertRaisesRegex(RuntimeError, "rank 0 exited with code 1"),
        ):
            collective_strategy.launch(work, 1)
        self.assertIn("in __del__", errors.getvalue())

    @parameterized.parameters((random, "random"), (random, "gauss"), (np.random, "normal"))
    def test_rank_0_goes_on_with_the_callers_numbers_and_the_next_call_has_others(
        self, source, name
    ):
        imported = getattr(source, name)  # As by `from random import gauss`.

        def draw():
            return imported() if name == "random" else imported(0, 1)

        def launch_twice():
            source.seed(1), draw()
            return [*collective_strategy.launch(draw, 2), *collective_strategy.launch(draw, 1)]

        first, second = launch_twice(), launch_twice()
        source.seed(1), draw()
        self.assertEqual((first[0], first[2]), (draw(), second[2]))
        self.assertLen({*first, second[1]}, 4)

    def test_the_callers_classes_come_back_as_themselves_and_unchanged(self):
        class Result:
            rank = "unset"

            def setting(self):
                return settings["rate"]

        def work():
            Result.rank = os.environ["HOROVOD_RANK"]
            return Result()

        settings = {"rate": 1}
        [result] = collective_strategy.launch(work, 1)
        settings["rate"] = 2
        self.assertEqual((type(result), Result.rank, result.setting()), (Result, "unset", 2))

    @parameterized.parameters(
        ((int, 0), ValueError, "at least 1"),
        ((int, "2"), TypeError, "number of workers"),
        ((2, int), TypeError, "number of workers"),
        ((None, 1), TypeError, "need a function"),
        ((int, 1, "12"), TypeError, "tuple or a list"),
        ((id, 1, [sys.stdin, threading.Lock()]), TypeError, "cannot be sent to the workers"),
        ((lambda: threading.Lock(), 1), TypeError, "result cannot be sent back"),
    )
    def test_bad_arguments(self, arguments, kind, message):
        with self.assertRaisesRegex(kind, message):
            collective_strategy.launch(*arguments)

    @parameterized.parameters(signal.SIGTERM, signal.SIGKILL)
    def test_workers_end_with_a_script_that_has_no_main_guard(self, number):
        script = self.create_tempfile("script.py", textwrap.dedent(f"""
            import os, threading, time, collective_strategy
            def work(caller):
                print(os.getpid())
                time.sleep(0.5)
                os.kill(caller, {int(number)})
                time.sleep(600)
            def fork():  # The child holds the caller's pipes to the workers' agent.
                if not os.fork():
                    os.close(1), os.close(2), time.sleep(30), os._exit(0)
            threading.Timer(0.1, fork).start()
            collective_strategy.launch(work, 1, [os.getpid()])
        """))  # fmt: skip
        result = run(sys.executable, "-Wignore::DeprecationWarning", script.full_path)
        self.assertEqual((result.returncode, result.stderr), (-number, ""))
        deadline = time.monotonic() + 20
        while is_running(int(result.stdout)):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)


TRAINING_CELL = """
import keras, numpy as np, tensorflow as tf
import collective_strategy

@keras.saving.register_keras_serializable("notebook")
class Halved(keras.layers.Layer):
    @tf.function
    def call(self, x):
        if tf.reduce_sum(x) > -1e9:  # AutoGraph needs the cell's source for this.
            x = x / 2
        return x

    def compute_output_shape(self, shape):
        return shape

x = np.random.default_rng(0).normal(size=(37, 4)).astype("float32")

def unregistered_loss(y, predicted):
    return (y - predicted) ** 2

def train(distributed):
    class Local(keras.layers.Dense):
        pass

    make = collective_strategy.CollectiveStrategy if distributed else tf.distribute.get_strategy
    strategy = make()
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model = keras.Sequential([keras.Input([4]), Halved(), Local(1)])
        model.compile("adam", unregistered_loss)
    model.fit(x, x[:, :1], batch_size=8, epochs=2, shuffle=False, verbose=2)
    return model, model.weights

models, weights = zip(*collective_strategy.launch(train, 2, [True]))
alone, _ = train(False)
np.testing.assert_array_equal(weights[1][0], models[0].weights[0])
print("off by", max(np.abs(each(x) - alone(x)).max() for each in models))
"""

SETTINGS = """
import importlib, random, sys
import numpy as np, tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled
import collective_strategy

keras = importlib.import_module(sys.argv[1])

def observe():
    layer = keras.layers.Dense(2)
    layer.build((None, 2))
    draws = random.random(), np.random.normal(), float(tf.random.normal([]))
    return repr([
        draws,
        layer.get_weights()[0].tolist(),
        layer.dtype_policy.name,
        [getattr(keras.backend, name)() for name in ("floatx", "epsilon", "image_data_format")],
        keras.__name__ == "keras" and keras.config.max_steps_per_epoch(),
        tf.config.functions_run_eagerly(),
        tf.config.experimental.tensor_float_32_execution_enabled(),
        is_op_determinism_enabled(),
    ])

def in_worker():
    tf.config.threading.set_inter_op_parallelism_threads(3)  # It raises once an op has run.
    return observe()

def seed_and_draw():
    keras.utils.set_random_seed(3)
    observe()

collective_strategy.launch(int, 1)  # It must not fix the policy.
keras.backend.set_floatx("float64")
assert keras.mixed_precision.global_policy().name == "float64"
keras.mixed_precision.set_global_policy("mixed_bfloat16")
keras.backend.set_epsilon(1e-3)
keras.backend.set_image_data_format("channels_first")
if keras.__name__ == "keras":
    keras.config.set_max_steps_per_epoch(5)
tf.config.run_functions_eagerly(True)
tf.config.experimental.enable_tensor_float_32_execution(False)
tf.config.experimental.enable_op_determinism()
seed_and_draw()
print(*collective_strategy.launch(in_worker, 2), sep="\\n")
seed_and_draw()
print(observe())

def policy_name():
    return keras.mixed_precision.global_policy().name

class SetsPolicy:  # As a module does that sets it on import.
    def __reduce__(self):
        return keras.mixed_precision.set_global_policy, ("mixed_float16",)

keras.mixed_precision.set_global_policy("float64")
assert collective_strategy.launch(lambda _: policy_name(), 1, [SetsPolicy()]) == ["float64"]

tf.random.set_global_generator(tf.random.Generator.from_seed(1))
if keras.__name__ == "keras":
    keras.random.normal([1])
random.seed(5)  # This worker imports TensorFlow only because of the seed.
assert collective_strategy.launch(random.random, 1) == [random.Random(5).random()]
"""


@pytest.mark.slow
class InheritanceTest(parameterized.TestCase):
    @parameterized.parameters("keras", "tf_keras")
    def test_workers_have_the_callers_seed_and_settings(self, package):
        result = run(sys.executable, "-c", SETTINGS, package)
        self.assertEqual(result.returncode, 0, result.stderr)
        *workers, caller = result.stdout.splitlines()
        self.assertEqual(workers, [caller] * 2)
        self.assertIn("'mixed_bfloat16', ['float64', 0.001, 'channels_first']", caller)
        warned = re.findall(r"<string>:\d+: ParityWarning: .*?`(.*?)`", result.stderr)
        self.assertEqual(warned[:-1], ["keras.random"] if package == "keras" else [])
        self.assertEqual(warned[-1], "tf.random.get_global_generator()")


@pytest.mark.slow
class NotebookTest(parameterized.TestCase):
    def setUp(self):
        """Starts a new kernel, because one test's seed would reach the next test's workers."""
        super().setUp()
        self.manager = KernelManager(ip="127.0.0.1")
        self.manager.kernel_spec.argv[0] = sys.executable
        self.manager.start_kernel(env=ENVIRONMENT)
        self.addCleanup(self.manager.shutdown_kernel, now=True)
        self.client = self.manager.client()
        self.client.start_channels()
        self.addCleanup(self.client.stop_channels)
        self.client.wait_for_ready(DEADLINE)

    def execute(self, cell, typed=(), interrupt_after=None):
        """Returns the cell's output, with its prompts, and the name and text of its error."""
        shown, lines = [], list(typed)

        def show(message):
            shown.append(message["content"].get("text", ""))
            if interrupt_after and interrupt_after in shown[-1]:
                self.manager.interrupt_kernel()

        def answer(message):
            shown.append(message["content"]["prompt"])
            self.client.input(lines.pop(0)) if lines else self.manager.interrupt_kernel()

        reply = self.client.execute_interactive(
            cell, timeout=DEADLINE, output_hook=show, stdin_hook=answer, stop_on_error=False
        )["content"]
        return "".join(shown), (reply.get("ename"), reply.get("evalue"))

    def test_a_model_from_a_cell_trains_as_on_one_device_and_comes_back(self):
        output, error = self.execute(TRAINING_CELL)
        self.assertEqual(error, (None, None), output)
        self.assertEqual(output.count("Epoch 2/2"), 2)
        self.assertLess(float(re.search("off by (.*)", output)[1]), 1e-6)

    def test_an_exception_comes_through(self):
        _, error = self.execute("""
            import os, collective_strategy
            collective_strategy.launch(lambda: 1 / (1 - int(os.environ["HOROVOD_RANK"])), 2)
        """)
        self.assertEqual(error, ("ZeroDivisionError", "division by zero (raised on rank 1)"))

    @parameterized.parameters("pass", "breakpoint()")
    def test_an_interrupt_stops_the_workers_and_the_kernel_goes_on(self, waiting):
        cell = f"""
            import os, time, tensorflow, collective_strategy
            def wait():
                print("pid", os.getpid())
                {waiting}
                time.sleep(600)
            collective_strategy.launch(wait, 2)
        """
        trigger = None if "breakpoint" in waiting else "[rank 1] pid"
        output, error = self.execute(cell, interrupt_after=trigger)
        self.assertEqual(error[0], "KeyboardInterrupt")
        pids = re.findall(r"pid (\d+)", output)
        self.assertNotEmpty(pids)
        self.assertEmpty(list(filter(is_running, pids)))
        self.assertEqual(self.execute("print(collective_strategy.launch(int, 2))")[0], "[0, 0]\n")

    def test_a_breakpoint_prompts_in_the_cell_and_shows_its_source(self):
        cell = """
            import os, collective_strategy
            def work():
                rank = int(os.environ["HOROVOD_RANK"])
                if rank:
                    breakpoint()
                return rank  # The next line.
            print(collective_strategy.launch(work, 2))
        """
        output, error = self.execute(cell, typed=["rank = 7", "c"])
        self.assertEqual(error, (None, None))
        for expected in ("# The next line.", "(rank 1) (Pdb) ", "[0, 7]\n"):
            self.assertIn(expected, output)
