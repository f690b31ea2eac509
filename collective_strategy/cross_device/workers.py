"""What the workers of a group tell each other from Python, one message a worker."""

import json
from typing import TYPE_CHECKING, TypeVar

import tensorflow as tf

from collective_strategy.cross_device import direct_calls
from collective_strategy.cross_device.local_replicas import on_each_replica
from collective_strategy.cross_device.values import copy_to
from collective_strategy.errors import disagreement

if TYPE_CHECKING:
    from collective_strategy.cross_device.group import Group

_Json = TypeVar("_Json")


def exchange_now(group: "Group", message: bytes, label: str) -> list[bytes]:
    """Returns each worker's message, which must not be empty. It runs at once, with no op."""
    return [each for each in direct_calls.exchange_now(group.launchers, message, label) if each]


def exchange(group: "Group", message: tf.Tensor, label: str) -> tf.Tensor:
    """The op that matches `exchange_now`. It gives a string for each replica, which is empty for
    all but a worker's first."""
    messages = [message] + [tf.constant("")] * (len(group.launchers) - 1)
    return on_each_replica(group, lambda each, own: each.exchange(own, label), messages)[0]


def trade(group: "Group", messages: tf.Tensor, label: str) -> tf.Tensor:
    """Sends each worker its string of `messages`, and returns the one from each worker."""
    workers = group.launchers[0].workers
    firsts = [workers.index(each) for each in group.workers]
    nothing = tf.fill([group.size], "")
    own = tf.tensor_scatter_nd_update(nothing, [[each] for each in firsts], messages)
    given = [own] + [nothing] * (len(group.launchers) - 1)
    received = on_each_replica(group, lambda each, sent: each.trade(sent, label), given)[0]
    return tf.gather(received, firsts)


def from_each_worker(group: "Group", value: _Json, label: str) -> list[_Json]:
    """Returns every worker's value. It travels as JSON, so a tuple comes back as a list."""
    return list(map(json.loads, exchange_now(group, json.dumps(value).encode(), label)))


def from_first_worker(group: "Group", tensor: tf.Tensor, label: str = "") -> list[tf.Tensor]:
    """Returns the first worker's tensor on each local device."""
    if group.num_workers == 1:
        return [copy_to(device, tensor) for device in group.devices]
    return on_each_replica(
        group, lambda each, own: each.broadcast(own, 0, label), [tensor] * len(group.launchers)
    )


def require_agreement(group: "Group", value: object, what: str) -> None:
    """Raises a ValueError on every worker unless all gave the same JSON value for `what`."""
    first, *others = from_each_worker(group, value, what)
    for worker, theirs in zip(group.workers[1:], others, strict=True):
        if theirs != first:
            raise disagreement(
                worker,
                f"The ranks disagree on {what}: rank {group.workers[0]} gave {json.dumps(first)}, "
                f"and rank {worker} {json.dumps(theirs)}.",
            )
