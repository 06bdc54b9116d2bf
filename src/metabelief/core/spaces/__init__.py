"""The form of a row: its parts, and the ways to build a space from them."""
