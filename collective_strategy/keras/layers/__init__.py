"""Adapts the layers that need to know of replicas."""
