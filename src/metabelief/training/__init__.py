"""Meta-training on Lightning."""
