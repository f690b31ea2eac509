"""A job as the user has asked for it, and the attempts to run it."""

from collections.abc import Sequence
from typing import NamedTuple

from collective_strategy.cli.agents import run_on_hosts
from collective_strategy.cli.consoles import Console, ProcessConsole
from collective_strategy.cli.events import Outcome
from collective_strategy.cli.hosts import Host
from collective_strategy.cli.logs import LogFolder
from collective_strategy.cli.screen import View, showing
from collective_strategy.cli.shares import Share, run_share
from collective_strategy.cli.stopping import collecting_signals
from collective_strategy.cli.supervisor import name_of_rank


class Job(NamedTuple):
    """What to run, where, and how to show it.

    Attributes:
        share: This host's part, or with `hosts` the pattern for each one's.
        hosts: Those to start agents on. With none, the workers are this process's own children.
        max_restarts: How often to start all workers again after a failure.
        keeps_repeats: Whether to show every worker's copy of a line that all print.
        log_folder: Where to keep each worker's output.
    """

    share: Share
    hosts: Sequence[Host] = ()
    max_restarts: int = 0
    keeps_repeats: bool = False
    log_folder: LogFolder | None = None

    def run(self) -> int:
        """Runs the job as a command does, and returns its exit code."""
        with collecting_signals() as signals:
            return self.run_on(ProcessConsole(signals), signals).exit_code

    def run_on(self, console: Console, signals: list[int]) -> Outcome:
        """Runs the job until it succeeds, is stopped or has no restart left."""
        ranks = range(sum(self.share.slots)) if self.hosts else self.share.ranks
        # The workers of an elastic job come and go, and so print a line at different times.
        alike = [] if self.keeps_repeats or self.share.elastic else list(map(name_of_rank, ranks))
        for restarts in range(self.max_restarts + 1):
            with showing(console, View(alike, self.log_folder), signals) as screen:
                if restarts:
                    screen.say(f"restart {restarts} of {self.max_restarts}")
                if self.hosts:
                    outcome = run_on_hosts(self.hosts, self.share, restarts, screen, signals)
                else:
                    outcome = run_share(self.share, restarts, screen, signals)
                screen.flush()
                if signals or not outcome.cause:
                    break
                # Under `launch`, the last failure is told by an exception.
                if not self.share.call or restarts < self.max_restarts:
                    screen.say(str(outcome.cause))
            if signals:
                break
        return outcome
