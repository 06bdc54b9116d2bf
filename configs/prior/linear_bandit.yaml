_target_: metabelief.priors.continuous.curves.LinearBandit
_about_: a contextual bandit whose arms are linear in the context
