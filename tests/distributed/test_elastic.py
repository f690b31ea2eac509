import json
import pathlib
import sys

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

import collective_strategy.horovod as hvd
from tests.support import elastic_script, layouts
from tests.support.elastic_script import EPOCHS, FAULT, STEPS, X
from tests.support.horovod_workers import on_ranks
from tests.support.processes import run

LAUNCH = [sys.executable, "-m", "collective_strategy", "run"]


def unbroken(_):
    model = elastic_script.make_model(0, lambda optimizer: optimizer)
    model.fit(X, X, 2, EPOCHS, 0, shuffle=False)
    return model.get_weights()[0]


class ElasticTest(parameterized.TestCase):
    @parameterized.parameters(("fit", 0, "SIGKILL"), ("loop", 2, "SIGSTOP"))
    @pytest.mark.slow
    def test_a_job_of_three_loses_a_worker(self, style, victim, number):
        folder = pathlib.Path(self.create_tempdir())
        module = "tests.support.elastic_script"
        script = [sys.executable, "-m", module, folder, style, victim, number]
        sizes = ["-n", 3, "--min-np", 2, "--max-np", 3]
        result = run(*LAUNCH, *sizes, *script, env={"COLLECTIVE_HEARTBEAT_TIMEOUT": "2"})
        self.assertEqual(result.returncode, 0, result.stderr[-5000:])
        logs = [list(map(json.loads, (folder / str(n)).read_text().splitlines())) for n in range(4)]
        fault, expected = logs.pop(victim)[-1], layouts.run("1x0", unbroken)[0]
        for log in logs:
            np.testing.assert_allclose(log[-1]["weights"], expected, atol=1e-5)
            self.assertEqual(log[-1]["size"], 3)
        steps = {each["step"]: each for each in logs[0] if each["event"] == "step"}
        self.assertEqual(
            [each["step"] for each in logs[0] if "step" in each], list(range(1, STEPS * EPOCHS + 1))
        )
        self.assertEqual(steps[FAULT + 1]["size"], 2)
        self.assertLess(steps[FAULT + 1]["time"] - fault["time"], 5)
        self.assertEqual([each["size"] for each in logs[0] if each["event"] == "reset"], [2, 3])

    @on_ranks()
    def test_states_commit_restore_and_sync(rank, size):
        def check(state, read, change):
            hvd.elastic.run(lambda _: None)(state)
            assert (read(), state.log) == (0, [0])
            change(5), state.log.append(5), state.commit()
            change(6), state.log.append(6), state.restore()
            assert (read(), state.log) == (5, [0, 5])

        plain = hvd.elastic.ObjectState(log=[rank], count=rank)
        check(plain, lambda: plain.count, lambda value: setattr(plain, "count", value))
        variable = tf.Variable(rank)
        check(hvd.elastic.TensorFlowState([variable], log=[rank]), variable.numpy, variable.assign)
        with layouts.session() as session:
            old = tf.compat.v1.Variable(rank)
            session.run(old.initializer)
            check(
                hvd.elastic.TensorFlowState(log=[rank]),
                old.eval,
                lambda x: session.run(old.assign(x)),
            )
