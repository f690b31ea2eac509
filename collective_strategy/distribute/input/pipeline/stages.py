"""Reads a dataset as a tree of stages, and makes a dataset of such a tree again.

The tree comes from the graph that tf.data itself rewrites, so it is the same however the dataset
was made in Python. A dataset that is made from it shares the original's arrays, caches and shuffle
state.
"""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.cross_device.library import raw_ops
from collective_strategy.cross_device.values import Nest

AttrValue: TypeAlias = tf.compat.v1.AttrValue
Attrs: TypeAlias = Mapping[str, AttrValue]
# tf.data's ops know no structure. To them an element is a list of tensors, its *columns*.
ColumnSpecs: TypeAlias = tuple[tf.TensorSpec, ...]


class Functions(dict[str, _tf.FunctionDef]):
    """Functions by their names, which TensorFlow knows for as long as this lives."""

    def add(self, function: _tf.FunctionDef) -> None:
        name, context = function.signature.name, _tf.context.context()
        if name in self:
            return
        self[name] = function
        # TensorFlow counts how often a name is added, if that is with the very same definition.
        with contextlib.suppress(tf.errors.NotFoundError):
            function = context.get_function_def(name)
        context.add_function_def(function)
        weakref.finalize(self, context.remove_function, name).atexit = False


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """One op of a pipeline. Its inputs are the stages that it reads, and its other arguments."""

    op: str
    inputs: tuple["Stage | tf.Tensor", ...]
    attrs: Attrs

    @property
    def sources(self) -> list["Stage"]:
        return [each for each in self.inputs if isinstance(each, Stage)]

    @property
    def tensors(self) -> list[tf.Tensor]:
        return [each for each in self.inputs if not isinstance(each, Stage)]

    @property
    def columns(self) -> ColumnSpecs | None:
        """The specs of what the stage gives, or None if its op does not declare them."""
        types = self.attrs.get("output_types", self.attrs.get("Toutput_types"))
        if types is None or "output_shapes" not in self.attrs:
            return None
        shapes = map(tf.TensorShape, self.attrs["output_shapes"].list.shape)
        return tuple(map(tf.TensorSpec, shapes, types.list.type))

    def walk(self) -> list["Stage"]:
        """Returns the stages that lead to this one, each before its reader, and then this one."""
        found, pending = [], [self]
        while pending:  # Datasets that are concatenated in a loop are too deep for recursion.
            found.append(pending.pop())
            pending += found[-1].sources
        return found[::-1]

    def rewritten(self, change: Callable[["Stage"], "Stage"]) -> "Stage":
        """Returns the tree with `change` applied to each stage, in the order of `walk`."""
        done: dict[Stage, Stage] = {}
        for stage in self.walk():
            inputs = [done[each] if isinstance(each, Stage) else each for each in stage.inputs]
            done[stage] = change(dataclasses.replace(stage, inputs=tuple(inputs)))
        return done[self]

    def with_input(self, index: int, value: "Stage | tf.Tensor") -> "Stage":
        inputs = (*self.inputs[:index], value, *self.inputs[index + 1 :])
        return dataclasses.replace(self, inputs=inputs)

    def with_attrs(self, **attrs: AttrValue) -> "Stage":
        return dataclasses.replace(self, attrs={**self.attrs, **attrs})

    def with_columns(self, columns: ColumnSpecs) -> "Stage":
        types = "output_types" if "output_types" in self.attrs else "Toutput_types"
        shapes = AttrValue(list={"shape": [each.shape.as_proto() for each in columns]})
        return self.with_attrs(output_shapes=shapes, **{types: _type_list(columns)})

    def reading(self, dataset: tf.data.Dataset) -> "Stage":
        """Returns this stage with `dataset` in place of its source."""
        return self.with_input(0, tf.data.experimental.to_variant(dataset))

    def build(self, element_spec: Nest = None) -> tf.data.Dataset:
        """Makes the dataset. Its elements are tuples of columns, unless a spec is given."""
        built: dict[Stage, tf.Tensor] = {}
        for stage in self.walk():
            inputs = [built[each] if isinstance(each, Stage) else each for each in stage.inputs]
            built[stage] = _run(stage.op, inputs, stage.attrs)
        spec = self.columns if element_spec is None else element_spec
        return tf.data.experimental.from_variant(built[self], spec)


def read_stages(dataset: tf.data.Dataset) -> tuple[Stage | None, Functions]:
    """Returns the last stage of an eager dataset, and the functions that the stages name.

    There is no stage if the dataset has no graph. Keep the functions while the stages are in use.
    """
    variant = tf.data.experimental.to_variant(dataset)
    serialized, names, _ = raw_ops.collective_strategy_dataset_graph(variant, T=[])
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    *fed_names, last = (each.decode() for each in names.numpy())
    nodes = {node.name: node for node in graph.node}
    dtypes = [nodes[name].attr["dtype"].type for name in fed_names]
    fed = raw_ops.collective_strategy_dataset_graph(variant, T=dtypes).fed if dtypes else []
    values: dict[str, Stage | tf.Tensor] = dict(zip(fed_names, fed, strict=True))
    for node in graph.node:
        if node.op == "Const":
            proto = node.attr["value"].tensor
            values[node.name] = tf.io.parse_tensor(proto.SerializeToString(), proto.dtype)
        elif node.name not in values:
            attrs = {key: value for key, value in node.attr.items() if not key.startswith("_")}
            values[node.name] = Stage(node.op, tuple(values[each] for each in node.input), attrs)
    functions = Functions()
    for function in graph.library.function:
        functions.add(function)
    stage = values[last]
    return stage if isinstance(stage, Stage) else None, functions


def _type_list(tensors: Sequence[tf.Tensor | tf.TensorSpec]) -> AttrValue:
    return AttrValue(list={"type": [each.dtype.as_datatype_enum for each in tensors]})


def _run(op: str, inputs: list[tf.Tensor], attrs: Attrs) -> tf.Tensor:
    """Runs an op by its name, since one from another library is not in `tf.raw_ops`."""
    if not tf.executing_eagerly():
        return tf.compat.v1.get_default_graph().create_op(op, inputs, attrs=dict(attrs)).outputs[0]
    return _tf.execute(op, 1, inputs, tuple(_plain(attrs)), _tf.context.context())[0]


def _plain(attrs: Attrs) -> Iterator[object]:
    """Yields each attr's name and then its value, as an eager op takes them."""
    for name, attr in attrs.items():
        yield name
        kind = attr.WhichOneof("value")
        if kind == "list":
            items = [each for _, values in attr.list.ListFields() for each in values]
            yield list(map(tf.TensorShape, items)) if attr.list.shape else items
        else:
            yield tf.TensorShape(attr.shape) if kind == "shape" else getattr(attr, kind)
