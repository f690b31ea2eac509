"""Random tf.data pipelines give the batches of one device, and rank 0 never has to send its own."""

import json
import warnings

import numpy as np
import pytest
import tensorflow as tf
from absl.testing import parameterized

from collective_strategy import ParityWarning
from tests.support import pipelines
from tests.support.layouts import local_replicas, on_each_worker, scratch_folder

PASSES = 2


def as_lists(batch):
    return {
        key: each.to_list() if isinstance(each, tf.RaggedTensor) else each.numpy().tolist()
        for key, each in batch.items()
    }


def own_rows(strategy, batch):
    """Returns the rows of one device's batch that each local replica should get."""
    lists = as_lists(batch)
    parts = np.array_split(np.arange(len(lists["number"])), strategy.num_replicas_in_sync)
    return [
        {key: [rows[i] for i in parts[replica]] for key, rows in lists.items()}
        for replica in local_replicas(strategy)
    ]


def check_pipeline(strategy, seed, folder):
    dataset, stages = pipelines.random_pipeline(seed, folder)
    expected = [[own_rows(strategy, batch) for batch in dataset] for _ in range(PASSES)]
    dataset, _ = pipelines.random_pipeline(seed, folder)
    distributed = strategy.experimental_distribute_dataset(dataset)

    def rows_of(steps):
        return [list(map(as_lists, strategy.experimental_local_results(each))) for each in steps]

    for each in expected:
        iterator = iter(distributed)
        assert rows_of(iterator) == each, (seed, stages)

    # The last pass is taken up in its middle, as by a new process.
    position, middle = json.loads(iterator.serialize()), len(expected[-1]) // 2
    dataset, _ = pipelines.random_pipeline(seed, folder)
    iterator = iter(strategy.experimental_distribute_dataset(dataset))
    iterator.deserialize(json.dumps(position | {"steps": middle}))
    assert rows_of(iterator) == expected[-1][middle:], (seed, stages)


def check_pipelines(strategy, seeds):
    folder = scratch_folder()
    pipelines.write_files(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ParityWarning)
        for seed in seeds:
            check_pipeline(strategy, seed, folder)


class RandomPipelineTest(parameterized.TestCase):
    @on_each_worker(["2x1", "3x1"])
    def test_batches_are_those_of_one_device(strategy):
        check_pipelines(strategy, range(100 * strategy.num_workers, 100 * strategy.num_workers + 8))


@pytest.mark.slow
class MoreRandomPipelinesTest(parameterized.TestCase):
    @on_each_worker(["2x2", "2x1gpu"])
    def test_batches_are_those_of_one_device(strategy):
        first = 1000 * strategy.num_replicas_in_sync + 100 * strategy.num_workers
        check_pipelines(strategy, range(first, first + 8))
