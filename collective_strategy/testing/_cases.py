"""Finds a test of the test process again in a worker, and runs it there with its fixtures."""

import functools
import os
import sys
import unittest
from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from collective_strategy._shipping import ModuleFile
from collective_strategy.testing._serving import FormattedFailure, is_skip

if TYPE_CHECKING:
    from collective_strategy.strategy import CollectiveStrategy

_ErrorInfo: TypeAlias = (
    tuple[type[BaseException], BaseException, TracebackType] | tuple[None, None, None]
)


class Address(NamedTuple):
    """Where a test is defined."""

    module: ModuleFile
    class_name: str
    method_name: str

    @classmethod
    def of(cls, case: unittest.TestCase) -> "Address":
        """Returns the address of `case`, or raises TypeError if a worker could not find it."""
        kind = type(case)
        module = ModuleFile.of(kind.__module__)
        if module is None or _look_up(sys.modules[kind.__module__], kind.__qualname__) is not kind:
            raise TypeError(
                f"The workers cannot import {kind.__qualname__}. Define it at the top level of a "
                "file, or use `testing.run`, which takes any function."
            )
        return cls(module, kind.__qualname__, case._testMethodName)

    def instantiate(self) -> unittest.TestCase:
        """Imports the test's class, and returns a new case for its method."""
        kind = _look_up(self.module.load(), self.class_name)
        if not (isinstance(kind, type) and hasattr(kind, self.method_name)):
            raise LookupError(
                f"A worker has imported {self.module.path}, which then has no test "
                f"{self.class_name}.{self.method_name}. Every import must define the same tests."
            )
        case: unittest.TestCase = kind(self.method_name)
        return case


class Running(NamedTuple):
    """The test that this worker is running, and the strategy for its body."""

    case: unittest.TestCase
    strategy: "CollectiveStrategy | None"


running: Running | None = None


def given_flags() -> dict[str, object]:
    """Returns the absl flags that this process was given on its command line."""
    from absl.flags import FLAGS

    return {name: FLAGS[name].value for name in FLAGS if FLAGS[name].present}


def run_case(
    strategy: "CollectiveStrategy | None",
    address: Address,
    flags: Mapping[str, object],
    folder: str,
) -> None:
    """Runs a test in this worker, and raises its failure or its skip.

    The worker takes over the absl `flags`, and keeps absltest's temporary files under `folder`.
    """
    global running
    case, result = address.instantiate(), _Result()
    # Each worker needs its own folder, since absltest empties a temporary one as it creates it.
    _set_flags({**flags, "test_tmpdir": os.path.join(folder, str(os.getpid()))})
    running = Running(case, strategy)
    try:
        unittest.TestSuite([case]).run(result)  # A suite adds setUpModule and setUpClass.
    finally:
        running = None
    if problems := result.errors + result.failures + result.expectedFailures:
        raise FormattedFailure(
            "\n".join(text if test is case else f"In {test}:\n{text}" for test, text in problems)
        )
    if result.skipped:
        raise unittest.SkipTest(result.skipped[0][1])


class _Result(unittest.TestResult):
    """Records `pytest.skip` as a skip, where unittest would see an error, and trims tracebacks."""

    def addError(self, test: unittest.TestCase, err: _ErrorInfo) -> None:
        if err[1] is not None and is_skip(err[1]):
            self.addSkip(test, str(err[1]))
        else:
            super().addError(test, _from_the_body(err))

    def addFailure(self, test: unittest.TestCase, err: _ErrorInfo) -> None:
        super().addFailure(test, _from_the_body(err))


def _from_the_body(error: _ErrorInfo) -> _ErrorInfo:
    """Drops the frames of absl and of this package that lead to the test's own method."""
    if error[0] is None:
        return error
    entry = error[2]
    while entry.tb_next:
        if entry.tb_frame.f_globals.get("__package__") == __package__:
            return error[0], error[1], entry.tb_next
        entry = entry.tb_next
    return error


def _set_flags(values: Mapping[str, object]) -> None:
    from absl.flags import FLAGS

    FLAGS.mark_as_parsed()
    for name, value in values.items():
        if name in FLAGS:
            FLAGS[name].value = value


def _look_up(module: object, dotted_name: str) -> object:
    return functools.reduce(
        lambda at, name: getattr(at, name, None), dotted_name.split("."), module
    )
