"""The registry of every function of TensorFlow and Keras that this package replaces.

It holds only text, so `doctor` can list it without TensorFlow. patching.py installs the patches,
each on its occasion. A replacement takes the original function and then its arguments, and leaves
models and variables that are not ours to the original.
"""

import dataclasses
import enum

TESTED_KERAS = (3, 12), (3, 16)  # The oldest and the newest.


class Occasion(enum.Enum):
    """When a patch is installed."""

    GROUP = "with the first group of collectives"
    STRATEGY = "with the first strategy"
    TF_KERAS = "on entering a scope, if tf_keras is imported"
    KERAS_TUNER = "once there is a strategy and keras_tuner is imported"
    NEWCOMER = "on a worker that starts after its elastic job has"
    SHARDS = "with shard_optimizer=True, or on entering an embedding scope"
    SHARDED_OPTIMIZER = "with shard_optimizer=True"
    TABLES = "on entering an embedding scope"
    GPUS_TO_HIDE = "if other workers may have GPUs of this host"
    GPUS_HIDDEN = "if other workers have GPUs of this host"
    GPU_SCATTERS = "with the first group of several replicas, on a host with GPUs"
    HOROVOD_OPTIMIZER = "with the first hvd.DistributedOptimizer for Keras 3"
    HOROVOD_ELASTIC = "with the first UpdateBatchStateCallback"


@dataclasses.dataclass(frozen=True)
class Patch:
    """One function to replace.

    Attributes:
        owners: The module or class that has it, as "module:Class", by each name that it has had.
        name: The function's.
        parameters: Those that it must have. After "..." it may have more, and any that are listed
            there may come anywhere.
        replacement: Ours, as "module:function" within this package.
        takes_name: Whether the replacement takes `name` first, because it serves several functions.
        adds: Whether the function may be new. The original is then None.
        is_optional: Whether older releases lack it, and need no patch.
        copies: Modules and names under which the function may be held too.
    """

    owners: tuple[str, ...]
    name: str
    parameters: str
    replacement: str
    takes_name: bool = False
    adds: bool = False
    is_optional: bool = False
    copies: tuple[tuple[str, str], ...] = ()

    @property
    def target(self) -> str:
        return f"{self.owners[0].replace(':', '.')}.{self.name}"

    @property
    def is_of_keras(self) -> bool:
        return self.owners[0].startswith(("keras.", "keras:"))


def _patch(owners: str | tuple[str, ...], signature: str, replacement: str, **flags: bool) -> Patch:
    name, _, parameters = signature.removesuffix(")").partition("(")
    owners = (owners,) if isinstance(owners, str) else owners
    return Patch(owners, name, parameters, replacement, copies=(), **flags)


_CONTEXT = "tensorflow.python.eager.context:Context"
_SESSION = "tensorflow.python.client.session:BaseSession"
_SAVER = "tensorflow.python.checkpoint.functional_saver:MultiDeviceSaver"
_TF_OPS = "tensorflow.python.ops"
_BACKEND = "keras.src.backend.tensorflow"
_TRAINER = f"{_BACKEND}.trainer:Trainer", f"{_BACKEND}.trainer:TensorFlowTrainer"
_BASE_TRAINER = "keras.src.trainers.trainer:BaseTrainer", "keras.src.trainers.trainer:Trainer"
_OPTIMIZER = f"{_BACKEND}.optimizer:TFOptimizer"
_LOSS_SCALER = "keras.optimizers:LossScaleOptimizer"
_VARIABLE = f"{_BACKEND}:Variable"
_NUMPY = f"{_BACKEND}.ops.numpy", f"{_BACKEND}.numpy"
_NN = f"{_BACKEND}.ops.nn", f"{_BACKEND}.nn"
_CALLBACKS = "keras.callbacks:CallbackList"
_BACKUP = "keras.callbacks:BackupAndRestore"
_BATCH_NORM = "keras.layers:BatchNormalization"
_SAVING = "keras.src.saving.saving_lib"
_LEGACY_H5 = "keras.src.legacy.saving.legacy_h5_format"
_TUNING = "keras_tuner.src"
_STORE = f"{_SAVING}:H5IOStore"

_CALLS = (
    "fit(self, x, ..., epochs, initial_epoch)",
    "evaluate(self, x, ...)",
    "predict(self, x, ...)",
    *(f"{mode}_on_batch(self, x, ...)" for mode in ("train", "test", "predict")),
)
_EVENTS = [
    signature
    for edge in ("begin", "end")
    for signature in (
        f"on_epoch_{edge}(self, epoch, logs)",
        *(f"on_{mode}_{edge}(self, logs)" for mode in ("train", "test", "predict")),
        *(f"on_{mode}_batch_{edge}(self, batch, logs)" for mode in ("train", "test", "predict")),
    )
]


def _scatter(kind: str) -> Patch:
    """TensorFlow holds each scatter under four names, in several modules."""
    op, function = f"Scatter{kind.title().replace('_', '')}", f"scatter_{kind}"
    private = ("gen_state_ops", "gen_resource_variable_ops", "resource_variable_ops")
    public = ("tensorflow:raw_ops", "tensorflow:compat.v1.raw_ops", "tensorflow:compat.v2.raw_ops")
    modules = (*(f"{_TF_OPS}.{each}" for each in private), *public)
    names = op, f"Resource{op}", function, f"resource_{function}"
    return dataclasses.replace(
        _patch(
            modules[0], f"{function}(ref, indices, updates, ...)", "cross_device.scatters:merge"
        ),
        takes_name=True,
        copies=tuple((module, name) for module in modules for name in names),
    )


def _profiler(signature: str) -> Patch:
    """TensorFlow holds these functions in its public modules too."""
    name = signature.partition("(")[0]
    public = "tensorflow:profiler.experimental", "tensorflow:compat.v2.profiler.experimental"
    patch = _patch(
        "tensorflow.python.profiler.profiler_v2", signature, f"keras.files.profiles:{name}"
    )
    return dataclasses.replace(patch, copies=tuple((module, name) for module in public))


# One patch a line reads best as a table.
# fmt: off
PATCHES: dict[Occasion, tuple[Patch, ...]] = {
    Occasion.GROUP: (
        *(_patch(owner, signature, "cross_device.error_types:call_with_fields")
          for owner, signature in (
              (_CONTEXT, "call_function(self, ...)"),
              (_SESSION, "_do_call(self, ...)"),
              (_SESSION, "_call_tf_sessionrun(self, ...)"),
              (f"{_SESSION}._Callable", "__call__(self, ...)"),
          )),
        _patch("tensorflow.python.eager.polymorphic_function.concrete_function",
               "_create_forward_backward_with_graph(attrs, forward_graph, backwards_graph)",
               "cross_device.tape_functions:complete"),
    ),
    Occasion.NEWCOMER: (
        _patch("tensorflow.python.eager.polymorphic_function.concrete_function:ConcreteFunction",
               "_call_flat(self, ...)", "elastic.stale_reads:call_function"),
    ),
    Occasion.STRATEGY: (
        _patch("tensorflow.python.checkpoint.checkpoint:TrackableSaver", "save(self, ...)",
               "distribute.sync_on_read:note_checkpoint"),
        _patch(_SAVER, "save(self, file_prefix, options)", "distribute.staged_checkpoints:save"),
        _patch("tensorflow.python.data.ops.structured_function:StructuredFunctionWrapper",
               "__init__(self, ...)", "partition.tracing:trace_plainly"),
        _patch("tensorflow:random.Generator", "_preprocess_key(self, key)",
               "keras.layers.replicas:leave_key_alone"),
        # fit, evaluate and predict
        *(_patch(_TRAINER, each, "keras.entry:run_call", takes_name=True) for each in _CALLS),
        *(_patch(_CALLBACKS, each, "keras.fit.sync_points:run_event", takes_name=True)
          for each in _EVENTS),
        _patch(_BASE_TRAINER, "compile(self, ...)", "keras.fit.trainer:compile_in_scope"),
        _patch("keras.src.trainers.trainer", "_uses_multi_replica_tf_distribute(model)",
               "keras.fit.steps:bars_xla", is_optional=True),
        _patch(_TRAINER, "_maybe_symbolic_build(self, iterator, ...)",
               "keras.fit.trainer:build_optimizer"),
        _patch(_TRAINER, "_make_function(self, step_function)", "keras.fit.steps:make_function"),
        _patch(_TRAINER, "make_predict_function(self, force)",
               "keras.fit.steps:make_predict_function"),
        _patch(f"{_BACKEND}.trainer:TFEpochIterator", "__init__(self, distribute_strategy, ...)",
               "keras.fit.epochs:agree_on_epoch_length"),
        # Optimizers
        _patch("keras.src.optimizers.base_optimizer:BaseOptimizer",
               "__init__(self, learning_rate, ...)", "keras.fit.differences:note_learning_rate"),
        *(_patch(owner, "apply(self, grads, trainable_variables)", "keras.optimizers:reduce_first")
          for owner in (_OPTIMIZER, _LOSS_SCALER)),
        _patch(_OPTIMIZER, "_all_reduce_sum_gradients(self, grads_and_vars)",
               "keras.optimizers:skip_second_reduction"),
        # Layers
        _patch("keras:Layer", "_clear_losses(self)", "keras.layers.replicas:keep_tensors_apart"),
        _patch("keras.random:SeedGenerator", "next(self, ...)",
               "keras.layers.replicas:offset_seed"),
        _patch("keras:Variable", "sparse_read(self, indices, name)",
               "keras.layers.replicas:read_rows", adds=True),
        _patch(_BATCH_NORM, "call(self, inputs, training, mask)",
               "keras.layers.batch_norm:normalize"),
        _patch(_BATCH_NORM, "_moments(self, inputs, mask)",
               "keras.layers.batch_norm:moments_without_nan"),
        _patch("keras.layers:Normalization", "finalize_state(self)",
               "keras.fit.derived_state:note_layer"),
        _patch(_NN, "ctc_loss(target, output, target_length, output_length, mask_index)",
               "keras.layers.row_wise:ctc_loss"),
        _patch("keras.layers:TextVectorization", "call(self, inputs)",
               "keras.layers.row_wise:vectorize_text"),
        _patch("keras.layers:HashedCrossing", "call(self, inputs)",
               "keras.layers.row_wise:call_layer"),
        _patch("keras.layers:ContrastLimitedAdaptiveHistogramEqualization", "_clahe(self, images)",
               "keras.layers.row_wise:equalize_locally", is_optional=True),
        # Files
        _patch("keras.callbacks:ProgbarLogger", "set_model(self, model)",
               "keras.files.writers:silence_progress_bar"),
        _patch(_CALLBACKS, "__init__(self, callbacks, add_history, add_progbar, model, params)",
               "keras.files.writers:assign_writers"),
        _patch(_SAVING, "save_weights_only(model, filepath, ...)",
               "keras.files.saving:save_weights"),
        _patch(_SAVING, "save_model(model, filepath, ...)", "keras.files.saving:save_model"),
        _patch(_STORE, "_get_h5_file(self, path_or_io, mode)",
               "keras.files.full_disk:open_guarded"),
        _patch(_STORE, "__setitem__(self, key, value)", "keras.files.full_disk:store_or_raise"),
        *(_patch(owner, signature, "keras.files.saving:save_atomically") for owner, signature in (
            (_LEGACY_H5, "save_model_to_hdf5(model, filepath, ...)"),
            ("keras:Model", "export(self, filepath, ...)"),
        )),
        *map(_profiler, ("start(logdir, options)", "stop(save)")),
        # Backups
        _patch(_BACKUP, "_save_model(self)", "keras.recovery.backup:save_with_note"),
        _patch(_BACKUP, "_load_model(self)", "keras.recovery.backup:load_with_note"),
        _patch(_BACKUP, "on_train_end(self, ...)", "keras.recovery.backup:delete_once"),
        _patch(_STORE, "close(self)", "keras.recovery.plain_backup:add_note"),
        _patch(_TRAINER, "_get_metrics_result_or_logs(self, logs)",
               "keras.recovery.backup:logs_of_epoch"),
    ),
    Occasion.TF_KERAS: (
        _patch("tf_keras.src.engine.training", "reduce_per_replica(values, strategy, reduction)",
               "keras.legacy:combine_outputs"),
        _patch("tf_keras.src.optimizers.utils", "all_reduce_sum_gradients(grads_and_vars)",
               "keras.optimizers:reduce_legacy"),
    ),
    Occasion.KERAS_TUNER: (
        _patch(f"{_TUNING}.engine.tuner:Tuner",
               "__init__(self, oracle, ..., distribution_strategy, directory, project_name, "
               "overwrite)", "keras.fit.tuners:make_tuner"),
        _patch(f"{_TUNING}.engine.tuner:Tuner", "load_model(self, trial)",
               "keras.fit.tuners:load_model"),
        _patch(f"{_TUNING}.engine.base_tuner:BaseTuner", "search(self, ...)",
               "keras.fit.tuners:search"),
        _patch(f"{_TUNING}.engine.base_tuner:BaseTuner", "_run_and_update_trial(self, trial, ...)",
               "keras.fit.tuners:run_trial"),
        _patch(f"{_TUNING}.engine.tuner_utils:SaveBestEpoch", "_save_model(self)",
               "keras.fit.tuners:save_checkpoint"),
        _patch(f"{_TUNING}.utils", "save_json(path, obj)", "keras.fit.tuners:save_record"),
        _patch("tensorflow:compat.v1", "reset_default_graph()", "keras.fit.tuners:keep_scope"),
    ),
    Occasion.SHARDS: (
        _patch(_SAVER, "__init__(self, serialized_tensors, ...)",
               "sharding.checkpoint:set_shards_aside"),
        _patch(_SAVER, "save(self, file_prefix, options)", "sharding.checkpoint:save"),
        _patch(_SAVER, "restore(self, file_prefix, options)", "sharding.checkpoint:restore"),
        _patch(_VARIABLE, "assign(self, value)", "keras.files.streaming:assign"),
        _patch(_STORE, "__setitem__(self, key, value)", "keras.files.streaming:store_by_blocks"),
        _patch(_STORE, "__getitem__(self, key)", "keras.files.streaming:load_lazily"),
        _patch(_SAVING, "_load_state(saveable, weights_store, ...)",
               "keras.files.streaming:note_shapes"),
        _patch(_SAVING, "is_memory_sufficient(model)", "keras.files.streaming:never_in_memory"),
    ),
    Occasion.SHARDED_OPTIMIZER: (
        _patch(_OPTIMIZER, "add_variable(self, shape, initializer, dtype, ...)",
               "keras.slots:mark_slot"),
        _patch(_VARIABLE, "_initialize_with_initializer(self, initializer)",
               "keras.slots:initialize_slot"),
        _patch(_OPTIMIZER, "save_own_variables(self, store)", "keras.files.saving:save_state"),
        _patch(f"{_SAVING}:ShardedH5IOStore", "__setitem__(self, key, value)",
               "keras.files.streaming:store_whole"),
    ),
    Occasion.TABLES: (
        _patch("tensorflow:nn", "embedding_lookup_sparse(params, sp_ids, ...)",
               "embedding.lookups:combine_from_own_rows"),
        _patch("tensorflow:nn",
               "safe_embedding_lookup_sparse(embedding_weights, sparse_ids, ..., default_id)",
               "embedding.lookups:combine_from_own_rows"),
        # Making and reading tables
        _patch("keras.layers:Embedding", "__init__(self, ...)",
               "keras.tables.table_layers:note_scope"),
        _patch("keras.layers:Embedding", "add_weight(self, ..., name, shape, initializer)",
               "keras.tables.table_layers:add_table"),
        _patch(_VARIABLE, "_initialize_with_initializer(self, initializer)",
               "keras.tables.table_layers:initialize_table"),
        _patch(_VARIABLE, "_initialize(self, ...)", "keras.tables.table_layers:stay_mirrored"),
        _patch(_NUMPY, "take(x, indices, axis)", "keras.tables.table_layers:take"),
        _patch(_OPTIMIZER,
               "add_variable_from_reference(self, reference_variable, name, initializer)",
               "keras.tables.table_layers:add_slot"),
        _patch("keras.callbacks:EarlyStopping", "on_epoch_end(self, ...)",
               "keras.tables.table_layers:keep_own_rows"),
        _patch("keras.callbacks:TensorBoard", "_log_weights(self, ...)",
               "keras.tables.table_layers:summarize_own_rows"),
        _patch("keras.callbacks:TensorBoard", "set_model(self, model)",
               "keras.tables.table_layers:refuse_projector"),
        # Updating them
        _patch(_OPTIMIZER, "_backend_apply_gradients(self, grads, trainable_variables)",
               "keras.tables.table_updates:merge_where_due"),
        _patch(_OPTIMIZER, "_backend_reset_gradient_accumulators(self)",
               "keras.tables.table_updates:reset_accumulators"),
        _patch(_OPTIMIZER, "_clip_gradients(self, grads)",
               "keras.tables.table_updates:clip_by_whole_norms"),
        _patch(_OPTIMIZER, "_apply_weight_decay(self, variables)",
               "keras.tables.table_updates:decay_by_windows"),
        _patch(_OPTIMIZER,
               "_distributed_tf_update_step(self, distribution, grads_and_vars, learning_rate)",
               "keras.tables.table_updates:update_at_owners"),
        _patch(_LOSS_SCALER, "check_finite(self, grads)",
               "keras.tables.table_updates:finite_everywhere"),
        _patch(_NUMPY, "square(x)", "keras.tables.table_updates:square"),
    ),
    Occasion.GPUS_TO_HIDE: (
        _patch(_CONTEXT, "set_visible_devices(self, devices, device_type)",
               "devices.gpu_visibility:note_choice"),
        _patch(_CONTEXT, "ensure_initialized(self)", "devices.gpu_visibility:start_devices"),
        _patch(_CONTEXT, "list_logical_devices(self, device_type)",
               "devices.gpu_visibility:list_logical_devices"),
    ),
    Occasion.GPUS_HIDDEN: (
        _patch(_SESSION, "__init__(self, target, graph, config)",
               "devices.gpu_visibility:start_session"),
        _patch("tensorflow.python.client.device_lib", "list_local_devices(session_config)",
               "devices.gpu_visibility:list_local_devices"),
    ),
    Occasion.GPU_SCATTERS: tuple(map(_scatter, ("add", "sub", "mul", "div", "nd_add", "nd_sub"))),
    Occasion.HOROVOD_OPTIMIZER: (
        _patch(_LOSS_SCALER, "check_finite(self, grads)", "horovod._optimizers:agree_on_overflow"),
        _patch(_BASE_TRAINER, "_resolve_auto_jit_compile(self)",
               "horovod._optimizers:no_xla_by_default"),
    ),
    Occasion.HOROVOD_ELASTIC: (
        _patch(_TRAINER, "_maybe_symbolic_build(self, iterator, ...)",
               "horovod.keras.elastic:note_epochs"),
    ),
}
# fmt: on
