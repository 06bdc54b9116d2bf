"""Beliefs and priors inside other libraries."""
