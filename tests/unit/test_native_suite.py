"""Builds the C++ tests, and runs them under the sanitizers."""

import concurrent.futures
import functools
import platform
import re

import libucx
import pytest
from absl.testing import parameterized

from tests import simulator
from tests.support.building import build
from tests.support.processes import run

SHARDS = 3  # Many tests mostly sleep.
SANITIZERS = {
    "test_passes_under_thread_sanitizer": "thread",
    "test_passes_under_address_sanitizer": "address,undefined",
}
# When glibc's cache of thread stacks overflows, one thread frees the thread-local variables of
# another that has ended. ThreadSanitizer cannot see the lock which orders the two, and calls it a
# race. A cache of this size never overflows.
ENDLESS_STACK_CACHE = f"glibc.pthread.stack_cache_size={1 << 40}"
_builder = concurrent.futures.ThreadPoolExecutor(1)


@functools.cache
def start_building(sanitizer):
    """At the lowest priority, in the time that other tests spend waiting."""
    return _builder.submit(build, sanitizer, "all", ("nice", "-n", 19))


def run_native(sanitizer, pattern="*", shard=0, shards=1, **settings):
    # Older sanitizer runtimes cannot start under the address randomisation of newer kernels.
    fixed = ["setarch", platform.machine(), "-R"]
    prefix = fixed if run(*fixed, "true").returncode == 0 else []
    folder = start_building(sanitizer).result()
    env = simulator.environment(folder / "simulator", GPUS=4, **settings)
    env["CUDA_VISIBLE_DEVICES"] = "0,1,2,3"
    env["COLLECTIVE_UCX_LIBRARY"] = f"{libucx.__path__[0]}/lib/libucp.so.0"
    if sanitizer == "thread":
        env["GLIBC_TUNABLES"] = ENDLESS_STACK_CACHE
    env.update(GTEST_FILTER=pattern, GTEST_SHARD_INDEX=str(shard), GTEST_TOTAL_SHARDS=str(shards))
    return run(*prefix, folder / "native/native_tests", env=env, timeout=600)


@pytest.mark.slow
@pytest.mark.timeout(900)
class NativeSuiteTest(parameterized.TestCase):
    def test_passes_under_thread_sanitizer(self):
        self.assert_passes()

    def test_passes_under_address_sanitizer(self):
        self.assert_passes()

    def assert_passes(self):
        sanitizer = SANITIZERS[self._testMethodName]
        start_building(sanitizer).result()
        with concurrent.futures.ThreadPoolExecutor(SHARDS) as pool:
            results = pool.map(lambda i: run_native(sanitizer, "*", i, SHARDS), range(SHARDS))
        for result in results:
            complaints = re.sub(r"\[ RUN +\].*\n\[ +OK \].*\n", "", result.stdout)
            self.assertEqual(result.returncode, 0, complaints + result.stderr[-8000:])
            self.assertRegex(result.stdout, r"\[  PASSED  \] \d{3,} tests")
            self.assertNotRegex(result.stdout, r"(?i)\[  SKIPPED \].*nccl")

    @parameterized.named_parameters(
        ("for_the_inputs", "BroadcastsFromEveryRoot", "NCCL after a copy HtoD"),
        ("for_the_result", "BroadcastsFromEveryRoot", "a copy DtoH after NCCL"),
        ("with_a_new_output", "AllToAllTakesUnevenSplits", "a copy DtoD after"),
    )
    def test_fails_without_the_wait(self, test, race):
        """The first waits are those of the set-up, so each is dropped in turn."""
        results = (
            run_native("thread", f"*.{test}/nccl_threads/2", DROP_WAIT=number)
            for number in range(1, 60)
        )
        failure = f"nothing orders {race}"
        self.assertTrue(any(each.returncode and failure in each.stderr for each in results))
