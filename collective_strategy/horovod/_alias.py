"""Makes `import horovod` give this package, in a process that `run --horovod` has not started."""

import importlib
import os
import sys

from collective_strategy._horovod_alias import FOLDER


def install_as_horovod() -> None:
    """Makes `horovod.tensorflow`, `horovod.keras` and their kin give this package's objects.

    Call it before importing a library that imports Horovod. Like `run --horovod`, it goes ahead of
    an installed Horovod, and holds in the processes that this one starts, through `PYTHONPATH`.
    A second call does nothing.

    Raises:
        RuntimeError: If another `horovod` has been imported already.
    """
    if loaded := sys.modules.get("horovod"):
        file = getattr(loaded, "__file__", None) or ""
        if os.path.realpath(file) != os.path.realpath(f"{FOLDER}/horovod/__init__.py"):
            raise RuntimeError(
                f"Another Horovod has been imported already: {loaded!r}. Call install_as_horovod() "
                "before anything imports it, or start with `collective-strategy run --horovod`."
            )
    sys.path[:] = _with_alias_first(sys.path)
    inherited = os.environ.get("PYTHONPATH")
    folders = inherited.split(os.pathsep) if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join(_with_alias_first(folders))
    importlib.import_module("horovod")  # Now, so that later changes to the path cannot undo it.


def _with_alias_first(folders: list[str]) -> list[str]:
    return [FOLDER, *(each for each in folders if each != FOLDER)]
