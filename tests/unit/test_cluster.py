import json
import os
from unittest import mock

from absl.testing import parameterized

from collective_strategy.cluster import find_cluster, settings
from collective_strategy.cluster.tf_config import parse_tf_config

TWO = {"worker": ["a:1", "b:2"]}

SLURM = {
    "SLURM_PROCID": "1",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_ID": "0",
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NODELIST": "gpu[08-11,14],big2",
}
TORCHRUN = {"RANK": "2", "WORLD_SIZE": "3", "MASTER_ADDR": "head", "MASTER_PORT": "29500"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "5", "PMIX_NAMESPACE": "p@1"}
MPICH = {"PMI_RANK": "4", "PMI_SIZE": "6", "MPI_LOCALNRANKS": "3"}
GIVEN = {"COLLECTIVE_COORDINATOR": " [::1]:7 "}


def found_in(variables):
    with mock.patch.dict(os.environ, variables, clear=True):
        return find_cluster()


def config(cluster=TWO, **task):
    return json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 1, **task}})


class TFConfigTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("scheme", config({"worker": ["grpc://a:1", "b:2"]}), 1, ["a:1", "b:2"]),
        ("by_index", config({"worker": {"1": "b:2", "0": "a:1"}}), 1, ["a:1", "b:2"]),
        (
            "master",
            config({**TWO, "master": ["m:3"]}, type="master", index=0),
            0,
            ["m:3", "a:1", "b:2"],
        ),
        ("plain", config(), 1, ["a:1", "b:2"]),
        ("quoted_index", config(index=" 1"), 1, ["a:1", "b:2"]),
        (
            "bom_and_spaces",
            "\ufeff " + config({"worker": [" a:1", "b:2 "]}) + "\r\n",
            1,
            ["a:1", "b:2"],
        ),
        ("extra_keys", config(trial=3)[:-1] + ', "environment": "cloud"}', 1, ["a:1", "b:2"]),
        ("ipv6", config({"worker": ["[::1]:1", "[::1]:2"]}), 1, ["[::1]:1", "[::1]:2"]),
        ("chief_first", config({**TWO, "chief": ["c:3"], "ps": []}), 2, ["c:3", "a:1", "b:2"]),
        ("evaluator", config({**TWO, "evaluator": ["e:5"]}, type="evaluator", index=0), 0, []),
    )
    def test_reads(self, text, rank, addresses):
        cluster = parse_tf_config(text)
        self.assertEqual((cluster.rank, cluster.addresses), (rank, addresses))

    @parameterized.named_parameters(
        ("single_quotes", config().replace('"', "'"), "double quotes"),
        ("cut_short", config()[:-1], "not valid JSON"),
        ("list", "[]", "must look like"),
        ("misspelt", config().title(), "must look like"),
        ("no_task", json.dumps({"cluster": TWO}), "no task type"),
        ("no_cluster", config({}), "the cluster has only"),
        ("index_too_large", config(index=2), "index is 2.*0 to 1"),
        ("index_negative", config(index=-1), "index is -1"),
        ("index_boolean", config(index=True), "index is True"),
        ("index_missing", config(index=None), "index is None"),
        ("index_twice", config()[:-2] + ', "index": 0}}', "'index' two different values"),
        ("ps", config({**TWO, "ps": ["p:1"]}), "no parameter servers"),
        ("unknown_job", config({**TWO, "workers": ["c:3"]}), "'workers' is not one of"),
        ("no_port", config({"worker": ["a", "b:2"]}), "address 'a', not host:port"),
        ("large_port", config({"worker": ["a:70000", "b:2"]}), "'a:70000'"),
        ("joined", config({"worker": "a:1,b:2"}), "must be a list"),
        ("repeated", config({"worker": ["a:1", "a:1"]}), "two workers have the address a:1"),
        ("two_chiefs", config({**TWO, "chief": ["c:1", "c:2"]}), "more than one 'chief'"),
    )
    def test_rejects(self, text, message):
        with self.assertRaisesRegex(ValueError, f"TF_CONFIG.*{message}"):
            parse_tf_config(text)

    def test_a_resolver_wins_over_the_environment(self):
        import tensorflow as tf

        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(TWO), task_type="worker", task_id=0
        )
        with mock.patch.dict(os.environ, TF_CONFIG=config()):
            self.assertEqual((find_cluster(resolver).rank, find_cluster().rank), (0, 1))

    def test_a_slurm_resolver(self):
        import tensorflow as tf

        step = {**SLURM, "SLURM_STEP_NODELIST": "n[1-2]", "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}
        with mock.patch.dict(os.environ, step):
            resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(
                gpus_per_node=2, gpus_per_task=1, auto_set_gpu=False
            )
            cluster = find_cluster(resolver)
        self.assertEqual((cluster.rank, cluster.addresses[::2]), (1, ["n1:8888", "n2:8888"]))

    @parameterized.parameters("soon", "0", "-1", "nan", "inf")
    def test_a_bad_timeout_is_named(self, text):
        with (
            mock.patch.dict(os.environ, COLLECTIVE_STARTUP_TIMEOUT=text),
            self.assertRaisesRegex(ValueError, f"COLLECTIVE_STARTUP_TIMEOUT is '{text}'"),
        ):
            settings.startup_timeout()


class LauncherVariablesTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("slurm", SLURM, 1, 4, r"gpu08:\d{5}"),
        ("slurm_one_node", {**SLURM, "SLURM_STEP_NODELIST": "n[3]"}, 1, 4, r"127.0.0.1:\d{5}"),
        ("slurm_racks", {**SLURM, "SLURM_STEP_NODELIST": "r[1-2]n[03,5]"}, 1, 4, "r1n03:.*"),
        ("slurm_with_pmi", {**SLURM, "PMI_RANK": "1", "PMI_SIZE": "4"}, 1, 4, "gpu08:.*"),
        ("slurm_with_a_world_size", {**SLURM, "WORLD_SIZE": "4"}, 1, 4, "gpu08:.*"),
        ("torchrun", TORCHRUN, 2, 3, "head:29500"),
        (
            "torchruns_own_port",
            {**TORCHRUN, "TORCHELASTIC_USE_AGENT_STORE": "True"},
            2,
            3,
            "head:29501",
        ),
        ("torchrun_ipv6", {**TORCHRUN, "MASTER_ADDR": "fd00::1"}, 2, 3, r"\[fd00::1\]:29500"),
        ("torchrun_in_slurm", {**SLURM, **TORCHRUN}, 2, 3, "head:29500"),
        ("open_mpi_local", {**OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE": "5"}, 3, 5, "127.0.0.1:.*"),
        ("open_mpi_given", {**OPEN_MPI, **GIVEN}, 3, 5, r"\[::1\]:7"),
        ("mpich_in_slurm", {**SLURM, **MPICH, "SLURM_JOB_NODELIST": "a,b"}, 4, 6, "a:.*"),
        ("empty_tf_config", {**TORCHRUN, "TF_CONFIG": " {} "}, 2, 3, "head:29500"),
        ("tf_config_first", {**TORCHRUN, "TF_CONFIG": config()}, 1, 2, "a:1"),
    )
    def test_reads(self, variables, rank, size, address):
        cluster = found_in(variables)
        self.assertEqual((cluster.rank, cluster.num_workers), (rank, size))
        self.assertRegex(cluster.addresses[0], f"^{address}$")

    @parameterized.named_parameters(
        ("nothing", {"TF_CONFIG": " ", "RANK": ""}),
        ("one_process", {"RANK": "0", "WORLD_SIZE": "1"}),
        ("interactive_shell", {**SLURM, "SLURM_PROCID": "0", "SLURM_STEP_ID": "4294967290"}),
    )
    def test_a_job_of_one(self, variables):
        self.assertEqual(found_in(variables).num_workers, 1)

    def test_a_batch_script_that_forgot_srun_is_told(self):
        with self.assertLogs("collective_strategy") as logs:
            self.assertEqual(found_in({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}).num_workers, 1)
        self.assertIn("not started by srun", logs.output[0])

    def test_steps_of_one_allocation_are_kept_apart(self):
        first, second = found_in(SLURM), found_in({**SLURM, "SLURM_STEP_ID": "1"})
        self.assertNotEqual(first.addresses, second.addresses)
        self.assertNotEqual(first.job_id, second.job_id)

    @parameterized.named_parameters(
        ("no_size", {"RANK": "0"}, "WORLD_SIZE is not set"),
        ("no_rank", {"WORLD_SIZE": "2"}, "WORLD_SIZE is '2', so a launcher"),
        ("no_port", {**TORCHRUN, "MASTER_PORT": ""}, "MASTER_PORT is not set"),
        ("bad_port", {**TORCHRUN, "MASTER_PORT": "99999"}, "'head:99999', not host:port"),
        ("word", {**TORCHRUN, "RANK": "-1"}, "'-1', which is not a whole number"),
        ("too_large", {**TORCHRUN, "RANK": "3"}, "it is 3, and WORLD_SIZE is only 3"),
        ("open_mpi_hosts", OPEN_MPI, "COLLECTIVE_COORDINATOR.*mpirun -x"),
        ("mpich_hosts", MPICH, "COLLECTIVE_COORDINATOR.*mpiexec -genv"),
        ("node_list", {**SLURM, "SLURM_STEP_NODELIST": "n[1-"}, "not a list of hosts"),
        ("bad_coordinator", {**SLURM, "COLLECTIVE_COORDINATOR": "head"}, "COORDINATOR has the"),
        ("own", {"COLLECTIVE_RANK": "0", "COLLECTIVE_NUM_WORKERS": "2"}, "COORDINATOR is not set"),
        ("unknown_launcher", {"PALS_RANKID": "0"}, "PALS_RANKID.*COLLECTIVE_RANK"),
    )
    def test_rejects(self, variables, message):
        with self.assertRaisesRegex(ValueError, message):
            found_in(variables)
