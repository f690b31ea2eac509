"""Offers `run` under the module in which Horovod defines it."""

from collective_strategy._horovod_run import run

__all__ = ["run"]
