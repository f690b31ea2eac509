"""Makes collectives on tensors, and gives them the gradients that Horovod does.

The gradients of allgather, broadcast and reducescatter are not the derivatives of the sum of the
ranks' losses, as the strategy's are. `allreduce` describes the arguments and errors that all share.
"""

import warnings
from collections.abc import Sequence

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.custom_gradients import attach_gradient
from collective_strategy.cross_device.op_builder import named
from collective_strategy.cross_device.values import TensorLike, Value
from collective_strategy.gradients.codec import GradientCodec, scaled, widened
from collective_strategy.gradients.compression import Compression
from collective_strategy.gradients.reduce import reduce_gradients
from collective_strategy.horovod._types import CompressorLike
from collective_strategy.horovod._world import ProcessSet, global_process_set, group_of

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


def launcher_for(process_set: ProcessSet) -> CollectiveReplicaLauncher:
    """Returns this rank's launcher in a process set's group."""
    return group_of(process_set).launchers[0]


def handle_average_backwards_compatibility(op: int | None, average: bool | None) -> int:
    """Returns the reduction that `op` or the deprecated `average` asks for, by default `Average`.

    Raises:
        ValueError: If both are given.
    """
    if average is None:
        return Average if op is None else op
    if op is not None:
        raise ValueError("Give `op` or the older `average`, not both.")
    warnings.warn("`average` is deprecated; use `op`.", DeprecationWarning, stacklevel=3)
    return Average if average else Sum


def reduction_of(op: int, values: Sequence[object] = ()) -> str:
    """Returns the launcher's name for `op`, having checked that it can reduce `values`."""
    if op not in tuple(_REDUCTIONS):
        raise ValueError(f"`op` is {op!r}, not hvd.Average, Sum, Adasum, Min, Max or Product.")
    if op not in (Average, Sum) and any(isinstance(each, tf.IndexedSlices) for each in values):
        raise NotImplementedError(
            "IndexedSlices take only Sum and Average. sparse_as_dense=True makes them dense."
        )
    return _REDUCTIONS[op]


def allreduce(
    tensor: Value | TensorLike,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: CompressorLike = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
) -> Value:
    """Combines the ranks' tensors element by element, by default into their average.

    Args:
        tensor: A tensor, or `tf.IndexedSlices`, whose rows are gathered from all ranks.
        average: Deprecated. True stands for `op=Average`, and False for `op=Sum`.
        device_dense, device_sparse, ignore_name_scope: Ignored.
        compression: Narrows what is sent, such as `Compression.fp16`.
        op: `Average`, `Sum`, `Adasum`, `Min`, `Max` or `Product`.
        prescale_factor, postscale_factor: Factors for before and after the reduction.
        name: Shown in errors and timelines. All ranks must give the same.
        process_set: The ranks that take part.

    Returns:
        The result, of the same kind as `tensor`.

    Raises:
        ValueError: If `op` is unknown or comes with `average`, if the process set is not
            registered, or before `init`.
        NotImplementedError: For slices, unless `op` is `Average` or `Sum`.
        tf.errors.InvalidArgumentError: If this rank is not in the process set.
        tf.errors.FailedPreconditionError: If the ranks' calls do not match.
        tf.errors.UnknownError: If a rank is lost, or does not make the call in time.
    """
    op = handle_average_backwards_compatibility(op, average)
    codec = GradientCodec(compression, op == Adasum, "gather", prescale_factor, postscale_factor)
    return _allreduce([tensor], op, codec, name, process_set)[0]


def grouped_allreduce(
    tensors: Sequence[Value | TensorLike],
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: CompressorLike = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    name: str | None = None,
) -> list[Value]:
    """Returns `allreduce` of each of `tensors`. The dense ones travel in packs."""
    op = handle_average_backwards_compatibility(op, average)
    codec = GradientCodec(compression, op == Adasum, "gather", prescale_factor, postscale_factor)
    return _allreduce(tensors, op, codec, name, process_set)


def _allreduce(
    values: Sequence[Value | TensorLike],
    op: int,
    codec: GradientCodec,
    name: str | None,
    process_set: ProcessSet,
) -> list[Value]:
    """Reduces the dense values together, and their gradients likewise. Slices are gathered."""
    launcher, reduction = launcher_for(process_set), reduction_of(op, values)

    def reduce(own: Sequence[tf.Tensor]) -> list[Value]:
        with named(name):
            return reduce_gradients(launcher, own, codec, reduction)

    dense = [tf.convert_to_tensor(x) for x in values if not isinstance(x, tf.IndexedSlices)]
    with _tf.record.stop_recording():
        results = reduce(dense)
    reduced = iter(attach_gradient(dense, results, reduce))
    return [
        _gather_slices(each, op, codec, name, process_set)
        if isinstance(each, tf.IndexedSlices)
        else next(reduced)
        for each in values
    ]


def _gather_slices(
    slices: tf.IndexedSlices,
    op: int,
    codec: GradientCodec,
    name: str | None,
    process_set: ProcessSet,
) -> tf.IndexedSlices:
    sent, context = codec.encode(slices.values)
    rows, indices = grouped_allgather([sent, slices.indices], name, process_set=process_set)
    rows = codec.decode(rows, context)
    rows = launcher_for(process_set).divide_by_replicas(rows) if op == Average else rows
    return tf.IndexedSlices(rows, indices, slices.dense_shape)


def allgather(
    tensor: TensorLike,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> tf.Tensor:
    """Concatenates the ranks' tensors along the first axis, in the order of the ranks.

    Args:
        tensor: Its first dimension may differ between ranks.
        name, ignore_name_scope, process_set: As for `allreduce`.

    Returns:
        The rows of all ranks.
    """
    launcher, tensor = launcher_for(process_set), tf.convert_to_tensor(tensor)
    with named(name), _tf.record.stop_recording():
        gathered, sizes = launcher.all_gather(tensor, 0)
    return attach_gradient(
        tensor, gathered, lambda dy: [launcher.reduce_scatter(dy[0], "mean", sizes, _GRADIENT)]
    )


def grouped_allgather(
    tensors: Sequence[TensorLike],
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> list[tf.Tensor]:
    """Returns `allgather` of each of `tensors`, with one collective for each."""
    return [allgather(tensor, name, process_set=process_set) for tensor in tensors]


def broadcast(
    tensor: TensorLike,
    root_rank: int,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> tf.Tensor:
    """Gives every rank the tensor of one of them.

    Args:
        tensor: Its shape and dtype must be the root's.
        root_rank: The sender's rank in the whole job, also within a process set.
        name, ignore_name_scope, process_set: As for `allreduce`.

    Returns:
        The root's tensor.

    Raises:
        tf.errors.InvalidArgumentError: If the root is not in the process set.
    """
    launcher = launcher_for(process_set)
    root = place_in(process_set, root_rank)

    def gradient(upstream: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        [mean] = launcher.all_reduce(upstream, "mean", _GRADIENT)
        return [tf.where(tf.equal(launcher.place()[0], root), mean, tf.zeros_like(mean))]

    tensor = tf.convert_to_tensor(tensor)
    with named(name), _tf.record.stop_recording():
        result = launcher.broadcast(tensor, root)
    return attach_gradient(tensor, result, gradient)


def place_in(process_set: ProcessSet, root_rank: int) -> int:
    """Converts a root's rank in the job to its rank in a process set.

    For the global set the op checks the root instead, so that one rank's mistake reaches all.
    """
    if process_set is global_process_set:
        return int(root_rank)
    if root_rank not in process_set.ranks:
        message = f"root {root_rank} is not one of the ranks {process_set.ranks}."
        raise tf.errors.InvalidArgumentError(None, None, message)
    return process_set.ranks.index(root_rank)


def alltoall(
    tensor: TensorLike,
    splits: TensorLike | None = None,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
    """Sends each rank some of this one's rows.

    Args:
        tensor: The rows to send.
        splits: How many go to each rank in turn. Without it, the rows must divide evenly.
        name, ignore_name_scope, process_set: As for `allreduce`.

    Returns:
        The rows received. With `splits`, a pair of those and the number that came from each rank.
    """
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
    tensor: TensorLike,
    device_dense: str = "",
    compression: CompressorLike = Compression.none,
    op: int = Average,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> tf.Tensor:
    """Combines the ranks' tensors, and leaves each rank with some rows of the result.

    The arguments are those of `allreduce`, but `tensor` must be dense.

    Returns:
        This rank's rows. They are shared evenly, and the first ranks take the remainder.

    Raises:
        tf.errors.AbortedError: If `op` is a reduction other than `Average` and `Sum`.
    """
    launcher, reduction = launcher_for(process_set), reduction_of(op)
    if op not in (Average, Sum):
        raise tf.errors.AbortedError(None, None, "reducescatter takes only Average and Sum.")
    codec = GradientCodec(compression, prescale=prescale_factor, postscale=postscale_factor)

    def gradient(upstream: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        whole = launcher.all_gather(upstream[0], 0, _GRADIENT)[0]
        wide = widened(whole)
        wide = wide * tf.cast(launcher.place()[1], wide.dtype) if op == Sum else wide
        return [tf.cast(scaled(wide, prescale_factor * postscale_factor), whole.dtype)]

    tensor = tf.convert_to_tensor(tensor)
    with named(name), _tf.record.stop_recording():
        sent, context = codec.encode(tensor)
        result = codec.decode(launcher.reduce_scatter(sent, reduction), context)
    return attach_gradient(tensor, result, gradient)


def grouped_reducescatter(
    tensors: Sequence[TensorLike],
    device_dense: str = "",
    compression: CompressorLike = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[tf.Tensor]:
    """Returns `reducescatter` of each of `tensors`, with one collective for each."""
    scales = prescale_factor, postscale_factor
    return [
        reducescatter(tensor, "", compression, op, None, process_set, False, *scales)
        for tensor in tensors
    ]


def join() -> tf.Tensor:
    """Waits until all ranks have joined, and meanwhile adds zeros to the others' allreduces.

    A rank calls it when its data has ended, so that those with more data can go on.

    Returns:
        The rank that joined last.
    """
    return launcher_for(global_process_set).join()
