"""Leads to `env`."""
