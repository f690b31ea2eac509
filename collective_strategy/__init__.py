"""Trains TensorFlow and Keras models on many devices, over native collectives."""

import pkgutil
from typing import TYPE_CHECKING

from collective_strategy.logs import ParityWarning

if TYPE_CHECKING:
    from collective_strategy.cli.functions import launch
    from collective_strategy.cross_device import Group
    from collective_strategy.strategy import CollectiveStrategy

__version__ = "0.1.0"
__all__ = ["CollectiveStrategy", "Group", "ParityWarning", "launch"]

# Loaded on first use, so that the commands and `native` start without TensorFlow.
_LOADED_LATER = {
    "CollectiveStrategy": "strategy:CollectiveStrategy",
    "Group": "cross_device:Group",
    "launch": "cli.functions:launch",
    "testing": "testing",
}


def __getattr__(name: str) -> object:
    if name not in _LOADED_LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_LOADED_LATER[name]}")
