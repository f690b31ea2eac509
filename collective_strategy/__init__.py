"""Trains TensorFlow and Keras models on many devices, over native collectives."""

from typing import TYPE_CHECKING, Any

from collective_strategy.logs import ParityWarning

if TYPE_CHECKING:
    from collective_strategy.strategy import CollectiveStrategy

__all__ = ["CollectiveStrategy", "ParityWarning"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the launcher and `native` start without TensorFlow.
    if name == "CollectiveStrategy":
        from collective_strategy.strategy import CollectiveStrategy

        return CollectiveStrategy
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
