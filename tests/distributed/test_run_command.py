import concurrent.futures
import contextlib
import json
import os
import pathlib
import re
import signal
import subprocess
import sys
import textwrap
import time

import pytest
from absl.testing import parameterized

from collective_strategy.cluster import loopback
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

    @parameterized.parameters(
        (["-n", "2"],), (["-np", "2", "python"],), (["-n2", "--"],), (["-n", "2", "-m"],)
    )
    def test_arguments_stay_text_and_output_is_marked(self, words):
        script = self.script("""
            print(comm.rank, comm.all_reduce(1), sys.argv[1:])
            print("10%\\r100%" if comm.rank else "", end="", file=sys.stderr)
        """)
        arguments = ["-n", "$(echo hi)", "a b", "--", "--help", ""]
        target = pathlib.Path(script).stem if "-m" in words else script
        result = run(*COMMAND, *words, target, *arguments, cwd=os.path.dirname(script))
        self.assertEqual((result.returncode, result.stderr), (0, "[rank 1] 100%\n"))
        self.assertCountEqual(
            result.stdout.splitlines(), [f"0 2 {arguments}", f"[rank 1] 1 2 {arguments}"]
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
                print("got", signal.Signals(number).name, comm.rank)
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
            [
                *COMMAND,
                "--keep-repeats",
                *options,
                "sh",
                "-c",
                shell,
                "sh",
                sys.executable,
                "-c",
                worker,
            ],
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
        (["-n", "2", "-m"], 2, "name a script or a module"),
        (["-n", "1", "--nodes", "auto", "true"], 2, "finds no job to join"),
        (["-n", "1", "--log-dir", "/dev/null/logs", "true"], 2, "cannot keep logs in /dev/null"),
        (["-H", "localhost:2", "-np", "3", "true"], 2, "only 2 slot(s)"),
        (["-H", "localhost:2", "--nodes", "2", "true"], 2, "without --nodes"),
        (["-H=-oProxyCommand=x:2", "true"], 2, "is not a host"),
        (["--hostfile", "nowhere", "true"], 127, "nowhere"),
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
            print(comm.rank, attempt, comm.all_reduce(1))
        """)
        result = run(*COMMAND, "-n", 2, "--max-restarts", allowed, script)
        self.assertEqual(result.returncode, code)
        self.assertEqual(result.stderr.count("collective-strategy: restart"), allowed)
        self.assertCountEqual(
            result.stdout.splitlines(), [] if code else ["0 2 2", "[rank 1] 1 2 2"]
        )

    def test_each_local_job_gets_a_token_of_its_own(self):
        script = self.script("""
            print(*set(comm.exchange(os.environb[b"COLLECTIVE_TOKEN"])))
        """)
        tokens = [run(*COMMAND, "-n", 2, script).stdout.split()[-1] for _ in range(2)]
        self.assertLen(set(tokens), 2)
        self.assertGreater(len(tokens[0]), 32)

    @parameterized.parameters((None, True), ("random", True), ("17", False))
    def test_all_workers_hash_alike_in_every_run(self, given, is_replaced):
        code = "import os; print(os.environ['PYTHONHASHSEED'], hash('a'))"
        command = [*COMMAND, "-n", 2, "--keep-repeats", sys.executable, "-c", code]
        outputs = [run(*command, env={"PYTHONHASHSEED": given or ""}).stdout for _ in range(2)]
        [line] = set("".join(outputs).replace("[rank 1] ", "").splitlines())
        self.assertEqual(line.split()[0] != given, is_replaced)

    @parameterized.named_parameters(
        ("slurm", {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "SLURM_STEP_NODELIST": "localhost"}),
        ("tf_config", {}),
    )
    def test_tasks_of_an_outer_job_join_it_only_if_asked(self, slurm):
        script = self.script("print(comm.all_reduce(1), os.environ['HOROVOD_SIZE'])")
        with contextlib.ExitStack() as stack:
            addresses = [loopback.reserve_address(stack) for _ in range(2)]
            tasks = [
                {**slurm, "SLURM_PROCID": str(task), "SLURM_JOB_ID": str(os.getpid())}
                if slurm
                else {"TF_CONFIG": loopback.tf_config(addresses, task)}
                for task in range(2)
            ]
            with concurrent.futures.ThreadPoolExecutor() as pool:
                command = [*COMMAND, "-n", 2, "--nodes", "auto", script]
                joined = list(pool.map(lambda task: run(*command, env=task), tasks))
        self.assertEqual([each.stdout for each in joined], ["4 4\n", "[rank 2] 4 4\n"], joined)
        warned = run(*COMMAND, "-n", 2, script, env=tasks[1])
        meant = run(*COMMAND, "-n", 2, "--nodes", 1, script, env=tasks[1])
        self.assertEqual((warned.stdout, meant.stdout, meant.stderr), ("2 2\n", "2 2\n", ""))
        self.assertRegex(warned.stderr, "task 1 of 2.*--nodes auto")

    def test_an_evaluator_of_an_outer_job_stays_one(self):
        tasks = {"worker": ["127.0.0.1:1", "127.0.0.1:2"], "evaluator": ["127.0.0.1:3"]}
        config = json.dumps({"cluster": tasks, "task": {"type": "evaluator", "index": 0}})
        script = self.script("print(find_cluster().task_type, comm.size)")
        result = run(*COMMAND, "-n", 2, "--nodes", "auto", script, env={"TF_CONFIG": config})
        self.assertEqual((result.returncode, result.stdout), (0, "evaluator 1\n"))

    @parameterized.parameters(True, False)
    def test_hosts_from_a_discovery_script_or_command(self, is_file):
        command = "echo 'localhost:3'"
        script = pathlib.Path(self.create_tempfile("a b", command).full_path)
        script.chmod(0o700)
        flags = ["--verbose", "--host-discovery-script", script if is_file else command]
        result = run(*COMMAND, *flags, "true")
        self.assertEqual(result.returncode, 0)
        self.assertIn("their ranks: 3 on", result.stderr)

    def test_a_command_line_written_for_horovodrun(self):
        logs = self.create_tempdir().full_path
        script = self.script("""
            import horovod
            from collective_strategy.cluster import settings
            names = "RANK SIZE LOCAL_RANK LOCAL_SIZE CROSS_RANK CROSS_SIZE".split()
            print(*(os.environ["HOROVOD_" + name] for name in names), settings.startup_timeout())
            print(horovod.run.__module__.split(".")[0], file=sys.stderr)
        """)
        flags = "-np 2 -H localhost:4 --gloo --fusion-threshold-mb 32 --start-timeout 77 --horovod"
        result = run(*COMMAND, *flags.split(), "--output-filename", logs, "python", script)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(re.findall(r"(\S+) has no effect", result.stderr), flags.split()[4:6])
        folder = pathlib.Path(logs, "rank.1")
        self.assertEqual((folder / "stdout").read_text(), "1 2 1 2 0 1 77.0\n")
        self.assertEqual((folder / "stderr").read_text(), "collective_strategy\n")

    @pytest.mark.slow
    def test_the_digits_example_learns_and_shows_one_progress_bar(self):
        result = run(*COMMAND, "-n", 2, ROOT / "examples/digits.py")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout.count("Epoch 1/"), 1)
        self.assertGreaterEqual(float(re.search(r"2 replica\(s\): (.*)%", result.stdout)[1]), 95)
