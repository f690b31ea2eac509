"""Horovod's start and end, ranks, process sets and build queries."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
from collective_strategy.horovod._world import World
from tests.support.horovod_workers import close
from tests.support.layouts import evaluate, on_each_worker
from tests.support.processes import run

MODES = ["eager", "function", "graph"]


class MembershipTest(parameterized.TestCase):
    @on_each_worker(["2x0", "3x0"])
    def test_init_and_shutdown(_):
        places = tf.function(
            lambda: [hvd.rank_op(), hvd.size_op(), hvd.local_rank_op(), hvd.local_size_op()]
        )
        total = tf.function(lambda: hvd.allreduce(1, op=hvd.Sum))
        for _ in range(2):
            assert not hvd.is_initialized()
            for call in (hvd.rank, hvd.size, hvd.stop_timeline, lambda: hvd.allreduce(1.0)):
                with pytest.raises(ValueError, match="has not been initialized"):
                    call()
            for call in (places, lambda: hvd.allgather([1])):
                with pytest.raises(tf.errors.FailedPreconditionError, match="not been initialized"):
                    call()
            hvd.init(), hvd.init()
            rank, size = hvd.rank(), hvd.size()
            assert [*map(int, places()), int(total())] == [rank, size, rank, size, size]
            assert (hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()) == (
                rank,
                size,
                0,
                1,
            )
            assert hvd.is_initialized() and hvd.is_homogeneous()
            hvd.shutdown()
        hvd.init([size - 1])
        assert hvd.is_initialized() == (rank == size - 1) and (rank < size - 1 or hvd.size() == 1)
        hvd.shutdown()

    @on_each_worker(["2x0", "3x0", "3x0gpu"], mode=MODES)
    def test_process_sets(_, mode):
        first = hvd.ProcessSet([0])
        assert first.size() is None
        hvd.init(process_sets=[first])
        rank, size = hvd.rank(), hvd.size()
        rest = hvd.add_process_set(range(1, size))
        own, other = (rest, first) if rank else (first, rest)
        assert (own.rank(), own.size(), other.included()) == (
            max(rank - 1, 0),
            len(own.ranks),
            False,
        )

        def calls():
            return [
                hvd.allgather([rank], process_set=own),
                hvd.allreduce(2.0 * rank, process_set=own),
                hvd.broadcast(rank, own.ranks[-1], process_set=own),
                [hvd.size_op(2), hvd.process_set_included_op(2)],
            ]

        close(
            evaluate(mode, calls),
            [own.ranks, 2 * np.mean(own.ranks), own.ranks[-1], [size - 1, rank > 0]],
        )
        assert hvd.allgather_object(rank, process_set=own) == own.ranks
        assert hvd.allgather_object(hvd.global_process_set) == [hvd.global_process_set] * size
        invented = hvd.ProcessSet([rank])
        invented.process_set_id = 10
        with pytest.raises(ValueError, match="has not been given to hvd"):
            hvd.allreduce(1.0, process_set=invented)
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"rank {rank} is not a member"):
            hvd.allreduce(1.0, process_set=other)
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=f"root {other.ranks[0]} is not one"
        ):
            hvd.broadcast(1.0, other.ranks[0], process_set=own)
        removed = [hvd.remove_process_set(each) for each in (first, first, hvd.global_process_set)]
        assert removed == [True, False, False] and hvd.add_process_set(first).process_set_id == 1
        assert float(hvd.allreduce(1.0, process_set=own)) == 1
        hvd.shutdown()

    def test_places_on_unequal_hosts(self):
        groups = [SimpleNamespace(rank=rank, size=5) for rank in range(5)]
        worlds = [World(group, [0, 0, 2, 0, 2]) for group in groups]
        places = [(w.local_rank, w.local_size, w.cross_rank, w.cross_size) for w in worlds]
        self.assertEqual(
            places, [(0, 3, 0, 2), (1, 3, 0, 2), (0, 2, 1, 2), (2, 3, 0, 1), (1, 2, 1, 2)]
        )
        self.assertFalse(worlds[0].is_homogeneous)

    def test_the_build_queries(self):
        for name in (
            "mpi_built",
            "mpi_enabled",
            "gloo_built",
            "gloo_enabled",
            "ddl_built",
            "ccl_built",
            "rocm_built",
        ):
            self.assertIs(getattr(hvd, name)(), False)
        self.assertGreaterEqual(hvd.nccl_built(), 22600)
        self.assertTrue(hvd.cuda_built())
        self.assertRaisesRegex(ValueError, "MPI is not enabled", hvd.mpi_threads_supported)

    def test_one_process_needs_no_launcher_and_importing_is_silent(self):
        code = """
import os, sys, tensorflow as tf, keras
print("begin", file=sys.stderr)
import collective_strategy.horovod.keras as hvd
print("end", file=sys.stderr)
hvd.init()
print(hvd.size(), float(hvd.allreduce(3.0)), hvd.allgather_object("a"))
"""
        result = run(sys.executable, "-c", code)
        self.assertEqual(result.stdout, "1 3.0 ['a']\n")
        self.assertIn("begin\nend\n", result.stderr)
