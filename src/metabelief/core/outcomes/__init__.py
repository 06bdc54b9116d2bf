"""Kinds of outcome. Each class owns its validation, its distribution and any sufficient statistics."""
