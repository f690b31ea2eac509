import json
import sys
import time

import pytest
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
from collective_strategy import CollectiveStrategy
from tests.support import layouts
from tests.support.horovod_workers import on_ranks
from tests.support.processes import run


class TimelineTest(parameterized.TestCase):
    def calls(self, path, name):
        with open(path) as file:
            return {
                event["pid"]: event["args"] for event in json.load(file) if event["name"] == name
            }

    @parameterized.parameters(True, False)
    def test_a_straggler_shows(self, all_start_it):
        path, name = self.create_tempfile().full_path, 'a "name"\\\n\xe9'

        def body(strategy):
            hvd.init()
            if hvd.rank() == 0:
                with pytest.raises(ValueError, match="cannot write the timeline to /no/where"):
                    hvd.start_timeline("/no/where")
            starts = all_start_it or hvd.rank() == 0
            hvd.allreduce(1.0, name="before")
            starts and hvd.start_timeline(path)
            hvd.allreduce(1.0)
            time.sleep(0.5 * (hvd.rank() == 2))
            hvd.allreduce(tf.ones(100), name=name)
            strategy.reduce("SUM", 1.0, None)
            starts and hvd.stop_timeline()
            hvd.allreduce(1.0), hvd.allreduce(1.0, name="after")
            hvd.shutdown()

        layouts.run("3x1", body)
        calls = self.calls(path, name)
        self.assertEqual([calls[rank]["bytes"] for rank in range(3)], [400] * 3)
        self.assertGreater(
            min(calls[0]["wait_us"], calls[1]["wait_us"]), calls[2]["wait_us"] + 200_000
        )
        self.assertLen(self.calls(path, "all_reduce: SUM of 1 tensor(s), from number 0"), 3)
        self.assertEmpty(self.calls(path, "after"))

    def test_the_setting_records_a_whole_job(self):
        path = self.create_tempfile("a b;.json").full_path
        launch = [sys.executable, "-m", "collective_strategy", "bench", "--sizes", 64]
        self.assertEqual(run(*launch, env={"COLLECTIVE_TIMELINE": path}).returncode, 0)
        self.assertEqual(
            [each["call"] for each in self.calls(path, "exchange").values()], [708] * 2
        )

    @on_ranks([2])
    def test_ops_have_useful_names(rank, size):
        strategy = CollectiveStrategy()
        traced = tf.function(
            lambda: [hvd.allreduce(1, name="my loss"), strategy.reduce("SUM", 1, None)]
        )
        names = [op.name for op in traced.get_concrete_function().graph.get_operations()]
        assert {"all_reduce_my_loss", "all_reduce_SUM_of_1_tensor_s_from_number_0"} <= set(names)
