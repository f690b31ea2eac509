"""Lets the workers of an elastic job agree among themselves on who is in it.

Such a job is a series of ordinary ones, each with the workers of one *roster*. Every worker answers
the others at a *door* of its own, so no process has to survive, and no disk is shared.
"""
