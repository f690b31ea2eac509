"""Offers process sets under the module in which Horovod defines them."""

from collective_strategy.horovod import (
    ProcessSet,
    add_process_set,
    global_process_set,
    remove_process_set,
)

__all__ = ["ProcessSet", "add_process_set", "global_process_set", "remove_process_set"]
