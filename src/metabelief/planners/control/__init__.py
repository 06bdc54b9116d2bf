"""Planning with vector states or actions, in the weighted worlds of a belief."""
