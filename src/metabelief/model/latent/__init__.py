"""The latent network: a decoder of worlds, a transformer that proposes them, and Bayes' rule on top."""
