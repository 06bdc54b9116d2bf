"""Rules that score candidates: a bandit's arms, the rows of a pool, or the points of a box."""
