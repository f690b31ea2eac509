"""The hooks that Keras needs, all listed here. Each acts only for a CollectiveStrategy."""

import functools
import sys

import keras

from collective_strategy.compat.patching import Hook, install
from collective_strategy.keras import legacy, optimizers
from collective_strategy.keras.files import saving, table_files, writers
from collective_strategy.keras.fit import calls, differences, steps, sync_points, trainer
from collective_strategy.keras.layers import batch_norm, replicas, row_wise
from collective_strategy.keras.recovery import backup
from collective_strategy.keras.tables import table_layers, table_updates
from collective_strategy.partition.tracing import trace_plainly

_TRAINER = "keras.src.backend.tensorflow.trainer"
_MODEL = "Trainer|TensorFlowTrainer"
_OPTIMIZER = "keras.src.backend.tensorflow.optimizer"
_SAVING = "keras.src.saving.saving_lib"
_VARIABLE = "keras.src.backend.tensorflow"
_NUMPY = "keras.src.backend.tensorflow.ops.numpy|keras.src.backend.tensorflow.numpy"

# Of two hooks on one name, the later is called first.
HOOKS = (
    Hook("keras.src.trainers.trainer", "BaseTrainer|Trainer.compile", trainer.compile_in_scope),
    Hook(
        "keras.src.trainers.trainer",
        "_uses_multi_replica_tf_distribute",
        steps.bars_xla,
        adds=True,
    ),
    Hook(_TRAINER, f"{_MODEL}._maybe_symbolic_build", trainer.build_optimizer),
    Hook(_TRAINER, f"{_MODEL}._make_function", steps.make_function),
    Hook(_TRAINER, f"{_MODEL}.make_predict_function", steps.make_predict_function),
    Hook(_TRAINER, "TFEpochIterator.__init__", trainer.agree_on_epoch_length),
    Hook(
        "keras.src.optimizers.base_optimizer",
        "BaseOptimizer.__init__",
        differences.note_learning_rate,
    ),
    Hook(_OPTIMIZER, "TFOptimizer.apply", optimizers.reduce_first),
    Hook("keras.optimizers", "LossScaleOptimizer.apply", optimizers.reduce_first),
    Hook(_OPTIMIZER, "TFOptimizer._all_reduce_sum_gradients", optimizers.skip_second_reduction),
    Hook("keras", "Layer._clear_losses", replicas.keep_tensors_apart),
    Hook("keras.random", "SeedGenerator.next", replicas.offset_seed),
    Hook(
        "tensorflow.python.data.ops.structured_function",
        "StructuredFunctionWrapper.__init__",
        trace_plainly,
    ),
    Hook("tensorflow.random", "Generator._preprocess_key", replicas.leave_key_alone),
    Hook("keras.layers", "BatchNormalization.call", batch_norm.normalize),
    Hook("keras.layers", "BatchNormalization._moments", batch_norm.moments_without_nan),
    Hook(_NUMPY.replace("numpy", "nn"), "ctc_loss", row_wise.ctc_loss),
    Hook("keras.layers", "TextVectorization.call", row_wise.vectorize_text),
    Hook("keras.layers", "HashedCrossing.call", row_wise.call_layer),
    Hook(
        "keras.layers",
        "ContrastLimitedAdaptiveHistogramEqualization._clahe",
        row_wise.equalize_locally,
        is_optional=True,
    ),
    Hook("keras", "Variable.sparse_read", replicas.read_rows, adds=True),
    Hook("keras.callbacks", "ProgbarLogger.set_model", writers.silence_progress_bar),
    Hook("keras.callbacks", "CallbackList.__init__", writers.assign_writers),
    *(
        Hook(
            "keras.callbacks",
            f"CallbackList.{event}",
            functools.partial(sync_points.meet_after, event),
        )
        for event in sync_points.EVENTS
    ),
    Hook("keras.callbacks", "CallbackList.on_train_begin", backup.share_backup),
    Hook("keras.callbacks", "CallbackList.on_epoch_begin", backup.follow_epoch),
    Hook("keras.callbacks", "BackupAndRestore._save_model", backup.save_with_note),
    Hook("keras.callbacks", "BackupAndRestore._load_model", backup.load_with_note),
    Hook("keras.callbacks", "BackupAndRestore.on_train_end", backup.delete_once),
    Hook(_SAVING, "H5IOStore.close", backup.carry_note),
    Hook(_TRAINER, f"{_MODEL}.fit", backup.follow_fit),
    *(
        Hook(_TRAINER, f"{_MODEL}.{name}", functools.partial(calls.prepare, name))
        for name in calls.METHODS
    ),
    Hook(_TRAINER, f"{_MODEL}._get_metrics_result_or_logs", backup.logs_of_epoch),
    Hook(_SAVING, "save_model", saving.save_atomically),
    Hook(_SAVING, "save_weights_only", saving.save_atomically),
    Hook("keras.src.legacy.saving.legacy_h5_format", "save_model_to_hdf5", saving.save_atomically),
    Hook("keras", "Model.export", saving.save_atomically),
)

TABLE_HOOKS = (
    Hook("keras.layers", "Embedding.__init__", table_layers.note_scope),
    Hook("keras.layers", "Embedding.add_weight", table_layers.add_table),
    Hook(_VARIABLE, "Variable._initialize_with_initializer", table_layers.initialize_table),
    Hook(_VARIABLE, "Variable._initialize", table_layers.stay_mirrored),
    Hook(_VARIABLE, "Variable.assign", table_layers.assign),
    Hook(_NUMPY, "take", table_layers.take),
    Hook(_OPTIMIZER, "TFOptimizer.add_variable_from_reference", table_layers.add_slot),
    Hook("keras.callbacks", "EarlyStopping.on_epoch_end", table_layers.keep_own_rows),
    Hook("keras.callbacks", "TensorBoard._log_weights", table_layers.summarize_own_rows),
    Hook("keras.callbacks", "TensorBoard.set_model", table_layers.refuse_projector),
    Hook(_OPTIMIZER, "TFOptimizer._backend_apply_gradients", table_updates.merge_where_due),
    Hook(
        _OPTIMIZER,
        "TFOptimizer._backend_reset_gradient_accumulators",
        table_updates.reset_accumulators,
    ),
    Hook(_OPTIMIZER, "TFOptimizer._clip_gradients", table_updates.clip_by_whole_norms),
    Hook(_OPTIMIZER, "TFOptimizer._apply_weight_decay", table_updates.decay_by_windows),
    Hook(_OPTIMIZER, "TFOptimizer._distributed_tf_update_step", table_updates.update_at_owners),
    Hook("keras.optimizers", "LossScaleOptimizer.check_finite", table_updates.finite_everywhere),
    Hook(_NUMPY, "square", table_updates.square),
    Hook(_SAVING, "H5IOStore.__setitem__", table_files.store_by_blocks),
    Hook(_SAVING, "H5IOStore.__getitem__", table_files.load_lazily),
    Hook(_SAVING, "_load_state", table_files.note_tables),
    Hook(_SAVING, "is_memory_sufficient", table_files.never_in_memory),
)

LEGACY_HOOKS = (
    Hook("tf_keras.src.engine.training", "reduce_per_replica", legacy.combine_outputs),
    Hook("tf_keras.src.optimizers.utils", "all_reduce_sum_gradients", optimizers.reduce_legacy),
)


def install_hooks() -> None:
    """Called when a strategy is made."""
    if keras.backend.backend() == "tensorflow":
        install(HOOKS)


def install_table_hooks() -> None:
    """Called on entering an embedding scope."""
    if keras.backend.backend() == "tensorflow":
        install(TABLE_HOOKS)


def install_legacy_hooks() -> None:
    """Called on entering a scope, because tf_keras may be imported after the strategy is made."""
    if "tf_keras" in sys.modules:
        install(LEGACY_HOOKS)
