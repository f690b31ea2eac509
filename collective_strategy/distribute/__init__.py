"""Implements the tf.distribute API over a Group: replicas, variables and input."""
