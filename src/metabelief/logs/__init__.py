"""Users' tables, and past tasks as a Prior."""
