"""Deciding among candidate inputs: points of a box, rows of a pool, or arms in a context."""
