"""Holds the names that Horovod shares between its frameworks."""
