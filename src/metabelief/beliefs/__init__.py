"""Posteriors behind one interface."""
