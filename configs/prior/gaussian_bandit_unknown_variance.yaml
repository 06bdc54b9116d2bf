_target_: metabelief.priors.bandits.GaussianBandit
_about_: the same, each arm with its own unknown noise
unknown_variance: true
