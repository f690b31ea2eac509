"""Decides what importing one of Horovod's modules gives: one of this project's, or an error."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn


def alias(name: str, package: ModuleType) -> None:
    """Makes `name` another name of `package`, and likewise for its loaded submodules.

    Python would otherwise run a submodule's file again under the new name, with a state of its own.
    """
    for own_name, module in list(sys.modules.items()):
        if f"{own_name}.".startswith(f"{package.__name__}."):
            sys.modules[name + own_name.removeprefix(package.__name__)] = module


class _AliasFinder:
    """Shows `importlib.util.find_spec` the aliases for which their package has no file."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        module = sys.modules.get(name) if name.startswith("horovod.") else None
        return module.__spec__ if module else None


sys.meta_path.append(_AliasFinder)


def refuse(name: str) -> NoReturn:
    """Raises the error for a part of Horovod that has no counterpart here."""
    raise ModuleNotFoundError(
        f"{name} is not available: in this process `horovod` stands for collective_strategy, which "
        "offers only Horovod's TensorFlow and Keras APIs. To use an installed Horovod, leave out "
        "--horovod and install_as_horovod().",
        name=name,
    )
