"""Holds a package named `horovod` that gives this project's objects under Horovod's names.

It takes effect once `FOLDER` is first on Python's path. Keep nothing else in this folder, as it
would then hide a user's module of the same name.
"""

import os

FOLDER: str = os.path.dirname(os.path.abspath(__file__))
