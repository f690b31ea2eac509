"""Every fault is an exception that names the rank and the cause, in the time that is promised."""

import concurrent.futures
import ctypes
import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import CollectiveStrategy
from tests.support import gpus
from tests.support.keras_scripts import build, fit
from tests.support.layouts import combinations, evaluate
from tests.support.processes import Fatal, Workers

TRANSPORTS = ["shm", "ucx", "nccl"]
HEARTBEAT = 2


@functools.cache
def strategy():
    return CollectiveStrategy()


@functools.cache
def summing(size=1):
    def total():
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.ones([size]))[0]

    return tf.function(lambda: strategy().run(total), autograph=False)


def until_a_fault(size=1):
    """Returns when it came, the error's type and its message."""
    with pytest.raises(tf.errors.OpError) as caught:
        while True:
            assert float(summing(size)()) == strategy().num_workers
    return time.monotonic(), caught.type, caught.value.message


class FaultTest(parameterized.TestCase):
    def start(self, transport, count=3, **settings):
        settings = {"TRANSPORT": transport, **settings}
        env = {f"COLLECTIVE_{name}": str(value) for name, value in settings.items()}
        on_gpus = transport == "nccl"
        env |= gpus.environment(count) if on_gpus else {}
        self.workers = self.enter_context(Workers(count, env, forked=True, share_gpus=on_gpus))

        def begin():
            gpus.avoid_gpu_code()
            return strategy().group.transport, float(summing()())

        self.assertEqual(self.workers.run(begin), [(transport, count)] * count)
        return self.workers

    def assert_reported(self, ranks, since, seconds, message, error=tf.errors.UnavailableError):
        for when, kind, text in self.workers.collect(ranks):
            self.assertRegex(text, message)
            self.assertIs(kind, error)
            self.assertLess(when - since, seconds)

    @combinations(transport=TRANSPORTS, victim=[0, 2], size=[1, 4 << 20])
    def test_a_killed_worker(self, transport, victim, size):
        workers = self.start(transport)
        workers.run(lambda: float(summing(size)()))
        workers.start(until_a_fault, size)
        time.sleep(0.2)
        killed = time.monotonic()
        workers.processes[victim].kill()
        self.assert_reported({0, 1, 2} - {victim}, killed, 1, f"rank {victim} has died")

    @combinations(transport=TRANSPORTS, victim=[0, 1])
    def test_a_worker_that_exits_early(self, transport, victim):
        workers, others = self.start(transport), {0, 1, 2} - {victim}
        workers.start(until_a_fault, ranks=others)
        exited = time.monotonic()
        workers.start(sys.exit, ranks=[victim])
        self.assert_reported(others, exited, 2, f"rank {victim} has left .*it finished")

    @parameterized.parameters(
        ("shm", 1, "function", "thread"),
        ("shm", 0, "graph", "pool"),
        ("ucx", 0, "function", "child"),
        ("ucx", 1, "eager", "thread"),
    )
    def test_a_worker_that_exits_but_is_held_up(self, transport, victim, mode, obstacle):
        def leave():
            if obstacle == "pool":
                concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 20)
            else:
                kind = threading.Thread if obstacle == "thread" else multiprocessing.Process
                kind(target=time.sleep, args=(20,)).start()
            raise SystemExit(3)

        def wait():
            with pytest.raises(tf.errors.OpError) as caught:
                evaluate(mode, lambda: strategy().reduce("SUM", 1.0, None))
            return time.monotonic(), caught.type, caught.value.message

        workers = self.start(transport, 2)
        workers.start(wait, ranks=[1 - victim])
        exited = time.monotonic()
        workers.start(leave, ranks=[victim])
        self.assert_reported([1 - victim], exited, 2, f"rank {victim} has left .*it finished")

    @combinations(transport=["shm", "ucx"])
    def test_a_thread_trains_on_after_its_main_thread_has_ended(self, transport):
        """Rank 1's is late, and rank 0's main thread stays until its own call fails."""

        def train():
            time.sleep(0.8 * strategy().rank)
            totals.append(float(summing()()))

        def return_from_main():
            threading.Thread(target=train, name="trainer").start()
            threading.Thread(target=time.sleep, args=(20,)).start()
            # The worker's loop returns when it finds its connection closed.
            mock.patch.object(Connection, "recv_bytes", side_effect=EOFError).start()

        def stay():
            (thread := threading.Thread(target=train, name="trainer")).start()
            thread.join(20)
            return totals, until_a_fault()[2]

        totals, workers = [], self.start(transport, 2)
        workers.run(return_from_main, ranks=[1])
        [(totals, message)] = workers.run(stay, ranks=[0])
        self.assertEqual(totals, [2])
        self.assertRegex(message, "rank 1 has left .*not a daemon")

    @combinations(transport=TRANSPORTS, victim=[0, 1], obstacle=["thread", "own_excepthook"])
    def test_a_worker_that_dies_of_an_exception(self, transport, victim, obstacle):
        def die():
            if obstacle == "thread":
                threading.Thread(target=time.sleep, args=(60,)).start()
            else:
                sys.excepthook = print
            raise Fatal("row 7 is caf\xe9 \udcff" + "!" * 5000)

        workers, others = self.start(transport), {0, 1, 2} - {victim}
        workers.start(until_a_fault, ranks=others)
        died = time.monotonic()
        workers.start(die, ranks=[victim])
        message = f"rank {victim} has died of an exception: .*Fatal: row 7 is caf\xe9"
        self.assert_reported(others, died, 2, message)

    @combinations(transport=TRANSPORTS, victim=[0, 1])
    def test_a_frozen_worker(self, transport, victim):
        workers = self.start(transport, HEARTBEAT_TIMEOUT=HEARTBEAT)
        workers.start(until_a_fault)
        frozen = time.monotonic()
        workers.processes[victim].send_signal(signal.SIGSTOP)
        message = rf"rank {victim} has been silent for 2(\.\d)? s"
        self.assert_reported({0, 1, 2} - {victim}, frozen, HEARTBEAT + 2, message)
        workers.processes[victim].send_signal(signal.SIGCONT)
        self.assert_reported([victim], time.monotonic(), 2, message)

    @combinations(transport=TRANSPORTS)
    def test_ranks_that_disagree(self, transport):
        def body():
            odd = summing(1 + strategy().rank // 2).get_concrete_function()
            summing()()
            start = time.monotonic()
            with pytest.raises(tf.errors.InvalidArgumentError) as caught:
                odd()
            assert time.monotonic() - start < 1 and float(summing()()) == 3
            return caught.value.message

        for message in self.start(transport).run(body):
            self.assertIn("rank 0 passed float32[1], rank 2 passed float32[2]", message)

    @combinations(transport=["shm", "ucx"], absent=[0, 2])
    def test_a_worker_that_never_starts(self, transport, absent):
        def body():
            start = time.monotonic()
            with pytest.raises(tf.errors.OpError) as caught:
                CollectiveStrategy(transport=transport)
            return time.monotonic() - start, caught.value.message

        with Workers(3, {"COLLECTIVE_STARTUP_TIMEOUT": "1"}, forked=True) as workers:
            workers.run(lambda: CollectiveStrategy.__name__)
            for seconds, message in workers.run(body, ranks={0, 1, 2} - {absent}):
                self.assertLess(seconds, 2)
                missing = f"rank {absent} (was not found at|did not connect to)"
                self.assertRegex(message, f"{missing} {workers.addresses[0]}")

    @combinations(transport=TRANSPORTS)
    def test_a_worker_that_never_makes_the_call(self, transport):
        def body():
            options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=2.5)
            context = tf.distribute.get_replica_context
            with pytest.raises(tf.errors.OpError) as caught:
                strategy().run(lambda: context().all_reduce("SUM", 1.0, options))
            return time.monotonic(), caught.type, caught.value.message

        workers = self.start(transport, WARNING_INTERVAL=1, HEARTBEAT_TIMEOUT=1)
        began = time.monotonic()
        workers.start(body, ranks=[0, 2])
        places = (
            "Last collectives: rank 1: finished all_reduce #1; rank 0, rank 2: in all_reduce #2"
        )
        message = f"waited 2.5 s for rank 1. {places}"
        self.assert_reported([0, 2], began, 3.5, message, tf.errors.DeadlineExceededError)
        for seconds in (1, 2):
            self.assertIn(f"rank 2 has waited {seconds} s for rank 1. {places}", workers.output())

    @combinations(transport=TRANSPORTS, slow=[0, 1])
    @pytest.mark.slow
    def test_holding_the_gil_is_no_fault(self, transport, slow):
        def body():
            if strategy().rank == slow:
                ctypes.PyDLL(None).sleep(3)
            return float(summing()())

        self.assertEqual(self.start(transport, HEARTBEAT_TIMEOUT=1).run(body), [3] * 3)

    @combinations(transport=TRANSPORTS)
    @pytest.mark.slow
    def test_suspending_the_whole_job_is_no_fault(self, transport):
        workers = self.start(transport, HEARTBEAT_TIMEOUT=HEARTBEAT)
        workers.start(lambda: float(summing()()), ranks=[0, 1])
        for number, seconds in ((signal.SIGSTOP, HEARTBEAT + 1), (signal.SIGCONT, 0.5)):
            for process in workers.processes:
                process.send_signal(number)
            time.sleep(seconds)
        workers.start(lambda: float(summing()()), ranks=[2])
        self.assertEqual(workers.collect(), [3] * 3)

    @combinations(transport=TRANSPORTS, first=[0, 1], way=[sys.exit, os._exit])
    def test_finishing_first_is_no_fault(self, transport, first, way):
        def body():
            total = float(summing(1 << 20)())
            if strategy().rank == first:
                way(0)
            time.sleep(0.5)
            return total

        results = self.start(transport).run(body)
        self.assertEqual(results, [None if rank == first else 3 for rank in range(3)])

    @combinations(
        transport=TRANSPORTS, wait=["eager", "function", "graph", "start_up", "own_handler"]
    )
    def test_ctrl_c_ends_a_wait(self, transport, wait):
        def own_handler(*_):
            raise KeyboardInterrupt

        def body():
            handler = own_handler if wait == "own_handler" else signal.default_int_handler
            signal.signal(signal.SIGINT, handler)
            start = time.monotonic()
            for delay in (0.3, 0.9)[: 1 + (wait == "own_handler")]:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                if wait in ("eager", "graph"):
                    evaluate(wait, lambda: strategy().reduce("SUM", 1.0, None))
                CollectiveStrategy() if wait == "start_up" else summing()()
            return time.monotonic() - start

        [seconds] = self.start(transport, 2).run(body, ranks=[0])
        self.assertBetween(seconds, 0.9 if wait == "own_handler" else 0.3, 2)

    @combinations(transport=TRANSPORTS)
    @pytest.mark.slow
    def test_a_survivor_saves_and_goes_on(self, transport):
        folder = self.create_tempdir().full_path

        def body():
            def die(epoch, _):
                if epoch == 1 and strategy().rank == 0:
                    os.kill(os.getpid(), signal.SIGKILL)

            model = build(strategy(), optimizer=lambda: "adam", metrics=["mae"])
            with pytest.raises(tf.errors.UnavailableError, match="rank 0 has died"):
                fit(model, callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=die)])
            own = f"{folder}/{strategy().rank}"
            model.save(f"{own}.keras")
            with pytest.warns(UserWarning, match="only this worker's part"):
                tf.train.Checkpoint(model=model, metrics=model.metrics_variables).write(own)

            survivors = tf.distribute.cluster_resolver.SimpleClusterResolver(
                tf.train.ClusterSpec({"worker": addresses[1:]}), "", "worker", strategy().rank - 1
            )
            for restore in (
                lambda again: again.load_weights(f"{own}.keras"),
                lambda again: tf.train.Checkpoint(model=again).read(own).expect_partial(),
            ):
                again = build(CollectiveStrategy(cluster_resolver=survivors))
                restore(again)
                np.testing.assert_equal(again.get_weights(), model.get_weights())
            return fit(again, epochs=1)[1]

        addresses = self.start(transport).addresses
        _, first, second = self.workers.run(body)
        self.assertEqual(first, second)

    def test_loading_ucx_leaves_the_signals_and_the_environment_alone(self):
        workers = self.start("ucx", 2)
        leaked = "import os; print([name for name in os.environ if name.startswith('UCX')])"
        command = [sys.executable, "-c", leaked]
        [names] = workers.run(lambda: subprocess.check_output(command), ranks=[0])
        self.assertNotIn(b"SIGNO", names)
        workers.start(until_a_fault, ranks=[0])
        hung_up = time.monotonic()
        workers.processes[1].send_signal(signal.SIGHUP)
        self.assert_reported([0], hung_up, 2, "rank 1 has died")

    @parameterized.parameters(
        ("COLLECTIVE_TOKEN", "guess", "has another COLLECTIVE_TOKEN"),
        ("COLLECTIVE_TOKEN", "", "has no COLLECTIVE_TOKEN"),
        ("TF_CONFIG", None, "has another list of workers"),
    )
    def test_a_stranger_is_turned_away_and_the_job_goes_on(self, name, value, message):
        def second():
            wrong = os.environ[name].replace(addresses[1], "b:1") if value is None else value
            with (
                mock.patch.dict(os.environ, {name: wrong}),
                pytest.raises(tf.errors.UnavailableError, match=message),
            ):
                CollectiveStrategy()
            os.environ["COLLECTIVE_TOKEN"] += "\n"
            return float(summing()())

        with Workers(2, {"COLLECTIVE_TOKEN": "s3cr\xe9t"}, forked=True) as workers:
            addresses = workers.addresses
            workers.start(lambda: float(summing()()), ranks=[0])
            workers.start(second, ranks=[1])
            self.assertEqual(workers.collect(), [2, 2])
