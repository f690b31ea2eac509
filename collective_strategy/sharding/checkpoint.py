"""Puts sharded variables in TensorFlow's checkpoints, as slices of ordinary ones.

A slice is a run of rows, and a shard need not be. So the rows are rearranged on their way, a block
at a time, and each worker writes an equal stretch of every variable.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.regrouping import must_not_save
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.sharding import serving
from collective_strategy.sharding.transfer import require_eager, transferring
from collective_strategy.sharding.variable import ShardedSpec, ShardedVariable

gfile = tf.io.gfile
_Variables = dict[str, ShardedVariable]
_Blocks: TypeAlias = contextlib.AbstractContextManager[Iterable[tuple[int, tf.Tensor]]]
_Prefix: TypeAlias = TensorLike  # A path, as text or as a tensor.
# What a saver is given for each object: tensors or their SaveSpecs, by key and perhaps by slice.
_Entry: TypeAlias = "tf.Tensor | _tf.SaveSpec | dict[str, _Entry]"
_Tensors: TypeAlias = Mapping[object, dict[str, _Entry]]


def set_shards_aside(
    original: Original,
    saver: _tf.MultiDeviceSaver,
    tensors: _Tensors,
    *args: object,
    **kwargs: object,
) -> None:
    """Builds TensorFlow's saver without the sharded variables. `save` and `restore` do them."""
    sharded, others = {}, _tf.ObjectIdentityDictionary()
    for owner, entries in tensors.items():
        others[owner] = {}
        for key, entry in entries.items():
            spec = entry.get("") if isinstance(entry, dict) else entry
            if isinstance(spec, ShardedSpec):
                sharded[key] = spec.variable
            else:
                others[owner][key] = entry
    original(saver, others, *args, **kwargs)
    saver._sharded, saver._others = dict(sorted(sharded.items())), others


def save(
    original: Original,
    saver: _tf.MultiDeviceSaver,
    file_prefix: _Prefix,
    options: tf.train.CheckpointOptions | None = None,
) -> tf.Operation | None:
    """Writes a checkpoint, with the variables that `set_shards_aside` kept from the saver.

    Workers that name the same path each write a stretch of every one, and the first of them writes
    the rest. A worker that the others only help writes everything.
    """
    sharded: _Variables = getattr(saver, "_sharded", {})
    if not sharded:
        return original(saver, file_prefix, options)
    require_eager("Saving a sharded variable")
    if must_not_save():
        return None
    if any(each.dtype == tf.float16 for each in sharded.values()):
        raise NotImplementedError(
            "TensorFlow cannot read float16 back from a checkpoint that was written in slices. "
            "Keep the table in float32 or bfloat16, or use Keras's own files."
        )
    prefix, strategy = _text(file_prefix), _strategy_of(sharded)
    is_alone = serving.is_served()
    if not (is_alone or _tables(sharded) or serving.do_all(strategy, "saving a checkpoint")):
        if not serving.helpers.get():
            raise serving.needs_all_workers(strategy, "saving a checkpoint of an optimizer")
        is_alone = True
    if is_alone:
        staging = _new_staging(prefix)
        parts = [_write_rows(f"{staging}/rows", sharded, serving.reading)]
        original(saver, f"{staging}/others", options)
        _publish(staging, parts, prefix)
        return None

    with transferring(strategy, f"saving {len(sharded)} sharded variable(s)") as transfer:
        # Reading a sync-on-read variable is a collective, so every worker has to.
        plain = _tf.MultiDeviceSaver(_read_now(saver._others))
        plain._registered_savers = saver._registered_savers
        for writers in serving.workers_by_path(transfer, prefix):
            leads = transfer.rank == writers[0]
            staging = transfer.check_in(_new_staging(prefix) if leads else "")[writers[0]]
            if transfer.rank in writers and not gfile.isdir(staging):
                raise FileNotFoundError(
                    f"rank {transfer.rank} does not see the folder of {prefix!r} that rank "
                    f"{writers[0]} sees. A checkpoint of sharded variables needs a shared disk."
                )

            def own_blocks(variable: ShardedVariable, writers: list[int] = writers) -> _Blocks:
                return contextlib.nullcontext(transfer.read_blocks(variable, writers))

            own = _write_rows(f"{staging}/rows-{transfer.rank}", sharded, own_blocks)
            parts = transfer.check_in(own)
            if leads:
                original(plain, f"{staging}/others", options)
                _publish(staging, parts, prefix)
    return None


def _tables(sharded: _Variables) -> _Variables:
    return {key: each for key, each in sharded.items() if not each.sharding}


def _read_now(tensors: _Tensors) -> _Tensors:
    """Returns `tensors` with each entry read, so that saving them needs no collective."""

    def read(entry: _Entry) -> _Entry:
        if isinstance(entry, dict):
            return {key: read(each) for key, each in entry.items()}
        value = entry.tensor if isinstance(entry, _tf.SaveSpec) else entry
        if value is None:
            return entry
        return tf.convert_to_tensor(value)

    found = _tf.ObjectIdentityDictionary()
    for owner, entries in tensors.items():
        found[owner] = read(entries)
    return found


def _new_staging(prefix: str) -> str:
    """Makes an empty folder for the parts of a checkpoint, and returns its path."""
    staging = f"{prefix}_temp"
    if gfile.exists(staging):  # From a save that was killed.
        gfile.rmtree(staging)
    gfile.makedirs(staging)
    return staging


def _write_rows(
    path: str, sharded: _Variables, blocks_of: Callable[[ShardedVariable], _Blocks]
) -> str | None:
    """Writes each variable's blocks to one bundle. Returns `path`, or None if there were none."""
    writer = None
    for key, variable in sharded.items():
        with blocks_of(variable) as blocks:
            for start, rows in blocks:
                with tf.device(HOST):
                    if writer is None:
                        writer = raw_ops.collective_strategy_checkpoint_open(path)
                    raw_ops.collective_strategy_checkpoint_write_rows(
                        writer, key, rows, start, variable.shape[0]
                    )
    if writer is None:
        return None
    raw_ops.collective_strategy_checkpoint_finish(writer)
    return path


def _publish(staging: str, parts: Iterable[str | None], prefix: str) -> None:
    """Merges the staged parts into the checkpoint at `prefix`, in place of any older one.

    Renaming the index is what replaces the older checkpoint. Until then its data files must stay.
    Their names say how many there are, so the new ones must differ in number.
    """
    bundles = [f"{staging}/others", *filter(None, parts)]
    count = sum(len(data_files(each)) for each in bundles)
    old = data_files(prefix)
    with tf.device(HOST):
        while any(name.endswith(f"-of-{count:05}") for name in old):
            bundles.append(f"{staging}/spare-{count}")
            tf.raw_ops.SaveV2(
                prefix=bundles[-1],
                tensor_names=[f"_SPARE_{count}"],
                shape_and_slices=[""],
                tensors=[0],
            )
            count += 1
        merged = f"{staging}/merged"
        tf.raw_ops.MergeV2Checkpoints(
            checkpoint_prefixes=bundles, destination_prefix=merged, delete_old_dirs=False
        )
    for name in [*data_files(merged), f"{merged}.index"]:
        gfile.rename(name, prefix + name.removeprefix(merged), overwrite=True)
    for name in old:
        gfile.remove(name)
    gfile.rmtree(staging)


def data_files(prefix: str) -> list[str]:
    """Returns the paths of the checkpoint's data files that exist."""
    folder, name = os.path.split(prefix)
    found = [each for each in gfile.listdir(folder or ".") if each.startswith(f"{name}.data-")]
    return [prefix + each.removeprefix(name) for each in found]


def restore(
    original: Original,
    saver: _tf.MultiDeviceSaver,
    file_prefix: _Prefix,
    options: tf.train.CheckpointOptions | None = None,
) -> dict[str, tf.Operation]:
    """Restores the sharded variables, and then everything else.

    Of a table each worker reads a stretch, and sends the rows to their owners. Of a slot it reads
    just its own part.
    """
    sharded: _Variables = getattr(saver, "_sharded", {})
    if not sharded:
        return original(saver, file_prefix, options)
    require_eager("Restoring a sharded variable")
    prefix, tables = _text(file_prefix), _tables(sharded)
    with contextlib.ExitStack() as stack:
        task = f"restoring {len(tables)} sharded table(s)"
        transfer = stack.enter_context(transferring(_strategy_of(tables), task)) if tables else None
        _require_fit(prefix, sharded)
        if transfer:
            transfer.check_in(None)
        for key, variable in sharded.items():
            stored = Stored(prefix, key, variable)
            if transfer and key in tables:
                variable.fill(transfer, stored.rows, range(transfer.size))
            else:
                variable.assign(stored)
        return original(saver, file_prefix, options)


class Stored:
    """A variable's value in a checkpoint, which is read only where it is sliced."""

    def __init__(self, prefix: str, key: str, variable: ShardedVariable) -> None:
        self._prefix, self._key, self._variable = prefix, key, variable
        self.shape = tuple(variable.shape)

    def __getitem__(self, rows: slice) -> tf.Tensor:
        return self.rows(range(rows.start, rows.stop))

    def rows(self, block: range) -> tf.Tensor:
        try:
            with tf.device(HOST):
                return raw_ops.collective_strategy_checkpoint_read_rows(
                    self._prefix, self._key, block.start, len(block), self._variable.dtype
                )
        except (tf.errors.DataLossError, tf.errors.OutOfRangeError) as error:
            message = (
                f"The checkpoint {self._prefix!r} has a damaged shard of {self._variable!r}: "
                f"{error.message}"
            )
            raise tf.errors.DataLossError(None, None, message) from None


def _require_fit(prefix: str, sharded: _Variables) -> None:
    """Raises if a variable does not match the checkpoint, or a data file is missing.

    That much can be known before any variable is changed.
    """
    reader = tf.train.load_checkpoint(prefix)
    shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    for key, variable in sharded.items():
        if (dtypes[key], shapes[key]) != (variable.dtype, variable.shape.as_list()):
            kind = "slot" if variable.sharding else "table"
            raise ValueError(
                f"The checkpoint {prefix!r} has a {kind} {dtypes[key].name}{shapes[key]} at "
                f"{key}, whose shape or dtype is not that of {variable!r}."
            )
    if missing := missing_data_files(prefix):
        raise tf.errors.NotFoundError(
            None, None, f"The checkpoint is missing its shard {', '.join(missing)}."
        )


def missing_data_files(prefix: str) -> list[str]:
    """Returns those that the names of the others call for."""
    found = data_files(prefix)
    counts = {int(count) for name in found if (count := name.rpartition("-of-")[2]).isdigit()}
    missing = [
        [
            name
            for index in range(count)
            if (name := f"{prefix}.data-{index:05}-of-{count:05}") not in found
        ]
        for count in counts or [1]
    ]
    return min(missing, key=len)  # A killed save may have left some files of another count.


def _strategy_of(sharded: _Variables) -> GroupStrategy:
    return next(iter(sharded.values())).distribute_strategy


def _text(prefix: _Prefix) -> str:
    return os.fsdecode(prefix.numpy() if tf.is_tensor(prefix) else prefix)
