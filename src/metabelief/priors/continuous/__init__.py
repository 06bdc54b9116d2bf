"""Built-in priors over functions and classifiers."""
