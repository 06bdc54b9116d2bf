"""A transformer over each input's sufficient statistics, for bandits and finite MDPs."""
