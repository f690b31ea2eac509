"""python -m tests.simulator COMMAND...: runs it, and all that it starts, on simulated GPUs."""

import os
import sys

from tests.simulator import environment

if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    os.execvpe(sys.argv[1], sys.argv[1:], {**os.environ, **environment()})
