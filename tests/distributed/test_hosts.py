"""Jobs that span hosts, and that cluster managers start."""

import contextlib
import os
import pathlib
import re
import shutil
import sys
import textwrap
import time

import numpy as np
import pytest
from absl.testing import parameterized

from tests.support import fit_script, layouts
from tests.support.hosts import Host, connect, finish, two_hosts
from tests.support.layouts import combinations
from tests.support.processes import ROOT

LAUNCH = [sys.executable, "-m", "collective_strategy", "run"]
FIT = [sys.executable, "-m", "tests.support.fit_script"]
PREAMBLE = """
import time, numpy as np
from collective_strategy import native
from collective_strategy.cluster import find_cluster
job = find_cluster().rendezvous()
[comm] = job.connect()
"""
UNTIL_A_FAULT = """
comm.barrier()
print("ready", flush=True)
try:
    while True:
        comm.all_reduce(np.ones(SIZE))
except native.PeerError as error:
    print(time.monotonic(), error)
"""


def script(body):
    return [sys.executable, "-c", PREAMBLE + textwrap.dedent(body)]


def start_on(hosts, count, command, coordinator="10.0.0.1:2222", **env):
    options = ["-n", count, "--no-pin", "--nodes", len(hosts), "--coordinator", coordinator]
    env = {"COLLECTIVE_TOKEN": "secret", **env}
    return [
        host.start(*LAUNCH, *options, "--node-rank", index, *command, env=env)
        for index, host in enumerate(hosts)
    ]


class HostsTestCase(parameterized.TestCase):
    def succeed(self, processes):
        results = list(map(finish, processes))
        for code, output, errors in results:
            self.assertEqual(code, 0, output[-2000:] + errors[-4000:])
        return results

    def assert_trained_as_one_device(self, folder, names):
        self.assertCountEqual(os.listdir(folder), [f"{name}.npy" for name in names])
        first, *others = (np.load(f"{folder.full_path}/{name}.npy") for name in names)
        np.testing.assert_allclose(first, layouts.run("1x0", fit_script.train)[0], atol=1e-6)
        for other in others:
            np.testing.assert_array_equal(other, first)


class TwoHostsTest(HostsTestCase):
    def setUp(self):
        self.hosts = self.enter_context(two_hosts())

    @pytest.mark.slow
    def test_fit_on_two_workers_each(self):
        folder = self.create_tempdir()
        self.succeed(start_on(self.hosts, 2, [*FIT, folder.full_path]))
        # They are one machine by name, so its workers count through.
        self.assert_trained_as_one_device(folder, [f"{r}of4-{r}-ucx" for r in range(4)])

    @parameterized.parameters(
        ("comm.all_reduce(x)", 1),
        ("comm.reduce_scatter(x)", 0.5),
        ("comm.broadcast(x, 1)", 1),
        ("comm.all_gather(x)", 3),
    )
    def test_each_byte_crosses_once(self, call, tensors):
        body = f"x = np.ones(2_000_000); {call}; print(comm.transport, job.transport_reason)"
        [(_, output, _), _] = self.succeed(start_on(self.hosts, 3, script(body)))
        self.assertIn("ucx rank 0 and rank 3 do not see the same /dev/shm", output)
        sent, payload = self.hosts[0].bytes_sent("eth0"), tensors * 16e6
        self.assertBetween(sent, payload, payload * 1.01 + self.hosts[0].bytes_resent())
        self.assertLess(self.hosts[0].bytes_sent("lo"), 100_000)

    @parameterized.parameters((1, 10), (1 << 20, 2))
    def test_a_cut_link(self, size, heartbeat):
        setting = {"COLLECTIVE_HEARTBEAT_TIMEOUT": str(heartbeat)} if heartbeat != 10 else {}
        messages = self.cut("eth0", size, heartbeat + 2, **setting)
        for message, other in zip(messages, (1, 0), strict=True):
            self.assertRegex(message, rf"rank {other} has been silent for {heartbeat}(\.\d)? s")

    def test_a_cut_link_that_only_tensors_take(self):
        for message in self.cut(
            "eth1", 1, 4, UCX_NET_DEVICES="eth1", COLLECTIVE_HEARTBEAT_TIMEOUT="2"
        ):
            self.assertRegex(message, r"link from rank \d to rank \d has been silent for \d s")

    def cut(self, device, size, seconds, **env):
        processes = start_on(self.hosts, 1, script(f"SIZE = {size}" + UNTIL_A_FAULT), **env)
        for process in processes:
            self.assertIn("ready", process.stdout.readline())
        self.hosts[1].ip("link", "set", device, "down")
        cut, messages = time.monotonic(), []
        for _, output, _ in self.succeed(processes):
            when, message = output.removeprefix("[rank 1] ").split(" ", 1)
            self.assertLess(float(when) - cut, seconds)
            messages.append(message)
        return messages

    @combinations(family=["ipv4", "ipv6"])
    def test_it_listens_only_on_the_jobs_address_and_warns_without_a_token(self, family):
        if family == "ipv6":
            connect(*self.hosts, "eth2", "fd00::")
        address = {"ipv4": "10.0.1.1", "ipv6": "[fd00::1]"}[family]
        body = "import os; print(comm.all_reduce(1)); os.system('ss -Hltn'); comm.barrier()"
        results = self.succeed(
            start_on(self.hosts, 1, script(body), f"{address}:2222", COLLECTIVE_TOKEN="")
        )
        total, *sockets = results[0][1].splitlines()
        self.assertEqual(total, "2")
        self.assertEqual({line.split()[3].rpartition(":")[0] for line in sockets}, {address})
        self.assertIn(f"listens on {address}:2222 with no token", results[0][2])


class OneHostTest(HostsTestCase):
    """It has only loopback: cluster managers listen everywhere, and Ray looks for clouds."""

    def host(self, **options):
        return Host(self.enter_context(contextlib.ExitStack()), **options)

    @parameterized.named_parameters(
        ("small", "size=64k", "shm", "/dev/shm has no room for .* System V"),
        ("read_only", "ro", "ucx", "rank 1 cannot use /dev/shm"),
    )
    def test_a_useless_dev_shm_gives_a_working_job(self, options, transport, warning):
        body = "print(comm.rank, comm.transport, comm.all_reduce(np.ones(1 << 20)).min())"
        before = pathlib.Path("/proc/sysvipc/shm").read_text()
        process = self.host(shm=options).start(*LAUNCH, "-n", 2, *script(body))
        [(_, output, errors)] = self.succeed([process])
        self.assertEqual(output.count(f"{transport} 2.0"), 2)
        self.assertRegex(errors, warning)
        self.assertEqual(pathlib.Path("/proc/sysvipc/shm").read_text(), before)

    @pytest.mark.slow
    def test_ray_train(self):
        folder = self.create_tempdir()
        driver = """
import ray, ray.train, sys
from ray.train.tensorflow import TensorflowTrainer
def train(config):
    from tests.support import fit_script
    fit_script.main(config["folder"])
ray.init(num_cpus=3, include_dashboard=False, object_store_memory=80 << 20, _temp_dir="/dev/shm/r")
TensorflowTrainer(
    train,
    train_loop_config={"folder": sys.argv[1]},
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(storage_path="/dev/shm/results"),
).fit()
"""
        env = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Makes it use loopback.
            "PYTHONPATH": str(ROOT),
        }
        alone = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        command = [*alone, sys.executable, "-c", driver, folder.full_path]
        self.succeed([self.host(shm="size=1g").start(*command, env=env)])
        self.assert_trained_as_one_device(folder, ["0of2-0-shm", "1of2-1-shm"])

    @pytest.mark.slow
    def test_fit_under_open_mpi(self):
        folder = self.create_tempdir()
        mpirun = shutil.which("mpirun", path=pathlib.Path(sys.executable).parent)
        options = ["--allow-run-as-root", "--oversubscribe", "--host", "localhost:2", "-n", 2]
        self.succeed([self.host().start(mpirun, *options, *FIT, folder.full_path)])
        self.assert_trained_as_one_device(folder, ["0of2-0-shm", "1of2-1-shm"])

    def test_a_job_under_mpich(self):
        mpiexec = pathlib.Path(sys.prefix, "mpich/bin/mpiexec.hydra")
        body = "print(f'{comm.rank} of {comm.all_reduce(1)}.')"
        process = self.host().start(mpiexec, "-localhost", "127.0.0.1", "-n", 3, *script(body))
        [(_, output, _)] = self.succeed([process])
        self.assertCountEqual(re.findall(r"(\d) of 3", output), "012")
