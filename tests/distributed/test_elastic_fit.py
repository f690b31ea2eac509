"""A job that loses and gains workers ends with the results of one device."""

import csv
import functools
import os
import signal
import time

import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy.cross_device.regrouping import Regrouper
from tests.support import chaos, hosts, layouts
from tests.support import elastic_scripts as scripts
from tests.support.chaos import IMPATIENT, Manager, assert_same
from tests.support.elastic_scripts import EPOCHS, STEPS
from tests.support.processes import DEADLINE

SCRIPTS = {
    "callbacks": scripts.with_callbacks,
    "two_updates": scripts.two_updates,
    "two_phases": scripts.two_phases,
    "own_loop": scripts.own_loop,
    **{name: functools.partial(scripts.of_input, name=name) for name in scripts.INPUTS},
    "xla": functools.partial(scripts.of_input, name="repeated", jit_compile=True),
    "eager": functools.partial(scripts.of_input, name="cached", run_eagerly=True),
    "rounds": functools.partial(scripts.of_input, name="unknown_length", steps_per_execution=2),
}


def unbroken(script):
    return layouts.run("1x0", script, None)[0]


def replace_everyone(manager, steps):
    """Loses rank 0 at each of these steps, so that in the end no first worker is left."""
    for step in steps:
        manager.train_until(step)
        manager.kill(slot := manager.slot_of(0))
        manager.allow(step + 1)
        manager.start(slot)
    manager.train_until(manager.allowed)


def check_replacing(script, count=2, layout="1x1"):
    with Manager(script, count, layout=layout) as manager:
        expected = unbroken(script)
        replace_everyone(manager, (3, STEPS + 3))
        assert_same(manager.finish(), expected)
        for warning in ("ParityWarning", "differed between"):
            assert warning not in manager.output()


class ElasticFitTest(parameterized.TestCase):
    def test_all_workers_are_replaced(self):
        check_replacing(scripts.everyday)

    def test_a_worker_is_left_alone_as_soon_as_it_has_joined(self):
        """It must have all the state before its first step, down to the counts of random draws."""

        def die_after_handing_over():
            catch_up = Regrouper._catch_up

            def dying(regrouper, *args):
                catch_up(regrouper, *args)
                if regrouper.group.worker == 0 and regrouper.group.num_workers > 1:
                    time.sleep(0.1)
                    os.kill(os.getpid(), signal.SIGKILL)

            Regrouper._catch_up = dying

        with Manager(scripts.everyday, 2, prepare=die_after_handing_over) as manager:
            manager.train_until(3)
            manager.kill(1)
            manager.train_until(STEPS + 2)
            manager.start(1)
            manager.workers.pop(0).collect()
            assert_same(manager.finish(), unbroken(scripts.everyday))

    def test_a_step_that_fails_between_its_updates_is_undone(self):
        script = functools.partial(scripts.two_updates, last_step_of_rank_1=3)
        with Manager(script, 2) as manager:
            assert_same(manager.finish(deaths=1), unbroken(script))

    def test_the_root_of_a_broadcast_is_not_replaced_by_another(self):
        def script(strategy, _):
            if strategy.is_chief:
                os.kill(os.getpid(), signal.SIGKILL)
            with pytest.raises(tf.errors.UnavailableError, match="rank 0 was lost before"):
                strategy.broadcast_object(None)
            return strategy.broadcast_object(strategy.rank, root=1)

        with Manager(script) as manager:
            self.assertEqual(manager.finish(deaths=1), [1, 1])

    @parameterized.parameters("1x1", "2x1")
    def test_run_steps_in_a_job_that_is_not_elastic(self, layout):
        assert_same(layouts.run(layout, scripts.own_loop, None), unbroken(scripts.own_loop))


@pytest.mark.slow
class SlowElasticFitTest(parameterized.TestCase):
    @parameterized.named_parameters(*SCRIPTS.items())
    def test_all_workers_are_replaced(self, script):
        check_replacing(script, 3 if script is scripts.two_phases else 2)

    @parameterized.named_parameters(
        ("in_training_and_validation", scripts.everyday, (2, STEPS + 1), "1x1"),
        ("with_two_devices", scripts.everyday, (2,), "1x2"),
        ("on_gpus", scripts.everyday, (2,), "1x1gpu"),
        ("under_xla", SCRIPTS["xla"], (2,), "1x1"),
        ("in_other_calls", scripts.predicting, (1, 4), "1x1"),
    )
    def test_a_step_that_fails_is_taken_again(self, script, calls, layout):
        prepare = functools.partial(chaos.die_in_steps, *calls)
        with Manager(script, len(calls) + 1, layout=layout, prepare=prepare) as manager:
            expected = unbroken(script)
            assert_same(manager.finish(deaths=len(calls)), expected)

    @parameterized.parameters("callbacks", "two_phases", "generator", "py_dataset")
    def test_a_worker_misses_what_the_others_finish(self, name):
        prepare = functools.partial(chaos.miss_attempts, seed=1, every=8)
        with Manager(SCRIPTS[name], prepare=prepare) as manager:
            assert_same(manager.finish(), unbroken(SCRIPTS[name]))

    def test_workers_with_two_gpus_are_replaced(self):
        check_replacing(scripts.everyday, layout="1x2gpu")

    def test_a_worker_that_gets_sigterm_leaves_alone(self):
        with Manager(scripts.with_files, 2) as manager:
            manager.train_until(2)
            manager.signal(0, signal.SIGTERM)
            leaving = manager.workers.pop(0)
            manager.allow(3)
            with self.assertRaisesRegex(AssertionError, "143"):
                leaving.results(DEADLINE)
            self.assertIn("It exits, with a backup from step 3 of epoch 1", leaving.output())
            leaving.close()
            [result] = manager.finish()
            self.assertLen(result["history"]["loss"], EPOCHS)

    def test_the_new_chief_takes_over_the_files(self):
        with Manager(scripts.with_files, 2) as manager:
            replace_everyone(manager, (STEPS + 2, 2 * STEPS + 2))
            results, folder = manager.finish(), manager.folder
            rows = list(csv.DictReader((folder / "log.csv").read_text().splitlines()))
            self.assertEqual([int(each["epoch"]) for each in rows], list(range(EPOCHS)))
            assert_same([[float(each["loss"]) for each in rows]], results[0]["history"]["loss"])
            saved = sorted(each.name for each in folder.glob("*.h5"))
            self.assertEqual(saved, [f"{epoch + 1}.weights.h5" for epoch in range(EPOCHS)])
            self.assertFalse((folder / "backup").exists())
            self.assertEqual(manager.output().count(f"Epoch {EPOCHS}/{EPOCHS}"), 1)

    @parameterized.parameters(True, False)
    def test_shards_come_from_the_backup(self, has_table):
        script = functools.partial(scripts.with_shards, has_table=has_table)
        with Manager(script, options={"shard_optimizer": not has_table}) as manager:
            expected = unbroken(script)
            manager.train_until(STEPS + 2)
            manager.kill(0)
            manager.train_until(STEPS + 3)
            manager.start(0)  # It joins in the middle of an epoch.
            manager.train_until(STEPS + 3)
            assert_same(manager.finish(), expected)
            self.assertIn("back to its backup from step 0 of epoch 2", manager.output())

    @parameterized.product(layer=["Dense", "Embedding"], is_traced=[False, True])
    def test_a_newcomer_that_calls_the_model_is_warned(self, **options):
        with Manager(functools.partial(scripts.called_between_fits, **options), 2) as manager:
            manager.train_until(3)
            manager.kill(1)
            manager.train_until(STEPS + 2)
            manager.start(1)
            manager.train_until(STEPS + 3)
            manager.finish()
            self.assertNotIn("has passed over some training", manager.workers[0].output())
            self.assertIn("has passed over some training", manager.workers[1].output())

    def test_a_newcomer_with_another_step_is_warned_and_stays_out(self):
        with Manager(scripts.with_a_constant_from_training, 2) as manager:
            manager.train_until(3)
            manager.kill(0)
            manager.start(0)
            newcomer = manager.workers.pop(0)
            with self.assertRaisesRegex(AssertionError, "cannot join the job, because its step"):
                newcomer.results(DEADLINE)
            self.assertIn("has passed over some training", newcomer.output())
            assert_same(manager.finish(), unbroken(scripts.with_a_constant_from_training))

    def test_with_no_backup_the_error_says_so(self):
        script = functools.partial(scripts.with_shards, has_table=True, backup=False)
        with Manager(script, 2) as manager:
            manager.train_until(2)
            manager.kill(1)
            with self.assertRaisesRegex(AssertionError, r"(?s)there is no backup.*rank 1 has died"):
                manager.finish()

    def test_a_frozen_worker_that_wakes_does_not_go_on(self):
        with Manager(scripts.everyday, 2, env=IMPATIENT) as manager:
            manager.train_until(2)
            manager.signal(0, signal.SIGSTOP)
            frozen = manager.workers.pop(0)
            manager.train_until(4)
            frozen.processes[0].send_signal(signal.SIGCONT)
            with self.assertRaisesRegex(AssertionError, "has gone on without this worker"):
                frozen.results(DEADLINE)
            assert_same(manager.finish(), unbroken(scripts.everyday))

    def test_a_short_soak(self):
        done, _ = chaos.soak(faults=5, seed=0)
        self.assertEqual(done["kills"] + done["freezes"], 5)

    def test_one_side_of_a_cut_link_goes_on_and_the_other_joins_again(self):
        script = functools.partial(scripts.everyday, epochs=5)
        with hosts.two_hosts() as (small, large):
            on = [(small, "10.0.0.1:2222"), (large, "10.0.0.2:2222"), (large, "10.0.0.2:2223")]
            with Manager(script, on=on, env={**IMPATIENT, "UCX_NET_DEVICES": "eth0"}) as manager:
                expected = unbroken(script)
                manager.train_until(3)
                manager.allow(STEPS + 3)
                small.ip("link", "set", "eth0", "down")
                cut_off = manager.workers.pop(0)
                manager.train_until(STEPS + 3)
                with self.assertRaisesRegex(AssertionError, "cannot reach rank 1 at 10.0.0.2:2222"):
                    cut_off.results(DEADLINE)
                cut_off.close()
                small.ip("link", "set", "eth0", "up")
                manager.start(0)
                chaos.do_harm(manager, faults=2, seed=1, steps_a_fault=STEPS)
                assert_same(manager.finish(), expected)
