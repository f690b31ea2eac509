"""Traces a step for one device, as often and for the same shapes as Keras would."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from collective_strategy.cross_device.forming import first_replica_alone
from collective_strategy.cross_device.values import Nest
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.input.global_batch import GlobalBatch, restructured
from collective_strategy.errors import blame
from collective_strategy.partition import reading
from collective_strategy.partition.agreement import StepsDifferError, digest_of_training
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

    def number_for(self, signature: Signature) -> int:
        """Returns the place in `traces` of the one that serves a batch. It may have to make it."""
        structure, outline = signature.structure, repr(signature.structure)
        if outline not in self._functions:
            strategy, step = self._strategy, self._step

            @tf.autograph.experimental.do_not_convert
            def one_step(*leaves: tf.Tensor) -> Nest:
                return as_one_device(strategy, lambda: step(restructured(structure, leaves)))

            self._functions[outline] = tf.function(
                one_step, reduce_retracing=True, jit_compile=self._is_compiled
            )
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
