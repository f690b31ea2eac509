"""Lets a stopped `fit` resume as if it had not been stopped."""
