"""The textbook sequence model: a causal transformer over the rows of a history."""
