"""Patches KerasTuner, so that all workers of a strategy run each trial together.

A tuner is *shared* if it is given the strategy, or is made, searches or builds its first model in
its scope. Any other may be one worker's own, and is only checked if its trials use the strategy.
"""

import contextvars
import glob
import inspect
import os
import shutil
from typing import TYPE_CHECKING

import keras
import tensorflow as tf

from collective_strategy.compat.patching import Original
from collective_strategy.context_variables import setting
from collective_strategy.cross_device import Group
from collective_strategy.cross_device.regrouping import may_have_peers
from collective_strategy.cross_device.workers import require_agreement
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.variables import making_apart
from collective_strategy.errors import blame, fault_of
from collective_strategy.keras.context import any_strategy_of
from collective_strategy.keras.fit.search import Search, task

if TYPE_CHECKING:
    from keras_tuner import Tuner  # type: ignore[import-untyped]
    from keras_tuner.engine.trial import Trial  # type: ignore[import-untyped]

_NOT_ELASTIC = (
    "A KerasTuner search cannot take in new workers. Run it in a job of a fixed size. If a worker "
    "is lost, run the program again with `overwrite=False`, and the search goes on."
)
_NOT_SHARED = (
    "The workers are out of step in a trial, and each has a tuner that chooses by itself. Give the "
    "tuner `distribution_strategy=strategy`, so that all try the same hyperparameters."
)
_unshared_trial: "contextvars.ContextVar[Trial | None]" = contextvars.ContextVar(
    "unshared_trial", default=None
)


def make_tuner(original: Original, tuner: "Tuner", /, *args: object, **kwargs: object) -> None:
    """Has only one worker clear a shared directory, before any reads it."""
    given = inspect.signature(original).bind(tuner, *args, **kwargs)
    named = given.arguments
    strategy = named["distribution_strategy"] = named.get("distribution_strategy") or _in_scope()
    directory, name = named.get("directory") or ".", named.get("project_name") or "untitled_project"
    project_dir = os.path.join(str(directory), name)
    if not (group := _group_to_share(strategy)):
        Search.release(project_dir)
        if named.get("overwrite") and os.path.isdir(project_dir):
            # Other workers may be clearing it too. KerasTuner reports whatever really stays.
            shutil.rmtree(project_dir, ignore_errors=True)
            named["overwrite"] = bool(glob.glob(os.path.join(glob.escape(project_dir), "*")))
        with making_apart() as made:
            original(*given.args, **given.kwargs)
        if made and strategy is None:  # The hypermodel enters the scope by itself.
            tuner.distribution_strategy = made[0].distribute_strategy
        return None
    shared = task(group, "making a tuner")
    with shared.running():
        search = Search(group, named["oracle"], project_dir)
        if named.pop("overwrite", False) and search.writes:
            tf.io.gfile.rmtree(project_dir)
        shared.check_in(None)
        with making_apart():  # It builds models to find the search space, unless it can reload it.
            original(*given.args, **given.kwargs)
    search.share_trials()


def search(original: Original, tuner: "Tuner", /, *args: object, **kwargs: object) -> object:
    """Shares a tuner whose strategy was not known when it was made."""
    if getattr(tuner, "distribution_strategy", None) is None:
        tuner.distribution_strategy = _in_scope()
    if not Search.of(tuner.oracle) and (group := _group_to_share(tuner.distribution_strategy)):
        Search(group, tuner.oracle, tuner.project_dir).share_trials()
    return original(tuner, *args, **kwargs)


def run_trial(
    original: Original, tuner: "Tuner", trial: "Trial", /, *args: object, **kwargs: object
) -> None:
    """Ends the search if unshared tuners fall out of step. KerasTuner would try the next trial."""
    from keras_tuner.errors import FatalValueError  # type: ignore[import-untyped]

    if Search.of(tuner.oracle):
        return original(tuner, trial, *args, **kwargs)
    try:
        with setting(_unshared_trial, trial):
            original(tuner, trial, *args, **kwargs)
    except (ValueError, tf.errors.OpError) as error:
        if (fault := fault_of(error)) and fault.cause == "mismatch":
            raise blame(FatalValueError(f"{_NOT_SHARED}\n{error}"), *fault) from error
        raise


def require_same_trial(strategy: GroupStrategy) -> None:
    """Raises a ValueError if the workers' unshared tuners have chosen different values."""
    if trial := _unshared_trial.get():
        if strategy.extended.regrouper:
            from keras_tuner.errors import FatalValueError

            raise FatalValueError(_NOT_ELASTIC)
        values = dict(sorted(trial.hyperparameters.values.items()))
        require_agreement(strategy.group, values, "the trial's hyperparameters")


def load_model(original: Original, tuner: "Tuner", trial: "Trial") -> keras.Model:
    """Says what to do if only some workers load a model, and makes one's error everyone's."""
    if not (search := Search.of(tuner.oracle)):
        return original(tuner, trial)
    with task(search.group, f"loading the model of trial {trial.trial_id}").running():
        return original(tuner, trial)


def save_record(original: Original, path: str, record: object) -> str | None:
    """Leaves a JSON file to the worker that writes its directory."""
    return None if Search.leaves_to_another(str(path)) else original(path, record)


def save_checkpoint(original: Original, callback: keras.callbacks.Callback) -> None:
    """Saves a trial's weights in place on every worker, as each must be able to load them.

    KerasTuner would keep only the chief's file. Ours are replaced atomically, so none is torn.
    """
    if isinstance(callback.model, keras.Model) and any_strategy_of(callback.model):
        callback.model.save_weights(callback.filepath)
    else:
        original(callback)


def keep_scope(original: Original) -> None:
    """Keeps the `clear_session` before each trial from dropping the graph that holds our scope."""
    if not (tf.executing_eagerly() and _in_scope()):
        original()


def _in_scope() -> GroupStrategy | None:
    strategy = tf.distribute.get_strategy()
    return strategy if isinstance(strategy, GroupStrategy) else None


def _group_to_share(strategy: object) -> Group | None:
    """Returns None for a job of one worker, or if KerasTuner's own server is the oracle."""
    if not isinstance(strategy, GroupStrategy) or "KERASTUNER_ORACLE_IP" in os.environ:
        return None
    if strategy.extended.regrouper:
        raise ValueError(_NOT_ELASTIC)
    return strategy.group if may_have_peers(strategy.group) else None
