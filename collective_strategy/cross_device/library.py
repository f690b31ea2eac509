"""Loads the native ops."""

import tensorflow as tf

from collective_strategy import _build

_build.require_tensorflow(tf.__version__)

PATH = str(_build.PACKAGE / "libcollective_ops.so")
raw_ops = tf.load_op_library(PATH)
