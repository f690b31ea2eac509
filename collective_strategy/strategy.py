"""CollectiveStrategy."""

import contextlib
import numbers
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from keras.utils import set_random_seed

from collective_strategy import embedding, keras, native
from collective_strategy.cluster import Cluster, find_cluster, settings
from collective_strategy.compat import _tf
from collective_strategy.cross_device import CollectiveCrossDeviceOps
from collective_strategy.devices import gpu_sharing, gpu_visibility
from collective_strategy.devices.names import (
    Device,
    check_devices,
    full_names,
    gpus_behind,
    is_gpu,
    names_on,
    native_name,
)
from collective_strategy.distribute.extended import CollectiveExtended
from collective_strategy.gradients.codec import Recipe
from collective_strategy.keras import learning_rate
from collective_strategy.keras.files import exporting
from collective_strategy.logs import warn_once

# How long a worker with bad arguments waits for the others, to tell them before it raises.
_REPORTING_SECONDS = 15

gpu_visibility.narrow_to_launchers_share()  # For a program that runs an op before its strategy.


class CollectiveStrategy(tf.distribute.Strategy):
    """Synchronous data-parallel training on the devices of one or more workers.

    Every worker must create its strategies in the same order. The constructor returns when all
    workers have joined.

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
    ) -> None:
        resolvers = tf.distribute.cluster_resolver
        if not isinstance(cluster_resolver, resolvers.ClusterResolver | None):
            raise TypeError(
                f"`cluster_resolver` must be a ClusterResolver, not {cluster_resolver!r}."
            )
        cluster = find_cluster(cluster_resolver)
        with _as_tensorflow_errors():
            with _telling_other_workers(cluster):
                settings.check_all()
                named = None if devices is None else check_devices(devices)
                options = _checked_options(communication_options)
                transport = _requested_transport(transport, options)
                recipe = Recipe.from_names(compression, adasum, sparse_gradients)
                keras.install_hooks()
            job = cluster.rendezvous()
            _raise_reported(job.exchange(b""))
            names = _settle_devices(job, named)
            communicators = _connect(job, names, transport, options)
        # Only now, so that TensorFlow's allocator takes what NCCL has left of each GPU.
        devices = full_names(names)

        self._cluster = cluster
        self._local_rank = job.local_rank
        ops = CollectiveCrossDeviceOps(communicators, devices, cluster.num_workers, options)
        ops.recipe = recipe
        cluster_resolver = cluster_resolver or resolvers.SimpleClusterResolver(
            tf.train.ClusterSpec(dict(cluster.jobs)), "", cluster.task_type, cluster.task_id
        )
        super().__init__(CollectiveExtended(self, ops, cluster, cluster_resolver))
        if ops.num_replicas > 1:
            keras.calls.strategies.add(self)

    @property
    def rank(self) -> int:
        """This worker's number in the job, from 0."""
        return self._cluster.rank

    @property
    def num_workers(self) -> int:
        return self._cluster.num_workers

    @property
    def local_rank(self) -> int:
        """This worker's number among those on its host."""
        return self._local_rank

    @property
    def is_chief(self) -> bool:
        return self.rank == 0 and self._cluster.task_type != "evaluator"

    def scope(self) -> Any:
        """Variables made in this context, and so models, are on every replica."""
        keras.install_legacy_hooks()
        return super().scope()

    def embedding_scope(self) -> contextlib.AbstractContextManager[None]:
        """Like `scope`, but tables made in it are split by rows over the replicas.

        The tables are those of `keras.layers.Embedding`, even if it is built later, and each
        floating-point `tf.Variable` that is not a scalar. Other layers' variables stay mirrored.
        """
        keras.install_table_hooks()
        return embedding.embedding_scope(self)

    def set_seed(self, seed: int | None = None) -> int:
        """Seeds Python, NumPy, TensorFlow and Keras alike on all workers, which must all call it.

        Returns the seed. If none is given, rank 0 draws one.
        """
        valid = seed is None or (isinstance(seed, numbers.Integral) and 0 <= seed < 2**32)
        own = [valid, repr(seed) if seed is None or not valid else int(seed), secrets.randbits(31)]
        everyone = self.extended.cross_device_ops.from_each_worker(own, "the seed")
        (_, first, drawn), *_ = everyone
        for rank, (valid, given, _) in enumerate(everyone):
            if not valid:
                raise ValueError(
                    f"The seed of rank {rank} is {given}, not an integer in [0, 2**32)."
                )
            if given != first:
                raise ValueError(f"rank 0 gave the seed {first}, but rank {rank} gave {given}.")
        chosen = drawn if seed is None else first
        set_random_seed(chosen)
        return chosen

    def scale_learning_rate(self, rate: Any) -> Any:
        """Multiplies a number or a Keras schedule by the number of replicas, which suits a global
        batch that has grown by that factor."""
        return learning_rate.scaled(rate, self.num_replicas_in_sync)

    def export(
        self,
        model: Any,
        export_dir_base: str | os.PathLike[str],
        assets_extra: Mapping[str, str | os.PathLike[str]] | None = None,
        **export_arguments: Any,
    ) -> str | None:
        """Has the chief write a Keras model as a SavedModel, in a new folder named by the time.

        Call it on all workers. It returns the folder on the chief, and None elsewhere.

        Args:
            assets_extra: The files to copy in, by their paths within `assets.extra`.
            **export_arguments: For `model.export`, such as `input_signature`.
        """
        return exporting.export(self, model, export_dir_base, assets_extra, **export_arguments)

    def gather(self, value: Any, axis: int) -> Any:
        """Concatenates all replicas' values along `axis`, where their lengths may differ."""
        return tf.nest.map_structure(
            lambda leaf: tf.distribute.Strategy.gather(self, leaf, axis), value
        )

    def __deepcopy__(self, memo: Any) -> "CollectiveStrategy":
        return self  # A copy of a model must stay in the same job.


def _requested_transport(transport: str, options: _tf.Options) -> str:
    if options.implementation.name != "NCCL":
        return settings.transport(transport)
    if transport not in ("auto", "nccl"):
        raise ValueError(
            f"`communication_options` asks for NCCL, but `transport` is {transport!r}."
        )
    return "nccl"


def _settle_devices(job: native.Job, named: tuple[str, ...] | None) -> tuple[str, ...]:
    """The short names of this worker's devices. All workers must call it."""
    share = gpu_sharing.take_share(job, wanted=named is None)
    names = named or names_on(share) or ("CPU:0",)
    own = gpus_behind(names)
    others = gpu_sharing.find_others_gpus(job, own)
    if named:
        remedy = "Instead of naming `devices`, call tf.config.set_visible_devices first"
    else:
        remedy = "Create the strategy before TensorFlow runs an op or lists its logical devices"
        gpu_sharing.warn_if_idle(own, others)
        gpu_sharing.warn_if_gpus_are_missing()
    gpu_sharing.warn_if_visible(others, remedy)
    return names


def _connect(
    job: native.Job, devices: tuple[str, ...], transport: str, options: _tf.Options
) -> list[native.Communicator]:
    if transport == "auto" and job.num_workers == len(devices) == 1:
        transport = "shm"  # A lone replica has no use for NCCL.
    timeout = {"timeout": options.timeout_seconds} if options.timeout_seconds else {}
    communicators = job.connect(list(map(native_name, devices)), transport=transport, **timeout)
    if transport == "auto" and communicators[0].gpu is None and any(map(is_gpu, devices)):
        warn_once(
            f"GPU tensors will go through host memory, which is slower than NCCL, "
            f"because {job.transport_reason}"
        )
    return communicators


def _checked_options(options: Any) -> _tf.Options:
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


@contextlib.contextmanager
def _telling_other_workers(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RuntimeError) as error:
        with contextlib.suppress(native.Error, ValueError):
            cluster.rendezvous(min(_REPORTING_SECONDS, settings.startup_timeout())).exchange(
                str(error).encode()
            )
        raise


def _raise_reported(reports: list[bytes]) -> None:
    for rank, report in enumerate(reports):
        if report:
            raise ValueError(f"rank {rank} cannot make its strategy: {report.decode()}")


@contextlib.contextmanager
def _as_tensorflow_errors() -> Iterator[None]:
    """A failed start-up raises what a failed collective would."""
    try:
        yield
    except native.InvalidError as error:
        raise ValueError(str(error)) from None
    except native.DeadlineError as error:
        raise tf.errors.DeadlineExceededError(None, None, str(error)) from None
    except native.Error as error:
        raise tf.errors.UnavailableError(None, None, str(error)) from None
