"""CollectiveStrategy, the package's entry point."""

import contextlib
import functools
import numbers
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import keras
import tensorflow as tf

from collective_strategy import embedding, startup
from collective_strategy.cluster import find_cluster, settings
from collective_strategy.compat import _tf, patching
from collective_strategy.compat.patches import Occasion
from collective_strategy.cross_device.values import Nest, Nested
from collective_strategy.cross_device.workers import from_each_worker
from collective_strategy.devices import gpu_visibility
from collective_strategy.devices.names import Device, check_devices
from collective_strategy.distribute.base import GroupStrategy
from collective_strategy.distribute.chief_first import chief_first
from collective_strategy.distribute.extended import CollectiveExtended
from collective_strategy.elastic import broadcasts
from collective_strategy.elastic.journal import journal_of
from collective_strategy.elastic.loops import Loop
from collective_strategy.errors import blame, disagreement
from collective_strategy.gradients.codec import GradientCodec
from collective_strategy.keras import learning_rate
from collective_strategy.keras.files import exporting
from collective_strategy.keras.fit import calls, derived_state

_Object = TypeVar("_Object")
_Rate = TypeVar("_Rate", float, keras.optimizers.schedules.LearningRateSchedule)
_MOST_LOOPS_KEPT = 8  # Each holds its traces, and a program may make a new step for each epoch.

gpu_visibility.narrow_to_expected_share()  # For a program that runs an op before its strategy.


class CollectiveStrategy(GroupStrategy):
    """Synchronous data-parallel training on the devices of one or more workers.

    Every worker must create its strategies in the same order. The constructor returns when all
    workers have arrived. A strategy is freed when it is closed, or when nothing refers to it.

    Args:
        devices: This worker's devices, one for each replica. The default is its GPUs, else one CPU.
        cluster_resolver: Describes the job. The default is TF_CONFIG, else the variables of
            torchrun, mpirun or Slurm, else a job of one worker.
        communication_options: A `tf.distribute.experimental.CommunicationOptions`.
        transport: "auto", or "nccl", "shm" or "ucx" to insist on one.
        compression: "fp16" or "bf16", to send an optimizer's gradients in half precision.
        adasum: Whether an optimizer's gradients are combined by Adasum instead of averaged.
        sparse_gradients: "gather" sends an embedding's rows as they are, "merge" first adds up
            repeated rows, and "dense" sends the whole table.
        shard_optimizer: Whether each replica keeps and updates only its share of a Keras
            optimizer's state. That saves memory and time, and gives the same result.

    Raises:
        ValueError, TypeError: On every worker, if one has a bad argument or setting.
        tf.errors.OpError: If a worker does not arrive in time, or leaves.
    """

    def __init__(
        self,
        devices: Iterable[Device] | None = None,
        cluster_resolver: tf.distribute.cluster_resolver.ClusterResolver | None = None,
        communication_options: tf.distribute.experimental.CommunicationOptions | None = None,
        *,
        transport: str = "auto",
        compression: str | None = None,
        adasum: bool = False,
        sparse_gradients: str = "gather",
        shard_optimizer: bool = False,
    ) -> None:
        resolvers = tf.distribute.cluster_resolver
        if not isinstance(cluster_resolver, resolvers.ClusterResolver | None):
            raise TypeError(
                f"`cluster_resolver` must be a ClusterResolver, not {cluster_resolver!r}."
            )
        cluster = find_cluster(cluster_resolver)
        with startup.telling_other_workers(cluster):
            settings.check_all()
            named = None if devices is None else check_devices(devices)
            options = _checked_options(communication_options)
            transport = _requested_transport(transport, options)
            codec = GradientCodec.from_arguments(compression, adasum, sparse_gradients)
            if not isinstance(shard_optimizer, bool):
                raise TypeError(
                    f"`shard_optimizer` must be True or False, not {shard_optimizer!r}."
                )
            patching.install(Occasion.STRATEGY)
            if shard_optimizer:
                patching.install(Occasion.SHARDS)
                patching.install(Occasion.SHARDED_OPTIMIZER)
        group, self._local_rank = startup.connect(
            cluster, named, transport, options, shard_optimizer
        )
        self._is_evaluator = cluster.task_type == "evaluator"
        cluster_resolver = cluster_resolver or resolvers.SimpleClusterResolver(
            tf.train.ClusterSpec(dict(cluster.jobs)), "", cluster.task_type, cluster.task_id
        )
        super().__init__(CollectiveExtended(self, group, codec, cluster_resolver, shard_optimizer))
        self._journal = journal_of(group)
        self._loops: dict[Callable[[Nest], Nest], Loop] = {}
        if self.extended.has_replicas:
            calls.strategies.add(self)

    # Until a replacement has entered its elastic job, the program sees the job as the others did.

    @property
    def rank(self) -> int:
        """This worker's number in the job, from 0."""
        size = self._journal and self._journal.apparent_size
        return max(size.workers - 1, 1) if size else self.group.worker

    @property
    def num_workers(self) -> int:
        """The number of processes in the job."""
        size = self._journal and self._journal.apparent_size
        return size.workers if size else self.group.num_workers

    @property
    def num_replicas_in_sync(self) -> int:
        """The number of replicas in the job."""
        journal, extended = self._journal, self.extended
        if journal and (size := journal.apparent_size) and journal.is_at_top:
            is_in_replica = tf.distribute.has_strategy() and tf.distribute.get_replica_context()
            if not (is_in_replica or extended.is_alone):
                return size.replicas
        return extended._num_replicas_in_sync

    def _with_all_workers(self, name: str, call: Callable[[], _Object]) -> _Object:
        """Makes a call that an elastic job repeats after a loss, and recounts to newcomers."""
        if not (journal := self._journal) or self.extended.is_alone:
            return call()
        return journal.record(name, lambda: journal.regrouper.attempt(call))

    @property
    def local_rank(self) -> int:
        """This worker's number among those on its host."""
        return self._journal.regrouper.local_rank if self._journal else self._local_rank

    @property
    def is_chief(self) -> bool:
        """Whether this is the worker that should write files and logs."""
        return self.rank == 0 and not (self._is_evaluator or self.extended.is_newcomer)

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """Returns a context in which variables, and so models, are made on every replica."""
        patching.install(Occasion.TF_KERAS)
        return super().scope()

    def embedding_scope(self) -> contextlib.AbstractContextManager[None]:
        """Like `scope`, but tables made in it are split by rows over the replicas.

        The tables are those of `keras.layers.Embedding`, even if it is built later, and each
        floating-point `tf.Variable` that is not a scalar. Other layers' variables stay mirrored.

        Raises:
            NotImplementedError: In a v1 graph.
        """
        return embedding.embedding_scope(self)

    def own_data(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which each worker's input is its own, and not a copy of rank 0's.

        It covers arrays, generators and datasets. `fit` and `evaluate` use the rows of all workers,
        in global batches of the given size. `predict` returns the answers for this worker's rows.
        All workers must enter it.
        """
        return self.extended.own_data()

    def set_seed(self, seed: int | None = None) -> int:
        """Seeds Python, NumPy, TensorFlow and Keras alike on all workers, which must all call it.

        Args:
            seed: An integer in [0, 2**32). If none is given, rank 0 draws one.

        Returns:
            The seed.

        Raises:
            ValueError: On every worker, if one has a bad seed, or another than rank 0.
        """
        valid = seed is None or (isinstance(seed, numbers.Integral) and 0 <= seed < 2**32)
        own = valid, repr(seed if seed is None or not valid else int(seed)), secrets.randbits(31)
        group = self.extended.visible_group
        everyone = self._with_all_workers(
            "`set_seed`", lambda: from_each_worker(group, own, "the seed")
        )
        (_, first, drawn), *_ = everyone
        for rank, (valid, given, _) in enumerate(everyone):
            if not valid:
                message = f"The seed of rank {rank} is {given}, not an integer in [0, 2**32)."
                raise blame(ValueError(message), "invalid", rank)
            if given != first:
                raise disagreement(
                    rank, f"rank 0 gave the seed {first}, but rank {rank} gave {given}."
                )
        chosen = drawn if seed is None else int(first)
        keras.utils.set_random_seed(chosen)
        return chosen

    def barrier(self) -> None:
        """Returns when every worker has called it.

        Raises:
            RuntimeError: Inside a `tf.function` or `run`.
            tf.errors.OpError: If a worker is lost, or makes another call.
        """
        self._with_all_workers("`barrier`", self.group.barrier)

    def broadcast_object(self, value: _Object, root: int = 0) -> _Object:
        """Gives every worker the Python object of one of them. All workers must call it.

        Args:
            value: Anything that can be pickled. Only the root's is used.
            root: The rank of the worker whose object counts.

        Returns:
            The root's own object there, and a copy on the other workers.

        Raises:
            TypeError: On every worker, if the root's object cannot be pickled.
            ValueError: If there is no such root.
        """
        if not (journal := self._journal):
            return self.group.broadcast_object(value, root)
        call = functools.partial(broadcasts.broadcast_object, journal.regrouper, value, root)
        return journal.record("`broadcast_object`", call)

    def gather_objects(self, value: _Object) -> list[_Object]:
        """Gives every worker the Python objects of all of them. All workers must call it.

        Args:
            value: Anything that can be pickled.

        Returns:
            A copy of each worker's object, by rank.

        Raises:
            TypeError: On every worker, if an object cannot be pickled.
        """
        return self._with_all_workers("`gather_objects`", lambda: self.group.gather_objects(value))

    def chief_first(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context whose block the chief runs to its end before the other workers begin.

        It is for downloads and caches, which the others then find done. All workers must enter it,
        and they leave it together. A model may be built in it, and gets the chief's weights at the
        end. Anything else that the workers do together, such as `fit`, is an error there.

        Raises:
            Exception: What the block raises on one worker is raised on all, with that one's rank.
        """
        block = chief_first(self.group, derived_state.refresh)
        return self._journal.in_order("`chief_first`", block) if self._journal else block

    def run_steps(
        self,
        step: Callable[[Nest], Nest],
        dataset: tf.data.Dataset | tf.distribute.DistributedDataset,
    ) -> Iterator[tuple[int, Nest]]:
        """Runs a step of your own on each batch of a dataset, as `fit` runs a model's.

        The result is that of one device. In an elastic job the loop outlives its workers, and new
        ones enter it between two steps. All workers must run it alike.

        Args:
            step: Takes a global batch. Write it as for one device; it is traced, and its graph is
                divided among the replicas. Give the same function each time, to keep the trace.
            dataset: Of global batches. It may be distributed already.

        Returns:
            An iterator over each step's number, from 0, and what the step has returned.

        Raises:
            TypeError: If `step` is not a function, or `dataset` is not a dataset.
        """
        if not callable(step):
            raise TypeError(f"`step` must be a function of a batch, not {step!r}.")
        if not isinstance(dataset, tf.distribute.DistributedDataset):
            dataset = self.experimental_distribute_dataset(dataset)
        loop = self._loops.pop(step, None) or Loop(self, step)
        self._loops = {**dict([*self._loops.items()][-_MOST_LOOPS_KEPT:]), step: loop}
        return loop.run(dataset)

    def close(self) -> None:
        """Leaves the job, and gives back the strategy's threads, connections and shared memory.

        Its variables keep their values, so a model can still be saved. Later collectives fail, on
        the other workers too. A second `close` does nothing.
        """
        calls.strategies.discard(self)
        if self._journal:
            self._journal.regrouper.member.leave()
        self.group.close()

    def scale_learning_rate(self, rate: _Rate) -> _Rate:
        """Multiplies a rate by the number of replicas, for a batch that has grown by that factor.

        Args:
            rate: A number, or one of Keras's own schedules.

        Returns:
            A new one of the same kind.

        Raises:
            TypeError: For any other schedule.
        """
        return learning_rate.scaled(rate, self.num_replicas_in_sync)

    def export(
        self,
        model: keras.Model,
        export_dir_base: str | os.PathLike[str],
        assets_extra: Mapping[str, str | os.PathLike[str]] | None = None,
        **export_arguments: object,
    ) -> str | None:
        """Has the chief write a Keras model as a SavedModel, in a new folder named by the time.

        Call it on all workers.

        Args:
            model: The model to export.
            export_dir_base: The folder to make the new one in.
            assets_extra: The files to copy in, by their paths within `assets.extra`.
            **export_arguments: For `model.export`, such as `input_signature`.

        Returns:
            The new folder on the chief, and None elsewhere.

        Raises:
            ValueError, FileNotFoundError: If an asset's path leaves `assets.extra`, or has no file.
        """
        return exporting.export(self, model, export_dir_base, assets_extra, **export_arguments)

    def gather(self, value: Nested, axis: int) -> Nested:
        """Concatenates all replicas' values along `axis`, where their lengths may differ.

        Args:
            value: What `run` returned, or a nest of such values.
            axis: The axis to concatenate along.

        Returns:
            The result in the structure of `value`, on every worker.
        """
        return tf.nest.map_structure(
            lambda leaf: tf.distribute.Strategy.gather(self, leaf, axis), value
        )

    def __deepcopy__(self, memo: dict[int, object]) -> "CollectiveStrategy":
        return self  # A copy of a model must stay in the same job.


def _requested_transport(transport: str, options: _tf.Options) -> str:
    if options.implementation.name != "NCCL":
        return settings.transport(transport)
    if transport not in ("auto", "nccl"):
        raise ValueError(
            f"`communication_options` asks for NCCL, but `transport` is {transport!r}."
        )
    return "nccl"


def _checked_options(options: _tf.Options | None) -> _tf.Options:
    if not isinstance(options, _tf.Options | None):
        raise TypeError(
            "`communication_options` must be a tf.distribute.experimental.CommunicationOptions, "
            f"not {options!r}."
        )
    options = _tf.Options().merge(options)
    if not (options.timeout_seconds or 0) >= 0:
        raise ValueError(
            f"`timeout_seconds` must not be negative, but is {options.timeout_seconds}."
        )
    return options
