"""Replaces itself with `collective_strategy.horovod`, to which it adds Horovod's inner modules."""

import sys

from collective_strategy import horovod
from collective_strategy.horovod import _sharing, _sync_batch_norm, keras

from .._modules import alias
from ..common.util import gpu_available, split_list
from . import mpi_ops, util

_MODULES = {
    "compression": horovod.compression,
    "functions": _sharing,
    "keras": keras,
    "mpi_ops": mpi_ops,
    "sync_batch_norm": _sync_batch_norm,
    "util": util,
}

alias(__name__, horovod)
sys.modules.update({f"{__name__}.{name}": module for name, module in _MODULES.items()})
vars(horovod).update(
    _MODULES,
    _allreduce=mpi_ops._allreduce,
    _executing_eagerly=util._executing_eagerly,
    gpu_available=gpu_available,
    split_list=split_list,
)
