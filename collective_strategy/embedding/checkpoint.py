"""Puts sharded tables in TensorFlow's checkpoints, as slices of ordinary variables.

A slice is a run of ids, and a shard is not. So the rows are rearranged on their way, a block at a
time, and each worker writes or reads an equal stretch of every table.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.compat.patching import Original
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.ordering import HOST
from collective_strategy.cross_device.values import TensorLike
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.embedding import serving
from collective_strategy.embedding.table import ShardedTable, TableSpec
from collective_strategy.embedding.transfer import require_eager, transferring

gfile = tf.io.gfile
_Tables = dict[str, ShardedTable]
_Prefix: TypeAlias = TensorLike  # A path, as text or as a tensor.
# What a saver is given for each object: tensors or their SaveSpecs, by key and perhaps by slice.
_Entry: TypeAlias = "tf.Tensor | _tf.SaveSpec | dict[str, _Entry]"
_Tensors: TypeAlias = Mapping[object, dict[str, _Entry]]


def set_tables_aside(
    original: Original,
    saver: _tf.MultiDeviceSaver,
    tensors: _Tensors,
    *args: object,
    **kwargs: object,
) -> None:
    """Builds TensorFlow's saver without the sharded tables, which `save` and `restore` handle."""
    tables, others = {}, _tf.ObjectIdentityDictionary()
    for owner, entries in tensors.items():
        others[owner] = {}
        for key, entry in entries.items():
            spec = entry.get("") if isinstance(entry, dict) else entry
            if isinstance(spec, TableSpec):
                tables[key] = spec.table
            else:
                others[owner][key] = entry
    original(saver, others, *args, **kwargs)
    saver._sharded_tables, saver._others = dict(sorted(tables.items())), others


def save(
    original: Original,
    saver: _tf.MultiDeviceSaver,
    file_prefix: _Prefix,
    options: tf.train.CheckpointOptions | None = None,
) -> tf.Operation | None:
    """Writes a checkpoint, with the sharded tables that `set_tables_aside` kept from the saver.

    Workers that name the same path each write a stretch of every table, and the first of them
    writes the rest. Under `serving.write_with_peers`, the one writer writes everything.
    """
    tables: _Tables = getattr(saver, "_sharded_tables", {})
    if not tables:
        return original(saver, file_prefix, options)
    require_eager("Saving a sharded table")
    if any(table.dtype == tf.float16 for table in tables.values()):
        raise NotImplementedError(
            "TensorFlow cannot read float16 back from a checkpoint that was written in slices. "
            "Keep the table in float32 or bfloat16, or use Keras's own files."
        )
    prefix = _text(file_prefix)
    if serving.is_served():
        staging = _new_staging(prefix)
        parts = [_write_rows(f"{staging}/rows", tables, serving.blocks)]
        original(saver, f"{staging}/others", options)
        _publish(staging, parts, prefix)
        return None

    with transferring(_strategy_of(tables), f"saving {len(tables)} sharded table(s)") as transfer:
        # Reading a sync-on-read variable is a collective, so every worker has to.
        plain = _tf.MultiDeviceSaver(_read_now(saver._others))
        plain._registered_savers = saver._registered_savers
        for writers in serving.workers_by_path(transfer, prefix):
            leads = transfer.rank == writers[0]
            staging = transfer.check_in(_new_staging(prefix) if leads else "")[writers[0]]
            if transfer.rank in writers and not gfile.isdir(staging):
                raise FileNotFoundError(
                    f"rank {transfer.rank} does not see the folder of {prefix!r} that rank "
                    f"{writers[0]} sees. A checkpoint of sharded tables needs a shared disk."
                )
            own = _write_rows(
                f"{staging}/rows-{transfer.rank}",
                tables,
                functools.partial(transfer.read_blocks, readers=writers),
            )
            parts = transfer.check_in(own)
            if leads:
                original(plain, f"{staging}/others", options)
                _publish(staging, parts, prefix)
    return None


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
    path: str, tables: _Tables, blocks_of: Callable[[ShardedTable], Iterable[tuple[int, tf.Tensor]]]
) -> str | None:
    """Writes each table's blocks to one bundle. Returns `path`, or None if there were none."""
    writer = None
    for key, table in tables.items():
        for start, rows in blocks_of(table):
            with tf.device(HOST):
                if writer is None:
                    writer = raw_ops.collective_strategy_checkpoint_open(path)
                raw_ops.collective_strategy_checkpoint_write_rows(
                    writer, key, rows, start, table.shape[0]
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
    count = sum(len(_data_files(each)) for each in bundles)
    old = _data_files(prefix)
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
    for name in [*_data_files(merged), f"{merged}.index"]:
        gfile.rename(name, prefix + name.removeprefix(merged), overwrite=True)
    for name in old:
        gfile.remove(name)
    gfile.rmtree(staging)


def _data_files(prefix: str) -> list[str]:
    folder, name = os.path.split(prefix)
    found = [each for each in gfile.listdir(folder or ".") if each.startswith(f"{name}.data-")]
    return [prefix + each.removeprefix(name) for each in found]


def restore(
    original: Original,
    saver: _tf.MultiDeviceSaver,
    file_prefix: _Prefix,
    options: tf.train.CheckpointOptions | None = None,
) -> dict[str, tf.Operation]:
    """Restores the sharded tables, each worker reading a stretch, and then everything else."""
    tables: _Tables = getattr(saver, "_sharded_tables", {})
    if not tables:
        return original(saver, file_prefix, options)
    require_eager("Restoring a sharded table")
    prefix = _text(file_prefix)
    with transferring(
        _strategy_of(tables), f"restoring {len(tables)} sharded table(s)"
    ) as transfer:
        _require_fit(prefix, tables)
        transfer.check_in(None)
        for key, table in tables.items():

            def read(block: range, key: str = key, table: ShardedTable = table) -> tf.Tensor:
                with tf.device(HOST), _naming_damage(prefix, table):
                    return raw_ops.collective_strategy_checkpoint_read_rows(
                        prefix, key, block.start, len(block), table.dtype
                    )

            transfer.fill(table, read, range(transfer.size))
        return original(saver, file_prefix, options)


def _require_fit(prefix: str, tables: _Tables) -> None:
    """Raises if a table does not match the checkpoint, or a data file is missing.

    That much can be known before any variable is changed.
    """
    reader = tf.train.load_checkpoint(prefix)
    shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    for key, table in tables.items():
        if (dtypes[key], shapes[key]) != (table.dtype, table.shape.as_list()):
            raise ValueError(
                f"The checkpoint {prefix!r} has a table {dtypes[key].name}{shapes[key]} at {key}, "
                f"whose shape or dtype is not that of {table!r}."
            )
    found = _data_files(prefix)
    counts = {int(count) for name in found if (count := name.rpartition("-of-")[2]).isdigit()}
    missing = [
        [
            name
            for index in range(count)
            if (name := f"{prefix}.data-{index:05}-of-{count:05}") not in found
        ]
        for count in counts or [1]
    ]
    missing.sort(key=len)
    if missing[0]:  # A killed save may have left some files of another count.
        raise tf.errors.NotFoundError(
            None, None, f"The checkpoint is missing its shard {', '.join(missing[0])}."
        )


@contextlib.contextmanager
def _naming_damage(prefix: str, table: ShardedTable) -> Iterator[None]:
    """Turns an error from reading a damaged file into one that names the checkpoint and table."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.OutOfRangeError) as error:
        message = f"The checkpoint {prefix!r} has a damaged shard of {table!r}: {error.message}"
        raise tf.errors.DataLossError(None, None, message) from None


def _strategy_of(tables: _Tables) -> GroupStrategy:
    return next(iter(tables.values())).distribute_strategy


def _text(prefix: _Prefix) -> str:
    return os.fsdecode(prefix.numpy() if tf.is_tensor(prefix) else prefix)
