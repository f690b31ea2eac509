"""Wraps functions of Keras and TensorFlow."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Original: TypeAlias = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Hook:
    module: str  # "new|old" for a module that has moved.
    path: str  # "function" or "Class.method"; "New|Old.method" for a class that was renamed.
    replacement: Callable[..., Any]  # Takes the original function, then its arguments.
    adds: bool = False  # The name is new, and the original is None.
    is_optional: bool = False  # Older releases lack the name, and need no hook.

    def find_owner(self) -> Any:
        module = next(filter(None, map(_import, self.module.split("|"))), None)
        classes, _, name = self.path.rpartition(".")
        for owner in (
            [getattr(module, each, None) for each in classes.split("|")] if classes else [module]
        ):
            if owner is not None and (self.adds or hasattr(owner, name)):
                return owner
        if self.is_optional:
            return None
        raise RuntimeError(
            f"The installed Keras has no {self.module}.{self.path}, which CollectiveStrategy must "
            "adapt to train correctly. Install Keras 3.12 to 3.16, or a newer collective_strategy."
        )

    def install(self, owner: Any) -> None:
        wrap(owner, self.path.rpartition(".")[2], self.replacement)


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def install(hooks: Iterable[Hook]) -> None:
    # All are found before any is installed, so that Keras is never left half changed.
    for hook, owner in [(hook, hook.find_owner()) for hook in hooks]:
        if owner is not None:
            hook.install(owner)


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Does nothing the second time."""
    found = inspect.getattr_static(owner, name, None)
    original = found.fget if isinstance(found, property) else found
    installed = getattr(original, "_collective_hooks", ())
    if replacement in installed:
        return

    def hooked(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    if original:
        functools.update_wrapper(hooked, original)
        vars(hooked)["__signature__"] = inspect.signature(original)  # Keras reads a layer's.
    vars(hooked)["_collective_hooks"] = (*installed, replacement)
    setattr(owner, name, found.getter(hooked) if isinstance(found, property) else hooked)
