import os
import re
import signal
import subprocess
import sys
import textwrap
import time

import pytest
from absl.testing import parameterized

from tests.support.layouts import combinations
from tests.support.processes import ENVIRONMENT, ROOT, is_running, run

COMMAND = [sys.executable, "-m", "collective_strategy", "run"]
PREAMBLE = """
import os, signal, subprocess, sys, time
from collective_strategy.cluster import find_cluster
[comm] = find_cluster().rendezvous().connect()
"""


class LauncherTest(parameterized.TestCase):
    def script(self, body):
        return self.create_tempfile("a script;.py", PREAMBLE + textwrap.dedent(body)).full_path

    def assert_all_end(self, pids):
        deadline = time.monotonic() + 10
        while any(map(is_running, pids)) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertEmpty([pid for pid in pids if is_running(pid)])

    @parameterized.parameters((["-n", "2"],), (["-np", "2", "python"],), (["-n2", "--"],))
    def test_arguments_stay_text_and_output_is_marked(self, words):
        script = self.script("""
            print(comm.all_reduce(1), sys.argv[1:])
            print("10%\\r100%" if comm.rank else "", end="", file=sys.stderr)
        """)
        arguments = ["-n", "$(echo hi)", "a b", "--", "--help", ""]
        result = run(*COMMAND, *words, script, *arguments)
        self.assertEqual((result.returncode, result.stderr), (0, "[rank 1] 100%\n"))
        self.assertCountEqual(
            result.stdout.splitlines(), [f"2 {arguments}", f"[rank 1] 2 {arguments}"]
        )

    def test_cores_and_gpus_are_shared_out(self):
        script = self.script("""
            gpus = comm.exchange(os.environ["CUDA_VISIBLE_DEVICES"].encode())
            cores = comm.all_gather(sorted(os.sched_getaffinity(0)))
            if comm.rank == 0:
                print(gpus, sorted(cores.tolist()))
        """)
        cores = sorted(os.sched_getaffinity(0))
        result = run(*COMMAND, "-n", 2, script, env={"CUDA_VISIBLE_DEVICES": "4,5,7"})
        self.assertEqual(result.stdout, f"[b'4,5', b'7'] {cores if cores[1:] else cores * 2}\n")

    @parameterized.parameters(
        ("comm.close(); time.sleep(1); sys.exit(7)", 7, "exited with code 7"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, "was killed"),
    )
    def test_the_first_failure_decides_and_nothing_is_left(self, failure, code, message):
        script = self.script(f"""
            child = subprocess.Popen(["sleep", "600"])
            print("pids", os.getpid(), child.pid)
            open(f"/dev/shm/collective-strategy-{{os.getpgrp()}}-1", "w").close()
            comm.barrier()
            if comm.rank == 1:
                {failure}
            time.sleep(600) if comm.rank == 2 else comm.barrier()
        """)
        result = run(*COMMAND, "-n", 3, script)
        self.assertEqual(result.returncode, code)
        self.assertIn(f"collective-strategy: rank 1 {message}", result.stderr)
        pids = " ".join(re.findall(r"pids (.*)", result.stdout)).split()
        self.assertLen(pids, 6)
        self.assert_all_end(pids)
        self.assertFalse(
            [pid for pid in pids if os.path.exists(f"/dev/shm/collective-strategy-{pid}-1")]
        )

    @parameterized.named_parameters(
        ("exits", "later(print); sys.exit(0)", "meet()", "left 1 early"),
        ("hands_over", "later(meet)", "meet()", "met 2"),
        ("exits_with_threads", "later(meet); sys.exit(0)", "later(meet).join()", "met 2"),
        ("exit_handlers", "later(print); at_exit(meet); sys.exit(0)", "at_exit(meet)", "met 2"),
    )
    def test_a_main_thread_that_ends_before_another(self, second, first, outcome):
        script = self.script(f"""
            import threading
            from atexit import register as at_exit
            from collective_strategy import native
            def later(function):
                (thread := threading.Timer(comm.rank, function)).start()
                return thread
            def meet():
                try:
                    print("met", comm.all_reduce(1, timeout=20))
                except native.PeerError as error:
                    print(error.cause, error.worker, "early" * ("not a daemon" in str(error)))
            if comm.rank:
                {second}
            else:
                {first}
        """)
        result = run(*COMMAND, "-n", 2, script)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertIn(outcome, result.stdout.splitlines())

    @combinations(name=["SIGINT", "SIGTERM", "SIGKILL"])
    def test_signals_reach_every_worker(self, name):
        script = self.script("""
            def leave(number, _):
                print("got", signal.Signals(number).name)
                sys.exit(1)
            signal.signal(signal.SIGINT, leave), signal.signal(signal.SIGTERM, leave)
            pids = comm.all_gather([os.getpid()])
            if comm.rank == 0:
                print(*pids)
            time.sleep(600)
        """)
        environment = {**ENVIRONMENT, "TMPDIR": self.create_tempdir().full_path}
        launcher = subprocess.Popen(
            [*COMMAND, "-n", "2", script], stdout=subprocess.PIPE, text=True, env=environment
        )
        self.addCleanup(launcher.kill)
        pids = launcher.stdout.readline().split()
        launcher.send_signal(signal.Signals[name])
        output, _ = launcher.communicate(timeout=30)
        self.assertLen(pids, 2)
        self.assert_all_end(pids)
        if name != "SIGKILL":
            self.assertEqual(launcher.returncode, 128 + signal.Signals[name])
            self.assertEqual(output.count(f"got {name}"), 2)

    @parameterized.named_parameters(
        ("shell", ["-n", "2"], '"$@"; true', False),
        ("stopped", ["-n", "2"], '"$@"; true', True),
        ("own_process_group", ["-n", "2"], 'timeout 600 "$@"; true', False),
        ("replacement", ["--min-np", "2"], 'test $COLLECTIVE_ELASTIC_WORKER != 1 && "$@"', False),
    )
    def test_a_killed_launcher_leaves_nothing(self, options, shell, stopped):
        worker = textwrap.dedent("""
            import os, time
            open(segment := f"/dev/shm/collective-strategy-{os.getpgrp()}-1", "w").close()
            print(os.getpid(), os.getppid(), segment)
            time.sleep(60)
        """)
        temporary = self.create_tempdir().full_path
        launcher = subprocess.Popen(
            [*COMMAND, *options, "sh", "-c", shell, "sh", sys.executable, "-c", worker],
            stdout=subprocess.PIPE,
            text=True,
            env={**ENVIRONMENT, "TMPDIR": temporary},
            start_new_session=True,
        )
        self.addCleanup(launcher.kill)
        lines = [launcher.stdout.readline().split()[-3:] for _ in range(2)]
        pids, segments = [int(pid) for line in lines for pid in line[:2]], [x[2] for x in lines]
        self.assertLen(os.listdir(temporary), 1)
        for pid in pids if stopped else []:
            os.kill(pid, signal.SIGSTOP)
        os.killpg(launcher.pid, signal.SIGKILL)
        launcher.communicate(timeout=30)
        self.assert_all_end(pids)
        deadline = time.monotonic() + 10
        while os.listdir(temporary) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertEqual(os.listdir(temporary) + list(filter(os.path.exists, segments)), [])

    @parameterized.parameters(
        (["-n", "0", "x.py"], 2, "'0' is not a positive"),
        (["-n", "2"], 2, "name a script"),
        (["-n", "2", "nowhere.py"], 127, "no script or program named 'nowhere.py'"),
        (["-n", "1", "--nodes", "2", "true"], 2, "--nodes 2 needs --node-rank and --coordinator"),
        (["-n", "1", "--nodes", "2", "--node-rank", "2", "true"], 2, "the last is 1"),
        (["-n", "1", "--coordinator", "a;b", "true"], 2, "'a;b', not host:port"),
        (["-n", "1", "--max-restarts", "x", "true"], 2, "'x' is not a whole number"),
        (["-n", "3", "true"], 2, "3 workers cannot share 2 GPU"),
    )
    def test_bad_usage(self, words, code, message):
        result = run(*COMMAND, *words, env={"CUDA_VISIBLE_DEVICES": "0,1"})
        self.assertEqual(result.returncode, code)
        self.assertIn(message, result.stderr)

    @parameterized.parameters((1, 3), (2, 0))
    def test_a_failed_job_is_restarted_so_many_times(self, allowed, code):
        script = self.script("""
            attempt = int(os.environ["COLLECTIVE_RESTARTS"])
            if comm.rank == 1 and attempt < 2:
                sys.exit(3)
            print(attempt, comm.all_reduce(1))
        """)
        result = run(*COMMAND, "-n", 2, "--max-restarts", allowed, script)
        self.assertEqual(result.returncode, code)
        self.assertEqual(result.stderr.count("collective-strategy: restart"), allowed)
        self.assertCountEqual(result.stdout.splitlines(), [] if code else ["2 2", "[rank 1] 2 2"])

    def test_each_local_job_gets_a_token_of_its_own(self):
        script = self.script("""
            print(*set(comm.exchange(os.environb[b"COLLECTIVE_TOKEN"])))
        """)
        tokens = [run(*COMMAND, "-n", 2, script).stdout.split()[-1] for _ in range(2)]
        self.assertLen(set(tokens), 2)
        self.assertGreater(len(tokens[0]), 32)

    @pytest.mark.slow
    def test_the_digits_example_learns_and_shows_one_progress_bar(self):
        result = run(*COMMAND, "-n", 2, ROOT / "examples/digits.py")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout.count("Epoch 1/"), 1)
        self.assertGreaterEqual(float(re.search(r"2 replica\(s\): (.*)%", result.stdout)[1]), 95)
