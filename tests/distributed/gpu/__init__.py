"""Tests on GPUs: the machine's own if it has enough, else simulated ones."""
