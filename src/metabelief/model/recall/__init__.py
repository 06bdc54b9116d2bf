"""`network=recall`: Gaussian processes whose priors come from remembered past tasks. It has no transformer."""
