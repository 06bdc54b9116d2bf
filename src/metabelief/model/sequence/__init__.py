"""Beliefs from a network that summarises a history, such as a causal transformer or a user's own."""
