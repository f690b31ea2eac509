"""`run -H`, through a real sshd on a host that is a network namespace."""

import ast
import concurrent.futures
import contextlib
import os
import pathlib
import re
import shutil
import signal
import sys
import tempfile
import textwrap
import time
import unittest

import numpy as np
import pytest
from absl.testing import parameterized

from tests.distributed.test_run_command import COMMAND, PREAMBLE
from tests.support import hosts
from tests.support.processes import is_running, run

SSHD = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")
HERE, THERE = "10.0.0.1", "10.0.0.2"


class AgentTest(parameterized.TestCase):
    @parameterized.named_parameters(("nothing", b""), ("half_an_order", b"\0\0\1\0half"))
    def test_it_ends_if_its_link_falls_silent_before_its_order(self, arrived):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        os.write(writer, arrived)
        code = "from collective_strategy.cli.agent import main; main()"
        settings = {"COLLECTIVE_STARTUP_TIMEOUT": "1"}
        result = run(sys.executable, "-c", code, stdin=reader, env=settings, errors="replace")
        self.assertEqual((result.returncode, result.stderr), (1, ""))


class OverSsh(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        if not SSHD:
            raise unittest.SkipTest("it needs sshd")
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        cls.here, cls.there = stack.enter_context(hosts.two_hosts())
        cls.keys = keys = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in ("host", "user"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name, check=True)
        # ssh finds the real user's files whatever $HOME is, so this one is told to use others.
        (keys / "config").write_text(
            f"UserKnownHostsFile {keys}/known_hosts\nHost alias\n  HostName {THERE}\n"
        )
        (keys / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {keys}/config "$@"')
        (keys / "ssh").chmod(0o700)
        cls.path = {"PATH": f"{keys}:{os.environ['PATH']}"}
        cls.there.run("sh", "-c", "mount -t tmpfs tmpfs /run && mkdir /run/sshd", check=True)
        settings = {
            "ListenAddress": f"{THERE}:2222",
            "HostKey": keys / "host",
            "AuthorizedKeysFile": keys / "user.pub",
            "StrictModes": "no",
            "PidFile": "none",
            "SetEnv": f"HOME={keys}",
            "ForceCommand": 'echo Welcome; printf unfinished; eval "$SSH_ORIGINAL_COMMAND"',
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        cls.there.start(SSHD, "-D", "-e", "-f", "/dev/null", *options)
        while ":2222" not in cls.there.run("ss", "-ltn").stdout:  # Until the test's deadline.
            time.sleep(0.02)

    def start(self, flags, body, *arguments, env=None, preamble=PREAMBLE):
        script = self.create_tempfile("a script;.py", preamble + textwrap.dedent(body)).full_path
        login = ["-p", 2222, "-i", self.keys / "user"]
        env = {**self.path, **(env or {})}
        return self.here.start(*COMMAND, *login, *flags, script, *arguments, env=env)

    def await_end(self, pids):
        while any(map(is_running, pids)):  # Until the test's deadline.
            time.sleep(0.05)


@pytest.mark.slow
class SshTest(OverSsh):
    @parameterized.parameters(f"localhost:2,{THERE}:1", f"alias:2,{HERE}:4", f"root@{THERE}:3")
    def test_one_job_with_its_arguments_as_text_and_its_token_hidden(self, listed):
        body = """
            import glob, pathlib
            token = os.environb[b"COLLECTIVE_TOKEN"]
            def shows_token(path):
                try:
                    return token in pathlib.Path(path).read_bytes()
                except OSError:
                    return False
            print(comm.all_reduce(1), sys.argv[1:], os.environ["ODD"], os.getcwd())
            print(any(map(shows_token, glob.glob("/proc/*/cmdline"))), len(token))
            places = [os.environ[f"HOROVOD_{name}"] for name in ("LOCAL_RANK", "CROSS_SIZE")]
            print(*map(bytes.decode, comm.exchange("/".join(places).encode())))
        """
        arguments = ["$(echo hi)", "a 'b", '"', "", "--", "*"]
        process = self.start(["-np", 3, "-H", listed], body, *arguments, env={"ODD": "`x`;'"})
        code, output, errors = hosts.finish(process)
        self.assertEqual(code, 0, errors)
        places = "0/2 1/1 0/2" if "," in listed else "0/1 1/1 2/1"
        self.assertEqual(output, f"3 {arguments} `x`;' {hosts.ROOT}\nFalse 64\n{places}\n")

    def test_a_failure_there_is_named_and_all_hosts_restart(self):
        hostfile = self.create_tempfile(content=f"\ufeff{HERE} slots=1\r\n{THERE} slots=1\r\n")
        logs = pathlib.Path(self.create_tempdir().full_path)
        flags = ["--hostfile", hostfile.full_path, "--max-restarts", 1, "--log-dir", logs]
        body = """
            print(os.environ["COLLECTIVE_RESTARTS"])
            sys.exit(7) if comm.rank else comm.barrier()
        """
        code, output, errors = hosts.finish(self.start(flags, body))
        self.assertEqual((code, output, (logs / "rank-1.log").read_text()), (7, "0\n1\n", "0\n1\n"))
        self.assertEqual(errors.count("collective-strategy: rank 1 exited with code 7"), 2)

    @parameterized.parameters("interrupted", "killed", "ssh is killed", "its agent is stopped")
    def test_no_worker_outlives_the_command(self, how):
        body = """
            pids = comm.all_gather([os.getpid(), os.getppid()])
            print(*pids)
            time.sleep(600)
        """
        process = self.start(["-H", f"{HERE},{THERE}"], body)
        pids = list(map(int, process.stdout.readline().split()))
        if how == "ssh is killed":
            children = pathlib.Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            [ssh] = set(map(int, children.split())) - set(pids)
            os.kill(ssh, signal.SIGKILL)
        elif how == "its agent is stopped":
            os.kill(pids[3], signal.SIGTERM)
        else:
            process.send_signal(signal.SIGINT if how == "interrupted" else signal.SIGKILL)
        code, _, errors = hosts.finish(process)
        self.assertLen(pids, 4)
        self.await_end(pids)
        expected = {"interrupted": 130, "killed": -9, "ssh is killed": 255}.get(how, 143)
        self.assertEqual(code, expected, errors)
        self.assertEqual(f"host {THERE} " in errors, code in (255, 143))

    @parameterized.named_parameters(
        ("no_sshd", ["-p", 2223], f"(?s)refused.*cannot start workers on {THERE}"),
        ("wrong_key", ["-H", f"{HERE},nobody@{THERE}"], "(?s)denied.*without a password"),
        ("no_such_program", ["./nowhere"], "no script or program named './nowhere'"),
    )
    def test_a_host_that_cannot_start_is_named(self, flags, message):
        process = self.start(["-H", f"{HERE},{THERE}", *flags], "print('ran')")
        code, output, errors = hosts.finish(process)
        self.assertEqual((code in (2, 127), output), (True, ""))
        self.assertRegex(errors, message)

    def test_behind_a_cut_link_workers_are_killed_and_a_restart_waits_for_the_host(self):
        body = """
            if os.environ["COLLECTIVE_RESTARTS"] == "0":
                print(*comm.all_gather([os.getpid()]))
                while comm.rank:
                    print("x" * 1000)  # Until every pipe is full.
                comm.barrier()
        """
        flags = ["-H", f"{HERE},{THERE}", "--max-restarts", 1]
        process = self.start(flags, body, env={"COLLECTIVE_HEARTBEAT_TIMEOUT": "1"})
        pids = next(line for line in process.stdout if line[0] != "[").split()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            ending = pool.submit(hosts.finish, process)
            try:
                self.there.ip("link", "set", "eth0", "down")
                self.await_end(pids[1:])
                while b"restart 1" not in os.pread(process.errors.fileno(), 1 << 16, 0):
                    time.sleep(0.1)
            finally:
                self.there.ip("link", "set", "eth0", "up")
        self.assertEqual(ending.result()[0], 0, ending.result()[2])

    def test_an_elastic_job_ends_at_once_if_one_hosts_workers_cannot_start(self):
        body = (
            "import os, sys, time; sys.exit(3) if 'SSH_CLIENT' in os.environ else time.sleep(600)"
        )
        process = self.start(["-H", f"{HERE},{THERE}", "--min-np", 1], body, preamble="")
        code, _, errors = hosts.finish(process)
        self.assertEqual(code, 3)
        self.assertIn(f"host {THERE} cannot start", errors)

    def test_a_breakpoint_there_prompts_here(self):
        script = self.create_tempfile(content=f"{PREAMBLE}comm.rank and breakpoint()\nprint(1)\n")
        flags = ["-p", 2222, "-i", self.keys / "user", "-H", f"{HERE},{THERE}"]
        typed = "p comm.rank + 41\nc\n"
        result = self.here.run(*COMMAND, *flags, script.full_path, input=typed, env=self.path)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("(rank 1) (Pdb) 42", result.stdout)


FIT = """
import os, signal, sys
import keras, numpy as np
from collective_strategy import CollectiveStrategy

strategy = CollectiveStrategy()
keras.utils.set_random_seed(0)
with strategy.scope():
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
    model.compile("adam", "mse")
dies = "--dies" in sys.argv and strategy.rank == 0
kill = lambda epoch, logs: dies and epoch == 1 and os.kill(os.getpid(), signal.SIGKILL)
x = np.random.default_rng(0).normal(size=(37, 4))
callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=kill)]
model.fit(x, x[:, :1], batch_size=8, epochs=3, shuffle=False, verbose=0, callbacks=callbacks)
print("weights", model.get_weights()[0].ravel().tolist(), "of", strategy.num_replicas_in_sync)
"""


@pytest.mark.slow
class FitTest(OverSsh):
    def test_fit_gives_one_devices_weights_even_if_the_first_host_drops_out(self):
        elastic = ["--min-np", 1, "--max-restarts", 0]
        runs = [
            ([], [], 2),
            (elastic, ["--dies"], 1),
        ]
        alone = run(sys.executable, "-c", FIT).stdout
        expected = ast.literal_eval(re.search("weights (.*) of 1", alone)[1])
        for flags, arguments, replicas in runs:
            flags = ["-H", f"localhost,{THERE}", *flags]
            code, output, errors = hosts.finish(self.start(flags, FIT, *arguments, preamble=""))
            self.assertEqual(code, 0, errors)
            [weights] = re.findall(f"weights (.*) of {replicas}", output)
            np.testing.assert_allclose(ast.literal_eval(weights), expected, atol=1e-6)
