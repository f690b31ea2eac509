"""Sums the replicas' gradients for one call of an optimizer's `apply`, in the way that it needs."""

import functools
from collections.abc import Collection, Mapping, Sequence

import keras
import tensorflow as tf

from collective_strategy import partition
from collective_strategy.cross_device import CollectiveReplicaLauncher
from collective_strategy.cross_device.values import as_values, on_values
from collective_strategy.distribute.replica import CollectiveReplicaContext
from collective_strategy.gradients.reduce import (
    Gradient,
    reduce_gradients,
    reduce_to_shards,
    sum_rows,
)
from collective_strategy.gradients.shard import Sharded
from collective_strategy.gradients.unsent import Terms
from collective_strategy.keras import slots
from collective_strategy.keras.accumulation import Accumulation
from collective_strategy.keras.context import tf_variable
from collective_strategy.keras.tables.table_updates import sums_needed
from collective_strategy.partition.layouts import SUM, WHOLE, Fact, Layout
from collective_strategy.partition.program import Effect, shape_of
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.sparse_updates import gathered_unless_larger
from collective_strategy.partition.summands import Summands


class Reduction:
    """Knows how each gradient of one `apply` is to travel. A *place* is an index in their list.

    Args:
        optimizer: If it is sharded or accumulates, it must be built.
        may_shard: Whether the update will be planned, and so can take shards of gradients.

    Attributes:
        layouts: By place, for the gradients of which a replica gets only a shard.
    """

    def __init__(
        self,
        context: CollectiveReplicaContext,
        optimizer: keras.Optimizer,
        grads: Sequence[Gradient],
        variables: Sequence[keras.Variable],
        may_shard: bool,
    ) -> None:
        self._optimizer, self._codec = optimizer, context.strategy.extended.gradient_codec
        self._weights = {
            place: tf_variable(variable)
            for place, (grad, variable) in enumerate(zip(grads, variables, strict=False))
            if grad is not None
        }
        known = slots.gradient_layouts(context, optimizer) if may_shard and optimizer.built else {}
        self._accumulation = None
        if optimizer.built and tf.compat.v1.executing_eagerly_outside_functions():
            self._accumulation = Accumulation.start(context.strategy, optimizer, grads, variables)
        keys = self._accumulation.keys if self._accumulation else {}
        places = {keys[id(each)]: p for p, each in self._weights.items() if id(each) in keys}
        self._keys = {place: key for key, place in places.items()}
        self._sparse = {
            place
            for place in self._weights.keys() - self._keys.keys()
            if isinstance(grads[place], tf.IndexedSlices) and not self._codec.makes_dense
        }
        self.layouts: dict[int, Sharded] = {
            place: known[id(each)]
            for place, each in self._weights.items()
            if id(each) in known and place not in self._sparse
        }
        self._controls = Accumulation.controls(optimizer) if self._keys else {}

    def _densified(self, grads: Sequence[Gradient], kept: Collection[int] = ()) -> list[Gradient]:
        dense = self._weights.keys() - self._sparse - set(kept)
        return [tf.convert_to_tensor(g) if place in dense else g for place, g in enumerate(grads)]

    def _table_shape(self, place: int, most_sums: int) -> tf.TensorShape | None:
        """Returns a sparse gradient's dense shape, if so many sums of rows can stand for it."""
        shape, count = self._weights[place].shape, sums_needed(self._optimizer)
        return shape if count and count <= most_sums and shape.is_fully_defined() else None

    # In a replica

    def of_own_terms(
        self,
        grads: Sequence[Gradient],
        share: float | tf.Tensor,
        kept: Collection[int] = (),
        controls: Mapping[str, tf.Tensor] | None = None,
    ) -> list[Gradient]:
        """Returns the sums of the calling replica's gradients and the others'.

        Args:
            share: The fraction of the batch that this replica has.
            kept: The places of gradients that are returned as they are.
            controls: In place of those of the accumulation, if they are of another graph.
        """
        context, grads = tf.distribute.get_replica_context(), self._densified(grads, kept)
        if self._codec.adasum:
            grads = as_means(grads, share, kept)
        reduce = functools.partial(self._reduce, kept=kept, controls=controls or self._controls)
        return context.launch(reduce, as_values(grads, context.launcher.device))

    def _reduce(
        self,
        launcher: CollectiveReplicaLauncher,
        grads: list[Gradient],
        kept: Collection[int],
        controls: Mapping[str, tf.Tensor],
    ) -> list[Gradient]:
        present = {p: each for p, each in enumerate(grads) if each is not None and p not in kept}
        held = {place: each for place, each in present.items() if place in self._keys}
        found = self._send(launcher, {p: each for p, each in present.items() if p not in held})
        if self._accumulation and held:
            places = {self._keys[place]: place for place in held}

            def send(sums: Terms) -> Terms:
                totals = self._send(launcher, {places[key]: each for key, each in sums.items()})
                return {key: totals[places[key]] for key in sums}

            def like(place: int) -> tf.TensorSpec:
                layout = self.layouts.get(place)
                shape = layout.shape_of(launcher.rank) if layout else self._weights[place].shape
                return tf.TensorSpec(shape, held[place].dtype)

            others = [each for p, each in enumerate(grads) if each is not None and p not in held]
            totals = self._accumulation.add(
                launcher,
                {key: held[place] for key, place in places.items()},
                [getattr(each, "values", each) for each in others],
                send,
                {key: like(place) for key, place in places.items()},
                controls,
            )
            found |= {place: totals[key] for key, place in places.items()}
        return [found.get(place, each) for place, each in enumerate(grads)]

    def _send(
        self, launcher: CollectiveReplicaLauncher, grads: Mapping[int, Gradient]
    ) -> dict[int, Gradient]:
        grads = dict(sorted(grads.items()))
        sharded = {place: each for place, each in grads.items() if place in self.layouts}
        tables = {
            p: shape for p in grads if p in self._sparse and (shape := self._table_shape(p, 1))
        }
        rest = [place for place in grads if place not in sharded and place not in tables]
        found = reduce_to_shards(launcher, sharded, self._codec, self.layouts) if sharded else {}
        totals = reduce_gradients(launcher, [grads[place] for place in rest], self._codec)
        found.update(zip(rest, totals, strict=True))
        for place, shape in tables.items():
            found[place] = sum_rows(launcher, grads[place], shape, self._codec)
        return found

    # In a step that is traced as for one device

    def in_step(self, grads: Sequence[Gradient]) -> list[Gradient]:
        """Marks how the partitioner is to sum a step's gradients, when it builds each replica."""
        grads = self._densified(grads)
        # An overflow in any gradient decides whether the accumulated ones count.
        all_together = not self._codec.is_plain or "dynamic_scale" in self._controls
        special = self._weights.keys() if all_together else {*self.layouts, *self._keys}
        plain = self._by_partitioner([None if p in special else g for p, g in enumerate(grads)])
        if not special:
            return plain
        own = self._by_replicas([g if p in special else None for p, g in enumerate(grads)])
        return [each if each is not None else own[place] for place, each in enumerate(plain)]

    def _by_partitioner(self, grads: list[Gradient]) -> list[Gradient]:
        """Marks gradients as needed whole, so that they are summed along with the metrics."""
        tables = {
            place: gathered_unless_larger(grads[place], shape.num_elements() * sums)
            for place in sorted(self._sparse)
            if grads[place] is not None and (shape := self._table_shape(place, 2))
            if (sums := sums_needed(self._optimizer))
        }
        rest = [None if place in tables else each for place, each in enumerate(grads)]
        tensors = [each for each in tf.nest.flatten(rest, True) if tf.is_symbolic_tensor(each)]
        whole = dict(zip(map(id, tensors), partition.MAKE_WHOLE(tensors, tensors), strict=True))
        rest = tf.nest.map_structure(lambda x: whole.get(id(x), x), rest, expand_composites=True)
        return [tables.get(place, each) for place, each in enumerate(rest)]

    def _by_replicas(self, grads: list[Gradient]) -> list[Gradient]:
        """Has each replica call `of_own_terms`, as a node of the step."""
        summands, count = Summands(grads), len(self._controls)
        present = [place for place, each in enumerate(grads) if each is not None]
        specs: list[tf.TensorSpec] = []
        gives: list[Fact] = []
        for place in present:
            for part in _parts(grads[place]):
                shape = [None, *part.shape[1:]] if place in self._sparse else part.shape
                if place in self.layouts or place in self._keys:
                    shape = self._weights[place].shape
                specs.append(tf.TensorSpec(shape, part.dtype))
                gives.append(Fact(self.layouts.get(place, WHOLE), shape_of(specs[-1])))
        only_shards = self._codec.is_plain and not self._keys

        def plan(facts: list[Fact]) -> tuple[list[Layout], list[Fact]]:
            needs = summands.needs(facts)
            if only_shards:  # A gradient that is whole already, as after a clip, is just cut.
                pairs = zip(facts, gives, strict=True)
                needs = [SUM if has.layout is SUM else wanted.layout for has, wanted in pairs]
            return [*needs, *[WHOLE] * count], gives

        def trace(
            rows: Rows, tensors: list[tf.Tensor], layouts: Sequence[Layout]
        ) -> list[tf.Tensor]:
            end = len(tensors) - count
            own = summands.of_replica(rows, tensors[:end], layouts[:end])
            controls = dict(zip(self._controls, tensors[end:], strict=True))
            pairs = zip(present, layouts, strict=False) if only_shards else ()
            kept = {place for place, layout in pairs if layout is not SUM}
            kept |= set(range(len(own))).difference(present)
            totals = self.of_own_terms(own, rows.share(tf.float64), kept, controls)
            return [part for place in present for part in _parts(totals[place])]

        effect = Effect.WRITE if self._keys else Effect.NONE
        deferred = partition.Deferred("gradients", plan, trace, effect)
        rest = iter(deferred([*summands.tensors, *self._controls.values()], specs))

        def reduced(own: tf.Tensor | tf.IndexedSlices) -> Gradient:
            if isinstance(own, tf.IndexedSlices):
                return tf.IndexedSlices(next(rest), next(rest), own.dense_shape)
            return next(rest)

        return [None if each is None else reduced(each) for each in grads]


def _parts(gradient: Gradient) -> list[tf.Tensor]:
    is_sparse = isinstance(gradient, tf.IndexedSlices)
    return [gradient.values, gradient.indices] if is_sparse else [gradient]  # type: ignore[union-attr]


def as_means(
    grads: Sequence[Gradient], share: float | tf.Tensor, kept: Collection[int] = ()
) -> list[Gradient]:
    """Turns a replica's terms of gradients into means over its own rows, which Adasum takes."""
    return [
        grad
        if grad is None or place in kept
        else on_values(lambda tensor: tensor * tf.cast(1 / share, tensor.dtype), grad)
        for place, grad in enumerate(grads)
    ]
