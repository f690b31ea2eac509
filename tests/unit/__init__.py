"""Tests that start no job of several workers."""
