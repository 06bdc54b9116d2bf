"""Shipped models, each a folder."""
