"""Chooses a worker's devices, and keeps TensorFlow off the GPUs of the host's other workers."""
