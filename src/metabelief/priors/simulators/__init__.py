"""Priors with vector states, drift, or only a simulator."""
