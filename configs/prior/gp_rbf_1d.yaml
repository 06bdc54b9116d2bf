_target_: metabelief.priors.curves.GaussianProcess
_about_: a Gaussian process on a line, with unknown lengthscale and signal
