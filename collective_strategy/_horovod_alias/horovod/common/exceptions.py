"""Offers the exceptions that Horovod's users catch."""

from collective_strategy.horovod.elastic import HorovodInternalError, HostsUpdatedInterrupt

__all__ = ["HorovodInternalError", "HorovodVersionMismatchError", "HostsUpdatedInterrupt"]


class HorovodVersionMismatchError(ImportError):
    """Exists for `except` clauses. Nothing here raises it."""
