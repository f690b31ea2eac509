"""Tests that run on real worker processes."""
