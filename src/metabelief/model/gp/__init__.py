"""`network=features`: an ensemble of Gaussian processes, whose hyperparameters a transformer infers."""
