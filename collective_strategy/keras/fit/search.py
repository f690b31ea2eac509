"""Makes the workers' KerasTuner oracles act as one.

Rank 0's oracle chooses and scores each trial, and the others take its state. Of the workers that
see the same project directory, only the first writes KerasTuner's records there.
"""

import os
import secrets
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias, cast

import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.shared_errors import Task
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.errors import fault_of

if TYPE_CHECKING:
    from keras_tuner import Oracle  # type: ignore[import-untyped]
    from keras_tuner.engine.trial import Trial  # type: ignore[import-untyped]

_Trials: TypeAlias = list["Trial"]
_State: TypeAlias = dict[str, object]
# Some trials, each with whether the oracle keeps it, and the oracle's own state.
_News: TypeAlias = tuple[list[tuple[_State, bool]], _State]
_ADVICE = "All workers must make the tuner, and call `search` and `get_best_models`."
_MOST_CALLS_OF_A_FAILING_TRIAL = 8  # The others make a few more as they explain their error.

# The latest search in each project directory.
_by_directory: "weakref.WeakValueDictionary[str, Search]" = weakref.WeakValueDictionary()


def task(group: Group, description: str) -> Task:
    """Returns a part of a search that all workers do, and whose errors all get."""
    return Task(group, description, "a KerasTuner search", _ADVICE)


class Search:
    """Takes over an oracle's `create_trial` and `end_trial`. All workers must make it.

    Attributes:
        writes: Whether this is the first of the workers that see its project directory.
    """

    def __init__(self, group: Group, oracle: "Oracle", project_dir: str) -> None:
        self.group, self._oracle = group, oracle
        self.writes = _is_first_to_see(project_dir, task(group, "looking at the tuner's directory"))
        self._own_create_trial, self._own_end_trial = oracle.create_trial, oracle.end_trial
        oracle.create_trial, oracle.end_trial = self._create_trial, self._end_trial
        _by_directory[os.path.join(project_dir, "")] = self

    @staticmethod
    def of(oracle: "Oracle") -> "Search | None":
        owner = getattr(oracle.create_trial, "__self__", None)
        return owner if isinstance(owner, Search) else None

    @staticmethod
    def release(project_dir: str) -> None:
        """Lets this worker write to a directory again, for a tuner of its own."""
        _by_directory.pop(os.path.join(project_dir, ""), None)

    @staticmethod
    def leaves_to_another(path: str) -> bool:
        """Whether another worker writes this file of a project."""
        return any(path.startswith(x) and not each.writes for x, each in _by_directory.items())

    def share_trials(self) -> None:
        """Gives all workers the trials that rank 0 has, as from an earlier run."""
        if self.group.worker:
            self._oracle.trials.clear()
        self._on_first_worker("sharing the trials", lambda: list(self._oracle.trials.values()))

    def _create_trial(self, tuner_id: str) -> "Trial":
        [trial] = self._on_first_worker(
            "choosing a trial", lambda: [self._own_create_trial(tuner_id)]
        )
        return trial

    def _end_trial(self, trial: "Trial") -> None:
        self._agree_on_failure(trial)

        def end() -> _Trials:
            self._own_end_trial(trial)
            return [self._oracle.get_trial(trial.trial_id)]

        self._on_first_worker("scoring a trial", end)

    def _on_first_worker(self, description: str, work: Callable[[], _Trials]) -> _Trials:
        """Returns the trials that `work` gives on rank 0. All then have its oracle's state."""
        from keras_tuner.engine.trial import Trial

        oracle, shared = self._oracle, task(self.group, description)
        with shared.running():
            if self.group.worker == 0:
                trials = work()
                states = [(each.get_state(), each.trial_id in oracle.trials) for each in trials]
                shared.check_in((states, oracle.get_state()))
                return trials
            states, oracle_state = shared.check_in(cast(_News, None))[0]
            trials = []
            for state, is_kept in states:  # One that only says to stop is not kept.
                trial = oracle.trials.get(state["trial_id"]) or Trial(None)
                trial.set_state(state)
                trials.append(trial)
                if is_kept:
                    oracle.trials[trial.trial_id] = trial
                    oracle._save_trial(trial)
            oracle.set_state(oracle_state)
            oracle.save()
            return trials

    def _agree_on_failure(self, trial: "Trial") -> None:
        """Fails the trial on all workers if it has failed on any, with that one's message.

        A worker that has failed alone comes here while the others are still training. Its call
        then mismatches theirs, which ends the trial for them too.
        """
        has_failed, label = trial.status != "COMPLETED", f"the end of trial {trial.trial_id}"
        for mismatches in range(_MOST_CALLS_OF_A_FAILING_TRIAL + 1):
            own = has_failed, has_failed * mismatches, trial.status, trial.message
            try:
                outcomes = from_each_worker(self.group, own, label)
                break
            except tf.errors.OpError as error:
                fault = fault_of(error)
                is_mismatch = fault is not None and fault.cause == "mismatch"
                if not is_mismatch or mismatches == _MOST_CALLS_OF_A_FAILING_TRIAL:
                    raise
        # The worker that has met most mismatches was the first to fail.
        rank = max(range(len(outcomes)), key=lambda each: outcomes[each][:2])
        has_failed, _, status, message = outcomes[rank]
        if has_failed:
            trial.status, trial.message = status, f"On rank {rank}: {message}"


def _is_first_to_see(directory: str, shared: Task) -> bool:
    """Whether no worker of lower rank has the same directory. Equal paths may be on other disks."""
    rank = shared.group.worker
    with shared.running():
        markers = [f".worker-{each}" for each in shared.check_in(secrets.token_hex(8))]
        paths = [os.path.join(directory, each) for each in markers]
        tf.io.gfile.makedirs(directory)
        tf.io.write_file(paths[rank], "")
        try:
            shared.check_in(None)
            is_first = not any(map(tf.io.gfile.exists, paths[:rank]))
            shared.check_in(None)
        finally:
            tf.io.gfile.remove(paths[rank])
    return is_first
