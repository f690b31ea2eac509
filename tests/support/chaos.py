"""Runs an elastic job as a cluster manager would, and does it harm.

The job may take only as many steps as the manager allows, so every fault falls within training. As
a program, this is the long soak.
"""

import contextlib
import functools
import itertools
import json
import os
import pathlib
import random
import signal
import sys
import tempfile
import time

import keras
import numpy as np
import tensorflow as tf

from collective_strategy.cluster import loopback
from collective_strategy.cluster.elastic.records import Phase
from collective_strategy.cross_device.regrouping import Regrouper, _regroupers
from collective_strategy.partition.function import _Run
from collective_strategy.testing._layouts import Layout
from tests.support import elastic_scripts, gpus, hosts, layouts
from tests.support.processes import DEADLINE, Workers

HEARTBEAT_SECONDS = 3
IMPATIENT = {"COLLECTIVE_HEARTBEAT_TIMEOUT": str(HEARTBEAT_SECONDS)}


def publish(path, value):
    path.with_suffix(f".{os.getpid()}-partial").write_text(json.dumps(value))
    path.with_suffix(f".{os.getpid()}-partial").replace(path)


def read(path, default=None):
    return json.loads(path.read_text()) if path.exists() else default


def hold_back(folder):
    """Makes this worker wait at each step that the manager has not allowed, and say where it is."""
    from collective_strategy.elastic import loops
    from collective_strategy.keras.fit import steps

    take_step, place = steps.take_step, []

    def say(regrouper):
        if place:
            publish(
                folder / f"at-{os.getpid()}",
                [*place, regrouper.group.num_workers, regrouper.group.worker],
            )

    def held(regrouper, iterator, run, changes, note=bytes, admits=False):
        running, member = regrouper.for_newcomers.running, regrouper.member
        if admits or (running and running.starts_over and getattr(run, "name", "") == "train"):
            if not place:
                regrouper.after_reopening.append(lambda: say(regrouper))
            place[:] = [running._round if admits else int(run._model.optimizer.iterations)]
            say(regrouper)
            while place[0] >= read(folder / "allowed") and not regrouper.group.has_ended:
                if regrouper.group.worker == 0 and member.has_newcomers:
                    if not admits:  # With shards they are let in after a step.
                        publish(folder / "allowed", place[0] + 1)
                    break
                time.sleep(0.002)
        return take_step(regrouper, iterator, run, changes, note, admits)

    steps.take_step = loops.take_step = held


def miss_attempts(seed, every):
    """Has one worker miss about one attempt in so many, which the others then have finished.

    A real fault does that only if it comes within the last microseconds of a collective.
    """
    attempt, draws = Regrouper.attempt, random.Random(seed)
    fate = [draws.randrange(every * 3) for _ in range(10_000)]

    def missing(self, work, changes=None, admits=False):
        is_due = not self._is_in_attempt and fate[self._finished] == self.group.worker

        def missed():
            if fate[self._finished] < 0:
                return work()
            fate[self._finished] = -1
            before = changes and changes.export()
            work()
            self.group.close()
            if changes:
                changes.load(before)
            return self.group.barrier()

        return attempt(self, missed if is_due else work, changes, admits)

    Regrouper.attempt = missing


def die_in_steps(*calls):
    """Has the last rank die once it has read these batches, so the others fail in the step.

    All runs of a step's graph count, also those of `evaluate` and `predict`.
    """
    call, counts = _Run.__call__, itertools.count()

    def dying(self, batch):
        [regrouper] = _regroupers.values()
        if next(counts) in calls and regrouper.group.worker == regrouper.group.num_workers - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(self, batch)

    _Run.__call__ = dying


def work(script, folder, layout, options, prepare, host):
    """A worker's whole program. `host` is the id of a process in the namespaces to run in."""
    from collective_strategy import CollectiveStrategy

    if host:
        hosts.enter(host)
    layouts.make_cpus()
    hold_back(folder)
    if prepare:
        prepare()
    layout = Layout.parse(layout)
    devices = None if layout.on_gpus else [f"CPU:{index}" for index in range(layout.devices)]
    strategy = CollectiveStrategy(devices, **(options or {}))
    try:
        result = script(strategy, folder)
    except BaseException:
        strategy.extended.regrouper.member.leave(Phase.FAILED)
        raise
    strategy.close()
    return result


class Manager:
    """Keeps a worker in each slot, all running `script(strategy, folder)`.

    `on` gives each slot's host and address. By default all are on loopback.
    """

    def __init__(self, script, count=3, least=1, layout="1x1", env=None, on=None, **how):
        self._stack = contextlib.ExitStack()
        self.folder = pathlib.Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        on = on or [(None, loopback.reserve_address(self._stack)) for _ in range(count)]
        self._hosts, self._addresses = zip(*on, strict=True)
        self._gpus = Layout.parse(layout).gpus_each
        self._environment = {
            "COLLECTIVE_MIN_WORKERS": str(least),
            **(gpus.environment(count * self._gpus) if self._gpus else {}),
            **(env or {}),
        }
        self._arguments = script, self.folder, layout, how.get("options"), how.get("prepare")
        self.workers, self.everyone = {}, []
        self.allow(0)
        for slot in range(count):
            self.start(slot)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            print(
                "\n".join(
                    f"--- {x.processes[0].pid}\n{x.output()[-3000:]}" for x in self.everyone[-8:]
                )
            )
        self._stack.close()

    def start(self, slot):
        env = {**self._environment, "TF_CONFIG": loopback.tf_config(self._addresses, slot)}
        if self._gpus:
            own = env["CUDA_VISIBLE_DEVICES"].split(",")[slot * self._gpus :][: self._gpus]
            env["CUDA_VISIBLE_DEVICES"] = ",".join(own)
        worker = self.workers[slot] = self._stack.enter_context(Workers(1, env, forked=True))
        self.everyone.append(worker)
        worker.start(work, *self._arguments, self._hosts[slot] and self._hosts[slot].pid)

    def allow(self, steps):
        self.allowed = steps
        publish(self.folder / "allowed", steps)

    def place(self, slot):
        """Returns a worker's step, the job's size and its rank, or None if it has not trained."""
        return read(self.folder / f"at-{self.workers[slot].processes[0].pid}")

    def veterans(self):
        return [slot for slot in self.workers if self.place(slot)]

    def slot_of(self, rank):
        return next(slot for slot in self.veterans() if self.place(slot)[2] == rank)

    def signal(self, slot, number):
        self.workers[slot].processes[0].send_signal(number)

    def kill(self, slot):
        self.signal(slot, signal.SIGKILL)
        self.workers.pop(slot).close()

    def wait_until(self, condition):
        deadline = time.monotonic() + DEADLINE
        while not condition():
            for slot, worker in self.workers.items():
                assert not worker._connections[0].poll(), (slot, worker.collect())
            assert time.monotonic() < deadline, {x: self.place(x) for x in self.workers}
            time.sleep(0.005)

    def train_until(self, step):
        """Returns when every worker there is has entered the job, and that has got to the step."""

        def is_there():
            places = list(map(self.place, self.workers))
            is_whole = all(each and each[1] == len(places) for each in places)
            return is_whole and all(each[0] >= step for each in places)

        self.allow(max(step, self.allowed))
        self.wait_until(is_there)

    def finish(self, deaths=0):
        """Returns the result of each worker, of which so many are to die on the way."""
        self.allow(sys.maxsize)
        results = [worker.collect()[0] for worker in self.workers.values()]
        assert sum(each is None for each in results) == deaths, results
        return [each for each in results if each is not None]

    def output(self):
        return "".join(each.output() for each in self.workers.values())


def assert_same(results, expected, tolerance=2e-5):
    for result in results:
        tf.nest.assert_same_structure(result, expected)
        pairs = zip(tf.nest.flatten(result), keras.tree.flatten_with_path(expected), strict=True)
        for got, (path, want) in pairs:
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=str(path))


def do_harm(manager, faults, seed, steps_a_fault):
    """Kills and freezes workers at random moments, and replaces them. Returns what it has done.

    Half of the time it does not wait for the last replacement, so a fault may meet a regrouping.
    """
    draws, done, count = (
        random.Random(seed),
        {"kills": 0, "freezes": 0, "joins": 0},
        len(manager.workers),
    )
    manager.train_until(1)
    while done["kills"] + done["freezes"] < faults:
        if draws.random() < 0.5 or len(manager.veterans()) < 2:
            manager.train_until(manager.allowed)
        manager.allow(manager.allowed + steps_a_fault)
        time.sleep(draws.choice([0.03, 0.3, 2]) * draws.random())
        veterans = manager.veterans()
        slot = draws.choice([each for each in range(count) if veterans != [each]])
        if draws.random() < 0.25:
            manager.signal(slot, signal.SIGSTOP)
            time.sleep(HEARTBEAT_SECONDS * draws.uniform(1, 2))
            done["freezes"] += 1
        else:
            done["kills"] += 1
        manager.kill(slot)
        manager.start(slot)
    manager.train_until(manager.allowed)
    done["joins"] = len(list(manager.folder.glob("at-*[0-9]"))) - count
    return done


def soak(faults, seed, env=None):
    """Returns what was done to the job, and how far it ended from the unbroken run."""
    script = functools.partial(elastic_scripts.everyday, epochs=faults + 2)
    with Manager(script, env={**IMPATIENT, **(env or {})}) as manager:
        done = do_harm(manager, faults, seed, elastic_scripts.STEPS - 1)
        results = manager.finish()
    [expected] = layouts.run("1x0", script, None)
    assert_same(results, expected, 1e-4)
    gaps = [
        np.abs(a - b).max()
        for x in results
        for a, b in zip(x["weights"], expected["weights"], strict=True)
    ]
    return done, max(gaps)


if __name__ == "__main__":
    from tests.support import chaos

    faults, seed = (int(each) for each in (sys.argv[1:3] or (100, 0)))
    for transport in sys.argv[3:] or ("shm", "ucx"):
        done, gap = chaos.soak(faults, seed, env={"COLLECTIVE_TRANSPORT": transport})
        print(f"{transport}: {done}; the weights differ by {gap:.1g}", flush=True)
