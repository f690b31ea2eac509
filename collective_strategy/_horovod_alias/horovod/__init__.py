"""Stands for Horovod, so that code which imports it runs on collective_strategy unedited.

Like Horovod's own top package, it does not import TensorFlow.
"""

from .runner import run

__version__ = "0.28.1"  # The release whose API is offered. Libraries choose features by it.
__all__ = ["run"]
