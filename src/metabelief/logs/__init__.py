"""Past tasks as a Prior."""
