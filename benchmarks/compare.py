"""Times this package beside the peers that are installed, on two cores."""

import argparse
import dataclasses
import statistics
from pathlib import Path

from chart import draw
from peers import Peers
from scaling import compare_scaling

Run = dict[str, dict[str, float]]  # Seconds, by implementation and case.


@dataclasses.dataclass(frozen=True)
class Suite:
    task: str
    peers: tuple[str, ...]
    ours: str = "collective"
    workers: int = 2
    settings: dict[str, str] = dataclasses.field(default_factory=dict)


SUITES = {
    "all_reduce": Suite("all_reduce", ("mwms", "mpi")),
    "tcp": Suite("all_reduce", ("mwms", "gloo"), settings={"COLLECTIVE_TRANSPORT": "ucx"}),
    "train": Suite("train", ("mwms", "alone")),
    "tape": Suite("train", ("horovod",), ours="collective-hvd"),
    "fit": Suite("fit", ("alone",)),
    "sharded": Suite("fit", ("alone", "collective"), ours="sharded"),
    "images": Suite("images", ("one", "alone")),
    "table": Suite("table", ("mwms",)),
    "four": Suite("train_briefly", ("mwms",), workers=4),
    "eight": Suite("train_briefly", ("mwms",), workers=8),
    "start": Suite("start", ("alone",)),
}
NAMES = [*SUITES, "scaling", "elastic"]


def speeds(runs: list[Run], ours: str, peer: str) -> dict[str, float]:
    """Ours against the peer's, by case. Only times from the same run are compared."""
    return {
        case: statistics.median(run[peer][case] / run[ours][case] for run in runs)
        for case in runs[0][peer]
    }


def compare(name: str, peers: Peers, repeats: int) -> list[Run]:
    suite, present = SUITES[name], []
    print()
    for peer in suite.peers:
        if missing := peers.what_is_missing(peer):
            print(f"{name} leaves out {peer}, which needs: {missing}")
        else:
            present.append(peer)
    runs = [
        {
            each: peers.measure(each, suite.task, suite.workers, suite.settings)
            for each in [suite.ours, *present]
        }
        for _ in range(repeats)
    ]
    columns = [speeds(runs, suite.ours, peer) for peer in present]
    print(f"{name:16}{'time':>14}", *(f"{'speed vs ' + peer:>17}" for peer in present))
    for case in runs[0][suite.ours]:
        own = statistics.median(run[suite.ours][case] for run in runs)
        cells = [f"{column[case]:>16.2f}x" if case in column else " " * 17 for column in columns]
        print(f"{case:16}{own * 1e6:>11,.0f} µs", *cells, flush=True)
    return runs


def compare_elastic(peers: Peers, repeats: int) -> None:
    """Prints how much longer a step of `fit` takes in an elastic job."""
    runs = [peers.measure("collective", "elastic", 2, {}) for _ in range(repeats)]
    print(f"\n{'elastic':16}{'time':>14}{'costs':>10}   in each run")
    for case in (each for each in runs[0] if f"{each} elastic" in runs[0]):
        own = statistics.median(run[case] for run in runs)
        costs = [run[f"{case} elastic"] / run[case] - 1 for run in runs]
        listed = ", ".join(f"{each:.1%}" for each in costs)
        print(f"{case:16}{own * 1e6:>11,.0f} µs{statistics.median(costs):>10.1%}   {listed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(NAMES)}; the default is all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--horovod", type=Path, help="a conda-forge environment that has it")
    parser.add_argument("--gloo", type=Path, help="a virtual environment that has PyTorch")
    parser.add_argument(
        "--chart",
        type=Path,
        default=Path(__file__).parents[1] / "docs/speed.svg",
        help="drawn if all_reduce and train are among the suites",
    )
    options = parser.parse_args()
    for name in set(options.suites) - set(NAMES):
        parser.error(f"{name!r} is not one of {', '.join(NAMES)}")
    if options.runs < 1:
        parser.error(f"--runs must be at least 1, not {options.runs}")
    for folder in filter(None, (options.horovod, options.gloo)):
        if not (folder / "bin/python").exists():
            parser.error(f"{folder} is not an environment: it has no bin/python")

    peers = Peers(options.horovod, options.gloo)
    chosen = options.suites or NAMES
    results = {name: compare(name, peers, options.runs) for name in chosen if name in SUITES}
    if "scaling" in chosen:
        compare_scaling(peers, options.runs)
    if "elastic" in chosen:
        compare_elastic(peers, options.runs)
    panels = {"all_reduce": "All-reduce in a tf.function", "train": "A training step"}
    if set(panels) <= set(results):
        bars = {title: speeds(results[n], "collective", "mwms") for n, title in panels.items()}
        draw(bars, options.chart)
        print(f"\nThe chart is in {options.chart}")


if __name__ == "__main__":
    main()
