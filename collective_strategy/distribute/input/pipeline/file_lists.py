"""Compares the workers' lists of files, and puts those that differ only in order into rank 0's.

A directory listing has another order on each host, and so has a list that Python shuffled.
"""

import dataclasses
import itertools
import os

import numpy as np
import tensorflow as tf

from collective_strategy.cross_device import Group
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.distribute.input.parcels import fingerprint
from collective_strategy.distribute.input.pipeline.loading import MAPS
from collective_strategy.distribute.input.pipeline.stages import Stage


def in_common_order(group: Group, last: Stage | None) -> tuple[Stage | None, str | None]:
    """Returns the pipeline with its lists in rank 0's order, and what still differs, if anything.

    All workers must call it. Whatever is sliced or zipped with a list, such as labels, moves with
    it. Files of one name count as the same, since each host may have its own folder.
    """
    stages = [each for each in last.walk() if _names(each) is not None] if last else []
    own = [fingerprint(_names(each)).numpy().hex() for each in stages]
    everyone = from_each_worker(group, own, "the dataset's files")
    if last is None or len(set(map(len, everyone))) > 1:
        return last, None
    are_alike = (len(set(each)) == 1 for each in zip(*everyone, strict=True))
    problems: list[str] = []
    orders: dict[Stage, np.ndarray] = {}

    def reorder(stage: Stage) -> Stage:
        if stage.op == "ZipDataset":
            return _with_partners_in_order(stage, orders)
        names = _names(stage)
        if names is None or next(are_alike):
            return stage
        paths = names.numpy().tolist()
        lists = group.gather_objects(_without_common_folder(paths))
        for rank, theirs in enumerate(lists):
            if sorted(theirs) != sorted(lists[0]):
                problems.append(_difference(lists[0], theirs, rank))
                return stage
        order = np.empty(len(paths), np.int64)
        order[_ranking(lists[0])] = _ranking(lists[group.worker])
        orders[moved := _in_order(stage, order)] = order
        return moved

    return last.rewritten(reorder), next(iter(problems), None)


def _in_order(slices: Stage, order: np.ndarray) -> Stage:
    return dataclasses.replace(slices, inputs=tuple(tf.gather(x, order) for x in slices.inputs))


def _with_partners_in_order(zipped: Stage, orders: dict[Stage, np.ndarray]) -> Stage:
    """Reorders the arrays that are zipped with a reordered list, as its labels would be."""
    chains = list(map(_maps_and_source, zipped.sources))
    order = next((orders[chain[-1]] for chain in chains if chain[-1] in orders), None)
    if order is None or len(chains) < len(zipped.inputs):
        return zipped
    for index, (*maps, source) in enumerate(chains):
        is_partner = source.op == "TensorSliceDataset" and source not in orders
        if is_partner and len(source.tensors[0]) == len(order):
            source = _in_order(source, order)
            for each in reversed(maps):
                source = each.with_input(0, source)
            zipped = zipped.with_input(index, source)
    return zipped


def _maps_and_source(stage: Stage) -> list[Stage]:
    chain = [stage]
    while chain[-1].op in MAPS and chain[-1].sources:
        chain.append(chain[-1].sources[0])
    return chain


def _names(stage: Stage) -> tf.Tensor | None:
    """Returns the list of strings that a `from_tensor_slices` holds, if it has one."""
    tensors = stage.tensors if stage.op == "TensorSliceDataset" else []
    return next((x for x in tensors if x.dtype == tf.string and x.shape.rank == 1), None)


def _without_common_folder(paths: list[bytes]) -> list[bytes]:
    parts = [each.split(b"/") for each in paths]
    levels = zip(*(each[:-1] for each in parts), strict=False)
    depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [b"/".join(each[depth:]) for each in parts]


def _ranking(names: list[bytes]) -> list[int]:
    return sorted(range(len(names)), key=names.__getitem__)


def _difference(first: list[bytes], theirs: list[bytes], rank: int) -> str:
    text = f"rank 0 lists {len(first)} files, and rank {rank} lists {len(theirs)}"
    odd = min(set(first) ^ set(theirs), default=None)
    return f"{text}; only one of them has {os.fsdecode(odd)!r}" if odd else text
