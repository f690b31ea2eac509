"""The package's warnings."""

import functools
import logging


class ParityWarning(UserWarning):
    """The result may differ from the one that a single device would give.

    The message has the cause and the remedy. To make it an error, call
    `warnings.simplefilter("error", ParityWarning)`.
    """


@functools.cache
def warn_once(message: str) -> None:
    logging.getLogger("collective_strategy").warning(message)
