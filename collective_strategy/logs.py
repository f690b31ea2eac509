"""The package's warnings."""

import functools
import logging


@functools.cache
def warn_once(message: str) -> None:
    logging.getLogger("collective_strategy").warning(message)
