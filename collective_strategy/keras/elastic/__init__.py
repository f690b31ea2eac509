"""Lets a `fit` outlive its workers, and take in new ones."""
