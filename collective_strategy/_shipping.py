"""Carries code to a worker: modules by their files, and functions with their source."""

import functools
import importlib
import importlib.util
import io
import linecache
import marshal
import os
import pkgutil
import sys
import types
from typing import NamedTuple

import cloudpickle

# What a script is imported as, so that its `if __name__ == "__main__"` block does not run.
_SCRIPT_NAME = "__worker_main__"
# Their functions are methods of one global generator. Pickled as such, each would get a copy of
# it, which no seed reaches and which draws the same in every worker.
_MODULES_OF_METHODS = ("random", "numpy.random")


class PicklerKeepingSource(cloudpickle.Pickler):
    """Keeps the file name of pickled code, by which AutoGraph and tracebacks find its source."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, types.CodeType):
            # A notebook's cells are in no file, and have no time of change in the cache.
            cached = linecache.cache.get(value.co_filename, ())
            cell = cached[2] if len(cached) == 4 and cached[1] is None else None
            return _load_code, (marshal.dumps(value), cell)
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            name = getattr(value, "__name__", "")
            for module in _MODULES_OF_METHODS:
                if getattr(sys.modules.get(module), name, None) is value:
                    return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().reducer_override(value)


def _load_code(data: bytes, cell: list[str] | None) -> types.CodeType:
    code: types.CodeType = marshal.loads(data)
    if cell:
        linecache.cache[code.co_filename] = sum(map(len, cell)), None, cell, code.co_filename
    return code


def dumps(value: object) -> bytes:
    """Pickles as cloudpickle does, except that closures and lambdas still know their source."""
    buffer = io.BytesIO()
    PicklerKeepingSource(buffer).dump(value)
    return buffer.getvalue()


class ModuleFile(NamedTuple):
    """A module of this process, described so that a worker can import it."""

    name: str
    path: str

    @classmethod
    def of(cls, name: str) -> "ModuleFile | None":
        """Describes an imported module. Returns None if it has no file, as in a notebook."""
        module = sys.modules.get(name)
        path = getattr(module, "__file__", None)
        if module is None or not path or not os.path.isfile(path):
            return None
        if name == "__main__":
            name = module.__spec__.name if module.__spec__ else _SCRIPT_NAME
        return cls(name, os.path.abspath(path))

    @classmethod
    def needed_by(cls, function: object) -> "ModuleFile | None":
        """Describes a function's module. A script's functions are pickled whole, and need none."""
        inner = function.func if isinstance(function, functools.partial) else function
        name = getattr(inner, "__module__", "")
        return None if name == "__main__" else cls.of(name)

    def load(self) -> types.ModuleType:
        """Imports the module by name if that finds the same file, and from its file otherwise.

        Scripts, and the test files of pytest's `--import-mode=importlib`, are not on `sys.path`.
        """
        if self.name in sys.modules:
            return sys.modules[self.name]
        _import_or_invent(self.name.rpartition(".")[0])
        found = importlib.util.find_spec(self.name)
        if found and found.origin and os.path.realpath(found.origin) == os.path.realpath(self.path):
            return importlib.import_module(self.name)
        spec = importlib.util.spec_from_file_location(self.name, self.path)
        if spec is None or spec.loader is None:
            raise ImportError(f"A worker cannot import {self.path}. Its name must end in .py.")
        module = sys.modules[self.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def _import_or_invent(package: str) -> None:
    """Imports a package, or registers an empty one, so that its modules can be found by name."""
    if not package or package in sys.modules:
        return
    _import_or_invent(package.rpartition(".")[0])
    if importlib.util.find_spec(package):
        importlib.import_module(package)
    else:
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = []


class Surroundings(NamedTuple):
    """What a worker takes over from the process that sends it a call, before each call."""

    folder: str
    search_path: list[str]
    module: ModuleFile | None

    @classmethod
    def here(cls, module: ModuleFile | None) -> "Surroundings":
        """Returns this process's working directory and `sys.path`, with the call's module."""
        return cls(os.getcwd(), [os.path.abspath(entry) for entry in sys.path], module)

    def adopt(self) -> None:
        """Makes them this process's own, and imports the module."""
        os.chdir(self.folder)
        sys.path[:] = self.search_path
        importlib.invalidate_caches()
        if self.module:
            self.module.load()
