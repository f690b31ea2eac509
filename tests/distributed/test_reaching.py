"""Workers find rank 0, and UCX its way, on networks that are not as plain as they might be."""

import contextlib
import json
import os
import sys
import time

import pytest
from absl.testing import parameterized

from tests.support.hosts import Host, finish, two_hosts
from tests.support.processes import DEADLINE, run

WORKER = """
import contextlib, os, subprocess
from collective_strategy import native
from collective_strategy.cluster import find_cluster
from collective_strategy.cluster.elastic.member import member_of
member = member_of(cluster := find_cluster())
[comm] = (member.found() if member else cluster.rendezvous()).connect(timeout=60)
print(comm.all_reduce(1))
print(subprocess.getoutput("ss -Hltn"))
comm.barrier()
"""
OUTLIVE_RANK_0 = """
member.note_state()
with contextlib.suppress(native.Error):
    comm.barrier()
    comm.rank or os._exit(0)
    comm.barrier()
comm.close()
print("then", member.regroup(True, 60).connect(timeout=60)[0].all_reduce(1))
"""
PYTHON = [sys.executable, "-c"]
TRUE_NAMES = {"a": "10.0.1.1", "b": "10.0.1.2"}
ELSEWHERE = "10.0.1.77"  # No host has it.
EVERYWHERE = ("*", "0.0.0.0")


def tf_config(rank, addresses=("a:2222", "a:2223", "b:2222")):
    task = {"type": "worker", "index": rank}
    return {"TF_CONFIG": json.dumps({"cluster": {"worker": addresses}, "task": task})}


def coordinator(rank):
    """What `run` gives, with ranks 0 and 1 on the first host."""
    place = {"COLLECTIVE_RANK": rank, "COLLECTIVE_NUM_WORKERS": 3, "HOROVOD_LOCAL_RANK": rank % 2}
    return {"COLLECTIVE_COORDINATOR": "a:2222", **{k: str(v) for k, v in place.items()}}


def listeners(text):
    """Returns the hosts in the output of `ss -Hltn`."""
    return [line.split()[3].rpartition(":")[0] for line in text.splitlines() if "LISTEN" in line]


class TwoHostsTestCase(parameterized.TestCase):
    program = WORKER

    def setUp(self):
        self.a, self.b = self.enter_context(two_hosts())
        for host in (self.a, self.b):
            host.set_names(**TRUE_NAMES)

    def start(self, host, variables, elastic=False):
        settings = {"COLLECTIVE_TOKEN": "secret", "COLLECTIVE_STARTUP_TIMEOUT": "60"}
        least = {"COLLECTIVE_MIN_WORKERS": "2"} if elastic else {}
        return host.start(*PYTHON, self.program, env={**settings, **least, **variables})

    def start_three(self, place, elastic=False, **env):
        hosts = enumerate((self.a, self.a, self.b))
        return [self.start(host, {**place(rank), **env}, elastic) for rank, host in hosts]

    def assert_one_job(self, processes):
        results = list(map(finish, processes))
        for code, output, errors in results:
            self.assertEqual((code, output[:2]), (0, f"{len(processes)}\n"), errors[-3000:])
        return results

    def await_listeners(self, host):
        deadline = time.monotonic() + DEADLINE
        while not (found := listeners(host.run("ss", "-Hltn").stdout)):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        return found


class NamesTest(TwoHostsTestCase):
    def test_a_true_name_is_all_that_rank_0_listens_on(self):
        first = self.start(self.a, tf_config(0, ["a:2222", "b:2222"]))
        self.assertEqual(self.await_listeners(self.a), ["10.0.1.1"])
        second = self.start(self.b, tf_config(1, ["a:2222", "b:2222"]))
        self.assertEqual(self.assert_one_job([first, second])[0][2], "")

    def test_a_job_on_one_host_stays_on_loopback(self):
        self.a.set_names(a="127.0.1.1")
        first = self.start(self.a, tf_config(0, ["a:2222", "a:2223"]))
        self.assertEqual(self.await_listeners(self.a), ["127.0.1.1"])
        self.assert_one_job([first, self.start(self.a, tf_config(1, ["a:2222", "a:2223"]))])

    @parameterized.product(place=[tf_config, coordinator], elastic=[False, True])
    def test_a_name_that_means_loopback_to_its_host(self, place, elastic):
        self.a.set_names(**{**TRUE_NAMES, "a": "127.0.1.1"})
        processes = self.start_three(place, elastic, COLLECTIVE_TOKEN="")
        [(_, output, errors), *_] = self.assert_one_job(processes)
        self.assertRegex(errors, "a:2222 means loopback on this host, so .* all interfaces")
        self.assertRegex(errors, "anyone who reaches it can join")
        # Only the doors of an elastic job stay open. The rest are UCX's.
        found = listeners(output)
        self.assertLen([each for each in found if each in EVERYWHERE], 2 if elastic else 0)
        self.assertEqual(set(found) - set(EVERYWHERE), {"10.0.1.1"})

    def test_a_rank_0_that_is_on_the_wrong_host_says_so(self):
        variables = {**tf_config(0), "COLLECTIVE_STARTUP_TIMEOUT": "0.2"}
        errors = finish(self.start(self.b, variables))[2]
        self.assertRegex(errors, "did not connect .* That address is not an address of this host")


@pytest.mark.slow
class MisleadingNamesTest(TwoHostsTestCase):
    @parameterized.parameters(False, True)
    def test_a_service_that_does_not_lead_back(self, elastic):
        self.a.set_names(**{**TRUE_NAMES, "a": ELSEWHERE})
        self.a.ip("neighbour", "add", ELSEWHERE, "lladdr", "02:00:00:00:00:77", "dev", "eth1")
        [(_, output, errors), *_] = self.assert_one_job(self.start_three(coordinator, elastic))
        self.assertIn("a:2222 is not an address of this host", errors)
        self.assertEqual(set(listeners(output)) - set(EVERYWHERE), {"10.0.1.1"})

    @parameterized.product(before=[{}, {"a": ELSEWHERE}], elastic=[False, True])
    def test_a_name_that_comes_right_later(self, before, elastic):
        self.b.set_names(**before)
        processes = self.start_three(coordinator, elastic)
        self.await_listeners(self.a)
        time.sleep(1)
        self.b.set_names(**TRUE_NAMES)
        self.assert_one_job(processes)

    @parameterized.product(place=[tf_config, coordinator])
    def test_a_neighbour_with_a_loopback_name_leads_after_rank_0(self, place):
        self.a.set_names(**{**TRUE_NAMES, "a": "127.0.1.1"})
        self.program = WORKER + OUTLIVE_RANK_0
        _, *survivors = map(finish, self.start_three(place, elastic=True))
        for code, output, errors in survivors:
            self.assertEqual((code, output.splitlines()[-1]), (0, "then 2"), errors[-3000:])

    def test_a_name_that_rank_0s_host_never_learns(self):
        self.a.set_names()
        errors = self.assert_one_job(self.start_three(tf_config))[0][2]
        self.assertIn("a:2222 is a name that this host cannot look up", errors)


class SlurmTest(TwoHostsTestCase):
    @parameterized.parameters(({}, False), ({}, True), ({"MASTER_ADDR": "b"}, False))
    def test_rank_0_on_the_second_host(self, given, elastic):
        step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_NODELIST": "a,b"}
        tasks = (self.b, "b", "0,2"), (self.a, "a", "1"), (self.b, "b", "0,2")
        processes = []
        for rank, (host, name, neighbours) in enumerate(tasks):
            task = {"SLURM_PROCID": str(rank), "SLURMD_NODENAME": name, "SLURM_GTIDS": neighbours}
            processes.append(self.start(host, {**step, **task, **given}, elastic))
        [(_, output, errors), *_] = self.assert_one_job(processes)
        self.assertEqual((set(listeners(output)), errors), ({"10.0.1.2"}, ""))


class UcxTest(TwoHostsTestCase):
    def test_over_a_bridge(self):
        self.a.ip("link", "add", "br0", "type", "bridge")
        self.a.ip("address", "flush", "dev", "eth1")
        self.a.ip("link", "set", "eth1", "master", "br0")
        self.a.ip("address", "add", "10.0.1.1/24", "dev", "br0")
        self.a.ip("link", "set", "br0", "up")
        deadline = time.monotonic() + DEADLINE
        while "state UP" not in self.a.ip("link", "show", "br0"):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)
        self.assert_one_job(self.start_three(tf_config))

    @parameterized.parameters("pigeon", "sm,self")
    def test_a_bad_list_of_transports_is_named(self, transports):
        for _, _, errors in map(finish, self.start_three(tf_config, UCX_TLS=transports)):
            self.assertIn(f"UCX_TLS is '{transports}'", errors.splitlines()[-1])

    def test_a_system_library_that_is_too_old_gives_way(self):
        folder = self.create_tempdir().full_path
        source = "void ucp_get_version(int* a, int* b, int* c) { *a = 1, *b = 12, *c = 1; }"
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/libucp.so.0"]
        run(*compiler, input=source, check=True)
        # UCX still finds the real interfaces, to which these are links.
        port = "/sys/class/infiniband/mlx5_0/ports/1"
        fake = (
            f"cp -a /sys/class/net {folder} && mount -t tmpfs tmpfs /sys/class && "
            f"cp -a {folder}/net /sys/class && mkdir -p {port} && echo 4: ACTIVE > {port}/state"
        )
        self.a.run("sh", "-c", fake, check=True)
        errors = self.assert_one_job(self.start_three(tf_config, LD_LIBRARY_PATH=folder))[0][2]
        self.assertIn("the system's UCX is version 1.12.1, which is too old", errors)


class AdviceTest(parameterized.TestCase):
    MEET = (
        "from collective_strategy.cluster import find_cluster\njob = find_cluster().rendezvous()\n"
    )
    TASK = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}  # noqa: RUF012

    def setUp(self):
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest("it needs two cores")
        self.pinned = ["taskset", "-c", min(os.sched_getaffinity(0))]

    @parameterized.parameters(
        (TASK, "srun -c"),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"}, "mpirun --bind-to none"),
    )
    def test_a_worker_on_one_core_is_told_once(self, variables, remedy):
        errors = run(*self.pinned, *PYTHON, self.MEET * 2, env=variables, check=True).stderr
        self.assertEqual(errors.count(remedy), 1, errors)

    def test_a_worker_that_no_manager_pinned_is_not_told(self):
        self.assertEqual(run(*self.pinned, *PYTHON, self.MEET, check=True).stderr, "")

    def test_under_run_only_the_managers_pinning_counts(self):
        command = [sys.executable, "-m", "collective_strategy", "run", "-n", 2, *PYTHON, self.MEET]
        self.assertNotIn("srun -c", run(*command, env=self.TASK, check=True).stderr)
        self.assertIn("srun -c", run(*self.pinned, *command, env=self.TASK, check=True).stderr)

    @parameterized.product(rank=[0, 1], how=["subprocess", "fork"])
    def test_a_workers_child_gets_a_hint(self, rank, how):
        child = {
            "subprocess": f"subprocess.run([sys.executable, '-c', {self.MEET!r}])",
            "fork": "os.wait() if os.fork() else find_cluster().rendezvous()",
        }[how]
        body = f"""{self.MEET}import os, subprocess, sys
if job.rank == {rank}:
    os.environ["COLLECTIVE_STARTUP_TIMEOUT"] = "0.1"
    {child}
job.exchange(b"")
"""
        host = Host(self.enter_context(contextlib.ExitStack()))
        addresses = ["127.0.0.1:2222", "127.0.0.1:2223"]
        processes = [host.start(*PYTHON, body, env=tf_config(r, addresses)) for r in (0, 1)]
        errors = [finish(each)[2] for each in processes]
        self.assertRegex(errors[rank], "DeadlineError: .* inherited the variables of its parent")
        self.assertEqual(errors[1 - rank], "")
