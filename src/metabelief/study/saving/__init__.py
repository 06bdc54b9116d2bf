"""A study as a file, which several programs may share."""
