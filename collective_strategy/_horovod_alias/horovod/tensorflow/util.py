"""Offers the one helper that other projects import from this module of Horovod."""

import tensorflow as tf

_executing_eagerly = tf.executing_eagerly
