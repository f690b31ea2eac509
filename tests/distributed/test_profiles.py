"""Each worker's profile lands in a file of its own, where TensorBoard looks for it."""

import pathlib
import socket

import keras
import tensorflow as tf
from absl.testing import parameterized

from tests.support import layouts
from tests.support.keras_scripts import build, fit


def profiles_in(logdir):
    """Returns each profile's bytes, by the name that TensorBoard shows as its host."""
    files = pathlib.Path(logdir).glob("plugins/profile/*/*.xplane.pb")
    return {each.name.removesuffix(".xplane.pb"): each.read_bytes() for each in files}


class ProfilesTest(parameterized.TestCase):
    def setUp(self):
        self.folder = self.create_tempdir().full_path
        self.hosts = [f"{socket.gethostname()}-rank{rank}" for rank in range(2)]

    @parameterized.parameters("start", "Profile")
    def test_tensorflows_profiler(self, way):
        def script(strategy, folder):
            def work():
                with tf.profiler.experimental.Trace(f"work of rank {strategy.rank}"):
                    strategy.barrier()

            if way == "Profile":
                with tf.profiler.experimental.Profile(folder):
                    work()
            else:
                tf.profiler.experimental.start(f"{folder}/unsaved")
                tf.profiler.experimental.stop(save=False)
                tf.profiler.experimental.start(logdir=folder)
                work()
                tf.profiler.experimental.stop()

        layouts.run("2x1", script, self.folder)
        profiles = profiles_in(self.folder)
        self.assertCountEqual(profiles, self.hosts)
        self.assertEmpty(profiles_in(f"{self.folder}/unsaved"))
        for rank, host in enumerate(self.hosts):
            self.assertIn(f"work of rank {rank}".encode(), profiles[host])

    @parameterized.parameters(((2, 3),), ((2, 99),))
    def test_the_callback_profiles_every_worker_and_logs_once(self, batches):
        def script(strategy, folder):
            board = keras.callbacks.TensorBoard(folder, profile_batch=batches)
            fit(build(strategy), callbacks=[board])

        layouts.run("2x1", script, self.folder)
        profiles = profiles_in(f"{self.folder}/train")
        self.assertCountEqual(profiles, self.hosts)
        for each in profiles.values():
            self.assertIn(b"Profiled batch", each)
        self.assertLen(list(pathlib.Path(self.folder).glob("train/events.*.v2")), 1)

    def test_a_job_of_one_worker_keeps_tensorflows_name(self):
        def script(strategy, folder):
            with tf.profiler.experimental.Profile(folder):
                strategy.barrier()

        layouts.run("1x2", script, self.folder)
        self.assertCountEqual(profiles_in(self.folder), [socket.gethostname()])
