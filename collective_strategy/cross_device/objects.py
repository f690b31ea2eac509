"""Turns Python objects into messages for other workers, and back.

They travel as pickles, so the workers must trust each other.
"""

from collections.abc import Iterable

import cloudpickle

from collective_strategy.cross_device.shared_errors import open_reports, report


def encode(value: object) -> bytes:
    """Pickles `value`. A failure is sent in its place, so that no worker is left waiting."""
    try:
        return report(cloudpickle.dumps(value))
    except Exception as error:
        return report(error)


def pickles_in(messages: Iterable[tuple[int, bytes]]) -> list[bytes]:
    """Returns the pickle in each worker's message, or raises a TypeError if one has failed."""
    return open_reports(messages, "could not send its object", TypeError)
