"""Traces a step for one device, as often and for the same shapes as Keras would."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device.forming import first_replica_alone
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input.global_batch import GlobalBatch, restructured
from collective_strategy.errors import blame
from collective_strategy.partition import effects, reading
from collective_strategy.partition.agreement import StepsDifferError, digest_of_training
from collective_strategy.partition.program import Effect
from collective_strategy.partition.resources import by_handles, variable_behind
from collective_strategy.partition.tracing import as_one_device

_OTHER_STEP = (
    "This worker cannot join the job, because its step differs from the others'. It must build the "
    "same model from the same constants, though it has passed over the training so far."
)


class Signature(NamedTuple):
    """What a trace depends on, of a batch. In an elastic job, also a digest of that trace."""

    structure: Nest
    specs: list[tf.TypeSpec]
    digest: str = ""

    @staticmethod
    def of(batch: GlobalBatch) -> "Signature":
        return Signature(batch.structure, batch.specs())


class Tracer:
    """Keeps the traces of one step. They hold for any number of replicas.

    Attributes:
        signatures: That of the batch for which each of `traces` was made.
    """

    def __init__(
        self, strategy: GroupStrategy, step: Callable[[Nest], Nest], is_compiled: bool
    ) -> None:
        self._strategy, self._step, self._is_compiled = strategy, step, is_compiled
        self._functions: dict[str, tf.types.experimental.PolymorphicFunction] = {}
        self.traces: list[tf.types.experimental.ConcreteFunction] = []
        self.signatures: list[Signature] = []
        self._has_draws: bool | None = None  # Judged by the first trace.

    def number_for_dataset(self, batch: GlobalBatch) -> int | None:
        """Returns the place of the trace for all of the batch's dataset, if the step needs one.

        It does if it has a stateful random op, whose numbers start again in each trace. Any other
        step gives the same result from a trace for the batch's own shapes, which runs faster.
        """
        own = Signature.of(batch)
        whole = own._replace(specs=list(batch.dataset_specs or ()))
        if not self.traces:
            # A tf.function's later traces depend on its earlier ones, so this one starts apart.
            trial = self._new_function(own.structure)
            self._has_draws = self._draws(trial.get_concrete_function(*own.specs))
            if whole.specs == own.specs or not self._has_draws:
                self._functions[batch.outline] = trial
        elif self._has_draws is None:
            self._has_draws = self._draws(self.traces[0])
        return self.number_for(whole) if self._has_draws else None

    def _draws(self, trace: tf.types.experimental.ConcreteFunction) -> bool:
        """Whether a stateful draw affects the training. All workers get the same answer."""
        body = reading.read(trace, self._is_compiled).body
        essential = effects.find_live(body, effects.CHANGES)
        return any(node.effect is Effect.DRAW and node in essential for node in body.walk())

    def _new_function(self, structure: Nest) -> tf.types.experimental.PolymorphicFunction:
        strategy, step = self._strategy, self._step

        @tf.autograph.experimental.do_not_convert
        def one_step(*leaves: tf.Tensor) -> Nest:
            return as_one_device(strategy, lambda: step(restructured(structure, leaves)))

        return tf.function(one_step, reduce_retracing=True, jit_compile=self._is_compiled)

    def number_for(self, signature: Signature) -> int:
        """Returns the place in `traces` of the one that serves a batch. It may have to make it."""
        outline = repr(signature.structure)
        if outline not in self._functions:
            self._functions[outline] = self._new_function(signature.structure)
        trace = self._functions[outline].get_concrete_function(*signature.specs)
        if not any(each.graph is trace.graph for each in self.traces):
            if self._strategy.extended.regrouper:
                program = reading.read(trace, self._is_compiled)
                alone = first_replica_alone(self._strategy.group)
                signature = signature._replace(digest=digest_of_training(program, alone))
            self.traces.append(trace)
            self.signatures.append(signature)
        return [each.graph for each in self.traces].index(trace.graph)

    def rehearse(self, signatures: Sequence[Signature]) -> None:
        """Makes the traces that another worker has. Each depends on which came before it.

        Raises:
            StepsDifferError: If one comes out different, so that this worker must stay out.
        """
        for each in signatures[len(self.signatures) :]:
            if self.signatures[self.number_for(each)].digest != each.digest:
                raise blame(StepsDifferError(_OTHER_STEP), "mismatch", None)

    def variables(self) -> list[tf.Variable]:
        """Returns those that the traces use, each once."""
        found = (
            variable_behind(self._strategy, tensor, plain)
            for trace in self.traces
            for plain in [by_handles(trace.variables)]
            for tensor in trace.captured_inputs
        )
        return list({id(each): each for each in found if each is not None}.values())
