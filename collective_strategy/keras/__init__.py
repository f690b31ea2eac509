"""Adapts Keras to the strategy, through the patches that compat/patches.py lists.

entry.py is where a call of `fit`, `evaluate` or `predict` comes in.
"""
