"""Runs your tests in real worker processes on this host, each under a CollectiveStrategy.

    class LossTest(parameterized.TestCase):
        @testing.combinations(layout=["1x2", "2x1"], mode=["eager", "function"])
        def test_loss(self, strategy, mode): ...

A *layout* is "WORKERSxDEVICES": "2x1" is two processes with one CPU device each, and "1x2gpu" is
one process with two GPUs. With 0 devices, as in "1x0", the workers get None instead of a strategy.

Importing this module does not import TensorFlow.
"""

from collective_strategy.testing._combinations import combinations
from collective_strategy.testing._running import run

__all__ = ["combinations", "run"]
