"""Digests stages, so that workers can tell whether theirs hold the same data and code."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.distribute.input.parcels import fingerprint
from collective_strategy.distribute.input.pipeline.draws import drawing_nodes
from collective_strategy.distribute.input.pipeline.functions import named_in, producer
from collective_strategy.distribute.input.pipeline.inlining import with_calls_inlined
from collective_strategy.distribute.input.pipeline.loading import MAPS
from collective_strategy.distribute.input.pipeline.stages import Attrs, Functions, Stage

# These differ between workers that run the same code.
_INCIDENTAL_ATTRS = ("token", "seed", "seed2", "shared_name", "config_proto", "metadata")


def digest_of(stages: Iterable[Stage], functions: Functions) -> str:
    """Returns text that is equal on workers whose stages do the same to the same data."""
    total = hashlib.blake2b(digest_size=16)
    for stage in stages:
        # The number of parallel calls may be that of the host's cores.
        tensors = stage.tensors[:-1] if stage.op == MAPS[1] else stage.tensors
        total.update(stage.op.encode() + _digest_of_attrs(stage.attrs, functions))
        total.update(fingerprint(tensors).numpy())
        for contents in _looked_up(stage, tensors, functions) if stage.op in MAPS else ():
            total.update(fingerprint(contents).numpy())
    return total.hexdigest()


def _looked_up(
    stage: Stage, captured: list[tf.Tensor], functions: Functions
) -> Iterator[list[tf.Tensor]]:
    """Yields the contents of each table and variable that a map only reads."""
    function = with_calls_inlined(functions[stage.attrs["f"].func.name], functions)
    arguments = [each.name for each in function.signature.input_arg]
    handles = dict(zip(arguments[len(arguments) - len(captured) :], captured, strict=True))
    drawing = {each.name for each in drawing_nodes(function, functions)}
    for node in function.node_def:
        if node.name in drawing or not node.input or node.input[0] not in handles:
            continue
        if node.op in ("ReadVariableOp", "ResourceGather", "ResourceGatherNd"):
            handle = handles.pop(node.input[0])
            yield [tf.raw_ops.ReadVariableOp(resource=handle, dtype=node.attr["dtype"].type)]
        elif node.op == "LookupTableFindV2":
            types = {"Tkeys": node.attr["Tin"].type, "Tvalues": node.attr["Tout"].type}
            table = tf.raw_ops.LookupTableExportV2(table_handle=handles.pop(node.input[0]), **types)
            # Each process has its entries in another order.
            hashes = tf.bitcast(tf.fingerprint(table.keys), tf.int64)
            yield [tf.gather(each, np.argsort(hashes)) for each in table]


def _digest_of_attrs(attrs: Attrs, functions: Functions) -> bytes:
    """Returns bytes that are equal on workers whose attrs, and functions in them, do the same."""
    total = hashlib.blake2b()
    for key, value in sorted(attrs.items()):
        if names := named_in({key: value}):
            total.update(b"".join(_digest(functions[name], functions) for name in names))
        elif not key.startswith("_") and key not in _INCIDENTAL_ATTRS:
            total.update(key.encode() + value.SerializeToString(deterministic=True))
    return total.digest()


def _digest(function: _tf.FunctionDef, functions: Functions) -> bytes:
    """Digests a function without its names, which count what else a worker has traced."""
    parts = [*function.signature.input_arg, *function.node_def]
    numbers = {each.name: number for number, each in enumerate(parts)}

    def unnamed(references: Iterable[str]) -> bytes:
        return repr(
            [(numbers[producer(each)], each.split(":")[1:]) for each in references]
        ).encode()

    total = hashlib.blake2b()
    for node in function.node_def:
        is_call = node.op in functions
        total.update(_digest(functions[node.op], functions) if is_call else node.op.encode())
        total.update(unnamed(each for each in node.input if not each.startswith("^")))
        total.update(_digest_of_attrs(node.attr, functions))
    total.update(unnamed(function.ret[each.name] for each in function.signature.output_arg))
    return total.digest()
