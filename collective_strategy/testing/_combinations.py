"""`combinations`: turns a test method into one test for each layout and choice of options."""

import functools
import inspect
import itertools
import re
import tempfile
import unittest
from collections.abc import Callable, Mapping, Sequence

from collective_strategy.testing import _cases, _running
from collective_strategy.testing._layouts import Layout


def combinations(
    *,
    layout: str | Sequence[str],
    timeout: float = _running.DEFAULT_TIMEOUT,
    **options: Sequence[object],
) -> Callable[[Callable[..., object]], Callable[..., object]]:
    """Makes a method of a `parameterized.TestCase` into one test for each combination of values.

        @testing.combinations(layout=["1x2", "2x1"], mode=["eager", "function"])
        def test_loss(self, strategy, mode): ...

    gives `test_loss_1x2_eager` and three more. Each runs in every worker of its layout, between
    the class's `setUp` and `tearDown`, with a new CollectiveStrategy as `strategy`. It fails if any
    worker fails, dies or runs out of time, and otherwise skips if any worker skips.

    The workers import the test's file, so the class must not be defined inside a function.

    Args:
        layout: One or more of "WORKERSxDEVICES", such as "2x1" or "1x2gpu". With 0 devices,
            `strategy` is None. A test skips if this host has too few GPUs for its layout.
        timeout: The seconds that each test has, once the workers have imported TensorFlow.
        **options: A list of values for each further argument of the method. A string is one value.

    Returns:
        A decorator for a test method. Put any other decorator below it.

    Raises:
        ValueError: If a layout or `timeout` is not valid, or a list is empty.
        TypeError: If an argument has the wrong type, or an option's name is reserved.
    """
    _running.check_timeout(timeout)
    for reserved in {"strategy", "testcase_name"} & set(options):
        raise TypeError(f"`{reserved}` cannot be the name of an option.")
    values = {name: _listed(name, given) for name, given in {"layout": layout, **options}.items()}
    for each in values["layout"]:
        Layout.parse(each)

    def decorate(method: Callable[..., object]) -> Callable[..., object]:
        if not inspect.isfunction(method) or inspect.iscoroutinefunction(method):
            raise TypeError(
                f"`combinations` decorates a plain test method, not {method!r}. Give it all the "
                "options, instead of stacking it on another parameterized decorator."
            )

        @functools.wraps(method)
        def test(case: unittest.TestCase, /, layout: str, **chosen: object) -> None:
            __tracebackhide__ = True  # pytest then leaves this frame out of its report.
            if _cases.running and _cases.running.case is case:  # This is one of the workers.
                method(case, strategy=_cases.running.strategy, **chosen)
                return
            address = _cases.Address.of(case)
            with tempfile.TemporaryDirectory(prefix="collective-test-") as folder:
                args = address, _cases.given_flags(), folder
                _running.run_in_workers(
                    Layout.parse(layout), address.module, _cases.run_case, args, timeout
                )

        return named_product(values)(test)

    return decorate


def named_product(
    options: Mapping[str, Sequence[object]],
) -> Callable[[Callable[..., object]], Callable[..., object]]:
    """Returns absl's decorator for one test per combination, named after the values in it."""
    from absl.testing import parameterized  # Importing it defines absl's flags.

    labelled = [zip(_labels(name, each), each, strict=True) for name, each in options.items()]
    return parameterized.named_parameters(
        {
            "testcase_name": "".join(f"_{label}" for label, _ in case),
            **{name: value for name, (_, value) in zip(options, case, strict=True)},
        }
        for case in itertools.product(*labelled)
    )


def _labels(name: str, values: Sequence[object]) -> list[str]:
    """Names each value alike in every process. Where their text will not do, they are numbered."""
    labels = [str(getattr(value, "__name__", value)) for value in values]
    if len(set(labels)) == len(labels) and all(map(_has_stable_label, values, labels)):
        return labels
    return [f"{name}{index}" for index in range(len(labels))]


def _has_stable_label(value: object, label: str) -> bool:
    """Whether the text fits on a line, and holds no address and nothing in a set's order."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) and not all(_has_stable_label(v, "") for v in value):
        return False
    return not isinstance(value, set | frozenset) and not re.search(r" at 0x|\n", label)


def _listed(name: str, given: object) -> Sequence[object]:
    if isinstance(given, str):
        return [given]
    if not isinstance(given, Sequence):
        raise TypeError(f"`{name}` must be a list of values, not {given!r}.")
    if not given:
        raise ValueError(f"`{name}` is empty, so there would be no test.")
    return given
