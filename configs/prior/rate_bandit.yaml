_target_: metabelief.priors.bandits.RateBandit
_about_: arms with successes at any rate, from 1e-5 up
