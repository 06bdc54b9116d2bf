"""Ways to act from a Belief and a Problem."""
