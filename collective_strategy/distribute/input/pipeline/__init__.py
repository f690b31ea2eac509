"""Reads a tf.data pipeline, and takes it apart so that workers can share its work."""
