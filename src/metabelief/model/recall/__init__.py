"""Regression on remembered past tasks. It has no transformer."""
