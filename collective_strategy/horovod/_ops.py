"""The collectives on tensors, with Horovod's gradients.

Those of allgather, broadcast and reducescatter are not the derivatives of the sum of the ranks'
losses, as the strategy's are. `device_*` and `ignore_name_scope` have no effect.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.launcher import Value
from collective_strategy.gradients.codec import Recipe
from collective_strategy.gradients.compression import Compression
from collective_strategy.horovod._launcher import named
from collective_strategy.horovod._world import ProcessSet, global_process_set, launcher_for

Average, Sum, Adasum, Min, Max, Product = range(6)
_REDUCTIONS = {
    Average: "mean",
    Sum: "sum",
    Adasum: "sum",
    Min: "min",
    Max: "max",
    Product: "product",
}
_GRADIENT = "gradient"


def handle_average_backwards_compatibility(op: int | None, average: bool | None) -> int:
    if average is None:
        return Average if op is None else op
    if op is not None:
        raise ValueError("Give `op` or the older `average`, not both.")
    warnings.warn("`average` is deprecated; use `op`.", DeprecationWarning, stacklevel=3)
    return Average if average else Sum


def reduction_of(op: Any, values: Sequence[Any] = ()) -> str:
    if op not in tuple(_REDUCTIONS):
        raise ValueError(f"`op` is {op!r}, not hvd.Average, Sum, Adasum, Min, Max or Product.")
    if op not in (Average, Sum) and any(isinstance(each, tf.IndexedSlices) for each in values):
        raise NotImplementedError(
            "IndexedSlices take only Sum and Average. sparse_as_dense=True makes them dense."
        )
    return _REDUCTIONS[op]


def allreduce(
    tensor: Any,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
) -> Value:
    """The average over the ranks, unless `op` says otherwise. IndexedSlices are gathered."""
    op = handle_average_backwards_compatibility(op, average)
    recipe = Recipe(compression, op == Adasum, "gather", prescale_factor, postscale_factor)
    return _allreduce([tensor], op, recipe, name, process_set)[0]


def grouped_allreduce(
    tensors: Sequence[Any],
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    name: str | None = None,
) -> list[Value]:
    op = handle_average_backwards_compatibility(op, average)
    recipe = Recipe(compression, op == Adasum, "gather", prescale_factor, postscale_factor)
    return _allreduce(tensors, op, recipe, name, process_set)


def _allreduce(
    values: Sequence[Any], op: int, recipe: Recipe, name: str | None, process_set: ProcessSet
) -> list[Value]:
    launcher, reduction = launcher_for(process_set), reduction_of(op, values)

    def reduce(own: Sequence[Any]) -> list[Value]:
        with named(name):
            return recipe.reduce(launcher, own, reduction)

    dense = [each for each in values if not isinstance(each, tf.IndexedSlices)]
    reduced = iter(_with_gradient(dense, lambda own: (reduce(own), reduce)))
    return [
        _gather_slices(each, op, recipe, name, process_set)
        if isinstance(each, tf.IndexedSlices)
        else next(reduced)
        for each in values
    ]


def _gather_slices(
    slices: tf.IndexedSlices, op: int, recipe: Recipe, name: str | None, process_set: ProcessSet
) -> tf.IndexedSlices:
    sent, context = recipe.pack(slices.values)
    rows, indices = grouped_allgather([sent, slices.indices], name, process_set=process_set)
    rows = recipe.unpack(rows, context)
    rows = launcher_for(process_set).divide(rows) if op == Average else rows
    return tf.IndexedSlices(rows, indices, slices.dense_shape)


def allgather(
    tensor: Any,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> tf.Tensor:
    """Concatenates along the first axis, where the ranks' lengths may differ."""
    launcher = launcher_for(process_set)

    def gather(own: Sequence[tf.Tensor]) -> Any:
        with named(name):
            gathered, sizes = launcher.all_gather(own[0], 0)
        return [gathered], lambda dy: [launcher.reduce_scatter(dy[0], "mean", sizes, _GRADIENT)]

    return _with_gradient([tensor], gather)[0]


def grouped_allgather(
    tensors: Sequence[Any],
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> list[tf.Tensor]:
    return [allgather(tensor, name, process_set=process_set) for tensor in tensors]


def broadcast(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> tf.Tensor:
    """`root_rank` is a rank in the whole job, also within a process set."""
    launcher = launcher_for(process_set)
    root = place_in(process_set, root_rank)

    def gradient(upstream: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        [mean] = launcher.all_reduce(upstream, "mean", _GRADIENT)
        return [tf.where(tf.equal(launcher.place()[0], root), mean, tf.zeros_like(mean))]

    with named(name):
        return _with_gradient([tensor], lambda own: ([launcher.broadcast(own[0], root)], gradient))[
            0
        ]


def place_in(process_set: ProcessSet, root_rank: int) -> int:
    """In the global set, the op itself checks the root, so that one rank's mistake reaches all."""
    if process_set is global_process_set:
        return int(root_rank)
    if root_rank not in process_set.ranks:
        message = f"root {root_rank} is not one of the ranks {process_set.ranks}."
        raise tf.errors.InvalidArgumentError(None, None, message)
    return process_set.ranks.index(root_rank)


def alltoall(
    tensor: Any,
    splits: Any = None,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Sends `splits[r]` rows to rank r, and also returns the number received from each. Without
    `splits`, the rows must divide evenly."""
    launcher, tensor = launcher_for(process_set), tf.convert_to_tensor(tensor)
    given = splits is not None
    if not given:
        size = launcher.place()[1]
        rows = tf.reduce_sum(tf.shape(tensor)[:1])
        splits = tf.fill([size], rows // size)
    with named(name):
        received, counts = launcher.all_to_all(tensor, splits)
    return (received, tf.cast(counts, tf.int32)) if given else received


def reducescatter(
    tensor: Any,
    device_dense: str = "",
    compression: Any = Compression.none,
    op: int = Average,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> tf.Tensor:
    """This rank's rows of the reduction. The first ranks take the remainder."""
    launcher, reduction = launcher_for(process_set), reduction_of(op)
    if op not in (Average, Sum):
        raise tf.errors.AbortedError(None, None, "reducescatter takes only Average and Sum.")
    recipe = Recipe(compression, prescale=prescale_factor, postscale=postscale_factor)

    def gradient(upstream: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        whole = launcher.all_gather(upstream[0], 0, _GRADIENT)[0] * (
            prescale_factor * postscale_factor
        )
        return [whole * tf.cast(launcher.place()[1], whole.dtype) if op == Sum else whole]

    def scatter(own: Sequence[tf.Tensor]) -> Any:
        sent, context = recipe.pack(own[0])
        with named(name):
            return [recipe.unpack(launcher.reduce_scatter(sent, reduction), context)], gradient

    return _with_gradient([tensor], scatter)[0]


def grouped_reducescatter(
    tensors: Sequence[Any],
    device_dense: str = "",
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[tf.Tensor]:
    scales = prescale_factor, postscale_factor
    return [
        reducescatter(tensor, "", compression, op, None, process_set, False, *scales)
        for tensor in tensors
    ]


def join() -> tf.Tensor:
    """Serves the others' allreduces with zeros until all have joined. Returns the last to do so."""
    return launcher_for(global_process_set).join()


def _with_gradient(values: Sequence[Any], run: Callable[[Any], Any]) -> list[tf.Tensor]:
    """`run` returns the results, and a function from their gradients to those of the inputs."""
    tensors = [tf.convert_to_tensor(value) for value in values]
    recorded = not tf.executing_eagerly() or _tf.record.could_possibly_record()
    if not (recorded and any(tensor.dtype.is_floating for tensor in tensors)):
        return run(tensors)[0]

    with _tf.record.stop_recording():
        outputs, gradient = run(tensors)

    # The ops stay outside it, or in a v1 graph it would take their token for a variable.
    @tf.custom_gradient
    def attach(*both: tf.Tensor) -> Any:
        def backward(*upstream: Any) -> list[tf.Tensor]:
            # Every rank must send the same shapes, whichever outputs it used.
            pairs = zip(outputs, upstream, strict=True)
            dense = [
                tf.zeros_like(y) if dy is None else tf.convert_to_tensor(dy) for y, dy in pairs
            ]
            return [*gradient(dense), *[None] * len(outputs)]

        return [tf.identity(each) for each in both[len(tensors) :]], backward

    return list(attach(*tensors, *map(tf.stop_gradient, outputs)))
