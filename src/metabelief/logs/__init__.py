"""Tables of past tasks, read and turned into priors."""
