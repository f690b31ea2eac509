"""The workers of an elastic job agree on who is in it, under `run` or without. No TensorFlow."""

import contextlib
import functools
import itertools
import os
import signal
import socket
import subprocess
import sys

import pytest
from absl.testing import parameterized

from collective_strategy.cluster import loopback
from collective_strategy.cluster.elastic import quorum
from collective_strategy.cluster.elastic.door import Door, Silence, knock
from collective_strategy.cluster.elastic.records import Peer, Roster
from tests.support import hosts
from tests.support.processes import DEADLINE, ENVIRONMENT, run

LAUNCH = [sys.executable, "-m", "collective_strategy", "run"]
QUICK = {"COLLECTIVE_HEARTBEAT_TIMEOUT": "1"}
WORKER = """
import os, signal, sys, time
from collective_strategy import native
from collective_strategy.cluster import find_cluster
from collective_strategy.cluster.elastic.member import member_of
worker = int(os.environ.get("COLLECTIVE_ELASTIC_WORKER", -1))
{before}
member = member_of(find_cluster())
def regroup(job=None, silent=None):
    while True:
        while not job and member.is_newcomer:
            job = member.enter(member.await_offer(member.ask_job))
        try:
            [comm] = (job or member.regroup(True, 60, silent)).connect()
            member.note_state()
            return comm
        except native.PeerError:
            job = silent = None
            member.is_newcomer and member.withdraw()
def train_until(is_done):
    global comm
    while True:
        try:
            votes = comm.all_reduce([int(not is_done()), int(member.has_newcomers)])
            if not votes[0]:
                return
            time.sleep(0.01)
            silent = None
            if not votes[1]:
                continue
        except native.Error as error:
            silent = error.worker if error.cause == "silent" else None
        comm.close()
        comm = regroup(silent=silent)
comm = regroup(member.found())
"""


def program(body, before=""):
    return [sys.executable, "-c", WORKER.format(before=before) + body]


def read_until(process, text):
    """`process` has a deadline of its own."""
    for line in process.stdout:
        if text in line:
            return
    raise AssertionError(f"No {text!r} came: {hosts.finish(process)}")


class QuorumTest(parameterized.TestCase):
    @parameterized.parameters(range(1, 7))
    def test_exactly_one_side_of_any_cut_goes_on(self, size):
        roster = Roster(1, tuple(Peer(str(slot), slot, "") for slot in range(size)), "", "")
        for fates in itertools.product(("left", "right", "dead"), repeat=size):
            left, right = (
                [peer for peer, fate in zip(roster.peers, fates, strict=True) if fate == side]
                for side in ("left", "right")
            )
            winners = [
                quorum.has_quorum(roster, a, b) for a, b in ((left, right), (right, left)) if a
            ]
            self.assertEqual(sum(winners), bool(left or right), fates)


class DoorTest(parameterized.TestCase):
    def test_only_those_with_the_secret_are_answered(self):
        heard = []
        with Door("127.0.0.1", 0, b"secret", lambda text: heard.append(text) or text * 2) as door:
            door.open()
            address = f"127.0.0.1:{door.server_address[1]}"
            with socket.create_connection(door.server_address) as stray:
                stray.sendall(b"\xff" * 64)
            self.assertIs(knock(address, b"other", b"a", DEADLINE), Silence.FOREIGN)
            self.assertEqual(knock(address, b"secret", b"b", DEADLINE), b"bb")
            door.shutdown()
            self.assertIs(knock(address, b"secret", b"c", 0.1), Silence.FROZEN)
        self.assertIs(knock(address, b"secret", b"d", DEADLINE), Silence.DEAD)
        self.assertEqual(heard, [b"b"])


class LauncherTest(parameterized.TestCase):
    def test_a_job_grows_to_its_largest_size(self):
        body = "train_until(lambda: comm.size == 4); print('size', comm.size)"
        result = run(*LAUNCH, "-n", 2, "--max-np", 4, *program(body))
        self.assertEqual((result.returncode, result.stdout.count("size 4")), (0, 4), result.stderr)

    @parameterized.parameters("SIGKILL", "SIGSTOP")
    def test_two_lost_workers_are_replaced(self, name):
        body = f"""
if worker < 2:
    time.sleep(0.2)
    os.kill(os.getpid(), signal.{name})
train_until(lambda: comm.size == 3 and member.contacts.status.roster.number > 1)
print("worker", worker, "has rank", comm.rank)
"""
        result = run(*LAUNCH, "-n", 3, "--min-np", 1, *program(body), env=QUICK)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("worker 2 has rank 0", result.stdout)
        self.assertEqual(result.stdout.count("has rank"), 3)

    def test_a_job_starts_without_a_founder_that_cannot_be_replaced(self):
        worker = program("print('size', comm.size)", before="worker or sys.exit(3)")
        result = run(*LAUNCH, "-n", 3, "--min-np", 2, "--max-restarts", 0, *worker)
        self.assertEqual((result.returncode, result.stdout.count("size 2")), (0, 2), result.stderr)

    @parameterized.named_parameters(
        ("everyone_fails", "sys.exit(3)", "no worker with its state is left"),
        ("replacements_fail", "worker and sys.exit(3); train_until(bool)", "fewer than --min-np 2"),
    )
    def test_a_job_that_cannot_go_on_ends(self, body, message):
        worker = program(body, before="worker < 2 or sys.exit(3)")
        result = run(*LAUNCH, "--min-np", 2, "--max-restarts", 1, *worker)
        self.assertEqual(result.returncode, 3)
        self.assertIn(f"the job has failed: {message}", result.stderr)

    def test_a_script_that_cannot_start_is_not_tried_again_and_again(self):
        result = run(*LAUNCH, "--min-np", 2, sys.executable, "-c", "raise SystemExit(3)")
        self.assertEqual(result.returncode, 3)
        self.assertIn("its workers fail before they have met", result.stderr)
        self.assertLessEqual(result.stderr.count("exited with code 3"), 3)

    def test_a_failure_after_the_last_regrouping_is_the_jobs(self):
        body = "comm.barrier(); time.sleep(0.3 * comm.rank); sys.exit(5 * comm.rank)"
        self.assertEqual(run(*LAUNCH, "--min-np", 2, *program(body)).returncode, 5)

    @parameterized.parameters(
        (["-n", 1, "--min-np", 2], "-n 1 must lie between"),
        (
            [
                "-n",
                2,
                "--max-np",
                3,
                "--nodes",
                2,
                "--node-rank",
                0,
                "--coordinator",
                "127.0.0.1:1",
            ],
            "on 2 hosts",
        ),
        ([], "say how many workers"),
    )
    def test_bad_usage(self, words, message):
        self.assertIn(message, run(*LAUNCH, *words, "true").stderr)


class ManagerTest(parameterized.TestCase):
    @parameterized.parameters(
        ("two", "COLLECTIVE_MIN_WORKERS is 'two'"),
        ("3", "COLLECTIVE_MIN_WORKERS is 3, but the job has 2 workers"),
        ("1", "rank 1 did not start one with it"),
    )
    def test_a_job_that_cannot_start_says_why(self, least, message):
        with contextlib.ExitStack() as stack:
            config = loopback.tf_config([loopback.reserve_address(stack) for _ in range(2)], 0)
            settings = {"COLLECTIVE_MIN_WORKERS": least, "COLLECTIVE_STARTUP_TIMEOUT": "0.3"}
            self.assertIn(message, run(*program(""), env={"TF_CONFIG": config, **settings}).stderr)

    def test_a_worker_with_another_size_is_told_at_once(self):
        with contextlib.ExitStack() as stack:
            job = {"COLLECTIVE_COORDINATOR": loopback.reserve_address(stack)}
            self.start(stack, "", {**job, "COLLECTIVE_NUM_WORKERS": "2"}, 0)
            other = self.start(stack, "", {**job, "COLLECTIVE_NUM_WORKERS": "4"}, 1)
            self.assertIn(
                "another number or list of workers", other.communicate(timeout=DEADLINE)[0]
            )

    @parameterized.parameters([[0]], [[1]], [[0, 1]])
    def test_frozen_workers_that_wake_after_the_job_do_not_go_on(self, frozen):
        body = f"""
if comm.rank in {frozen}:
    time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGSTOP)
train_until(lambda: comm.size < {len(frozen) + 1})
"""
        with contextlib.ExitStack() as stack:
            job = {"COLLECTIVE_COORDINATOR": loopback.reserve_address(stack), **QUICK}
            job["COLLECTIVE_NUM_WORKERS"] = str(len(frozen) + 1)
            workers = [self.start(stack, body, job, rank) for rank in range(len(frozen) + 1)]
            [survivor] = [each for rank, each in enumerate(workers) if rank not in frozen]
            self.assertEqual(survivor.wait(DEADLINE), 0)
            for rank in frozen:
                workers[rank].send_signal(signal.SIGCONT)
            for rank in frozen:
                output, _ = workers[rank].communicate(timeout=DEADLINE)
                self.assertIn("has gone on without this worker", output)

    def start(self, stack, body, job, rank):
        env = {**ENVIRONMENT, "COLLECTIVE_MIN_WORKERS": "1", **job, "COLLECTIVE_RANK": str(rank)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = stack.enter_context(subprocess.Popen(program(body), env=env, text=True, **pipes))
        stack.callback(process.kill)
        return process

    def test_a_restarted_coordinator_is_found_by_the_job(self):
        body = f"""
signal.alarm({int(DEADLINE)})
print("started", flush=True)
train_until(lambda: comm.size == 3 and member.contacts.status.roster.number > 1)
print(comm.rank)
"""
        with contextlib.ExitStack() as stack:
            job = {"COLLECTIVE_COORDINATOR": loopback.reserve_address(stack)}
            job |= {"COLLECTIVE_NUM_WORKERS": "3", "COLLECTIVE_MIN_WORKERS": "2"}
            start = functools.partial(self.start, stack, body, job)
            first, *others = map(start, range(3))
            self.assertEqual(
                [each.stdout.readline() for each in (first, *others)], ["started\n"] * 3
            )
            first.kill()
            first.wait(DEADLINE)
            outputs = [each.communicate(timeout=DEADLINE)[0] for each in (*others, start(0))]
        self.assertEqual([each.split()[-1] for each in outputs], ["0", "1", "2"])


class NewcomerTest(parameterized.TestCase):
    def test_one_that_cannot_be_called_does_not_stop_training(self):
        """Its door is shut, as by a firewall, so it can only call the others."""
        body = """
train_until(lambda: member.contacts.status.roster.number > 1 and not member.has_newcomers)
print("rosters", member.contacts.status.roster.number, "size", comm.size)
"""
        shut = "Door.open = lambda self: self.server_close() if worker else opening(self)"
        before = f"from {Door.__module__} import Door; opening = Door.open; {shut}"
        result = run(*LAUNCH, "-n", 1, "--max-np", 2, *program(body, before))
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("rosters 5 size 1", result.stdout)
        self.assertIn("has failed to join the job 4 times", result.stderr)


class HostsTest(parameterized.TestCase):
    BODY = f"""
signal.alarm({int(DEADLINE)})
sizes = []
def is_done():
    if comm.size not in sizes[-1:]:
        sizes.append(comm.size)
        print("size", comm.size, flush=True)
    return os.path.exists(sys.argv[1])
train_until(is_done)
"""

    def setUp(self):
        self.hosts = self.enter_context(hosts.two_hosts())
        self.done = os.path.join(self.create_tempdir(), "done")

    def start(self, node, *options):
        place = ["--nodes", 2, "--node-rank", node, "--coordinator", "10.0.0.1:29500"]
        sizes = ["-n", 2, "--min-np", 1, "--max-restarts", 1, *options]
        command = [*LAUNCH, *sizes, *place, *program(self.BODY), self.done]
        return self.hosts[node].start(*command, env={**QUICK, "COLLECTIVE_TOKEN": "ours"})

    def finish(self, *launchers):
        open(self.done, "w").close()
        for each in launchers:
            code, _, errors = hosts.finish(each)
            self.assertEqual(code, 0, errors)

    @parameterized.parameters(1, 4)
    def test_the_coordinators_host_is_lost_and_comes_back(self, least):
        first, second = (self.start(node, "--min-np", least) for node in range(2))
        read_until(second, "size 4")
        first.send_signal(signal.SIGKILL)
        first.wait(DEADLINE)
        if least == 1:
            read_until(second, "size 2")
        first = self.start(0, "--min-np", least)
        read_until(first, "size 4")
        self.finish(first, second)

    @pytest.mark.slow
    def test_of_two_equal_sides_that_of_rank_0_goes_on(self):
        first, second = self.start(0), self.start(1, "--max-restarts", 0)
        read_until(second, "size 4")
        self.hosts[1].ip("link", "set", "eth0", "down")
        read_until(first, "size 2")
        code, output, errors = hosts.finish(second)
        self.assertEqual(code, 1)
        self.assertNotIn("size 2", output)
        self.assertIn("cannot reach rank 0 at 10.0.0.1:29500", errors)
        self.finish(first)
