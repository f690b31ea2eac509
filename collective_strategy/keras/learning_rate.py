"""Scales a learning rate linearly."""

import numbers
from typing import TypeAlias

import keras

_Rate: TypeAlias = float | keras.optimizers.schedules.LearningRateSchedule
_RATES = ("initial_learning_rate", "end_learning_rate", "warmup_target", "values")


def scaled(rate: _Rate, factor: int) -> _Rate:
    """Multiplies a number, or each rate in one of Keras's schedules, by `factor`.

    A schedule stays one of Keras's own, so that a saved model needs nothing else.
    """
    if isinstance(rate, numbers.Real) and not isinstance(rate, bool):
        return rate * factor
    if type(rate) is not getattr(keras.optimizers.schedules, type(rate).__name__, None):
        raise TypeError(
            f"Only a number or one of Keras's own schedules can be scaled, not {rate!r}. Scale the "
            "numbers that it is made from."
        )
    schedule: keras.optimizers.schedules.LearningRateSchedule = rate
    config = schedule.get_config()
    for name in _RATES:
        if config.get(name) is not None:
            config[name] = keras.tree.map_structure(lambda each: each * factor, config[name])
    return type(schedule).from_config(config)
