"""An ordinary training script, for any launcher. It saves each worker's weights in a folder."""

import sys

import numpy as np

from tests.support.keras_scripts import build, fit


def train(strategy):
    return np.concatenate([np.ravel(each) for each in fit(build(strategy))[0]])


def main(folder):
    from collective_strategy import CollectiveStrategy

    strategy = CollectiveStrategy()
    transport = strategy.extended.cross_device_ops.transport
    name = f"{strategy.rank}of{strategy.num_workers}-{strategy.local_rank}-{transport}"
    np.save(f"{folder}/{name}", train(strategy))


if __name__ == "__main__":
    main(sys.argv[1])
