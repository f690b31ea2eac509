"""Runs `fit`, `evaluate` and `predict` on all workers, and keeps the workers in step."""
