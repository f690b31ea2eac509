"""The main loop of a test worker: the package's, with a way to die of an exception."""

from collective_strategy.testing import _serving


class Fatal(Exception):
    """Not reported to the test: the worker dies of it."""


def main(descriptor, forking):
    if forking:
        import pytest  # noqa: F401  (Once here, and not in every worker.)

    _serving.main(descriptor, forking, fatal=(Fatal,))
