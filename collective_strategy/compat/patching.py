"""Checks and installs the patches that patches.py lists."""

import functools
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import wrapt

from collective_strategy.compat.patches import PATCHES, TESTED_KERAS, Occasion, Patch
from collective_strategy.logs import ParityWarning

# The function that a patch replaces. Keras and TensorFlow give it no types.
Original: TypeAlias = Callable[..., Any]

_OPTIONAL_LIBRARIES = {Occasion.TF_KERAS: "tf_keras", Occasion.KERAS_TUNER: "keras_tuner"}
_RANGE = "Keras {}.{} to {}.{}".format(*TESTED_KERAS[0], *TESTED_KERAS[1])


def install(occasion: Occasion) -> None:
    """Installs the patches for an occasion. A second call does nothing.

    Raises:
        RuntimeError: If a function is missing or has other parameters. Then nothing is changed.
    """
    places = [(patch, place) for patch in _patches_for(occasion) for place in _find(patch)]
    if any(patch.is_of_keras for patch, _ in places):
        _warn_if_untested(sys.modules["keras"].__version__)
    for patch, (owner, name) in places:
        _wrap(owner, name, patch)
    if occasion is Occasion.STRATEGY:
        _await_keras_tuner()


@functools.cache
def _await_keras_tuner() -> None:
    """Patches KerasTuner now, or else when the program imports it. Most programs never do."""
    wrapt.register_post_import_hook(lambda _: install(Occasion.KERAS_TUNER), "keras_tuner")


def find_problems() -> list[str]:
    """Returns what would keep a patch from being installed. It installs none."""
    problems = []
    for patch in (patch for occasion in Occasion for patch in _patches_for(occasion)):
        try:
            _find(patch)
        except RuntimeError as error:
            problems.append(str(error))
    return problems


def is_patched(function: object) -> bool:
    """Whether this is a function that `install` has put in the place of another."""
    return bool(_patches_on(function))


def untested_keras_warning(version: str) -> str | None:
    """Returns the warning for a version of Keras, or None if it has been tested."""
    major, minor = map(int, version.split(".")[:2])
    if TESTED_KERAS[0] <= (major, minor) <= TESTED_KERAS[1]:
        return None
    return (
        f"collective_strategy adapts private parts of Keras, and has been tested with {_RANGE}, "
        f"not {version}. Compare a short run with one on a single device before you rely on it."
    )


@functools.cache
def _warn_if_untested(version: str) -> None:
    if message := untested_keras_warning(version):
        warnings.warn(message, ParityWarning, stacklevel=1)


def _patches_for(occasion: Occasion) -> list[Patch]:
    """Leaves out those for a Keras that the program does not run on TensorFlow."""
    keras = sys.modules.get("keras")
    has_keras = keras is not None and keras.backend.backend() == "tensorflow"
    if occasion in _OPTIONAL_LIBRARIES and _OPTIONAL_LIBRARIES[occasion] not in sys.modules:
        return []
    return [patch for patch in PATCHES[occasion] if has_keras or not patch.is_of_keras]


def _find(patch: Patch) -> list[tuple[object, str]]:
    """Returns the owner and the name of each function to replace, having checked the first."""
    owner = next((each for each in map(_resolve, patch.owners) if _has(each, patch)), None)
    if owner is None:
        if patch.is_optional:
            return []
        raise RuntimeError(_advice(patch, f"has no {patch.target}"))
    original = _function_at(owner, patch.name)
    if original and patch not in _patches_on(original):
        signature = inspect.signature(original)
        if not _fits(signature, patch.parameters):
            found = ", ".join(signature.parameters)
            raise RuntimeError(
                _advice(patch, f"has {patch.target}({found}) in place of ({patch.parameters})")
            )
    copies = [(_resolve(module), name) for module, name in patch.copies]
    return [(owner, patch.name), *(each for each in copies if hasattr(*each))]


def _resolve(path: str) -> object:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return None


def _has(owner: object, patch: Patch) -> bool:
    return owner is not None and (patch.adds or hasattr(owner, patch.name))


def _fits(signature: inspect.Signature, expected: str) -> bool:
    """Whether a function has the parameters that `Patch.parameters` describes."""
    leading, has_more, elsewhere = (each.strip(", ") for each in expected.partition("..."))
    wanted, names = leading.split(", ") if leading else [], list(signature.parameters)
    kinds = [each.kind for each in signature.parameters.values()]
    if kinds[-2:] == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]:
        # It passes the rest on unseen, as another library's wrapper does.
        return all(ours == theirs for ours, theirs in zip(wanted, names[:-2], strict=False))
    if not has_more:
        return names == wanted
    return names[: len(wanted)] == wanted and set(filter(None, elsewhere.split(", "))) <= set(names)


def _advice(patch: Patch, problem: str) -> str:
    library, remedy = ("Keras", _RANGE) if patch.is_of_keras else ("TensorFlow", "a supported one")
    if patch.target.startswith("keras_tuner"):
        library, remedy = "KerasTuner", "keras-tuner 1.4.8"
    return (
        f"The installed {library} {problem}, which collective_strategy must adapt to train "
        f"correctly. Install {remedy}, or a newer collective_strategy."
    )


def _function_at(owner: object, name: str) -> Original | None:
    """Returns the function as its class holds it, not bound to anything."""
    return inspect.getattr_static(owner, name, None)


def _patches_on(function: object) -> tuple[Patch, ...]:
    return getattr(function, "_collective_patches", ())


def _wrap(owner: object, name: str, patch: Patch) -> None:
    original = _function_at(owner, name)
    if patch in _patches_on(original):
        return
    replacement = pkgutil.resolve_name(f"collective_strategy.{patch.replacement}")
    leading = (patch.name, original) if patch.takes_name else (original,)

    def patched(*args: object, **kwargs: object) -> object:
        return replacement(*leading, *args, **kwargs)

    if original:
        functools.update_wrapper(patched, original)
        vars(patched)["__signature__"] = inspect.signature(original)  # Keras reads a layer's.
    vars(patched)["_collective_patches"] = (*_patches_on(original), patch)
    setattr(owner, name, patched)
