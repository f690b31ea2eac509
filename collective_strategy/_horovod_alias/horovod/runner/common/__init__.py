"""Leads to `util.env`."""
