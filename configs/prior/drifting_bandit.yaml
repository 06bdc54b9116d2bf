_target_: metabelief.priors.simulators.drifting_bandit.DriftingBandit
_about_: Bernoulli arms whose rates drift
