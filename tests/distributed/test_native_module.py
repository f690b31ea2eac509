"""collective_strategy.native, between real processes."""

import ast
import concurrent.futures
import contextlib
import functools
import json
import os
import pathlib
import re
import resource
import signal
import socket
import sys
import threading
import time

import numpy as np
import pytest
from absl.testing import parameterized

from collective_strategy import native
from collective_strategy.cluster import find_cluster
from tests.support.layouts import combinations
from tests.support.processes import Fatal, Workers, run

DTYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip
ORACLES = {"sum": np.sum, "mean": np.mean, "min": np.min, "max": np.max, "product": np.prod}


@functools.cache
def communicator():
    config = json.loads(os.environ["TF_CONFIG"])
    addresses = config["cluster"]["worker"]
    return native.Job(config["task"]["index"], len(addresses), addresses[0]).connect()[0]


@functools.cache
def kept():
    """What a worker holds on to between requests."""
    return []


def sample(rank, dtype, shape):
    real, imaginary = np.random.default_rng(rank).integers(0, 4, (2, *shape))
    values = real + 1j * imaginary if "complex" in dtype else real
    if dtype == "bfloat16":  # Most workers do not need this import, which takes a second.
        from ml_dtypes import bfloat16 as dtype
    return values.astype(dtype)


def memory_kib(field):
    lines = pathlib.Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field + ":"))


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


class ProcessesTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.workers = cls.enter_context(Workers(3))

    @combinations(dtype=DTYPES)
    def test_reductions_match_numpy(self, dtype):
        undefined = {"mean"} if dtype == "bool" else {"min", "max"} if "complex" in dtype else set()

        def body():
            comm = communicator()
            for shape in [(), (0, 3), (5, 7), (70_001,)]:
                inputs = np.stack([sample(rank, dtype, shape) for rank in range(3)])
                for op in sorted(set(ORACLES) - undefined):
                    wide = inputs.astype(np.float32) if inputs.itemsize <= 2 else inputs
                    want = np.asarray(ORACLES[op](wide, axis=0)).astype(inputs.dtype)
                    got = comm.all_reduce(inputs[comm.rank], op)
                    assert got.dtype == inputs.dtype and got.shape == shape
                    np.testing.assert_allclose(got.astype(complex), want.astype(complex), 1e-6)
            for op in sorted(undefined):
                with pytest.raises(native.InvalidError, match=f"{op} of {dtype} values"):
                    comm.all_reduce(inputs[0], op)
            return True

        self.assertEqual(self.workers.run(body), [True] * 3)

    def test_other_collectives(self):
        def body():
            comm = communicator()
            rank = comm.rank
            received, counts = comm.all_to_all(np.arange(3) + 10 * rank, [2, 0, 1])
            part = comm.split(None if rank == 1 else 0, key=-rank)
            return [
                comm.all_gather(np.full((2, rank), rank), axis=-1).tolist(),
                (received.tolist(), counts),
                comm.reduce_scatter(np.arange(4.0), "mean").tolist(),
                comm.broadcast([rank, 7], root=2).tolist(),
                comm.exchange(b"\xff" * rank),
                part and (part.rank, part.size, int(part.all_reduce(rank))),
            ]

        gathered, moved, scattered, copies, messages, parts = zip(
            *self.workers.run(body), strict=True
        )
        self.assertEqual(gathered, ([[1, 2, 2]] * 2,) * 3)
        self.assertEqual(
            moved, (([0, 1, 10, 11, 20, 21], [2] * 3), ([], [0] * 3), ([2, 12, 22], [1] * 3))
        )
        self.assertEqual(scattered, ([0, 1], [2], [3]))
        self.assertEqual(copies, ([2, 7],) * 3)
        self.assertEqual(messages, ([b"", b"\xff", b"\xff\xff"],) * 3)
        self.assertEqual(parts, ((1, 2, 2), None, (0, 2, 2)))

    def test_takes_views_dlpack_and_out(self):
        def body():
            comm, table = communicator(), np.arange(12.0).reshape(3, 4)
            unaligned = np.frombuffer(b"\0" + table.tobytes(), offset=1).reshape(3, 4)
            for view in (table.T, table[::-1, ::2], unaligned):
                np.testing.assert_array_equal(comm.all_reduce(view), 3 * view)
            for tensor in (DLPackOnly(table.T), table.T.__dlpack__()):
                np.testing.assert_array_equal(comm.all_reduce(tensor), 3 * table.T)
            target = DLPackOnly(table)
            assert comm.all_reduce(target, out=target) is target
            return table.sum()

        self.assertEqual(self.workers.run(body), [3 * 66] * 3)

    @parameterized.named_parameters(
        ("strings", lambda comm, x: comm.all_reduce(np.array(["a"])), "dtype <U1 is not supported"),
        ("byte_order", lambda comm, x: comm.all_reduce(x.astype(">f8")), "dtype >f8"),
        ("ragged", lambda comm, x: comm.all_reduce([[1], [1, 2]]), "inhomogeneous"),
        ("op", lambda comm, x: comm.all_reduce(x, "avg"), "reduction avg is not supported; use"),
        ("out_shape", lambda comm, x: comm.all_reduce(x, out=x[:1]), "dtype and shape"),
        ("out_strided", lambda comm, x: comm.all_reduce(x[:1], out=x[:1, ::-1]), "contiguous"),
        ("overlap", lambda comm, x: comm.all_reduce(x.ravel()[1:], out=x.ravel()[:-1]), "overlap"),
        (
            "shape",
            lambda comm, x: comm.all_reduce(x.T),
            r"float64\[2,3\], rank 1 passed float64\[3,2",
        ),
    )
    def test_one_ranks_mistake_raises_everywhere(self, mistake, message):
        def body():
            comm, x = communicator(), np.ones((2, 3))
            with pytest.raises(native.InvalidError, match=message) as caught:
                mistake(comm, x) if comm.rank == 1 else comm.all_reduce(x)
            return "rank 1" in str(caught.value), int(comm.all_reduce(1))

        self.assertEqual(self.workers.run(body), [(True, 3)] * 3)

    def test_ctrl_c_ends_a_wait_and_the_group_goes_on(self):
        def interrupted():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                communicator().barrier()

        self.workers.run(lambda: communicator().barrier())
        self.workers.run(interrupted, ranks=[0])
        self.assertEqual(self.workers.run(lambda: int(communicator().all_reduce(1))), [3] * 3)

    def test_a_forked_child_is_not_the_member(self):
        def body():
            comm = communicator()
            if (child := os.fork()) == 0:
                try:
                    comm.barrier()
                except native.InvalidError:
                    comm.close()
                    os._exit(0)
                os._exit(1)
            return os.waitpid(child, 0)[1], int(comm.all_reduce(1))

        self.assertEqual(self.workers.run(body), [(0, 3)] * 3)

    def test_no_file_is_left_while_running(self):
        self.workers.run(lambda: communicator().barrier())
        self.assertEmpty(
            list(pathlib.Path("/dev/shm").glob(f"collective-strategy-{os.getpgrp()}-*"))
        )


class OwnJobTest(parameterized.TestCase):
    @pytest.mark.slow
    def test_over_two_gibibytes_in_constant_memory(self):
        def body():
            comm = communicator()
            comm.all_reduce(np.ones(1 << 20, np.uint8))
            data = np.full(2**31 + 12345, comm.rank + 1, np.uint8)
            data[-1] = 10
            before = memory_kib("VmRSS")
            comm.all_reduce(data, out=data)
            comm.broadcast(data, 1, out=data)
            growth = memory_kib("VmHWM") - before
            return int(data[:-1].min()), int(data[:-1].max()), int(data[-1]), growth < 4096

        with Workers(2) as workers:
            self.assertEqual(workers.run(body), [(3, 3, 20, True)] * 2)

    @combinations(victim=[0, 2])
    def test_a_killed_worker_is_named(self, victim):
        def body():
            comm = communicator()
            comm.barrier()
            if comm.rank == victim:
                if os.fork() == 0:  # A data loader that outlives it must not hide its death.
                    os.close(int(sys.argv[1]))
                    time.sleep(8)
                    os._exit(0)
                os.kill(os.getpid(), signal.SIGKILL)
            with pytest.raises(native.PeerError) as caught:
                comm.barrier(timeout=5)
            return str(caught.value)

        with Workers(3) as workers:
            messages = workers.run(body)
        self.assertIsNone(messages.pop(victim))
        for message in messages:
            self.assertIn(f"rank {victim} has died", message)

    @combinations(short=[0, 2], transport=["shm", "ucx"])
    def test_a_worker_that_is_out_of_descriptors_is_named(self, short, transport):
        """It gets one more each time, and so fails at each step of the start-up in turn."""

        def attempt(free):
            cluster, held = find_cluster(), []
            if cluster.rank == short:
                resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
                with contextlib.suppress(OSError):
                    while True:
                        held.append(os.dup(0))
                for _ in range(free):
                    os.close(held.pop())
            try:
                [comm] = cluster.rendezvous().connect(transport=transport, timeout=20)
                return int(comm.all_reduce(1))
            except native.Error as error:
                return error.worker, error.cause, str(error)
            finally:
                for each in held:
                    os.close(each)

        shortage = f"rank {short} cannot (.*): too many open files for its limit of 64, .*ulimit -n"
        steps = set()
        with Workers(3) as workers:
            # With fewer, it cannot reach any other worker to tell it.
            for free in range(1 if short else 5, 40):
                if (results := workers.run(attempt, free)) == [3] * 3:
                    break
                for worker, cause, message in results:
                    self.assertEqual((worker, cause), (short, "system"), message)
                    self.assertRegex(message, shortage)
                    steps.add(re.search(shortage, message)[1])
        self.assertEqual(results, [3] * 3)
        first = "make an eventfd" if short else "accept all the workers' connections"
        wanted = {first, "use /dev/shm", *(["start UCX"] if transport == "ucx" else [])}
        self.assertContainsSubset(wanted, steps)

    @parameterized.parameters("127.0.0.1", "localhost")
    def test_a_worker_with_no_descriptor_to_connect_says_so_at_once(self, host):
        def body():
            address = f"{host}:{port}"
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
            with pytest.raises(native.Error, match="too many open files") as caught:
                native.Job(1, 2, address, startup_timeout=20)
            return caught.value.worker, caught.value.cause

        with Workers(1) as workers:
            port = workers.addresses[0].split(":")[1]
            self.assertEqual(workers.run(body), [(1, "system")])

    def test_a_child_forked_during_the_start_up_does_not_keep_the_port(self):
        def fork_and_die():
            threading.Thread(target=communicator, daemon=True).start()
            deadline = time.monotonic() + 20
            while not is_listening():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            time.sleep(0.1)
            if os.fork() == 0:
                os.close(int(sys.argv[1]))
                time.sleep(5)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex((host, int(port))) == 0

        with Workers(2) as workers:
            host, port = workers.addresses[0].split(":")
            workers.run(fork_and_die, ranks=[0])
            workers.processes[0].wait(20)
            self.assertFalse(is_listening())

    @combinations(
        transport=["shm", "ucx"], death=["kill", "exception"], leave=["close", "exit"], late=[0, 1]
    )
    def test_a_survivor_that_leaves_is_not_blamed(self, transport, death, leave, late):
        def begin():
            [whole] = find_cluster().rendezvous().connect(transport=transport)
            kept().extend([whole, whole.split(0)])
            for group in kept():
                group.barrier()

        def fail_in(group):
            with pytest.raises(native.PeerError) as caught:
                kept()[group].barrier()
            return str(caught.value)

        def die():
            if death == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise Fatal("no data")

        def fail_and_leave():
            fail_in(1)
            sys.exit() if leave == "exit" else kept()[0].close()

        with Workers(3) as workers:
            workers.run(begin)
            workers.start(fail_in, 0, ranks=[] if late else [0])
            workers.run(die, ranks=[2])
            workers.run(fail_and_leave, ranks=[1])
            workers.start(fail_in, 0, ranks=[0] if late else [])
            self.assertIn("rank 2 has died", workers.collect([0])[0])

    @combinations(leaver=[0, 1])
    def test_a_worker_stays_until_what_it_sent_has_arrived(self, leaver):
        """Anything that reaches a closed socket resets it, and the rest is lost."""
        big, reader = bytes(200_000), 1 - leaver

        def begin():
            job = find_cluster().rendezvous()
            kept().extend([job, job.connect()[0].split(job.rank)])

        def send_and_leave():
            if leaver == 0:
                kept()[0].exchange(big)
            else:
                native._start_timeline(None)
                for _ in range(1000):
                    kept()[1].barrier()
            kept().clear()
            return time.monotonic()

        with Workers(2) as workers:
            workers.run(begin)
            if leaver == 0:
                workers.start(lambda: kept()[0].exchange(big), ranks=[reader])
                time.sleep(0.3)
            workers.processes[reader].send_signal(signal.SIGSTOP)
            workers.start(send_and_leave, ranks=[leaver])
            time.sleep(0.5)
            resumed = time.monotonic()
            workers.processes[reader].send_signal(signal.SIGCONT)
            self.assertGreater(workers.collect([leaver])[0], resumed)

    def test_a_sender_whose_socket_fills_needs_no_peer_that_has_returned(self):
        """UCX moves only while a rank is inside it, and the receiver goes on to another group."""

        def body():
            [comm] = find_cluster().rendezvous().connect(transport="ucx", timeout=20)
            other = comm.split(0)
            for _ in range(5):
                received = other.exchange(bytes(1 if comm.rank else 200_000))
                comm.barrier()
            return list(map(len, received))

        # The whole message is handed over at once, and is several times what the socket holds.
        narrow = {"UCX_TCP_SNDBUF": "32k", "UCX_RNDV_THRESH": "inf", "UCX_ZCOPY_THRESH": "inf"}
        with Workers(2, narrow) as workers:
            self.assertEqual(workers.run(body), [[200_000, 1]] * 2)

    def test_a_forked_child_that_exits_leaves_ucx_alone(self):
        def body():
            [comm] = find_cluster().rendezvous().connect(transport="ucx")
            comm.barrier()
            if (child := os.fork()) == 0:
                del comm
                os._exit(0)
            os.waitpid(child, 0)
            time.sleep(0.1 * comm.rank)
            return int(comm.all_reduce(1))

        with Workers(2) as workers:
            self.assertEqual(workers.run(body), [2, 2])

    def test_threads_as_ranks_release_the_gil(self):
        comms = native.Job().connect([f"CPU:{i}" for i in range(8)], timeout=30)
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            totals = list(pool.map(lambda comm: int(comm.all_reduce(comm.rank)), comms))
        self.assertEqual(totals, [28] * 8)

    def test_python_can_exit_while_a_daemon_thread_waits(self):
        code = (
            "import atexit, ctypes; atexit.register(ctypes.PyDLL(None).usleep, 50000)\n"
            "import threading, time; from collective_strategy import native\n"
            "comms = native.Job().connect(['CPU:0', 'CPU:1'])\n"
            "threading.Thread(target=comms[0].barrier, daemon=True).start(); time.sleep(0.1)"
        )
        self.assertEqual(run(sys.executable, "-c", code).returncode, 0)

    def test_imports_without_tensorflow(self):
        code = (
            "import sys, collective_strategy.native, collective_strategy.cli; print(*sys.modules)"
        )
        modules = run(sys.executable, "-c", code, check=True).stdout.split()
        self.assertIn("collective_strategy.native", modules)
        self.assertNotIn("tensorflow", modules)

    def test_the_stubs_match_the_module(self):
        tree = ast.parse(pathlib.Path(native.__file__).with_name("native.pyi").read_text())
        classes = {
            node.name: node
            for node in tree.body
            if isinstance(node, ast.ClassDef)
            and "type_check_only" not in map(ast.unparse, node.decorator_list)
        }
        self.assertCountEqual(classes, [n for n, v in vars(native).items() if isinstance(v, type)])
        fields = {x.target.id for x in classes["Error"].body if isinstance(x, ast.AnnAssign)}
        for name, node in classes.items():
            real = getattr(native, name)
            declared = {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
            declared |= fields if issubclass(real, native.Error) else set()
            public = {each for each in vars(real) if not each.startswith("_")}
            self.assertEqual({each for each in declared if not each.startswith("_")}, public, name)
