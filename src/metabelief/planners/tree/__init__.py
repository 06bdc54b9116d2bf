"""Monte Carlo tree search over finite hyper-states, in compiled code."""
