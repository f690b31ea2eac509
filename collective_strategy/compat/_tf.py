"""Every name that the package takes from TensorFlow's private modules."""

import tensorflow as tf

from collective_strategy._build import require_tensorflow

require_tensorflow(tf.__version__)  # Before any of its private modules is touched.

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.autograph.core import config as autograph_config
from tensorflow.python.autograph.operators.py_builtins import enumerate_registry
from tensorflow.python.checkpoint.checkpoint_management import (
    update_checkpoint_state_internal as update_checkpoint_state,
)
from tensorflow.python.checkpoint.functional_saver import MultiDeviceSaver
from tensorflow.python.client import device_lib
from tensorflow.python.client.session import BaseSession
from tensorflow.python.data.experimental.ops.distribute import _AutoShardDataset as AutoShardDataset
from tensorflow.python.data.util import structure
from tensorflow.python.distribute import (
    cross_device_ops,
    device_util,
    distribute_lib,
    distribute_utils,
    input_lib,
    mirrored_run,
    values,
    values_util,
)
from tensorflow.python.distribute.collective_util import Options
from tensorflow.python.distribute.v1 import input_lib as input_lib_v1
from tensorflow.python.eager import context, record
from tensorflow.python.eager.execute import execute
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.framework import op_def_registry
from tensorflow.python.framework.config import (
    disable_op_determinism,
    enable_op_determinism,
    is_op_determinism_enabled,
)
from tensorflow.python.framework.func_graph import FuncGraph
from tensorflow.python.framework.op_callbacks import add_op_callback, remove_op_callback
from tensorflow.python.framework.ops import gradient_registry
from tensorflow.python.framework.random_seed import _graph_to_seed_dict as op_seeds_by_graph
from tensorflow.python.framework.tensor_util import try_evaluate_constant
from tensorflow.python.ops import gen_resource_variable_ops, gen_state_ops, resource_variable_ops
from tensorflow.python.ops.cond_v2 import _CondGradFuncGraph as CondGradientGraph
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext as in_xla_context
from tensorflow.python.ops.control_flow_util_v2 import get_func_graph
from tensorflow.python.ops.control_flow_v2_func_graphs import WhileBodyFuncGraph, WhileCondFuncGraph
from tensorflow.python.ops.handle_data_util import copy_handle_data
from tensorflow.python.ops.resource_variable_ops import (
    ResourceVariable,
    UninitializedVariable,
    variable_accessed,
)
from tensorflow.python.ops.while_v2 import _WhileBodyGradFuncGraph as WhileGradientGraph
from tensorflow.python.saved_model.save_context import in_save_context
from tensorflow.python.trackable.base import CheckpointInitialValue
from tensorflow.python.training.saving.saveable_object import SaveSpec
from tensorflow.python.util.dispatch import OpDispatcher, register_dispatchable_type
from tensorflow.python.util.object_identity import ObjectIdentityDictionary

__all__ = [
    "AutoShardDataset",
    "BaseSession",
    "CheckpointInitialValue",
    "CondGradientGraph",
    "FuncGraph",
    "FunctionDef",
    "MultiDeviceSaver",
    "ObjectIdentityDictionary",
    "OpDispatcher",
    "Options",
    "ResourceVariable",
    "SaveSpec",
    "UninitializedVariable",
    "WhileBodyFuncGraph",
    "WhileCondFuncGraph",
    "WhileGradientGraph",
    "add_op_callback",
    "autograph_config",
    "concrete_function",
    "context",
    "copy_handle_data",
    "cross_device_ops",
    "device_lib",
    "device_util",
    "disable_op_determinism",
    "distribute_lib",
    "distribute_utils",
    "enable_op_determinism",
    "enumerate_registry",
    "execute",
    "gen_resource_variable_ops",
    "gen_state_ops",
    "get_func_graph",
    "gradient_registry",
    "in_save_context",
    "in_xla_context",
    "input_lib",
    "input_lib_v1",
    "is_op_determinism_enabled",
    "mirrored_run",
    "op_def_registry",
    "op_seeds_by_graph",
    "record",
    "register_dispatchable_type",
    "remove_op_callback",
    "resource_variable_ops",
    "structure",
    "try_evaluate_constant",
    "update_checkpoint_state",
    "values",
    "values_util",
    "variable_accessed",
]
