import json
import os
import socket
from unittest import mock

import yaml
from absl.testing import parameterized

from collective_strategy.cluster import find_cluster, host_gpus, settings
from collective_strategy.cluster.environment import without_job
from collective_strategy.cluster.outer_job import find_outer_job
from collective_strategy.cluster.tf_config import parse_tf_config
from tests.support.processes import ROOT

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
OWN = {"COLLECTIVE_RANK": "0", "COLLECTIVE_NUM_WORKERS": "3", **GIVEN}
SLURM_RANK_0 = {**SLURM, "SLURM_PROCID": "0", "SLURMD_NODENAME": "gpu14"}
ONE_TASK = {**SLURM, "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}
REAL_TORCHRUN = {"TORCHELASTIC_RUN_ID": "none"}
KUBEFLOW = {
    "PET_NNODES": "2",
    "PET_NODE_RANK": "1",
    "PET_NPROC_PER_NODE": "4",
    "PET_MASTER_ADDR": "pod-0",
    "PET_MASTER_PORT": "29400",
}
PYTORCH_JOB = {**KUBEFLOW, **TORCHRUN, "RANK": "1", "WORLD_SIZE": "8"}
SAGEMAKER = {"SM_HOSTS": '["algo-1","algo-2"]', "SM_CURRENT_HOST": "algo-2"}
UNDER_RUN = {settings.STARTED_BY_RUN: "1", "HOROVOD_RANK": "1"}
ALONE = '{"cluster": {"chief": ["a:1"]}, "task": {"type": "chief", "index": 0}}'
HERE = socket.gethostname()


def found_in(variables, find=find_cluster):
    with mock.patch.dict(os.environ, variables, clear=True):
        return find()


def workers(count):
    return {"worker": [f"h{index}:1" for index in range(count)]}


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
        (
            "tf_job_with_a_map",
            config({"worker": {"0": "a:1", "1": "b:2"}, "ps": None}),
            1,
            ["a:1", "b:2"],
        ),
        (
            "keys_of_clouds",
            '{"cluster": {"chief": ["c:3"]}, "job": {"args": []}, "rpc_layer": "grpc", "mine": 1, '
            '"session_master": "", "task": {"type": "chief", "trial": "7", "cloud": "x"}}',
            0,
            ["c:3"],
        ),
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
        ("capitals", config().replace("clu", "Clu").replace("ty", "Ty"), "'Cluster', where 'clu"),
        ("capital_type", ALONE.replace("type", "Type"), "'Type', where 'type'"),
        ("short_index", ALONE.replace("index", "id"), "'id', where 'index'"),
        ("plural", ALONE.replace("task", "tasks"), "'tasks', where 'task'"),
        ("other_word", '{"hosts": {"worker": ["a:1", "b:2"]}, "task": {}}', "'hosts', where"),
        ("both_spellings", ALONE[:-1] + ', "Cluster": {}}', "'Cluster', where"),
        ("only_an_index", '{"task": {"index": 1}}', "lists no other workers"),
        ("deep_lists", "[" * 100_000, "nested too deeply"),
        ("deep_maps", '{"cluster":' * 50_000 + "1" + "}" * 50_000, "nested too deeply"),
        ("first_dynamic", config({"worker": {"0": "a:1"}, "ps": None}, index=0), "DynamicWorker"),
        ("second_dynamic", config({"worker": {"1": "b:2"}, "ps": None}), "DynamicWorker"),
        ("sparse", config().replace("cluster", "sparseCluster"), "DynamicWorker"),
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
    def setUp(self):
        super().setUp()
        # The names here are made up, and must not be looked up.
        self.enter_context(mock.patch("socket.getaddrinfo", side_effect=socket.gaierror))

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
            "head:25000",
        ),
        ("torchrun_ipv6", {**TORCHRUN, "MASTER_ADDR": "fd00::1"}, 2, 3, r"\[fd00::1\]:29500"),
        ("torchrun_in_slurm", {**SLURM, **TORCHRUN}, 2, 3, "head:29500"),
        ("open_mpi_local", {**OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE": "5"}, 3, 5, "127.0.0.1:.*"),
        ("open_mpi_given", {**OPEN_MPI, **GIVEN}, 3, 5, r"\[::1\]:7"),
        ("mpich_in_slurm", {**SLURM, **MPICH, "SLURM_JOB_NODELIST": "a,b"}, 4, 6, "a:.*"),
        ("empty_tf_config", {**TORCHRUN, "TF_CONFIG": " {} "}, 2, 3, "head:29500"),
        ("kubeflow", KUBEFLOW, 1, 2, "pod-0:29400"),
        ("sagemaker", SAGEMAKER, 1, 2, r"algo-1:\d{5}"),
        ("torchrun_in_kubeflow", {**KUBEFLOW, **TORCHRUN}, 2, 3, "head:29500"),
        ("torchrun_in_sagemaker", {**SAGEMAKER, **TORCHRUN}, 2, 3, "head:29500"),
        ("open_mpi_in_sagemaker", {**SAGEMAKER, **OPEN_MPI}, 3, 5, "algo-1:.*"),
        ("torchrun_in_open_mpi", {**OPEN_MPI, **TORCHRUN, **REAL_TORCHRUN}, 2, 3, "head:29500"),
        ("torchruns_defaults_in_slurm", {**SLURM, "PET_NNODES": "2"}, 1, 4, "gpu08:.*"),
        ("slurm_master", {**SLURM, "MASTER_ADDR": "big2"}, 1, 4, "big2:.*"),
        ("slurm_stale_master", {**SLURM, "MASTER_ADDR": "localhost"}, 1, 4, "gpu08:.*"),
        ("slurm_rank_0_elsewhere", SLURM_RANK_0, 0, 4, "gpu14:.*"),
        ("slurm_wrong_master", {**SLURM_RANK_0, "MASTER_ADDR": "gpu08"}, 0, 4, "gpu14:.*"),
        ("slurm_fast_master", {**SLURM_RANK_0, "MASTER_ADDR": "gpu14-ib"}, 0, 4, "gpu14:.*"),
        ("slurm_list_as_master", {**SLURM, "MASTER_ADDR": "gpu[08-11]"}, 1, 4, "gpu08:.*"),
        ("ours_unevenly_in_slurm", {**SLURM, **OWN, "COLLECTIVE_NUM_WORKERS": "7"}, 0, 7, ".*"),
        ("pytorch_job", PYTORCH_JOB, 1, 2, "pod-0:29400"),
        ("tf_config_in_a_pytorch_job", {**PYTORCH_JOB, "TF_CONFIG": config()}, 1, 2, "a:1"),
        (
            "tf_config_on_some_hosts",
            {**SLURM, "TF_CONFIG": config({"worker": ["10.0.0.1:1", f"{HERE}:1"]})},
            1,
            2,
            ".*",
        ),
        ("tf_config_from_slurm", {**SLURM, "TF_CONFIG": config(workers(4))}, 1, 4, "h0:1"),
        ("tf_config_within_tasks", {**SLURM, "TF_CONFIG": config(workers(8), index=3)}, 3, 8, ".*"),
        ("tf_config_in_one_task", {**ONE_TASK, "TF_CONFIG": config()}, 1, 2, "a:1"),
        (
            "tf_config_with_an_evaluator",
            {**SLURM, "TF_CONFIG": config({**workers(3), "evaluator": ["e:1"]}, index=0)},
            0,
            3,
            "h0:1",
        ),
        (
            "tf_config_by_host_name",
            {**KUBEFLOW, "TF_CONFIG": config({"worker": [f"{HERE}:1", "b:1"]}, index=0)},
            0,
            2,
            ".*",
        ),
        ("ray_in_slurm", {**SLURM, "RAY_RAYLET_PID": "9", "TF_CONFIG": config()}, 1, 2, "a:1"),
        ("srun_shell", {**SLURM, "SLURM_PTY_PORT": "9", "TF_CONFIG": config()}, 1, 2, "a:1"),
        ("run_in_slurm", {**SLURM, **UNDER_RUN, "TF_CONFIG": config()}, 1, 2, "a:1"),
        ("run_across_slurm", {**SLURM, **UNDER_RUN, **OWN}, 0, 3, r"\[::1\]:7"),
    )
    def test_reads(self, variables, rank, size, address):
        cluster = found_in(variables)
        self.assertEqual((cluster.rank, cluster.num_workers), (rank, size))
        self.assertRegex(cluster.addresses[0], f"^{address}$")

    @parameterized.named_parameters(
        ("nothing", {"TF_CONFIG": " ", "RANK": ""}),
        ("one_pod", {"PET_NNODES": "1"}),
        ("one_instance", {"SM_HOSTS": '["algo-1"]', "SM_CURRENT_HOST": "algo-1"}),
        ("worker_that_dropped_its_tf_config", UNDER_RUN),
        ("evaluator", {**SLURM, "TF_CONFIG": config(type="evaluator", index=0)}),
        ("child_without_our_variables", {"HOROVOD_RANK": "1", settings.HOROVOD_BY_RUN: "1"}),
        ("on_request", {**SLURM, "COLLECTIVE_RANK": "0", "COLLECTIVE_NUM_WORKERS": "1"}),
        ("one_process", {"RANK": "0", "WORLD_SIZE": "1"}),
        ("interactive_shell", {**SLURM, "SLURM_PROCID": "0", "SLURM_STEP_ID": "4294967290"}),
    )
    def test_a_job_of_one(self, variables):
        self.assertEqual(found_in(variables).num_workers, 1)

    def test_a_batch_script_that_forgot_srun_is_told(self):
        with self.assertLogs("collective_strategy") as logs:
            self.assertEqual(found_in({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}).num_workers, 1)
        self.assertIn("not started by srun", logs.output[0])

    @parameterized.named_parameters(
        ("torchrun", {**TORCHRUN, **REAL_TORCHRUN, "LOCAL_WORLD_SIZE": "3"}, 3),
        ("its_imitation", {**TORCHRUN, "LOCAL_WORLD_SIZE": "3"}, 3),
        ("mpirun", {**OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE": "5"}, 5),
        ("mpirun_of_one", {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"}, 1),
        ("tf_config", {"TF_CONFIG": config({"worker": ["localhost:1", "localhost:2"]})}, 2),
    )
    def test_a_job_of_one_host_in_each_task_is_told(self, inner, size):
        with self.assertLogs("collective_strategy") as logs:
            self.assertEqual(found_in({**SLURM, **inner}).num_workers, size)
        self.assertIn("Slurm started 4 tasks", logs.output[0])

    def test_torchrun_jobs_on_neighbouring_ports_are_kept_apart(self):
        theirs = range(29400, 29600)
        store = {**TORCHRUN, "TORCHELASTIC_USE_AGENT_STORE": "True"}
        ours = {found_in({**store, "MASTER_PORT": str(port)}).addresses[0] for port in theirs}
        self.assertLen(ours - {f"head:{port}" for port in theirs}, len(theirs))

    def test_a_slurm_task_looks_on_the_steps_other_hosts(self):
        hosts = [each.partition(":")[0] for each in found_in(SLURM).other_addresses]
        self.assertEqual(hosts, ["gpu09", "gpu10", "gpu11", "gpu14", "big2"])
        self.assertEmpty(found_in({**SLURM, **GIVEN}).other_addresses)

    def test_a_task_that_is_alone_on_its_node_of_a_heterogeneous_step_keeps_its_gpus(self):
        node = {"SLURM_LOCALID": "0", "SLURM_NODEID": "0", "SLURM_STEP_TASKS_PER_NODE": "2,1"}
        self.assertFalse(found_in({**node, "SLURM_GTIDS": "0"}, host_gpus.may_share_gpus))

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
        ("huge_node_list", {**SLURM, "SLURM_STEP_NODELIST": "n[1-9999999999]"}, "not a list of"),
        ("range_of_pods", {**KUBEFLOW, "PET_NNODES": "1:4"}, "the range '1:4'"),
        ("no_pod_rank", {**KUBEFLOW, "PET_NODE_RANK": ""}, "PET_NODE_RANK is not set"),
        ("no_pod_count", {**KUBEFLOW, "PET_NNODES": ""}, "PET_NODE_RANK is '1', so a launcher"),
        ("no_first_pod", {**KUBEFLOW, "PET_MASTER_ADDR": ""}, "PET_MASTER_ADDR is not set"),
        ("instances", {**SAGEMAKER, "SM_HOSTS": "algo-1,algo-2"}, "not a JSON list"),
        ("deep_instances", {**SAGEMAKER, "SM_HOSTS": "[" * 100_000}, "not a JSON list"),
        ("strange_instance", {**SAGEMAKER, "SM_CURRENT_HOST": "x"}, "'x', which is not one of"),
        ("alone_under_mpirun", {**OPEN_MPI, "TF_CONFIG": ALONE}, "TF_CONFIG and Open MPI disagree"),
        ("alone_in_a_pod", {**KUBEFLOW, "TF_CONFIG": ALONE}, "0 of 1, and by PET_NODE_RANK .* 2"),
        ("alone_under_pals", {"PALS_RANKID": "1", "TF_CONFIG": ALONE}, "PALS_RANKID is '1'"),
        ("other_size", {**TORCHRUN, "TF_CONFIG": config()}, "TF_CONFIG and torchrun disagree"),
        ("other_rank", {**SLURM, "TF_CONFIG": config(workers(4), index=0)}, "and Slurm disagree"),
        ("two_of_ours", {**OWN, **UNDER_RUN, "TF_CONFIG": config()}, "COLLECTIVE_RANK disagree"),
        ("ours_in_slurm", {**SLURM, **OWN}, "COLLECTIVE_RANK and Slurm disagree"),
        ("left_over_rank", {**SLURM, "RANK": "0", "WORLD_SIZE": "1"}, "RANK and Slurm disagree"),
        ("two_launchers", {**TORCHRUN, **OPEN_MPI}, "RANK and Open MPI disagree"),
        ("two_clouds", {**KUBEFLOW, **SAGEMAKER, "PET_NNODES": "3"}, "and SageMaker disagree"),
        ("unknown_launcher", {"PALS_RANKID": "0"}, "PALS_RANKID.*COLLECTIVE_RANK"),
    )
    def test_rejects(self, variables, message):
        with self.assertRaisesRegex(ValueError, message):
            found_in(variables)


class OuterJobTest(parameterized.TestCase):
    def worker_of(self, variables, rank, size):
        """Returns the cluster that a worker finds, which `run` starts under these variables."""
        inherited = {name: value for name, value in variables.items() if name != "TF_CONFIG"}
        place = {"COLLECTIVE_RANK": str(rank), "COLLECTIVE_NUM_WORKERS": str(size)}
        passed_on = found_in(variables, find_outer_job).variables
        return found_in({**inherited, **UNDER_RUN, **place, **passed_on})

    @parameterized.parameters(
        (SLURM, "Slurm", 4, None),
        ({"TF_CONFIG": config()}, "TF_CONFIG", 2, None),
        (KUBEFLOW, "Kubeflow Trainer", 2, 4),
        ({**KUBEFLOW, "PET_NPROC_PER_NODE": "auto"}, "Kubeflow Trainer", 2, None),
        (SAGEMAKER, "SageMaker", 2, None),
    )
    def test_workers_look_for_rank_0_where_the_task_would(self, variables, source, nodes, count):
        job = found_in(variables, find_outer_job)
        self.assertEqual((*job[:3], job.workers_per_node), (source, nodes, 1, count))
        task, worker = found_in(variables), self.worker_of(variables, 3, 3 * nodes)
        self.assertEqual((worker.rank, worker.num_workers), (3, 3 * nodes))
        self.assertEqual(worker.addresses[0], task.addresses[0])
        self.assertEqual(worker.other_addresses, task.other_addresses)
        self.assertEmpty(without_job({**variables, **job.variables, **UNDER_RUN}))

    def test_a_pytorch_job_counts_its_pods(self):
        job = found_in(PYTORCH_JOB, find_outer_job)
        self.assertEqual((job.nodes, job.node_rank, job.workers_per_node), (2, 1, 4))

    def test_jobs_at_one_address_are_told_apart(self):
        configs = config(), config({"worker": ["a:1", "c:2"]})
        self.assertLen({self.worker_of({"TF_CONFIG": each}, 2, 4).name for each in configs}, 2)

    def test_no_job_and_a_job_of_one_task(self):
        with self.assertNoLogs("collective_strategy"):
            self.assertIsNone(found_in({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, find_outer_job))
        self.assertEqual(found_in(ONE_TASK, find_outer_job), ("Slurm", 1, 0, {}, None))

    def test_the_kubernetes_manifest_describes_its_pods(self):
        service, job = yaml.safe_load_all((ROOT / "examples/kubernetes.yaml").read_text())
        name, spec = job["metadata"]["name"], job["spec"]
        pod = spec["template"]["spec"]
        [container] = pod["containers"]
        self.assertEqual(pod["subdomain"], service["metadata"]["name"])
        self.assertEqual(service["spec"]["selector"], {"job-name": name})
        self.assertEqual(spec["parallelism"], spec["completions"])
        self.assertContainsSubsequence(container["command"], ["run", "--nodes", "auto"])
        for index in range(spec["completions"]):
            variables = {each["name"]: each.get("value", "secret") for each in container["env"]}
            for each in container["env"]:
                if "job-completion-index" in str(each.get("valueFrom")):
                    variables[each["name"]] = str(index)
            found = found_in(variables, find_outer_job)
            self.assertEqual((found.nodes, found.node_rank), (spec["completions"], index))
            first_pod = f"{name}-0.{pod['subdomain']}"
            self.assertStartsWith(found.variables["COLLECTIVE_COORDINATOR"], f"{first_pod}:")
