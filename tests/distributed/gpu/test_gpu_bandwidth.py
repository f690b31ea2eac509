"""The bandwidth half of `make gpu-test`, on simulated GPUs, whose times mean nothing."""

import importlib
import json
import sys
from unittest import mock

import pytest
from absl.testing import parameterized

from tests.support import gpus
from tests.support.building import build
from tests.support.processes import ROOT, run

SIZES = [4096, 1 << 20]


def run_driver(count, *sizes, **settings):
    program = build("", "gpu_all_reduce").parent / "gpu_all_reduce"
    env = gpus.environment(count, simulated=True, **settings)
    # -S hides the installed packages: it must need no TensorFlow, and PyTorch cannot run here.
    script = ROOT / "benchmarks/gpu_bandwidth.py"
    return run(sys.executable, "-S", script, program, "--sizes", *sizes, env=env)


def import_driver():
    with mock.patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]):
        return importlib.import_module("gpu_bandwidth")


def output_of_rank(seconds, least=3, most=3):
    result = {"bytes": 8, "least": least, "most": most, "seconds": seconds}
    return f"NCCL INFO a line of its own\nRESULT {json.dumps(result)}\n"


@pytest.mark.slow
@pytest.mark.timeout(3600)
class DriverTest(parameterized.TestCase):
    @parameterized.parameters((2, 1), (3, 4 / 3))
    def test_bus_bandwidth_is_as_nccl_tests_defines_it(self, count, factor):
        result = run_driver(count, *SIZES)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        title, _, *rows, note = result.stdout.splitlines()
        self.assertIn(f"on {count} GPUs, one process each. The sums were right.", title)
        self.assertIn("has no PyTorch", note)
        for size, row in zip(SIZES, rows, strict=True):
            printed_size, microseconds, bandwidth = map(float, row.split())
            self.assertEqual(printed_size, size)
            self.assertEqual(bandwidth, pytest.approx(size / microseconds / 1000 * factor, 0.01))

    def test_one_gpu_is_too_few(self):
        result = run_driver(1, *SIZES)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("needs two GPUs", result.stdout)

    def test_a_rank_that_fails_leaves_no_table(self):
        result = run_driver(2, 4096, FAULT="corrupt")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("failed with status 1", result.stderr)


class ArithmeticTest(parameterized.TestCase):
    @parameterized.parameters((2, 3), (3, 4), (float("nan"), float("nan")))
    def test_a_wrong_sum_on_any_rank_is_an_error(self, least, most):
        outputs = [output_of_rank([1] * 9), output_of_rank([1] * 9, least, most)]
        with self.assertRaisesRegex(SystemExit, "Rank 1's sums of 8 bytes"):
            import_driver().read_times(outputs)

    def test_the_time_is_the_slowest_ranks_median_after_warming_up(self):
        outputs = [output_of_rank([99] * 5 + times) for times in ([2, 3, 50], [1, 2, 2])]
        self.assertEqual(import_driver().read_times(outputs), {8: 3})

    def test_the_ratio_is_our_bandwidth_over_pytorchs(self):
        _, row = import_driver().table(4, {10**9: 0.01}, {10**9: 0.02}).splitlines()
        self.assertEqual(row.split(), ["1000000000", "10000.0", "150", "20000.0", "75", "2.00x"])
