"""Built-in priors over MDPs, and over tasks whose inputs share their unknowns."""
