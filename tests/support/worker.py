"""The main loop of a test worker: the package's, with a way to die of an exception."""

from collective_strategy.testing import _serving


class Fatal(Exception):
    """Not reported to the test: the worker dies of it."""


def main(descriptor, forking):
    _serving.main(descriptor, forking, fatal=(Fatal,))
