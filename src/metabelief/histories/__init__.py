"""Histories drawn from a prior under a mix of behaviours."""
