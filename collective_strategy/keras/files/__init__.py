"""Writes models and logs when several workers run the same script."""
