"""`--log-dir`: keeps all that each worker prints, in files of its own."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from collective_strategy.cli.events import Output


class LogFolder(NamedTuple):
    """Where the files go, and what they are called."""

    path: Path
    horovod_digits: int = 0  # If not 0, they have Horovod's names, with so many digits to a rank.

    def file_of(self, output: Output) -> Path:
        if not self.horovod_digits:
            return self.path / f"{output.worker.replace(' ', '-')}.log"
        owner, _, number = output.worker.rpartition(" ")
        folder = f"{owner.replace(' ', '-')}.{number.zfill(self.horovod_digits)}"
        return self.path / folder / ("stdout", "stderr")[output.stream]


class Logs:
    """The open files. They are added to, so that a restart does not erase the failure before it."""

    def __init__(
        self, stack: contextlib.ExitStack, folder: LogFolder, say: Callable[[str], None]
    ) -> None:
        self._stack, self._folder, self._say = stack, folder, say
        self._files: dict[Path, BinaryIO] = {}
        self._broken: set[Path] = set()

    def write(self, output: Output) -> None:
        """A file that cannot be written is reported once, and training goes on."""
        path = self._folder.file_of(output)
        if path in self._broken:
            return
        try:
            if path not in self._files:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._files[path] = self._stack.enter_context(path.open("ab", buffering=0))
            self._files[path].write(output.data)
        except OSError as error:
            self._broken.add(path)
            self._say(f"no more is logged to {path}: {error.strerror}")
