_target_: metabelief.priors.continuous.curves.GaussianProcess
_about_: a Gaussian process on a line, with unknown lengthscale and signal
