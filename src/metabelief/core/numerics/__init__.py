"""Numerical methods that several layers share."""
