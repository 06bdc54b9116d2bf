"""Live experiments: ask, tell and decide."""
