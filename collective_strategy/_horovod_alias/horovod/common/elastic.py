"""Offers the elastic states that hold no variables."""

from collective_strategy.horovod.elastic import ObjectState, State

__all__ = ["ObjectState", "State"]
